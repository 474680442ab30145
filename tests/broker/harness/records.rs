//! Numbered records, whose every byte can be checked without keeping a copy.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use klamm_wire::batch::{BatchBuilder, BatchHeader, Codec, Decompressor, ProducerStamp, verify};

pub fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// The number, repeated to fill `bytes`.
pub fn value(number: i64, bytes: usize) -> Vec<u8> {
    number.to_be_bytes().repeat(bytes.div_ceil(size_of::<i64>()))
}

/// The number in a value, which must be intact.
pub fn number_in(bytes: &[u8]) -> i64 {
    let number = i64::from_be_bytes(*bytes.first_chunk().unwrap());
    assert!(bytes == value(number, bytes.len()), "record {number} is garbled");
    number
}

pub fn numbers(range: Range<i64>) -> Vec<i64> {
    range.collect()
}

pub fn batch(numbers: Range<i64>, value_bytes: usize) -> Bytes {
    builder(numbers, value_bytes).finish(Codec::None, None)
}

/// A batch whose records are numbered by their sequence.
pub fn idempotent_batch(producer_id: i64, sequences: Range<i64>) -> Bytes {
    let stamp = ProducerStamp { id: producer_id, epoch: 0, base_sequence: sequences.start as i32 };
    builder(sequences, 100).finish(Codec::None, Some(stamp))
}

pub fn builder(numbers: Range<i64>, value_bytes: usize) -> BatchBuilder {
    let (mut builder, timestamp) = (BatchBuilder::new(), now_ms());
    for number in numbers {
        builder.push(timestamp, None, Some(&value(number, value_bytes)), &[]);
    }
    builder
}

/// Splits a run of whole batches, and verifies their checksums.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = (BatchHeader, &[u8])> {
    std::iter::from_fn(move || {
        let header = (!bytes.is_empty()).then(|| verify(bytes).unwrap())?;
        Some((header, bytes.split_off(..header.size_bytes)?))
    })
}

/// The numbers in a run of batches, whose offsets must count up from `first_offset`.
pub fn numbers_in(bytes: &[u8], first_offset: i64) -> Vec<i64> {
    let mut decompressor = Decompressor::default();
    let mut found = Vec::new();
    for (_, batch) in batches(bytes) {
        for record in decompressor.records(batch, 64 << 20).unwrap().map(Result::unwrap) {
            assert_eq!(record.offset.0, first_offset + found.len() as i64);
            found.push(number_in(record.value.unwrap()));
        }
    }
    found
}
