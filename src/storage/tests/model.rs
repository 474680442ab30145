//! What clients were told, and so what storage owes them. It knows neither the disk nor the store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use klamm_wire::Offset;
use klamm_wire::batch::{BatchHeader, HEADER_BYTES};

use crate::{Found, Limit, LogId};

pub type Model = BTreeMap<LogId, ModelLog>;

pub struct Batch {
    /// With the offset that the batch must get.
    pub header: BatchHeader,
    pub body: Bytes,
    pub timestamps: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Live,
    /// Its deletion was asked for, and not answered.
    Doomed,
    Deleted,
}

#[derive(Clone)]
pub struct ModelLog {
    pub name: String,
    pub status: Status,
    /// All that were accepted, acknowledged or not.
    pub batches: Vec<Rc<Batch>>,
    /// All before this was acknowledged or shown to a reader.
    pub promised_end: Offset,
}

impl ModelLog {
    pub fn new(name: String) -> Self {
        Self { name, status: Status::Live, batches: Vec::new(), promised_end: Offset(0) }
    }

    pub fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |last| last.header.next_offset())
    }

    pub fn promise(&mut self, end: Offset) {
        assert!(end <= self.end(), "{} ends at {end}, past all that was sent", self.name);
        self.promised_end = self.promised_end.max(end);
    }

    /// A restart may drop whole batches that were never promised.
    pub fn restart_at(&mut self, end: Offset) {
        let Self { name, promised_end, .. } = &*self;
        assert!(end >= *promised_end, "{name} ends at {end}, but {promised_end} was promised");
        self.batches.retain(|batch| batch.header.base_offset < end);
        assert_eq!(end, self.end(), "{} does not end with a batch that was sent", self.name);
        self.promised_end = end;
    }

    /// A producer's batches, newest first.
    pub fn batches_of(&self, producer_id: i64) -> impl Iterator<Item = &Rc<Batch>> {
        self.batches.iter().rev().filter(move |batch| batch.header.producer_id == producer_id)
    }

    /// The batches whose retry must be recognised.
    pub fn remembered(&self, producer_id: i64) -> Vec<Rc<Batch>> {
        let epoch = self.batches_of(producer_id).next().map(|last| last.header.producer_epoch);
        let current = self.batches_of(producer_id);
        let current = current.take_while(|batch| Some(batch.header.producer_epoch) == epoch);
        current.take(5).cloned().collect()
    }

    fn starting_with(&self, offset: Offset) -> &[Rc<Batch>] {
        &self.batches[self.batches.partition_point(|batch| batch.header.last_offset() < offset)..]
    }

    /// Checks that `bytes` are whole batches from the one with `offset` on, and returns their end.
    pub fn check_bytes(&self, offset: Offset, mut bytes: &[u8]) -> Offset {
        let (mut end, mut batches) = (offset, self.starting_with(offset).iter());
        while !bytes.is_empty() {
            let Batch { header, body, .. } = &**batches.next().expect("more than was sent");
            let found = bytes.split_off(..header.size_bytes).expect("a batch is cut short");
            let is_same = found.split_at(HEADER_BYTES) == (&header.to_bytes(), body);
            assert!(is_same, "{} has other bytes at offset {}", self.name, header.base_offset);
            end = header.next_offset();
        }
        end
    }

    /// `ends` holds the log's end before the read and after it. Returns where the read ended.
    pub fn check_read(
        &self,
        (offset, limit): (Offset, Limit),
        (bytes, has_more): (&[u8], bool),
        ends: Range<Offset>,
    ) -> Offset {
        let end = self.check_bytes(offset, bytes);
        assert!(end <= ends.end, "a reader got a batch that is not committed");
        let first_bytes = self.starting_with(offset).first().map_or(0, |it| it.header.size_bytes);
        let allowed = limit.max_bytes.max(if limit.at_least_one { first_bytes } else { 0 });
        assert!(bytes.len() <= allowed, "{} bytes exceed {limit:?}", bytes.len());
        if offset < ends.start && first_bytes <= allowed {
            assert!(end > offset, "a read of {} at {offset} made no progress", self.name);
        }
        assert!(if has_more { end < ends.end } else { end >= ends.start }, "has_more is wrong");
        end
    }

    pub fn check_found(&self, wanted: i64, found: Option<Found>, ends: Range<Offset>) {
        let expected = self.batches.iter().find_map(|batch| {
            let (index, &timestamp) =
                (0..).zip(&batch.timestamps).find(|&(_, &timestamp)| timestamp >= wanted)?;
            let BatchHeader { base_offset, leader_epoch, .. } = batch.header;
            Some(Found { offset: base_offset + index, timestamp, leader_epoch })
        });
        let until = |end| expected.filter(|record| record.offset < end);
        let is_right = found == until(ends.start) || found == until(ends.end);
        assert!(is_right, "time {wanted} in {} gave {found:?}, not {expected:?}", self.name);
    }
}
