//! The redb database: its tables, and how it is opened and committed.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use redb::backends::InMemoryBackend;
use redb::{
    ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend, Table, TableDefinition,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec;
use super::roomy_file::RoomyFile;

const CACHE_BYTES: usize = 512 << 10;

type Bytes = &'static [u8];

/// Entries by their index.
const LOG: TableDefinition<u64, Bytes> = TableDefinition::new("log");
/// Single values by their [`Slot`].
const SLOTS: TableDefinition<u8, Bytes> = TableDefinition::new("slots");

#[derive(Clone, Copy)]
pub(super) enum Slot {
    Vote = 0,
    LastPurged = 1,
    SnapshotMeta = 2,
    SnapshotData = 3,
}

pub(super) struct Database {
    redb: redb::Database,
    pub(super) file: RoomyFile,
}

pub(super) struct Reader {
    pub(super) log: ReadOnlyTable<u64, Bytes>,
    slots: ReadOnlyTable<u8, Bytes>,
}

pub(super) struct Writer<'transaction> {
    pub(super) log: Table<'transaction, u64, Bytes>,
    slots: Table<'transaction, u8, Bytes>,
}

impl Database {
    pub(super) fn create(path: &Path) -> io::Result<()> {
        let file = RoomyFile::new(File::create_new(path)?)?;
        if !file.make_room(0)?.is_ample() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let database = Self { redb: open_redb(file.clone())?, file };
        // Opening the tables creates them.
        database.write(|_| Ok(()))?;
        database.redb.close().map_err(io_error)
    }

    /// Opens a copy in memory, since redb rewrites the header even of a file that it then refuses.
    pub(super) fn verify(path: &Path) -> io::Result<()> {
        let bytes = fs::read(path)?;
        // redb would take it for a new database.
        if bytes.is_empty() {
            return Err(codec::damage("it is empty"));
        }
        let copy = InMemoryBackend::new();
        let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
        copied.map_err(io::Error::other)?;
        drop(bytes);
        // No disk is involved any more, so every failure comes from the contents.
        open_redb(copy).map(drop).map_err(codec::damage)
    }

    /// The file must have passed [`verify`](Self::verify).
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = RoomyFile::new(File::options().read(true).write(true).open(path)?)?;
        // A copied file has lost its room. On a full disk, start with what there is.
        file.make_room(0)?;
        Ok(Self { redb: open_redb(file.clone())?, file })
    }

    pub(super) fn read<T>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, redb::Error>,
    ) -> io::Result<T> {
        let transact = || {
            let transaction = self.redb.begin_read()?;
            let (log, slots) = (transaction.open_table(LOG)?, transaction.open_table(SLOTS)?);
            read(&Reader { log, slots })
        };
        transact().map_err(io_error)
    }

    /// Returns once the changes are durable.
    pub(super) fn write(
        &self,
        write: impl FnOnce(&mut Writer) -> Result<(), redb::Error>,
    ) -> io::Result<()> {
        let transact = || -> Result<(), redb::Error> {
            let transaction = self.redb.begin_write()?;
            let (log, slots) = (transaction.open_table(LOG)?, transaction.open_table(SLOTS)?);
            write(&mut Writer { log, slots })?;
            transaction.commit()?;
            // redb keeps two commits, and takes a damaged last one for torn. An empty commit puts
            // the changes in both, so falling back loses nothing. Its two-phase commit costs the
            // same two flushes, but there one flipped bit of the header selects the older commit.
            Ok(self.redb.begin_write()?.commit()?)
        };
        transact().map_err(io_error)
    }
}

impl Reader {
    pub(super) fn get<T: DeserializeOwned>(&self, slot: Slot) -> Result<Option<T>, redb::Error> {
        Ok(self.get_encoded(slot)?.map(|bytes| codec::decode(&bytes)).transpose()?)
    }

    pub(super) fn get_encoded(&self, slot: Slot) -> Result<Option<Vec<u8>>, redb::Error> {
        Ok(self.slots.get(slot as u8)?.map(|stored| stored.value().to_vec()))
    }
}

impl Writer<'_> {
    pub(super) fn set(&mut self, slot: Slot, value: &impl Serialize) -> Result<(), redb::Error> {
        self.set_encoded(slot, &codec::encode(value)?)
    }

    pub(super) fn set_encoded(&mut self, slot: Slot, bytes: &[u8]) -> Result<(), redb::Error> {
        self.slots.insert(slot as u8, bytes)?;
        Ok(())
    }
}

fn open_redb(backend: impl StorageBackend) -> io::Result<redb::Database> {
    redb::Builder::new()
        .set_cache_size(CACHE_BYTES)
        // Otherwise redb trusts a cleanly closed file, and may panic on a damaged one.
        .set_check_integrity_on_open(true)
        .create_with_backend(backend)
        .map_err(io_error)
}

fn io_error(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error => io::Error::other(error.to_string()),
    }
}
