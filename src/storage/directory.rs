//! Checks and claims a log directory before the shards use it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use klamm_runtime::host;

use crate::disk::Disk;
use crate::error::StorageError;
use crate::files::Files;
use crate::layout;
use crate::manifest::{Manifest, ManifestError};

/// Files that only Apache Kafka keeps at the top of a log directory.
const KAFKA_FILES: [&str; 5] = [
    "meta.properties",
    "bootstrap.checkpoint",
    "recovery-point-offset-checkpoint",
    "replication-offset-checkpoint",
    "__cluster_metadata-0",
];

#[derive(Debug, thiserror::Error)]
#[error("cannot use the log directory {path:?}: {problem}")]
pub struct DirectoryError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(
        "another broker is using it\n  Stop that broker, or set log.dirs to another directory."
    )]
    InUse,
    #[error(
        "it holds Apache Kafka's data ({0}), which Klamm cannot open\n  Set log.dirs to an empty \
         directory, and copy the topics over with a Kafka client."
    )]
    KafkaData(String),
    #[error(
        "it holds Klamm's data but no {manifest}\n  Restore that file from a copy, or set log.dirs \
         to an empty directory.",
        manifest = layout::MANIFEST
    )]
    NoManifest,
    #[error(
        "its filesystem has no O_DIRECT to a disk, so records there would not be durable\n  Set \
         log.dirs to a directory on ext4 or XFS, not on tmpfs."
    )]
    NoDirectIo,
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("{0}\n  Set log.dirs to a directory that this user can write to.")]
    Io(#[from] io::Error),
}

/// A directory that passed every check. No other broker can claim it while this lives.
pub struct LogDirectory {
    pub path: PathBuf,
    /// Absent in a directory that Klamm has not used yet.
    pub manifest: Option<Manifest>,
    lock: Option<File>,
}

impl LogDirectory {
    /// Changes nothing on disk, and does not create the directory.
    pub fn inspect(path: &Path) -> Result<Self, DirectoryError> {
        Self::try_inspect(path).map_err(|problem| DirectoryError { path: path.into(), problem })
    }

    fn try_inspect(path: &Path) -> Result<Self, Problem> {
        let path = std::path::absolute(path)?;
        let nearest = nearest_existing(&path);
        let mut directory = Self { path: path.clone(), manifest: None, lock: None };
        if nearest == path {
            // The lock is on the directory itself, so that taking it creates no file.
            let lock = File::open(&path)?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => Problem::InUse,
                TryLockError::Error(error) => error.into(),
            })?;
            directory.lock = Some(lock);
            directory.manifest = read_manifest(&path)?;
        }
        if host::supports_direct_io(nearest)? { Ok(directory) } else { Err(Problem::NoDirectIo) }
    }

    /// Creates the directory if it is missing, durably.
    pub fn create(self) -> Result<Self, DirectoryError> {
        if self.lock.is_some() {
            return Ok(self);
        }
        let create = || {
            let existing = nearest_existing(&self.path);
            fs::create_dir_all(&self.path)?;
            let mut parents =
                self.path.ancestors().skip(1).take_while(|at| at.starts_with(existing));
            parents.try_for_each(|parent| File::open(parent)?.sync_all())
        };
        create()
            .map_err(|error| DirectoryError { path: self.path.clone(), problem: error.into() })?;
        Self::inspect(&self.path)
    }
}

fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path)
}

fn read_manifest(directory: &Path) -> Result<Option<Manifest>, Problem> {
    match fs::read(directory.join(layout::MANIFEST)) {
        Ok(text) => return Ok(Some(Manifest::parse(&text)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    let mut problem = None;
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if KAFKA_FILES.contains(&&*name) {
            return Err(Problem::KafkaData(name));
        }
        let is_ours = |prefix| layout::is_numbered(&name, prefix);
        if is_ours(layout::CHECKPOINT_PREFIX) || is_ours(layout::JOURNAL_PREFIX) {
            problem = Some(Problem::NoManifest);
        }
    }
    problem.map_or(Ok(None), Err)
}

/// Gives a new directory its first manifest.
pub async fn format(
    disk: Rc<dyn Disk>,
    root: PathBuf,
    manifest: Manifest,
) -> Result<(), StorageError> {
    manifest.write(&Files::new(disk, root, 0, 0)).await
}
