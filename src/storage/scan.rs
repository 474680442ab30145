//! Reads a segment's files, through the page cache and from memory, and checks every batch.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use klamm_runtime::fs::Access;
use klamm_runtime::yield_now;
use klamm_wire::Offset;
use klamm_wire::batch::{self, BatchHeader, HEADER_BYTES};

use crate::disk::DiskFile;
use crate::error::{IoContext, Result, StorageError};
use crate::files::Files;
use crate::log::Log;
use crate::read::Piece;
use crate::segment::FileKind;

const MIN_READ_BYTES: u64 = 8 << 10;
const MAX_READ_BYTES: u64 = 256 << 10;

/// The first `len` bytes of a segment's file, as they were at one moment.
pub struct Source {
    file: Option<Arc<dyn DiskFile>>,
    pub path: PathBuf,
    /// The file has the bytes before this, and will never write them again.
    file_len: u64,
    memory: Vec<Bytes>,
    pub len: u64,
}

impl Source {
    pub async fn open(
        files: &Files,
        log: &Log,
        base_offset: Offset,
        kind: FileKind,
        max_len: u64,
        access: Access,
    ) -> Result<Self> {
        let mut source = {
            let state = log.state.borrow();
            let stream = state.segment(base_offset)?.stream(kind);
            let len = stream.len().min(max_len);
            let file_len = stream.memory_start().min(len);
            let memory = stream.views(file_len..len).collect();
            Self { file: None, path: files.path(log, base_offset, kind), file_len, memory, len }
        };
        if source.file_len > 0 {
            source.file = Some(match files.open(log, base_offset, kind, access).await {
                Err(error) if error.is_missing_file() => {
                    return Err(StorageError::damaged(&source.path, 0, "the file is missing"));
                }
                opened => opened?,
            });
        }
        Ok(source)
    }

    /// Drops `range` from the page cache. That is only advice, so failure does not matter.
    pub async fn uncache(&self, range: Range<u64>) {
        if let (Some(file), Ok(len @ 1..)) = (&self.file, (range.end - range.start).try_into()) {
            let _ = file.uncache(range.start, len).await;
        }
    }

    /// Refers to `range` without reading it.
    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        let len = range.end.min(self.file_len).saturating_sub(range.start) as usize;
        let file = self.file.clone().filter(|_| len > 0);
        let on_disk = file.map(|file| Piece::File { file, position: range.start, len });
        let mut start = self.file_len;
        let in_memory = self.memory.iter().filter_map(move |part| {
            let within = |at: u64| (at.saturating_sub(start) as usize).min(part.len());
            let within = within(range.start)..within(range.end);
            start += part.len() as u64;
            (!within.is_empty()).then(|| Piece::Memory(part.slice(within)))
        });
        on_disk.into_iter().chain(in_memory)
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut parts = Vec::new();
        for piece in self.pieces(range) {
            parts.push(match piece {
                Piece::Memory(bytes) => bytes,
                Piece::File { file, position, len } => {
                    let bytes = file.read_at(position, len).await.context("read", &self.path)?;
                    if bytes.len() < len {
                        let end = position + bytes.len() as u64;
                        return Err(StorageError::damaged(&self.path, end, "it is cut short"));
                    }
                    bytes
                }
            });
        }
        Ok(match <[Bytes; 1]>::try_from(parts) {
            Ok([whole]) => whole,
            Err(parts) => parts
                .iter()
                .fold(BytesMut::new(), |mut all, part| {
                    all.extend_from_slice(part);
                    all
                })
                .freeze(),
        })
    }
}

/// Walks over a segment's batches.
pub struct Scanner<'a> {
    log: &'a Log,
    pub source: Source,
    pub base_offset: Offset,
    largest_batch_bytes: usize,
    /// Where the next batch starts.
    pub position: u64,
    /// The next batch's base offset, where it is known.
    expected_offset: Option<Offset>,
    /// Bytes from `position` on.
    window: Bytes,
    /// How much the next read fetches. It doubles, so that a long scan takes few reads.
    read_bytes: u64,
}

impl<'a> Scanner<'a> {
    /// Starts at the segment's first batch. `max_len` lies between two batches.
    pub async fn open(
        files: &Files,
        log: &'a Log,
        base_offset: Offset,
        max_len: u64,
        access: Access,
    ) -> Result<Self> {
        let largest_batch_bytes =
            log.state.borrow().segment(base_offset)?.summary.largest_batch_bytes;
        let source =
            Source::open(files, log, base_offset, FileKind::Batches, max_len, access).await?;
        Ok(Self {
            log,
            source,
            base_offset,
            largest_batch_bytes,
            position: 0,
            expected_offset: Some(base_offset),
            window: Bytes::new(),
            read_bytes: MIN_READ_BYTES,
        })
    }

    pub fn seek(&mut self, position: u64, expected_offset: Option<Offset>) {
        (self.position, self.expected_offset) = (position, expected_offset);
        self.window.clear();
    }

    pub fn expect_to_read(&mut self, bytes: usize) {
        self.read_bytes = (bytes as u64).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
    }

    /// The next batch's header, checked as far as it can be without the batch's checksum.
    pub async fn peek(&mut self) -> Result<Option<BatchHeader>> {
        if self.position >= self.source.len {
            return Ok(None);
        }
        self.fill(HEADER_BYTES).await?;
        let header = BatchHeader::parse(&self.window).map_err(|error| self.damaged(error))?;
        // The checksum leaves out the base offset, the length and the leader epoch.
        if self.expected_offset.is_some_and(|expected| expected != header.base_offset) {
            return Err(self.damaged("a batch has the wrong offset"));
        }
        if header.size_bytes > self.largest_batch_bytes {
            return Err(self.damaged("a batch has an impossible length"));
        }
        if self.log.epoch_at(header.base_offset) != Some(header.leader_epoch) {
            return Err(self.damaged("a batch has the wrong leader epoch"));
        }
        Ok(Some(header))
    }

    /// Checks the batch whose header [`Self::peek`] gave, and stays before it.
    pub async fn verify(&mut self, header: &BatchHeader) -> Result<Bytes> {
        self.fill(header.size_bytes).await?;
        batch::verify(&self.window).map_err(|error| self.damaged(error))?;
        Ok(self.window.slice(..header.size_bytes))
    }

    /// Checks the batch whose header [`Self::peek`] gave, and moves past it.
    pub async fn take(&mut self, header: &BatchHeader) -> Result<Bytes> {
        let batch = self.verify(header).await?;
        self.window = self.window.slice(batch.len()..);
        self.position += batch.len() as u64;
        self.expected_offset = Some(header.next_offset());
        Ok(batch)
    }

    async fn fill(&mut self, needed: usize) -> Result<()> {
        if self.window.len() >= needed {
            return Ok(());
        }
        // The next header comes along, so that a large batch costs one read.
        let wanted = self.read_bytes.max((needed + HEADER_BYTES) as u64);
        let end = self.source.len.min(self.position + wanted);
        if end < self.position + needed as u64 {
            return Err(self.damaged("a batch runs past the segment's end"));
        }
        // Reads from memory never wait, and a long scan must not keep the shard to itself.
        yield_now().await;
        self.window = self.source.read(self.position..end).await?;
        self.read_bytes = (2 * self.read_bytes).min(MAX_READ_BYTES);
        Ok(())
    }

    pub fn damaged(&self, what: impl ToString) -> StorageError {
        StorageError::damaged(&self.source.path, self.position, what)
    }
}
