//! Decides whose the directories are, before anything in them changes.

use std::path::PathBuf;

use klamm_cluster::{Controller, ControllerOptions, Metadata, random_id};
use klamm_config::{BrokerConfig, format_uuid};
use klamm_storage::Manifest;
use klamm_storage::directory::LogDirectory;
use uuid::Uuid;

use super::StartError;

const METADATA_DIRECTORY: &str = "klamm.metadata";

/// The broker's directories, locked for as long as this lives.
pub struct Directories {
    pub logs: Vec<LogDirectory>,
    /// `metadata.log.dir`, where that is not one of the log directories.
    separate_metadata: Option<LogDirectory>,
    pub controller: ControllerOptions,
}

impl Directories {
    /// Changes nothing on disk.
    pub fn inspect(config: &BrokerConfig) -> Result<Self, StartError> {
        let logs: Vec<_> = config
            .log_dirs
            .iter()
            .map(|path| LogDirectory::inspect(path))
            .collect::<Result<_, _>>()?;
        let separate =
            config.metadata_log_dir.as_ref().filter(|path| !config.log_dirs.contains(path));
        let separate_metadata = separate.map(|path| LogDirectory::inspect(path)).transpose()?;

        let used: Vec<(&PathBuf, Manifest)> =
            logs.iter().filter_map(|log| Some((&log.path, log.manifest?))).collect();
        let known_id = config.cluster_id.or(used.first().map(|(_, manifest)| manifest.cluster_id));
        let cluster_id = known_id.unwrap_or_else(random_id);
        let directory = metadata_directory(config);
        for (index, &(path, manifest)) in used.iter().enumerate() {
            let path = path.clone();
            let is_same = |(_, other): &&(_, Manifest)| other.directory_id == manifest.directory_id;
            if manifest.cluster_id != cluster_id {
                let (found, expected) = (format_uuid(manifest.cluster_id), format_uuid(cluster_id));
                return Err(StartError::OtherCluster { path, found, expected });
            } else if manifest.node_id != config.node_id {
                return Err(StartError::OtherNode {
                    path,
                    found: manifest.node_id,
                    expected: config.node_id,
                });
            } else if let Some(&(original, _)) = used[..index].iter().find(is_same) {
                return Err(StartError::CopiedDirectory { path, original: original.clone() });
            } else if manifest.generation > 0 && !Controller::exists(&directory) {
                return Err(StartError::MissingMetadata { path, expected: directory });
            }
        }
        let controller = ControllerOptions { directory, node_id: config.node_id, cluster_id };
        Controller::check(&controller)?;
        Ok(Self { logs, separate_metadata, controller })
    }

    /// While a directory with partitions is missing, an empty one is probably its mount point.
    /// Records written there would vanish from sight once the disk is mounted.
    pub fn set_aside_impostors(&mut self, metadata: &Metadata) -> Result<(), StartError> {
        let present: Vec<_> =
            self.logs.iter().filter_map(|log| Some(log.manifest?.directory_id)).collect();
        if count_replicas_outside(metadata, self.controller.node_id, &present) == 0 {
            return Ok(());
        }
        for empty in self.logs.extract_if(.., |log| log.manifest.is_none()) {
            let error = StartError::EmptyDirectory { path: empty.path };
            if present.is_empty() {
                return Err(error);
            }
            tracing::error!("{error}");
        }
        Ok(())
    }

    pub fn create_missing(self) -> Result<Self, StartError> {
        Ok(Self {
            logs: self.logs.into_iter().map(LogDirectory::create).collect::<Result<_, _>>()?,
            separate_metadata: self.separate_metadata.map(LogDirectory::create).transpose()?,
            ..self
        })
    }

    /// What a directory that is new to Klamm starts with.
    pub fn new_manifest(&self) -> Manifest {
        let ControllerOptions { node_id, cluster_id, .. } = self.controller;
        Manifest { cluster_id, node_id, directory_id: random_id(), generation: 0, shard_count: 0 }
    }
}

/// How many of a broker's replicas are in none of `directories`.
pub fn count_replicas_outside(metadata: &Metadata, broker: i32, directories: &[Uuid]) -> usize {
    let partitions = metadata.topics().flat_map(|topic| &topic.partitions);
    let replicas = partitions.flat_map(|partition| &partition.replicas);
    replicas
        .filter(|replica| replica.broker == broker && !directories.contains(&replica.directory))
        .count()
}

/// New metadata goes in the first log directory. It is found again in any order of `log.dirs`.
fn metadata_directory(config: &BrokerConfig) -> PathBuf {
    let parents =
        config.metadata_log_dir.as_ref().map_or(&config.log_dirs[..], std::slice::from_ref);
    let mut candidates = parents.iter().map(|parent| parent.join(METADATA_DIRECTORY));
    let existing = candidates.clone().find(|directory| Controller::exists(directory));
    existing.or_else(|| candidates.next()).expect("log.dirs is never empty")
}
