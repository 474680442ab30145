use std::io;
use std::path::PathBuf;

use klamm_cluster::{ControllerError, Refusal};
use klamm_storage::StorageError;
use klamm_storage::directory::DirectoryError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Runtime(#[from] klamm_runtime::StartError),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error("the controller refused this broker: {0}")]
    Registration(#[from] Refusal),
    #[error(
        "this process may open only {limit} files, and needs {needed}\n  Raise `ulimit -n`, or use fewer shards with shard.cpus."
    )]
    FewDescriptors { limit: usize, needed: usize },
    #[error("cannot ask the kernel about this process: {0}")]
    Host(#[from] io::Error),
    #[error(
        "shard.cpus names CPU {cpu}, and this process may use only {allowed:?}\n  Correct shard.cpus, or leave it out to use them all."
    )]
    UnavailableCpu { cpu: usize, allowed: Vec<usize> },
    #[error(
        "cannot listen on {address}: the port is in use\n  Stop what uses it (see `ss -ltnp`), or \
         choose another port, as in --override listeners=PLAINTEXT://127.0.0.1:19092."
    )]
    PortInUse { address: String },
    #[error(
        "cannot listen on {address}: {cause}\n  Set listeners to an address of this machine, with a port above 1023."
    )]
    Listen { address: String, cause: io::Error },
    #[error(
        "the log directory {path:?} belongs to cluster {found}, not {expected}\n  Use the directories of one cluster only, and its cluster.id or none."
    )]
    OtherCluster { path: PathBuf, found: String, expected: String },
    #[error(
        "the log directory {path:?} belongs to node {found}, not {expected}\n  Set node.id={found}, or use another directory."
    )]
    OtherNode { path: PathBuf, found: i32, expected: i32 },
    #[error(
        "the log directory {path:?} is a copy of {original:?}\n  Keep one of them in log.dirs."
    )]
    CopiedDirectory { path: PathBuf, original: PathBuf },
    #[error(
        "the log directory {path:?} has been used, but its metadata is not in {expected:?}\n  Check \
         that log.dirs and metadata.log.dir are as before, and that their disks are mounted."
    )]
    MissingMetadata { path: PathBuf, expected: PathBuf },
    #[error(
        "the log directory {path:?} has partitions that are newer than the metadata\n  Restore both from the same moment."
    )]
    OutdatedMetadata { path: PathBuf },
    #[error(
        "the log directory {path:?} is empty and stays unused, as one with partitions is missing\n  \
         Mount its disk. If that is lost, delete the topics that are offline and restart."
    )]
    EmptyDirectory { path: PathBuf },
}
