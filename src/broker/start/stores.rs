//! Recovers each log directory, and opens every shard's store in it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use klamm_config::BrokerConfig;
use klamm_runtime::{Remote, host};
use klamm_storage::{Manifest, RingDisk, StorageError, Store, StoreOptions, recover};
use uuid::Uuid;

use super::StartError;
use crate::memory::Memory;
use crate::node::{Directory, Node};
use crate::shard::Shard;

const MIN_JOURNAL_BYTES: u64 = 4 << 20;
const MAX_DEFAULT_JOURNAL_BYTES: u64 = 256 << 20;

thread_local! {
    /// A shard's stores, from their opening until the shard is installed.
    static OPENED: RefCell<Vec<(Uuid, Rc<Store>)>> = const { RefCell::new(Vec::new()) };
}

pub struct Opener<'a> {
    pub config: &'a BrokerConfig,
    pub shards: &'a [Remote],
    /// For all stores together.
    pub max_open_files: usize,
    /// A log with this id or a later one is unknown to the metadata.
    pub next_log_id: u64,
}

impl Opener<'_> {
    /// Returns the directories that are online. The start fails only if none is.
    pub async fn open_all(
        &self,
        all: Vec<(Directory, Manifest)>,
    ) -> Result<Vec<Directory>, StartError> {
        let attempts = all.iter().zip(self.shards.iter().cycle());
        let attempts =
            attempts.map(|((directory, manifest), shard)| self.open(directory, *manifest, shard));
        let results = join_all(attempts).await;
        let any_online = results.iter().any(Result::is_ok);
        let mut online = Vec::new();
        for ((directory, _), result) in all.into_iter().zip(results) {
            match result {
                Ok(()) => online.push(directory),
                Err(StartError::Storage(error)) if any_online => {
                    tracing::error!("the log directory {:?} is offline: {error}", directory.path);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(online)
    }

    async fn open(
        &self,
        directory: &Directory,
        manifest: Manifest,
        recoverer: &Remote,
    ) -> Result<(), StartError> {
        let (root, shard_count) = (directory.path.clone(), self.shards.len());
        let generation =
            recoverer.call(move || recover(Rc::new(RingDisk), root, manifest, shard_count)).await?;

        let share_of_disk =
            host::disk_space(&directory.path)?.total_bytes / 32 / shard_count as u64;
        let default_journal_bytes =
            share_of_disk.clamp(MIN_JOURNAL_BYTES, MAX_DEFAULT_JOURNAL_BYTES);
        let directory_count = self.config.log_dirs.len();
        let openings = self.shards.iter().enumerate().map(|(shard, remote)| {
            let options = StoreOptions {
                root: directory.path.clone(),
                generation,
                shard,
                shard_count,
                journal_bytes: self.config.journal_bytes.unwrap_or(default_journal_bytes),
                journal_salt: rand::random(),
                memory_bytes: Memory::storage_bytes(self.config.shard_memory_bytes)
                    / directory_count,
                max_open_files: self.max_open_files / shard_count / directory_count,
            };
            let id = directory.id;
            remote.call(async move || {
                let store = Store::open(Rc::new(RingDisk), options).await?;
                let newest_log = store.log_ids().into_iter().max();
                OPENED.with_borrow_mut(|opened| opened.push((id, store)));
                Ok::<_, StorageError>(newest_log)
            })
        });
        for newest_log in join_all(openings).await {
            if newest_log?.is_some_and(|log| log.0 >= self.next_log_id) {
                return Err(StartError::OutdatedMetadata { path: directory.path.clone() });
            }
        }
        Ok(())
    }
}

/// Gives the calling shard its state, with its stores in the directories that are online.
pub fn install(index: usize, node: Arc<Node>) {
    let mut stores = OPENED.take();
    stores.retain(|(id, _)| node.directories.iter().any(|online| online.id == *id));
    Shard::install(index, node, stores);
}
