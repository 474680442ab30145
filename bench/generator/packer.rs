//! Turns a batch's planned records into Kafka's bytes, just before they are sent.
//!
//! So a waiting record costs 16 bytes whatever its size, and one builder and one compressor serve
//! all of a shard's producers.

use std::collections::VecDeque;

use klamm_client::ProduceFrame;
use klamm_wire::batch::{self, BatchBuilder, BatchHeader, Codec, HEADER_BYTES, ProducerStamp};

use super::accumulator::Batch;
use super::partitioner::{KEY_BYTES, key_bytes};
use super::stamp::{Carrier, STAMP_BYTES, STAMP_HEADER, Stamp};
use super::{Plan, Values};
use crate::results::Closed;
use crate::workload::{Keys, Workload};

/// Up to this size a batch is copied into the request, which saves an allocation.
const MAX_COPIED_BYTES: usize = 4 << 10;
/// Kafka's client leaves the same margin on its estimate.
const ESTIMATE_MARGIN: f64 = 1.05;
const MAX_EXPANSION: f64 = 64.0;
const MAX_SAMPLE_BYTES: usize = 1 << 20;
const MAX_PLAIN_BATCH_BYTES: usize = 128 << 20;
/// Precompressed batches repeat after this much.
const REUSED_BYTES: usize = 1 << 20;

pub struct Packer {
    values: Values,
    builder: BatchBuilder,
    codec: Codec,
    has_keys: bool,
    /// How many bytes before compression make one byte after it.
    expansion: f64,
    /// Precompressed batches. Only full ones are reused, and those all have as many records.
    reused: VecDeque<(BatchHeader, Vec<u8>)>,
    reused_bytes: usize,
}

impl Packer {
    pub fn new(workload: &Workload, values: Values) -> Self {
        let mut packer = Self {
            values,
            builder: BatchBuilder::new(),
            codec: workload.compression,
            has_keys: workload.keys != Keys::None,
            expansion: 1.0,
            reused: VecDeque::new(),
            reused_bytes: 0,
        };
        if packer.codec != Codec::None {
            // Larger batches compress better, so the first estimate is refined.
            for _ in 0..3 {
                packer.expansion =
                    packer.sample_expansion(packer.plain_bytes(workload.batch_bytes));
            }
        }
        packer
    }

    /// The size before compression of what should fit in `wire_bytes`.
    pub fn plain_bytes(&self, wire_bytes: usize) -> usize {
        ((wire_bytes as f64 * self.expansion) as usize).min(wire_bytes.max(MAX_PLAIN_BATCH_BYTES))
    }

    /// The bytes of a value, and of the whole record when it follows `position` others.
    #[inline]
    pub fn sizes(&self, value: u32, position: usize) -> (usize, usize) {
        let value = self.values.get(value);
        let key = self.has_keys.then_some(&[0; KEY_BYTES][..]);
        let header = [(STAMP_HEADER, Some(&[0; STAMP_BYTES][..]))];
        let headers = if self.values.carrier == Carrier::Header { &header[..] } else { &[] };
        (value.len(), batch::record_bytes(0, position as i32, key, Some(value), headers))
    }

    /// Adds `batch` to the request, and returns its size there.
    pub fn pack(
        &mut self,
        plan: &Plan,
        producer: usize,
        batch: &Batch,
        frame: &mut ProduceFrame<'_>,
    ) -> usize {
        let first_due_us = batch.records.first().map_or(0, |record| record.due_us);
        let timestamp_ms = ((plan.epoch_unix_us + first_due_us) / 1000) as i64;
        let base_sequence = batch.first_number as i32 & i32::MAX;
        let ids = plan.producer_ids.get(producer);
        let stamp = ids.map(|&(id, epoch)| ProducerStamp { id, epoch, base_sequence });
        let partition = batch.partition as i32;
        let is_reusable =
            self.values.carrier == Carrier::Batch && batch.closed == Some(Closed::Full);
        if is_reusable
            && let Some(stamp) = stamp
            && let Some(bytes) = self.reuse(batch.records.len(), timestamp_ms, stamp)
        {
            frame.copy(partition, bytes);
            return bytes.len();
        }
        for (position, record) in (0..).zip(&batch.records) {
            let number = batch.first_number + u64::from(position);
            let stamp = Stamp { producer: producer as u32, number, due_us: record.due_us };
            let value = batch.first_value.wrapping_add(position);
            self.push(timestamp_ms, record.key, value, stamp.to_bytes(plan.tag));
        }
        if is_reusable || self.codec != Codec::None || self.builder.len_bytes() <= MAX_COPIED_BYTES
        {
            return self.builder.finish_with(self.codec, stamp, |bytes| {
                if is_reusable && self.reused_bytes < REUSED_BYTES {
                    let header = BatchHeader::parse(bytes).expect("it was just built");
                    self.reused.push_back((header, bytes.into()));
                    self.reused_bytes += bytes.len();
                }
                frame.copy(partition, bytes);
                bytes.len()
            });
        }
        let bytes = self.builder.finish(self.codec, stamp);
        let size_bytes = bytes.len();
        frame.attach(partition, bytes);
        size_bytes
    }

    /// The next batch of the pool under a new header, once the pool is complete.
    fn reuse(&mut self, records: usize, timestamp_ms: i64, stamp: ProducerStamp) -> Option<&[u8]> {
        if self.reused_bytes < REUSED_BYTES {
            return None;
        }
        self.reused.rotate_left(1);
        let (header, bytes) =
            self.reused.back_mut().filter(|(header, _)| header.record_count as usize == records)?;
        (header.base_timestamp, header.max_timestamp) = (timestamp_ms, timestamp_ms);
        (header.producer_id, header.producer_epoch) = (stamp.id, stamp.epoch);
        header.base_sequence = stamp.base_sequence;
        header.seal(&bytes[HEADER_BYTES..]);
        bytes[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        Some(bytes)
    }

    #[inline]
    fn push(&mut self, timestamp_ms: i64, key: u32, value: u32, stamp: [u8; STAMP_BYTES]) {
        let key = key_bytes(key);
        let key = self.has_keys.then_some(&key[..]);
        let (carrier, header) = (self.values.carrier, [(STAMP_HEADER, Some(&stamp[..]))]);
        let value = self.values.get_mut(value);
        if carrier == Carrier::Value {
            value[..STAMP_BYTES].copy_from_slice(&stamp);
        }
        let headers = if carrier == Carrier::Header { &header[..] } else { &[] };
        self.builder.push(timestamp_ms, key, Some(value), headers);
    }

    fn sample_expansion(&mut self, plain_bytes: usize) -> f64 {
        for index in 0_u32.. {
            let stamp = Stamp { producer: 0, number: index.into(), due_us: 37 * u64::from(index) };
            self.push(0, index.wrapping_mul(0x9e37_79b9) >> 12, index, stamp.to_bytes(0));
            if self.builder.len_bytes() >= plain_bytes.min(MAX_SAMPLE_BYTES) {
                break;
            }
        }
        let plain_bytes = self.builder.len_bytes() as f64;
        let wire_bytes = self.builder.finish_with(self.codec, None, <[u8]>::len) as f64;
        (plain_bytes / wire_bytes / ESTIMATE_MARGIN).min(MAX_EXPANSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_compress_as_stated() {
        for compressibility in [0.0, 0.5, 0.75] {
            let workload =
                Workload { compression: Codec::Zstd, compressibility, ..Workload::default() };
            let packer = Packer::new(&workload, Values::new(&workload).unwrap());
            let saved = 1.0 - 1.0 / (packer.expansion * ESTIMATE_MARGIN);
            assert!((saved - compressibility).abs() < 0.03, "{saved} for {compressibility}");
        }
    }
}
