//! The journal's file: a ring of checksummed commits, each starting on a fresh block.
//!
//! A position counts bytes since the journal's generation began, so it also numbers the commits.

use std::cell::Cell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use klamm_runtime::fs::Access;
use klamm_runtime::{BLOCK_BYTES, BlockBuffer, Signal};
use klamm_wire::batch::crc32c;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, DiskFile};
use crate::error::{IoContext, Result, StorageError};
use crate::stream::{BLOCK, align_down};

/// Checksum, payload length, salt and position.
const HEADER_BYTES: usize = 24;
const CRC_BYTES: usize = 4;
const MAX_COMMIT_BYTES: u64 = 4 << 20;
const ZERO_STEP_BYTES: u64 = 256 << 10;

/// What a checkpoint says about its journal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Anchor {
    /// Random for each generation, so that neither old commits nor users' bytes pass for new ones.
    salt: u64,
    capacity: u64,
    /// The last commit that the checkpoint covers. It must exist, which exposes a wiped journal.
    position: u64,
}

impl Anchor {
    fn max_commit_bytes(&self) -> u64 {
        align_down(self.capacity / 8).min(MAX_COMMIT_BYTES)
    }

    /// Where the commit after the one that ends at `end` goes. No commit wraps around.
    fn next_position(&self, end: u64) -> u64 {
        let fits = end % self.capacity + self.max_commit_bytes() <= self.capacity;
        if fits { end } else { end.next_multiple_of(self.capacity) }
    }
}

/// A commit under construction.
pub struct Commit(BlockBuffer);

impl Commit {
    pub fn room(&self) -> usize {
        self.0.room()
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == HEADER_BYTES
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.0.append(bytes);
    }

    fn seal(mut self, salt: u64, position: u64) -> Bytes {
        let bytes = self.0.unshared_mut().expect("a commit is shared only once it is sealed");
        let payload_len = (bytes.len() - HEADER_BYTES) as u32;
        let mut header = &mut bytes[CRC_BYTES..];
        header.put_u32_le(payload_len);
        header.put_u64_le(salt);
        header.put_u64_le(position);
        let crc = crc32c(&bytes[CRC_BYTES..]);
        bytes[..CRC_BYTES].copy_from_slice(&crc.to_le_bytes());
        self.0.pad_with_zeros(self.0.len().next_multiple_of(BLOCK_BYTES));
        self.0.freeze()
    }
}

pub struct Journal {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    /// At the last finished commit.
    latest: Cell<Anchor>,
    /// The end of the newest commit, finished or not.
    end: Cell<u64>,
    /// The last checkpoint's anchor. Nothing from here on may be overwritten.
    start: Cell<u64>,
    /// Every block has been written once, so no write changes the filesystem's metadata.
    zeroed: Cell<bool>,
    zeroing: Cell<Option<(u64, u64)>>,
    zeroing_moved: Signal,
}

impl Journal {
    /// Starts a new generation in the file, whose old commits must no longer be needed.
    pub async fn create(
        disk: &dyn Disk,
        path: PathBuf,
        capacity: u64,
        salt: u64,
        zeroed_bytes: u64,
    ) -> Result<Self> {
        let capacity = align_down(capacity);
        let file = disk.open(&path, Access::DirectWrite).await.context("create", &path)?;
        file.allocate(0, capacity).await.context("allocate", &path)?;
        file.set_len(capacity).await.context("resize", &path)?;
        let journal = Self {
            file,
            path,
            latest: Anchor { salt, capacity, position: 0 }.into(),
            end: 0.into(),
            start: 0.into(),
            zeroed: (zeroed_bytes >= capacity).into(),
            zeroing: None.into(),
            zeroing_moved: Signal::default(),
        };
        journal.write(journal.begin(0)).await?;
        Ok(journal)
    }

    pub fn anchor(&self) -> Anchor {
        self.latest.get()
    }

    pub fn zeroed_bytes(&self) -> u64 {
        if self.zeroed.get() { self.anchor().capacity } else { 0 }
    }

    /// Frees the commits before `anchor`, whose checkpoint is durable.
    pub fn recycle(&self, anchor: Anchor) {
        self.start.set(anchor.position);
    }

    /// What lies between the next commit's position and the oldest commit that is still needed.
    pub fn room_bytes(&self) -> u64 {
        let anchor = self.anchor();
        anchor.capacity.saturating_sub(anchor.next_position(self.end.get()) - self.start.get())
    }

    /// The room, in commits of the largest size.
    pub fn room_in_commits(&self) -> u64 {
        self.room_bytes() / self.anchor().max_commit_bytes()
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.anchor().position - self.start.get()
            >= self.anchor().capacity / 2 - self.anchor().max_commit_bytes()
    }

    /// Starts a commit with room for `payload_bytes`, or for as much as a commit may hold.
    pub fn begin(&self, payload_bytes: usize) -> Commit {
        let limit = self.anchor().max_commit_bytes().min(self.room_bytes()) as usize;
        let mut buffer = BlockBuffer::with_capacity((HEADER_BYTES + payload_bytes).min(limit));
        buffer.pad_with_zeros(HEADER_BYTES);
        Commit(buffer)
    }

    /// Makes `commit` durable. The caller has checked for room, and writes one at a time.
    pub async fn write(&self, commit: Commit) -> Result<()> {
        let anchor = self.anchor();
        let position = anchor.next_position(self.end.get());
        let blocks = commit.seal(anchor.salt, position);
        let end = position + blocks.len() as u64;
        self.end.set(end);
        let place = position % anchor.capacity..position % anchor.capacity + blocks.len() as u64;
        let overlaps = |(start, end)| start < place.end && place.start < end;
        self.zeroing_moved.until(|| !self.zeroing.get().is_some_and(overlaps)).await;
        let written = self.file.write_durably_at(place.start, blocks).await;
        written.final_context("write", &self.path)?;
        self.latest.set(Anchor { position, ..anchor });
        Ok(())
    }

    /// Writes zeros ahead of the commits. The first write to allocated space costs a flush of the
    /// filesystem's own journal, which would double a small commit's time.
    pub async fn fill_with_zeros(&self) -> Result<()> {
        let capacity = self.anchor().capacity;
        let zeros = BlockBuffer::padded(&[0; ZERO_STEP_BYTES as usize]);
        let mut next = 0;
        while !self.zeroed.get() {
            let start = self.end.get().max(next).min(capacity);
            next = (start + ZERO_STEP_BYTES).min(capacity);
            self.zeroing.set(Some((start, next)));
            let step = vec![zeros.slice(..(next - start) as usize)];
            let written = self.file.write_at(start, step).await;
            self.zeroing.set(None);
            self.zeroing_moved.raise();
            written.final_context("write", &self.path)?;
            self.zeroed.set(next == capacity);
        }
        self.file.flush().await.final_context("flush", &self.path)
    }
}

/// Reads the commits after a checkpoint's anchor.
pub struct Replay<'a> {
    file: Arc<dyn DiskFile>,
    path: &'a Path,
    anchor: Anchor,
    next: u64,
    window: Bytes,
    window_start: u64,
}

impl<'a> Replay<'a> {
    pub async fn start(disk: &dyn Disk, path: &'a Path, anchor: Anchor) -> Result<Self> {
        let file = match disk.open(path, Access::DirectRead).await.context("open", path) {
            Err(error) if error.is_missing_file() => {
                return Err(StorageError::damaged(path, 0, "the journal is missing"));
            }
            opened => opened?,
        };
        // A killed process may have left its last commit unflushed, and recovery builds on it.
        file.flush().await.final_context("flush", path)?;
        let (next, window) = (anchor.position, Bytes::new());
        let mut replay = Self { file, path, anchor, next, window, window_start: 0 };
        match replay.read_commit().await? {
            Some(_) => Ok(replay),
            None => Err(replay.damaged("the commit that the checkpoint ends with is unreadable")),
        }
    }

    /// The next commit's place in the file, and its payload.
    pub async fn next(&mut self) -> Result<Option<(u64, Bytes)>> {
        if let Some(commit) = self.read_commit().await? {
            return Ok(Some(commit));
        }
        // Only the last commit can be torn: the next one starts after its flush.
        for place in (0..self.anchor.capacity).step_by(BLOCK_BYTES) {
            let block = self.read(place..place + BLOCK).await?;
            if self.parse_header(&block).is_some_and(|(position, _)| position > self.next) {
                return Err(self.damaged("a commit is unreadable, and later ones follow it"));
            }
        }
        Ok(None)
    }

    async fn read_commit(&mut self) -> Result<Option<(u64, Bytes)>> {
        let place = self.next % self.anchor.capacity;
        let bytes = self.read(place..place + BLOCK).await?;
        let Some((position, len)) = self.parse_header(&bytes) else { return Ok(None) };
        if position != self.next || len > self.anchor.max_commit_bytes() {
            return Ok(None);
        }
        let bytes = self.read(place..place + len).await?;
        if bytes[..CRC_BYTES] != crc32c(&bytes[CRC_BYTES..]).to_le_bytes() {
            return Ok(None);
        }
        self.next = self.anchor.next_position(position + len.next_multiple_of(BLOCK));
        Ok(Some((place, bytes.slice(HEADER_BYTES..))))
    }

    /// The position and whole length of the commit that `block` claims to start.
    fn parse_header(&self, block: &[u8]) -> Option<(u64, u64)> {
        let mut header = &block[CRC_BYTES..];
        let len = HEADER_BYTES as u64 + u64::from(header.get_u32_le());
        (header.get_u64_le() == self.anchor.salt).then(|| (header.get_u64_le(), len))
    }

    async fn read(&mut self, range: Range<u64>) -> Result<Bytes> {
        let window_end = self.window_start + self.window.len() as u64;
        if range.start < self.window_start || range.end > window_end {
            let len = MAX_COMMIT_BYTES.min(self.anchor.capacity - range.start) as usize;
            self.window = self.file.read_at(range.start, len).await.context("read", self.path)?;
            self.window_start = range.start;
            if self.window.len() < len {
                let end = range.start + self.window.len() as u64;
                return Err(StorageError::damaged(self.path, end, "the journal was cut short"));
            }
        }
        let within = |position| (position - self.window_start) as usize;
        Ok(self.window.slice(within(range.start)..within(range.end)))
    }

    fn damaged(&self, what: &str) -> StorageError {
        StorageError::damaged(self.path, self.next % self.anchor.capacity, what)
    }
}
