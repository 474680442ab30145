//! Starting and stopping a broker.

mod descriptors;
mod directories;
mod error;
mod listeners;
mod stores;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures::executor::block_on;
use futures::future::join_all;
use klamm_cluster::{Controller, Metadata, Registration};
use klamm_config::BrokerConfig;
use klamm_runtime::{Remote, host, spawn};
use klamm_storage::{Manifest, RingDisk, StorageError, directory};

use self::descriptors::Descriptors;
use self::directories::{Directories, count_replicas_outside};
pub use self::error::StartError;
pub use self::listeners::Listening;
use crate::accept::accept_connections;
use crate::api::Sessions;
use crate::node::{Directory, Node, Slots};
use crate::publish::PUBLISHER;
use crate::shard::Shard;

/// A running broker.
pub struct Broker {
    node: Arc<Node>,
    listening: Vec<Listening>,
    cpus: Vec<usize>,
    // The shards stop before the directories are unlocked.
    _shards: Vec<klamm_runtime::Shard>,
    _directories: Directories,
}

impl Broker {
    /// Blocks until the broker serves. `on_failure` is called if it later cannot go on.
    pub fn start(
        config: BrokerConfig,
        on_failure: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        // The host, the ports and whose the directories are: all checked before the disk changes.
        let descriptor_limit = usize::try_from(host::raise_limits()?).unwrap_or(usize::MAX);
        let cpus = choose_cpus(&config)?;
        let start_shard =
            |(index, &cpu)| klamm_runtime::Shard::start(format!("shard-{index}"), cpu);
        let shards: Vec<_> = cpus.iter().enumerate().map(start_shard).collect::<Result<_, _>>()?;
        shards.iter().for_each(klamm_runtime::Shard::favour_latency);
        let remotes: Vec<_> = shards.iter().map(|shard| shard.remote().clone()).collect();
        let bound = config.listeners.iter().map(|listener| listeners::bind(&config, listener));
        let (listening, sockets): (Vec<_>, Vec<_>) = bound.collect::<Result<_, _>>()?;
        let descriptors =
            Descriptors::share_out(descriptor_limit, cpus.len(), config.log_dirs.len())?;
        let mut directories = Directories::inspect(&config)?;

        let options = directories.controller.clone();
        let existing = Controller::exists(&options.directory)
            .then(|| Controller::start(options.clone()))
            .transpose()?;
        if let Some(controller) = &existing {
            directories.set_aside_impostors(&controller.subscribe().current())?;
        }
        let directories = directories.create_missing()?;
        let formatted = block_on(format_new(&directories, &remotes[0]))?;
        let controller = existing.map_or_else(|| Controller::start(options), Ok)?;
        let max_open_files = descriptors.open_files;
        let next_log_id = controller
            .subscribe()
            .current()
            .broker(config.node_id)
            .map_or(0, |known| known.next_log_id);
        let opener =
            stores::Opener { config: &config, shards: &remotes, max_open_files, next_log_id };
        let online = block_on(opener.open_all(formatted))?;
        let registration = Registration {
            id: config.node_id,
            rack: config.rack.clone(),
            endpoints: listening.iter().map(|listener| listener.advertised.clone()).collect(),
            directories: online.iter().map(|directory| directory.id).collect(),
        };
        block_on(controller.register_broker(registration.clone()))?;

        let node = Arc::new(Node {
            connections: Slots::new(config.max_connections.min(descriptors.connections)),
            fetch_sessions: Sessions::new(config.fetch_session_slots),
            max_reply_files: descriptors.reply_files,
            config,
            cluster_id: directories.controller.cluster_id,
            controller,
            registration,
            shards: remotes,
            directories: online,
            on_failure: Box::new(on_failure),
        });
        block_on(begin_serving(&node));
        for (listener, socket) in listening.iter().zip(sockets) {
            let name = listener.advertised.listener.as_str().into();
            node.shards[0].post(move || spawn(accept_connections(Shard::current(), name, socket)));
        }
        Ok(Self { node, listening, cpus, _shards: shards, _directories: directories })
    }

    pub fn listening(&self) -> &[Listening] {
        &self.listening
    }

    /// The log directories that were online at the start.
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.node.directories.iter().map(|directory| &directory.path)
    }

    /// Each shard's CPU.
    pub fn cpus(&self) -> &[usize] {
        &self.cpus
    }

    /// Commits what was accepted and writes checkpoints. Even if that fails, nothing acknowledged
    /// is lost: the next start replays the journals.
    pub fn stop(self) -> Result<(), StorageError> {
        let close_stores = || async {
            let stores = Shard::current().online_stores();
            join_all(stores.iter().map(|store| store.close())).await
        };
        self.node.controller.clone().shutdown();
        let results =
            block_on(join_all(self.node.shards.iter().map(|shard| shard.call(close_stores))));
        results.into_iter().flatten().collect()
    }
}

fn choose_cpus(config: &BrokerConfig) -> Result<Vec<usize>, StartError> {
    let allowed = host::allowed_cpus()?;
    let Some(cpus) = config.shard_cpus.clone() else { return Ok(allowed) };
    match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        Some(&cpu) => Err(StartError::UnavailableCpu { cpu, allowed }),
        None => Ok(cpus),
    }
}

/// Gives every log directory a manifest. It comes before the metadata, which records its ids.
async fn format_new(
    directories: &Directories,
    shard: &Remote,
) -> Result<Vec<(Directory, Manifest)>, StorageError> {
    let mut formatted = Vec::new();
    for log in &directories.logs {
        let manifest = log.manifest.unwrap_or_else(|| directories.new_manifest());
        if log.manifest.is_none() {
            let root = log.path.clone();
            shard.call(move || directory::format(Rc::new(RingDisk), root, manifest)).await?;
        }
        formatted.push((Directory { id: manifest.directory_id, path: log.path.clone() }, manifest));
    }
    Ok(formatted)
}

async fn begin_serving(node: &Arc<Node>) {
    // Every shard is installed before any task can call another.
    let installs = node.shards.iter().enumerate().map(|(index, shard)| {
        let node = node.clone();
        shard.call(async move || stores::install(index, node))
    });
    join_all(installs).await;

    let watch = node.controller.subscribe();
    report_missing_directories(node, &watch.current());
    let publish_first = async move || {
        let (shard, metadata) = (Shard::current(), watch.current());
        let known = metadata.clone();
        shard.on_all(async move |shard| shard.delete_leftovers(&known).await).await;
        shard.publish(metadata).await;
        spawn(shard.follow_controller(watch));
    };
    node.shards[PUBLISHER].call(publish_first).await;
}

fn report_missing_directories(node: &Node, metadata: &Metadata) {
    let online: Vec<_> = node.directories.iter().map(|directory| directory.id).collect();
    match count_replicas_outside(metadata, node.config.node_id, &online) {
        0 => {}
        count => tracing::error!(
            "{count} partitions are offline, as their log directory is missing or damaged: check \
             log.dirs, and that its disks are mounted"
        ),
    }
}
