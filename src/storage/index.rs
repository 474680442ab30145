//! Kafka's sparse offset and time indexes.

use bytes::Buf;
use klamm_runtime::Budget;
use klamm_wire::Offset;
use klamm_wire::batch::{BatchHeader, NO_TIMESTAMP};
use serde::{Deserialize, Serialize};

use crate::stream::Stream;

pub trait IndexEntry: Copy {
    const BYTES: usize;

    fn parse(bytes: &[u8], base_offset: Offset) -> Self;
}

/// The batch at `position` ends with `last_offset`.
#[derive(Clone, Copy)]
pub struct OffsetEntry {
    pub last_offset: Offset,
    pub position: u64,
}

impl IndexEntry for OffsetEntry {
    const BYTES: usize = 8;

    fn parse(mut bytes: &[u8], base_offset: Offset) -> Self {
        let last_offset = base_offset + i64::from(bytes.get_u32());
        Self { last_offset, position: bytes.get_u32().into() }
    }
}

/// The batch that ends with `last_offset` was the segment's first to reach `timestamp`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TimeEntry {
    pub timestamp: i64,
    pub last_offset: Offset,
}

impl IndexEntry for TimeEntry {
    const BYTES: usize = 12;

    fn parse(mut bytes: &[u8], base_offset: Offset) -> Self {
        Self { timestamp: bytes.get_i64(), last_offset: base_offset + i64::from(bytes.get_u32()) }
    }
}

/// What the next entries depend on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct IndexCursor {
    base_offset: Offset,
    pub newest: TimeEntry,
    indexed_timestamp: i64,
    indexed_position: u64,
}

pub struct Indexes {
    pub cursor: IndexCursor,
    pub offsets: Stream,
    pub times: Stream,
}

impl Indexes {
    pub fn new(base_offset: Offset) -> Self {
        let newest = TimeEntry { timestamp: NO_TIMESTAMP, last_offset: base_offset };
        let cursor = IndexCursor {
            base_offset,
            newest,
            indexed_timestamp: NO_TIMESTAMP,
            indexed_position: 0,
        };
        Self { cursor, offsets: Stream::default(), times: Stream::default() }
    }

    pub fn entry_is_due(&self, position: u64, interval_bytes: u64) -> bool {
        position - self.cursor.indexed_position > interval_bytes
    }

    /// The time index keeps room for the entry that closes it.
    pub fn is_full(&self, max_bytes: u64) -> bool {
        self.offsets.len() + OffsetEntry::BYTES as u64 > max_bytes
            || self.times.len() + 2 * TimeEntry::BYTES as u64 > max_bytes
    }

    pub fn note(&mut self, batch: &BatchHeader, position: u64, indexed: bool, memory: &Budget) {
        if batch.max_timestamp > self.cursor.newest.timestamp {
            self.cursor.newest =
                TimeEntry { timestamp: batch.max_timestamp, last_offset: batch.last_offset() };
        }
        if indexed {
            self.offsets.append(&self.relative(batch.last_offset()), memory);
            self.offsets.append(&(position as u32).to_be_bytes(), memory);
            self.cursor.indexed_position = position;
            self.index_newest(memory);
        }
    }

    pub fn index_newest(&mut self, memory: &Budget) {
        let TimeEntry { timestamp, last_offset } = self.cursor.newest;
        if timestamp > self.cursor.indexed_timestamp {
            self.times.append(&timestamp.to_be_bytes(), memory);
            self.times.append(&self.relative(last_offset), memory);
            self.cursor.indexed_timestamp = timestamp;
        }
    }

    fn relative(&self, offset: Offset) -> [u8; 4] {
        ((offset - self.cursor.base_offset) as u32).to_be_bytes()
    }
}
