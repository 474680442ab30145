//! Partition logs on disk. `docs/disk-format.md` describes the files and what each crash leaves.
//!
//! A [`Store`] is one shard's part of one log directory. It reads no clock and spawns nothing, and
//! reaches the disk only through [`Disk`], so a simulation can run all of it.

mod cache;
mod checkpoint;
mod commit;
pub mod directory;
mod disk;
mod epochs;
mod error;
mod files;
mod frame;
mod index;
mod journal;
mod layout;
mod log;
mod lookup;
mod manifest;
mod producers;
mod read;
mod recovery;
mod removal;
mod ring_disk;
mod scan;
mod segment;
mod space;
mod store;
mod stream;
#[cfg(test)]
mod tests;
mod watcher;
mod write_behind;
mod write_out;

pub use disk::{Disk, DiskFile, Entry};
pub use error::{AppendError, Damage, StorageError};
pub use log::{Appended, Log, LogId, RollPolicy, Watermarks};
pub use lookup::Found;
pub use manifest::Manifest;
pub use read::{Limit, Piece, Records};
pub use recovery::recover;
pub use ring_disk::RingDisk;
pub use store::{Store, StoreOptions, TICK};
pub use watcher::Watcher;
