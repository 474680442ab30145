//! The database's file, with disk blocks allocated past its end so that it can grow on a full disk.
//!
//! A separate reserve would have to be freed first, and another writer could take it meanwhile.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redb::{BackendError, StorageBackend};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

const MIN_ALLOCATED_BYTES: u64 = 8 << 20;

/// The pages that a commit copies besides those of its values.
const COMMIT_OVERHEAD_BYTES: u64 = 128 << 10;

/// The unit of `st_blocks`.
const STAT_BLOCK_BYTES: u64 = 512;

#[derive(Clone, Debug)]
pub(crate) struct RoomyFile {
    file: Arc<File>,
    /// The length that redb sees. The file itself never shrinks, which would free its blocks.
    len_bytes: Arc<AtomicU64>,
}

/// How the allocated blocks compare with what one write may need.
pub(crate) struct Room {
    allocated_bytes: u64,
    needed_bytes: u64,
}

impl Room {
    /// The write fits.
    pub(crate) fn is_enough(&self) -> bool {
        self.allocated_bytes >= self.needed_bytes
    }

    /// The write fits, and the file can then double once more.
    pub(crate) fn is_ample(&self) -> bool {
        self.allocated_bytes >= self.ample_bytes()
    }

    fn ample_bytes(&self) -> u64 {
        (2 * self.needed_bytes).max(MIN_ALLOCATED_BYTES)
    }
}

impl RoomyFile {
    pub(super) fn new(file: File) -> io::Result<Self> {
        let len_bytes = Arc::new(AtomicU64::new(file.metadata()?.len()));
        Ok(Self { file: Arc::new(file), len_bytes })
    }

    /// Allocates ample room for storing `value_bytes`, or as much as the disk gives.
    pub(crate) fn make_room(&self, value_bytes: u64) -> io::Result<Room> {
        // redb rounds a value up to a power of two, and grows by doubling the file.
        let needed_bytes =
            2 * (self.len_bytes.load(Relaxed) + 2 * value_bytes + COMMIT_OVERHEAD_BYTES);
        let mut room = Room { allocated_bytes: self.allocated_bytes()?, needed_bytes };
        if !room.is_ample() {
            let wanted_bytes = room.ample_bytes().next_multiple_of(1 << 20);
            let allocate = || fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, wanted_bytes);
            room.allocated_bytes = match rustix::io::retry_on_intr(allocate) {
                Ok(()) => wanted_bytes,
                Err(Errno::NOSPC | Errno::DQUOT) => self.allocated_bytes()?,
                Err(errno) => return Err(errno.into()),
            };
        }
        Ok(room)
    }

    pub(crate) fn free_disk_bytes(&self) -> io::Result<u64> {
        let disk = fstatvfs(&self.file)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.blocks() * STAT_BLOCK_BYTES)
    }

    fn write_zeros(&self, start: u64, end: u64) -> io::Result<()> {
        static ZEROS: [u8; 64 << 10] = [0; _];
        (start..end).step_by(ZEROS.len()).try_for_each(|position| {
            let count = (end - position).min(ZEROS.len() as u64);
            self.file.write_all_at(&ZEROS[..count as usize], position)
        })
    }
}

impl StorageBackend for RoomyFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.len_bytes.load(Relaxed))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        if offset.saturating_add(out.len() as u64) > self.len()? {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(self.file.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len_bytes: u64) -> Result<(), BackendError> {
        let file_bytes = self.file.metadata()?.len();
        // redb expects zeros where it grows, also into a part that it once gave up.
        self.write_zeros(self.len()?, len_bytes.min(file_bytes))?;
        if len_bytes > file_bytes {
            self.file.set_len(len_bytes)?;
        }
        self.len_bytes.store(len_bytes, Relaxed);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.file.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.file.write_all_at(data, offset)?)
    }
}
