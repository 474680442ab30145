//! Creating, flushing and locking directories.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use crate::error::ControllerError;

/// Keeps other processes out of a directory until it is dropped.
pub(super) struct DirectoryLock(File);

impl DirectoryLock {
    pub(super) fn take(directory: &Path) -> Result<Self, ControllerError> {
        let file = File::open(directory).map_err(ControllerError::io(directory))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => {
                Err(ControllerError::InUse { directory: directory.to_owned() })
            }
            Err(TryLockError::Error(cause)) => Err(ControllerError::io(directory)(cause)),
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that is between fork and exec.
        _ = self.0.unlock();
    }
}

/// Creates `directory` and its missing ancestors, each with a durable entry in its parent.
pub(super) fn create_durably(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let missing = directory.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&directory)?;
    // Even if none was missing: whoever made the directory may have died before flushing it.
    directory.ancestors().skip(1).take(missing.max(1)).try_for_each(flush)
}

pub(super) fn flush(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
