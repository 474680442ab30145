//! Why a call was refused, and why the controller did not start.

use std::io;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;
use klamm_config::format_uuid;
use uuid::Uuid;

pub(crate) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// A refused call, ready to go into a Kafka response.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ResponseError, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("node id {0} is negative\n  Set node.id to 0 or more.")]
    NegativeNodeId(i32),
    #[error(
        "the metadata in {directory:?} has format {found}, and this Klamm reads format {supported}\n  \
         Run the release that wrote it, or a later one."
    )]
    UnknownFormat { directory: PathBuf, found: u32, supported: u32 },
    #[error(
        "the metadata in {directory:?} belongs to cluster {}, not {}\n  \
         Use directories of one cluster only.",
        format_uuid(*.found),
        format_uuid(*.expected)
    )]
    OtherCluster { directory: PathBuf, found: Uuid, expected: Uuid },
    #[error(
        "the metadata in {directory:?} belongs to node {found}, not {expected}\n  \
         Set node.id={found}, or use another directory."
    )]
    OtherNode { directory: PathBuf, found: i32, expected: i32 },
    #[error(
        "the metadata in {directory:?} is in use by another process\n  \
         Stop it, or use another directory."
    )]
    InUse { directory: PathBuf },
    #[error("the metadata file {path:?} is damaged: {cause}\n  Restore it from a backup.")]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "cannot use {path:?} for metadata: {cause}\n  \
         Check its permissions, and that its disk works and has room."
    )]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "cannot start the controller on {directory:?}: {cause}\n  \
         Check the disk, and restore the directory from a backup if it is damaged."
    )]
    Start { directory: PathBuf, cause: String },
}

impl ControllerError {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// For a file that must be there: missing, short or unreadable contents are damage.
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        move |cause| match cause.kind() {
            InvalidData | NotFound | UnexpectedEof => {
                Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
            }
            _ => Self::io(path)(cause),
        }
    }
}
