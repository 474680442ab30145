//! What all shards of a broker know. Only the connection count and the fetch sessions change.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use klamm_cluster::{Controller, Registration};
use klamm_config::BrokerConfig;
use klamm_runtime::Remote;
use uuid::Uuid;

use crate::api::Sessions;

pub struct Node {
    pub config: BrokerConfig,
    pub cluster_id: Uuid,
    pub controller: Controller,
    pub registration: Registration,
    pub shards: Vec<Remote>,
    /// The log directories that were online at the start.
    pub directories: Vec<Directory>,
    pub connections: Slots,
    pub fetch_sessions: Sessions,
    /// How many files each shard's replies may hold open.
    pub max_reply_files: usize,
    /// Called when the broker cannot go on, with the reason.
    pub on_failure: Box<dyn Fn(String) + Send + Sync>,
}

#[derive(Clone)]
pub struct Directory {
    pub id: Uuid,
    pub path: PathBuf,
}

/// A limit on a count over all shards.
pub struct Slots(Arc<AtomicUsize>);

/// Some of the [`Slots`], free again when dropped.
pub struct Slot(Arc<AtomicUsize>, usize);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(count.into()))
    }

    pub fn take(&self, count: usize) -> Option<Slot> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(count));
        taken.ok().map(|_| Slot(self.0.clone(), count))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}
