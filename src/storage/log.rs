//! One partition's log: its state, and the one way in which appends and replay change it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use futures::lock::Mutex;
use klamm_runtime::{Budget, Signal};
use klamm_wire::Offset;
use klamm_wire::batch::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP};
use serde::{Deserialize, Serialize};

use crate::commit::Staging;
use crate::epochs::Epochs;
use crate::error::{Damage, Result, StorageError};
use crate::frame::Placement;
use crate::producers::Producers;
use crate::read::Cursor;
use crate::segment::{FileKind, Segment, SegmentRecord};
use crate::stream::InFile;
use crate::watcher::{Watcher, Watchers};

/// Names a log on this broker. It is never reused, not even by a re-created topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId(pub u64);

impl LogId {
    pub fn shard(self, shard_count: usize) -> usize {
        (self.0 % shard_count as u64) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RollPolicy {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_bytes: u64,
    pub index_interval_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermarks {
    pub start: Offset,
    /// Everything before this is durable. Readers see nothing else.
    pub end: Offset,
}

/// A batch that has its offsets. It may be acknowledged once [`crate::Store::committed`] says so.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    /// For a retry, the timestamp of the original batch, whose offset `base_offset` then is.
    pub original_timestamp: Option<i64>,
}

pub struct Log {
    pub(crate) id: LogId,
    /// The directory's name: `<topic>-<partition>`.
    pub(crate) name: String,
    pub(crate) state: RefCell<LogState>,
    /// Raised on each commit, and when the log becomes unavailable.
    pub(crate) changed: Signal,
    /// Held by whoever changes the log's files.
    pub(crate) writing: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct LogState {
    /// How many changes the log has had, committed or not. The first creates it.
    pub version: u64,
    pub segments: Vec<Segment>,
    pub producers: Producers,
    pub epochs: Epochs,
    pub committed: Committed,
    pub staging: Staging,
    /// Why appends and reads are refused.
    pub fault: Option<StorageError>,
    /// Its files are not what the checkpoint says, so none of them is written.
    pub frozen: Option<Damage>,
    /// Its deletion is durable.
    pub deleted: bool,
    /// Closed segments whose files are not complete yet.
    pub closing: Vec<Offset>,
    pub unflushed: Unflushed,
    pub has_directory: bool,
    /// This log's share of the store's count.
    pub counted_backlog_bytes: u64,
    /// Where recent reads from disk ended, since their consumers will carry on there.
    pub read_cursors: VecDeque<Cursor>,
    pub watchers: Watchers,
    pub has_been_read: Cell<bool>,
    pub disk_read_tick: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Committed {
    pub version: u64,
    pub end: Offset,
    pub max_timestamp: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Unflushed {
    pub files: Vec<(Offset, FileKind)>,
    pub own_directory: bool,
    pub parent_directory: bool,
}

/// A log in a checkpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct LogRecord<'a> {
    id: LogId,
    name: String,
    version: u64,
    deleted: bool,
    frozen: Option<Damage>,
    segments: Vec<SegmentRecord>,
    producers: Cow<'a, Producers>,
    epochs: Epochs,
}

impl Log {
    pub(crate) fn new(id: LogId, name: String, state: LogState) -> Self {
        Self { id, name, state: state.into(), changed: Signal::default(), writing: Mutex::new(()) }
    }

    pub(crate) fn restore(record: LogRecord<'_>, memory: &Budget) -> Self {
        let LogRecord { id, name, version, deleted, frozen, segments, producers, epochs } = record;
        let producers = producers.into_owned();
        let segments =
            segments.into_iter().map(|record| Segment::restore(record, memory)).collect();
        let mut state =
            LogState { version, deleted, frozen, segments, producers, epochs, ..<_>::default() };
        state.settle();
        Self::new(id, name, state)
    }

    /// The log as it is now. The record is true once all that can be written has been flushed.
    pub(crate) fn with_record(&self, read: impl FnOnce(&LogRecord<'_>)) {
        let state = self.state.borrow();
        let record_segment = |(index, segment): (usize, &Segment)| {
            segment.record(match index + 1 == state.segments.len() {
                _ if state.frozen.is_some() => InFile::WhatIsWritten,
                true => InFile::WholeBlocks,
                false => InFile::Everything,
            })
        };
        read(&LogRecord {
            id: self.id,
            name: self.name.clone(),
            version: state.version,
            deleted: state.deleted,
            frozen: state.frozen.clone(),
            segments: state.segments.iter().enumerate().map(record_segment).collect(),
            producers: Cow::Borrowed(&state.producers),
            epochs: state.epochs.clone(),
        });
    }

    pub fn id(&self) -> LogId {
        self.id
    }

    /// Fails if the log cannot be read or written.
    pub fn watermarks(&self) -> Result<Watermarks> {
        let state = self.state.borrow();
        state.check_available()?;
        let end = state.committed.end;
        let start = state.segments.first().map_or(end, |first| first.summary.base_offset);
        Ok(Watermarks { start, end })
    }

    /// Gives `token` to `watcher` once [`Self::watermarks`] may have another answer.
    pub fn watch(&self, watcher: &Arc<Watcher>, token: usize) {
        self.state.borrow_mut().watchers.add(watcher, token);
    }

    pub(crate) fn announce_change(&self) {
        self.changed.raise();
        self.state.borrow_mut().watchers.notify();
    }

    pub fn max_timestamp(&self) -> Option<i64> {
        self.state.borrow().committed.max_timestamp
    }

    /// The leader epoch of the record at `offset`, or of the last one before it.
    pub fn epoch_at(&self, offset: Offset) -> Option<i32> {
        self.state.borrow().epochs.at(offset)
    }

    /// The newest leader epoch up to `wanted`, and the offset where it ends.
    pub fn end_of_epoch(&self, wanted: i32, current: i32) -> Option<(i32, Offset)> {
        let state = self.state.borrow();
        state.epochs.end_of(wanted, current, state.committed.end)
    }

    /// Loads what an append of `batch` will need into the processor's cache.
    pub fn prefetch(&self, batch: &BatchHeader) {
        std::hint::black_box(self.state.borrow().producers.next_sequence(batch.producer_id));
    }

    pub fn expire_producers(&self, seen_before_ms: i64) {
        self.state.borrow_mut().producers.expire(seen_before_ms);
    }

    pub(crate) fn refuse_all(&self, fault: StorageError) {
        self.state.borrow_mut().fault = Some(fault);
        self.announce_change();
    }

    pub(crate) fn take_offline(&self, damage: &StorageError) {
        if self.state.borrow().fault.is_none() {
            tracing::error!("partition {} is offline: {damage}", self.name);
            self.refuse_all(damage.clone());
        }
    }
}

impl LogState {
    pub fn check_available(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// The offset that the next batch gets.
    pub fn end_offset(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |active| active.summary.end_offset)
    }

    /// The index of the segment that holds `offset`, or would if it were the next.
    pub fn segment_index(&self, offset: Offset) -> Option<usize> {
        self.segments
            .partition_point(|segment| segment.summary.base_offset <= offset)
            .checked_sub(1)
    }

    pub fn segment(&self, offset: Offset) -> Result<&Segment> {
        self.segment_index(offset).map(|index| &self.segments[index]).ok_or(StorageError::Deleted)
    }

    pub fn segment_mut(&mut self, offset: Offset) -> Result<&mut Segment> {
        let index = self.segment_index(offset).ok_or(StorageError::Deleted)?;
        Ok(&mut self.segments[index])
    }

    pub fn is_active(&self, base_offset: Offset) -> bool {
        self.segments.last().is_some_and(|active| active.summary.base_offset == base_offset)
    }

    /// The segments that may have something to write, oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = &Segment> {
        self.closing.iter().filter_map(|&base| self.segment(base).ok()).chain(self.segments.last())
    }

    pub fn place(&self, batch: &BatchHeader, policy: &RollPolicy, now_ms: i64) -> Placement {
        let active = self.segments.last().filter(|active| !active.must_roll(batch, policy, now_ms));
        let indexed = active.is_some_and(|active| {
            active.indexes.entry_is_due(active.batches.len(), policy.index_interval_bytes)
        });
        Placement { now_ms, starts_segment: active.is_none(), indexed }
    }

    /// Adds a batch and returns its position. In replay `body` may be only the body's last bytes,
    /// when the segment's file has the rest.
    pub fn apply(
        &mut self,
        batch: &BatchHeader,
        body: &[u8],
        placement: Placement,
        memory: &Budget,
    ) -> u64 {
        if placement.starts_segment {
            if let Some(closed) = self.segments.last_mut() {
                closed.indexes.index_newest(memory);
                self.closing.push(closed.summary.base_offset);
            }
            // Many partitions only ever have one segment.
            self.segments.reserve_exact(usize::from(self.segments.is_empty()));
            self.segments.push(Segment::new(batch, placement.now_ms));
        }
        let active = self.segments.last_mut().expect("the first batch starts a segment");
        let position = active.batches.len();
        if HEADER_BYTES + body.len() == batch.size_bytes {
            active.batches.append(&batch.to_bytes(), memory);
        } else {
            active.batches.skip_to(position + (batch.size_bytes - body.len()) as u64);
        }
        active.batches.append(body, memory);
        active.note(batch, placement.indexed, memory);
        self.epochs.note(batch.leader_epoch, batch.base_offset);
        self.producers.note(batch, placement.now_ms);
        self.version += 1;
        position
    }

    /// Derives the rest of the state after a restore or a replay, where all is committed.
    pub fn settle(&mut self) {
        for segment in &mut self.segments {
            segment.committed_len = segment.batches.len();
        }
        let newest = self.segments.iter().map(|segment| segment.indexes.cursor.newest.timestamp);
        let max_timestamp = newest.max().filter(|&timestamp| timestamp > NO_TIMESTAMP);
        self.committed = Committed { version: self.version, end: self.end_offset(), max_timestamp };
        let closed = self.segments.split_last().map_or(&[][..], |(_, closed)| closed);
        let closing = closed.iter().filter(|segment| !segment.is_finished());
        self.closing = closing.map(|segment| segment.summary.base_offset).collect();
        self.has_directory = self.segments.iter().any(|segment| segment.batches.written() > 0);
    }
}
