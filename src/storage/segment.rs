//! One segment: Kafka's batches, their indexes, and where the newest batches lie in memory.

use std::collections::VecDeque;

use klamm_runtime::Budget;
use klamm_wire::Offset;
use klamm_wire::batch::BatchHeader;
use serde::{Deserialize, Serialize};

use crate::index::{IndexCursor, Indexes};
use crate::log::RollPolicy;
use crate::stream::{InFile, Stream, StreamRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Batches,
    OffsetIndex,
    TimeIndex,
}

impl FileKind {
    pub const ALL: [Self; 3] = [Self::Batches, Self::OffsetIndex, Self::TimeIndex];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Batches => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
        }
    }
}

/// The edge between two batches: the one with base `offset` starts at `position`.
#[derive(Clone, Copy, Debug)]
pub struct Boundary {
    pub offset: Offset,
    pub position: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Summary {
    pub base_offset: Offset,
    pub end_offset: Offset,
    /// The first batch's timestamp, or the broker's time if it has none.
    pub started_ms: i64,
    /// Bounds what a damaged length can make a reader allocate.
    pub largest_batch_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct SegmentRecord {
    summary: Summary,
    cursor: IndexCursor,
    streams: [StreamRecord; 3],
}

pub struct Segment {
    pub summary: Summary,
    pub batches: Stream,
    pub indexes: Indexes,
    /// Readers see nothing beyond this.
    pub committed_len: u64,
    /// The edges of the batches that are in memory. The last is the segment's end.
    pub tail: VecDeque<Boundary>,
    /// Disk space is set aside up to here.
    pub allocated_len: u64,
}

impl Segment {
    pub fn new(first: &BatchHeader, now_ms: i64) -> Self {
        let base_offset = first.base_offset;
        let started_ms = if first.max_timestamp >= 0 { first.max_timestamp } else { now_ms };
        let summary =
            Summary { base_offset, end_offset: base_offset, started_ms, largest_batch_bytes: 0 };
        Self::assemble(summary, Stream::default(), Indexes::new(base_offset))
    }

    pub fn restore(record: SegmentRecord, memory: &Budget) -> Self {
        let [batches, offsets, times] =
            record.streams.map(|stream| Stream::restore(stream, memory));
        Self::assemble(record.summary, batches, Indexes { cursor: record.cursor, offsets, times })
    }

    fn assemble(summary: Summary, batches: Stream, indexes: Indexes) -> Self {
        let len = batches.len();
        let tail = [Boundary { offset: summary.end_offset, position: len }].into();
        Self { summary, batches, indexes, committed_len: len, tail, allocated_len: 0 }
    }

    pub fn record(&self, in_file: InFile) -> SegmentRecord {
        let streams = FileKind::ALL.map(|kind| self.stream(kind).record(in_file));
        SegmentRecord { summary: self.summary, cursor: self.indexes.cursor, streams }
    }

    pub fn stream(&self, kind: FileKind) -> &Stream {
        match kind {
            FileKind::Batches => &self.batches,
            FileKind::OffsetIndex => &self.indexes.offsets,
            FileKind::TimeIndex => &self.indexes.times,
        }
    }

    pub fn stream_mut(&mut self, kind: FileKind) -> &mut Stream {
        match kind {
            FileKind::Batches => &mut self.batches,
            FileKind::OffsetIndex => &mut self.indexes.offsets,
            FileKind::TimeIndex => &mut self.indexes.times,
        }
    }

    pub fn is_finished(&self) -> bool {
        FileKind::ALL.iter().all(|&kind| self.stream(kind).is_finished())
    }

    /// Whether `next` belongs in a new segment. As in Kafka, age goes by the records' timestamps.
    pub fn must_roll(&self, next: &BatchHeader, policy: &RollPolicy, now_ms: i64) -> bool {
        let time_ms = if next.max_timestamp >= 0 { next.max_timestamp } else { now_ms };
        self.batches.len() + next.size_bytes as u64 > policy.segment_bytes
            || time_ms.saturating_sub(self.summary.started_ms) > policy.segment_ms
            || self.indexes.is_full(policy.index_bytes)
            || next.last_offset() - self.summary.base_offset > i64::from(i32::MAX)
    }

    /// Accounts for the batch whose bytes have just been added to `batches`.
    pub fn note(&mut self, batch: &BatchHeader, indexed: bool, memory: &Budget) {
        let end = Boundary { offset: batch.next_offset(), position: self.batches.len() };
        self.indexes.note(batch, end.position - batch.size_bytes as u64, indexed, memory);
        self.summary.end_offset = end.offset;
        self.summary.largest_batch_bytes = self.summary.largest_batch_bytes.max(batch.size_bytes);
        self.tail.push_back(end);
    }

    /// Keeps whatever is not yet committed, since the journal may have yet to copy it.
    pub fn evict_before(&mut self, position: u64, memory: &Budget) {
        self.batches.evict_before(position.min(self.committed_len), memory);
        let memory_start = self.batches.memory_start();
        self.tail.drain(..self.tail.partition_point(|edge| edge.position < memory_start));
        self.tail.shrink_to(2 * self.tail.len());
    }
}
