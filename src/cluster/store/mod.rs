//! The controller's files: `raft/identity` and the redb database `raft/log.redb`.
//!
//! Both are made in `raft.new`, and renaming that is the moment the store comes to exist. So a file
//! missing from `raft` is damage, and never a reason to start afresh.

pub(crate) mod codec;
mod database;
mod directory;
mod identity;
mod log;
mod roomy_file;
#[cfg(test)]
mod tests;

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;

use self::database::{Database, Slot};
use self::directory::DirectoryLock;
use self::roomy_file::RoomyFile;
use crate::controller::ControllerOptions;
use crate::error::ControllerError;
use crate::raft::{Snapshot, SnapshotMeta};

const STORE: &str = "raft";
const UNFINISHED_STORE: &str = "raft.new";
const IDENTITY: &str = "identity";
const DATABASE: &str = "log.redb";

/// The raft log, vote and snapshot. Dropping the last clone closes it.
#[derive(Clone)]
pub(crate) struct Store {
    // Dropped in this order, so the lock outlasts the database's last write.
    database: Arc<Database>,
    _lock: Arc<DirectoryLock>,
}

pub(crate) fn exists(directory: &Path) -> bool {
    directory.join(STORE).exists()
}

pub(crate) fn check(options: &ControllerOptions) -> Result<(), ControllerError> {
    let store = options.directory.join(STORE);
    if store.try_exists().map_err(ControllerError::io(&store))? {
        let _lock = DirectoryLock::take(&options.directory)?;
        verify(options)?;
    }
    Ok(())
}

fn verify(options: &ControllerOptions) -> Result<(), ControllerError> {
    let store = options.directory.join(STORE);
    identity::check(&store.join(IDENTITY), options)?;
    let database = store.join(DATABASE);
    Database::verify(&database).map_err(ControllerError::reading(&database))
}

fn create(options: &ControllerOptions) -> io::Result<()> {
    let unfinished = options.directory.join(UNFINISHED_STORE);
    if unfinished.try_exists()? {
        fs::remove_dir_all(&unfinished)?;
    }
    fs::create_dir(&unfinished)?;
    identity::write(&unfinished.join(IDENTITY), options)?;
    Database::create(&unfinished.join(DATABASE))?;
    directory::flush(&unfinished)?;
    fs::rename(&unfinished, options.directory.join(STORE))
}

impl Store {
    /// Creates the store if there is none.
    pub(crate) fn open(options: &ControllerOptions) -> Result<Self, ControllerError> {
        let root = &options.directory;
        let failed = ControllerError::io(root);
        directory::create_durably(root).map_err(&failed)?;
        let lock = DirectoryLock::take(root)?;
        if !root.join(STORE).try_exists().map_err(&failed)? {
            create(options).map_err(&failed)?;
        }
        verify(options)?;
        // On every start, since the one that created the store may have died before this.
        directory::flush(root).map_err(&failed)?;
        let path = root.join(STORE).join(DATABASE);
        let database = Database::open(&path).map_err(ControllerError::reading(&path))?;
        Ok(Self { database: Arc::new(database), _lock: Arc::new(lock) })
    }

    pub(crate) fn file(&self) -> &RoomyFile {
        &self.database.file
    }

    pub(crate) fn read_snapshot(&self) -> io::Result<Option<Snapshot>> {
        self.database.read(|tables| {
            let Some(meta) = tables.get(Slot::SnapshotMeta)? else { return Ok(None) };
            let data = tables.get_encoded(Slot::SnapshotData)?;
            let snapshot = data.ok_or_else(|| codec::damage("the snapshot has no data"))?;
            Ok(Some(Snapshot { meta, snapshot }))
        })
    }

    /// Keeps the stored snapshot if that is newer: one may be installed while another is built.
    pub(crate) fn save_snapshot(&self, snapshot: &Snapshot) -> io::Result<()> {
        let stored = self.database.read(|tables| tables.get::<SnapshotMeta>(Slot::SnapshotMeta))?;
        if stored.is_some_and(|stored| stored.last_log_id > snapshot.meta.last_log_id) {
            return Ok(());
        }
        self.database.write(|tables| {
            tables.set(Slot::SnapshotMeta, &snapshot.meta)?;
            tables.set_encoded(Slot::SnapshotData, &snapshot.snapshot)
        })
    }
}
