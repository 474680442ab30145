//! Builds batches as a producer does.

use bytes::{BufMut, Bytes};

use super::compression::Compressor;
use super::{BatchHeader, Codec, HEADER_BYTES, NO_TIMESTAMP};
use crate::{Offset, varint};

/// What an idempotent producer puts on a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

const NO_PRODUCER: ProducerStamp = ProducerStamp { id: -1, epoch: -1, base_sequence: -1 };

/// Builds one batch after another, each with base offset 0 and its records' own timestamps.
pub struct BatchBuilder {
    /// Room for the header, then the records.
    plain: Vec<u8>,
    record_count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    compressor: Compressor,
    /// Room for the header, then the records of the batch that was compressed last.
    compressed: Vec<u8>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self {
            plain: vec![0; HEADER_BYTES],
            record_count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            compressor: Compressor::default(),
            compressed: Vec::new(),
        }
    }

    /// Adds a record. The batch must stay under 2 GiB.
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        if self.record_count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let attributes = 0;
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let length = fields_bytes(timestamp_delta, self.record_count, key, value, headers);

        let out = &mut self.plain;
        varint::put_signed(out, length as i64);
        out.put_u8(attributes);
        varint::put_signed(out, timestamp_delta);
        varint::put_signed(out, self.record_count.into());
        put_field(out, key);
        put_field(out, value);
        varint::put_signed(out, headers.len() as i64);
        header_fields(headers).for_each(|field| put_field(out, field));
        self.record_count += 1;
    }

    /// The size of the batch so far, with its header and before compression.
    pub fn len_bytes(&self) -> usize {
        self.plain.len()
    }

    pub fn record_count(&self) -> i32 {
        self.record_count
    }

    /// Returns the batch and starts the next one.
    pub fn finish(&mut self, codec: Codec, producer: Option<ProducerStamp>) -> Bytes {
        let batch = self.seal(codec, producer);
        // Hand the buffer over instead of copying it. The next batch is likely to be as large.
        let batch = std::mem::replace(batch, Vec::with_capacity(batch.len()));
        self.plain.resize(HEADER_BYTES, 0);
        batch.into()
    }

    /// Lends the batch to `read` and starts the next one in the same memory.
    pub fn finish_with<T>(
        &mut self,
        codec: Codec,
        producer: Option<ProducerStamp>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> T {
        let result = read(self.seal(codec, producer));
        self.plain.truncate(HEADER_BYTES);
        result
    }

    /// Completes the batch, and returns the buffer that holds it.
    fn seal(&mut self, codec: Codec, producer: Option<ProducerStamp>) -> &mut Vec<u8> {
        let batch = if codec == Codec::None {
            &mut self.plain
        } else {
            self.compressed.resize(HEADER_BYTES, 0);
            self.compressor
                .compress(codec, &self.plain[HEADER_BYTES..], &mut self.compressed)
                .expect("less than 2 GiB can be compressed in memory");
            &mut self.compressed
        };
        let producer = producer.unwrap_or(NO_PRODUCER);
        let record_count = std::mem::take(&mut self.record_count);
        let mut header = BatchHeader {
            base_offset: Offset(0),
            size_bytes: 0,
            leader_epoch: -1,
            crc: 0,
            attributes: codec as i16,
            last_offset_delta: record_count - 1,
            base_timestamp: std::mem::replace(&mut self.base_timestamp, NO_TIMESTAMP),
            max_timestamp: std::mem::replace(&mut self.max_timestamp, NO_TIMESTAMP),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence: producer.base_sequence,
            record_count,
        };
        header.seal(&batch[HEADER_BYTES..]);
        batch[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        batch
    }
}

/// What [`BatchBuilder::push`] adds to a batch that holds `offset_delta` records.
#[inline]
pub fn record_bytes(
    timestamp_delta: i64,
    offset_delta: i32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: &[(&str, Option<&[u8]>)],
) -> usize {
    let length = fields_bytes(timestamp_delta, offset_delta, key, value, headers);
    varint::signed_bytes(length as i64) + length
}

#[inline]
fn fields_bytes(
    timestamp_delta: i64,
    offset_delta: i32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: &[(&str, Option<&[u8]>)],
) -> usize {
    size_of::<u8>()
        + varint::signed_bytes(timestamp_delta)
        + varint::signed_bytes(offset_delta.into())
        + field_bytes(key)
        + field_bytes(value)
        + varint::signed_bytes(headers.len() as i64)
        + header_fields(headers).map(field_bytes).sum::<usize>()
}

#[inline]
fn header_fields<'a>(
    headers: &'a [(&str, Option<&[u8]>)],
) -> impl Iterator<Item = Option<&'a [u8]>> {
    headers.iter().flat_map(|&(name, value)| [Some(name.as_bytes()), value])
}

fn field_length(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}

fn field_bytes(field: Option<&[u8]>) -> usize {
    varint::signed_bytes(field_length(field)) + field.map_or(0, <[u8]>::len)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::put_signed(out, field_length(field));
    out.extend_from_slice(field.unwrap_or_default());
}
