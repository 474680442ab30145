use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    /// Passes once there is room.
    #[error("the disk that holds {path:?} is full\n  Free some space there.")]
    Full { path: PathBuf },
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("{0}\n  Klamm has left it as it is. Check the disk, and restore the file from a copy.")]
    Damaged(Damage),
    #[error("the partition was deleted")]
    Deleted,
    #[error("the broker is shutting down")]
    Closed,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{path:?} is damaged at byte {position}: {what}")]
pub struct Damage {
    pub path: String,
    pub position: u64,
    pub what: String,
}

impl Damage {
    pub(crate) fn new(path: &Path, position: u64, what: impl ToString) -> Self {
        Self { path: path.display().to_string(), position, what: what.to_string() }
    }
}

impl StorageError {
    pub(crate) fn damaged(path: &Path, position: u64, what: impl ToString) -> Self {
        Self::Damaged(Damage::new(path, position, what))
    }

    pub(crate) fn is_missing_file(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

pub(crate) trait IoContext<T> {
    /// For a call that may be repeated once the disk has room.
    fn context(self, action: &'static str, path: &Path) -> Result<T>;

    /// For a flush. After any failure the kernel may have dropped the data, so none is retried.
    fn final_context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        match self.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                Err(StorageError::Full { path: path.to_owned() })
            }
            _ => self.final_context(action, path),
        }
    }

    fn final_context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StorageError::Io { action, path: path.into(), cause: cause.into() })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("sequence {found} is out of order: expected {expected}")]
    OutOfOrderSequence { expected: i32, found: i32 },
    #[error("producer epoch {found} is older than the current epoch {current}")]
    StaleProducerEpoch { current: i16, found: i16 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}
