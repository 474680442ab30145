//! Fetching: whole committed batches, from memory at the tail and from the page cache before it.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use klamm_wire::Offset;
use smallvec::SmallVec;

use crate::disk::DiskFile;
use crate::error::{Result, StorageError};
use crate::log::{Log, LogState};
use crate::lookup::Target;
use crate::scan::Scanner;
use crate::segment::Boundary;
use crate::store::Store;

/// So many consumers can follow one log on disk without an index lookup for each fetch.
const READ_CURSORS: usize = 16;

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
        let (base_offset, tail_start, cursor) = {
            let mut state = log.state.borrow_mut();
            let cursor = state.take_cursor(offset);
            let segment = state.segment(offset)?;
            let tail_start = segment.tail[0].position.min(segment.committed_len);
            (segment.summary.base_offset, tail_start, cursor)
        };
        let mut scanner = Scanner::open(&self.files, log, base_offset, tail_start).await?;
        let mut next = if offset == base_offset || cursor.is_some() {
            scanner.seek(cursor.filter(|_| offset != base_offset).unwrap_or(0), Some(offset));
            scanner.expect_to_read(limit.max_bytes);
            scanner.peek().await?
        } else {
            self.seek(log, &mut scanner, Target::Offset(offset)).await?
        };
        if next.is_none_or(|first| first.base_offset > offset) {
            return Err(scanner.damaged(format_args!("no batch holds offset {offset}")));
        }

        let start = scanner.position;
        let mut end = Boundary { offset, position: start };
        while let Some(header) = next {
            let taken = (scanner.position - start) as usize;
            if taken + header.size_bytes > limit.max_bytes && !(taken == 0 && limit.at_least_one) {
                break;
            }
            scanner.expect_to_read(limit.max_bytes.saturating_sub(taken));
            scanner.take(&header).await?;
            end = Boundary { offset: header.next_offset(), position: scanner.position };
            scanner.expect_to_read(limit.max_bytes.saturating_sub(taken + header.size_bytes));
            next = scanner.peek().await?;
        }
        let mut state = log.state.borrow_mut();
        if end.position > start {
            state.read_cursors.push_front(end);
            state.read_cursors.truncate(READ_CURSORS);
        }
        Ok(Records {
            pieces: scanner.source.pieces(start..end.position).collect(),
            len_bytes: (end.position - start) as usize,
            has_more: end.offset < state.committed.end,
        })
    }
}

impl LogState {
    fn take_cursor(&mut self, offset: Offset) -> Option<u64> {
        let index = self.read_cursors.iter().position(|cursor| cursor.offset == offset)?;
        self.read_cursors.remove(index).map(|cursor| cursor.position)
    }
}
