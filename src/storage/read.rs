//! Fetching: whole committed batches, from memory at the tail and from the page cache before it.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use klamm_runtime::fs::Access;
use klamm_wire::Offset;
use smallvec::SmallVec;

use crate::disk::DiskFile;
use crate::error::{Result, StorageError};
use crate::log::{Log, LogState};
use crate::lookup::Target;
use crate::scan::Scanner;
use crate::store::Store;

/// So many consumers can follow one log on disk without an index lookup for each fetch.
const READ_CURSORS: usize = 16;
/// Further than the kernel reads ahead.
const READ_AHEAD_MARGIN_BYTES: u64 = 8 << 20;
/// The page cache drops only whole folios, which are at most this large.
const FOLIO_BYTES: u64 = 2 << 20;

/// Where a read from disk ended, and so where its consumer will carry on.
#[derive(Clone, Copy)]
pub struct Cursor {
    offset: Offset,
    position: u64,
    /// This consumer has had the page cache keep the bytes from here on.
    cached_from: u64,
}

pub enum Piece {
    Memory(Bytes),
    /// Bytes that were checked just now, and so are in the page cache.
    File {
        file: Arc<dyn DiskFile>,
        position: u64,
        len: usize,
    },
}

#[derive(Default)]
pub struct Records {
    pub pieces: SmallVec<[Piece; 1]>,
    pub len_bytes: usize,
    /// The log has more than the limit, or one read, could take.
    pub has_more: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub max_bytes: usize,
    /// Take the first batch even if it is larger, so that the consumer makes progress.
    pub at_least_one: bool,
}

impl Log {
    /// A bound on what a read from `offset` gives, found without the disk.
    pub fn most_bytes_from(&self, offset: Offset) -> usize {
        let state = self.state.borrow();
        let cursor = state.read_cursors.iter().find(|cursor| cursor.offset == offset);
        state.segment(offset).map_or(0, |segment| {
            let within = cursor.filter(|_| offset != segment.summary.base_offset);
            (segment.committed_len - within.map_or(0, |cursor| cursor.position)) as usize
        })
    }

    /// Reads from `offset`, which lies within the watermarks. Gives nothing if that needs the disk.
    pub fn read_from_memory(&self, offset: Offset, limit: Limit) -> Option<Records> {
        let state = self.state.borrow();
        state.has_been_read.set(true);
        if offset >= state.committed.end {
            return Some(Records::default());
        }
        let segment = state.segment(offset).ok()?;
        let first = segment.tail.partition_point(|edge| edge.offset <= offset).checked_sub(1)?;
        let start = segment.tail[first].position;
        let max_end = segment.committed_len.min(start.saturating_add(limit.max_bytes as u64));
        let last = segment.tail.partition_point(|edge| edge.position <= max_end) - 1;
        let end = segment.tail[last.max(first + usize::from(limit.at_least_one))];
        Some(Records {
            pieces: segment.batches.views(start..end.position).map(Piece::Memory).collect(),
            len_bytes: (end.position - start) as usize,
            has_more: end.offset < state.committed.end,
        })
    }
}

impl Store {
    /// Reads from `offset`, which lies within the watermarks.
    pub async fn read(&self, log: &Rc<Log>, offset: Offset, limit: Limit) -> Result<Records> {
        log.watermarks()?;
        match log.read_from_memory(offset, limit) {
            Some(records) => Ok(records),
            None => self.read_from_disk(log, self.read_before_tail(log, offset, limit)).await,
        }
    }

    /// Bounds the reads under way, and takes the log offline if one finds damage.
    pub(crate) async fn read_from_disk<T>(
        &self,
        log: &Log,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _turn = self.disk_reads.reserve(1).await;
        log.watermarks()?;
        let result = read.await;
        log.watermarks()?;
        result.inspect_err(|error| match error {
            StorageError::Damaged { .. } => log.take_offline(error),
            _ => tracing::error!("a read of partition {} failed: {error}", log.name),
        })
    }

    async fn read_before_tail(
        &self,
        log: &Rc<Log>,
        offset: Offset,
        limit: Limit,
    ) -> Result<Records> {
        let (base_offset, tail_start, cursor, access, passed) = {
            let mut state = log.state.borrow_mut();
            state.disk_read_tick = Some(self.ticks.get());
            let base_offset = state.segment(offset)?.summary.base_offset;
            let at_start =
                (offset == base_offset).then_some(Cursor { offset, position: 0, cached_from: 0 });
            let cursor = at_start.or(state.take_cursor(offset));
            let segment = state.segment(offset)?;
            let tail_start = segment.tail[0].position.min(segment.committed_len);
            let is_far_from_writes = |cursor: Cursor| {
                let reach = cursor.position + limit.max_bytes as u64 + READ_AHEAD_MARGIN_BYTES;
                segment.batches.is_finished() || reach <= segment.batches.written()
            };
            let access = if cursor.is_some_and(is_far_from_writes) {
                Access::ReadAhead
            } else {
                Access::Cached
            };
            (
                base_offset,
                tail_start,
                cursor,
                access,
                cursor.map(|cursor| state.passed_by_all(base_offset, cursor)),
            )
        };
        let mut scanner = Scanner::open(&self.files, log, base_offset, tail_start, access).await?;
        // A long drain then reuses a few pages, and leaves the machine's other files cached.
        scanner.source.uncache(passed.clone().unwrap_or_default()).await;
        let mut next = if let Some(cursor) = cursor {
            scanner.seek(cursor.position, Some(offset));
            scanner.expect_to_read(limit.max_bytes);
            scanner.peek().await?
        } else {
            self.seek(log, &mut scanner, Target::Offset(offset)).await?
        };
        let Some(first) = next.filter(|first| first.base_offset <= offset) else {
            return Err(scanner.damaged(format_args!("no batch holds offset {offset}")));
        };

        let start = scanner.position;
        let cached_from = passed.map_or(start, |passed| passed.end);
        let mut end = Cursor { offset: first.base_offset, position: start, cached_from };
        while let Some(header) = next {
            let taken = (scanner.position - start) as usize;
            if taken + header.size_bytes > limit.max_bytes && !(taken == 0 && limit.at_least_one) {
                break;
            }
            scanner.expect_to_read(limit.max_bytes.saturating_sub(taken));
            scanner.take(&header).await?;
            (end.offset, end.position) = (header.next_offset(), scanner.position);
            scanner.expect_to_read(limit.max_bytes.saturating_sub(taken + header.size_bytes));
            next = scanner.peek().await?;
        }
        let mut state = log.state.borrow_mut();
        state.read_cursors.push_front(end);
        state.read_cursors.truncate(READ_CURSORS);
        Ok(Records {
            pieces: scanner.source.pieces(start..end.position).collect(),
            len_bytes: (end.position - start) as usize,
            has_more: end.offset < state.committed.end,
        })
    }
}

impl LogState {
    fn take_cursor(&mut self, offset: Offset) -> Option<Cursor> {
        let index = self.read_cursors.iter().position(|cursor| cursor.offset == offset)?;
        self.read_cursors.remove(index)
    }

    /// The cached bytes that `cursor` has passed, up to the nearest consumer that follows it.
    fn passed_by_all(&self, base_offset: Offset, cursor: Cursor) -> Range<u64> {
        let behind = self
            .read_cursors
            .iter()
            .filter(|other| (base_offset + 1..cursor.offset).contains(&other.offset));
        let slowest = behind.map(|other| other.position).fold(cursor.position, u64::min);
        cursor.cached_from..cursor.cached_from.max(slowest - slowest % FOLIO_BYTES)
    }
}
