//! Why a run cannot start or gives no results.

use std::io;
use std::path::{Path, PathBuf};

use klamm_client::ClientError;
use klamm_runtime::StartError;

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    /// A setting or a file that the user must change.
    #[error("{0}")]
    Input(String),
    #[error("cannot {action} {path:?}: {cause}")]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the broker that the benchmark started {0}")]
    LocalBroker(String),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Shard(#[from] StartError),
    /// The run ended before it had measured anything.
    #[error("{0}")]
    Failed(String),
    #[error("interrupted before anything was measured")]
    Interrupted,
}

impl BenchError {
    pub fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }
}
