//! Decides whether a producer's batch may be stored, and in what form.
//!
//! The checks run in Kafka's order, so that a batch with several faults gets the same code.

use bytes::{Buf, Bytes};

use super::compression::{Compressor, Decompressor};
use super::header::{self, CODEC_MASK, LOG_APPEND_TIME, MAGIC, PREFIX_BYTES};
use super::rejection::RecordErrors;
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, NO_TIMESTAMP, Records, Rejection};
use crate::{ErrorCode, Offset};

/// Clients that send an older Produce may not know zstd.
const FIRST_ZSTD_VERSION: i16 = 7;
/// The length field of an empty message in format 0, the least that any format allows.
const MIN_LENGTH_OF_ANY_FORMAT: i32 = 14;
const MAGIC_POSITION: usize = 16;

/// What a topic's settings ask of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// Applies to the batch as it arrives, and again if it is recompressed.
    pub max_batch_bytes: usize,
    /// Applies to all the records of a compressed batch together.
    pub max_decompressed_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub requires_keys: bool,
    /// The codec to store batches in. `None` keeps the producer's.
    pub codec: Option<Codec>,
}

/// A batch that may be stored.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidBatch {
    /// Final, except for `base_offset` and `leader_epoch`.
    pub header: BatchHeader,
    /// What follows the header. It shares the request's memory unless it was recompressed.
    pub body: Bytes,
    pub log_append_time: Option<i64>,
}

/// Validates batches. Keep one for each thread: it reuses its codecs' state and buffers.
#[derive(Default)]
pub struct Validator {
    decompressor: Decompressor,
    compressor: Compressor,
}

impl Validator {
    /// Validates one partition's records from a Produce request of `api_version`.
    pub fn validate(
        &mut self,
        records: Option<Bytes>,
        api_version: i16,
        rules: &Rules,
        now_ms: i64,
    ) -> Result<ValidBatch, Rejection> {
        let framed = check_framing(records, api_version);
        let (sent, mut batch) =
            framed.map_err(|rejection| Rejection { is_framing: true, ..rejection })?;
        if sent.base_offset != Offset(0) {
            return Err(invalid(format!("the batch's base offset is {}, not 0", sent.base_offset)));
        }
        check_size(sent.size_bytes, "as sent", rules)?;
        header::verify(&batch)?;
        batch.truncate(sent.size_bytes);
        batch.advance(HEADER_BYTES);
        let result = self.validate_body(sent, batch, rules, now_ms);
        self.decompressor.release_large_buffers();
        result
    }

    /// How much was decompressed since the last call, as a measure of the work done.
    pub fn take_decompressed_bytes(&mut self) -> usize {
        std::mem::take(&mut self.decompressor.produced_bytes)
    }

    fn validate_body(
        &mut self,
        sent: BatchHeader,
        mut body: Bytes,
        rules: &Rules,
        now_ms: i64,
    ) -> Result<ValidBatch, Rejection> {
        let sent_codec = sent.codec()?;
        check_claims(&sent)?;
        let plain =
            self.decompressor.decompress(sent_codec, &body, rules.max_decompressed_bytes)?;
        let max_timestamp = check_records(&sent, plain, rules, now_ms)?;

        let codec = rules.codec.unwrap_or(sent_codec);
        let log_append_time = rules.log_append_time.then_some(now_ms);
        let time_flag = if rules.log_append_time { LOG_APPEND_TIME } else { 0 };
        let mut header = BatchHeader {
            attributes: sent.attributes & !(CODEC_MASK | LOG_APPEND_TIME)
                | codec as i16
                | time_flag,
            // Some producers leave this unset, and the time index depends on it.
            max_timestamp: log_append_time.unwrap_or(max_timestamp),
            ..sent
        };
        if codec != sent_codec {
            let mut recompressed = Vec::new();
            self.compressor.compress(codec, plain, &mut recompressed).map_err(|cause| {
                let message = format!("the batch cannot be recompressed with {codec}: {cause}");
                Rejection::new(ErrorCode::UnknownServerError, message)
            })?;
            check_size(HEADER_BYTES + recompressed.len(), "in the topic's compression", rules)?;
            // Without the spare capacity, which would stay allocated while the batch is cached.
            body = recompressed.into_boxed_slice().into();
        }
        if header != sent {
            header.seal(&body);
        }
        Ok(ValidBatch { header, body, log_append_time })
    }
}

fn invalid(message: impl Into<String>) -> Rejection {
    Rejection::new(ErrorCode::InvalidRecord, message)
}

/// Checks that `records` is one whole batch.
fn check_framing(
    records: Option<Bytes>,
    api_version: i16,
) -> Result<(BatchHeader, Bytes), Rejection> {
    let records = records.ok_or_else(|| invalid("the records are null; send one batch"))?;
    let Some((size_bytes, magic)) = whole_batch_of_any_format(&records)? else {
        return Err(invalid("the records are empty or cut short; send one whole batch"));
    };
    if magic != MAGIC {
        return Err(BatchError::Magic(magic).into());
    }
    if size_bytes < HEADER_BYTES {
        return Err(BatchError::Length((size_bytes - PREFIX_BYTES) as i32).into());
    }
    let header = BatchHeader::parse(&records)?;
    if api_version < FIRST_ZSTD_VERSION && header.codec()? == Codec::Zstd {
        let message = format!("zstd needs Produce version {FIRST_ZSTD_VERSION} or later");
        return Err(Rejection::new(ErrorCode::UnsupportedCompressionType, message));
    }
    // Kafka drops anything after the batch that is less than another one.
    if whole_batch_of_any_format(&records[size_bytes..])?.is_some() {
        return Err(invalid("there are several batches for one partition; send one"));
    }
    Ok((header, records))
}

/// The size and format of the batch at the start of `bytes`, if all of it is there.
fn whole_batch_of_any_format(bytes: &[u8]) -> Result<Option<(usize, i8)>, BatchError> {
    let Some(mut prefix) = bytes.get(size_of::<i64>()..PREFIX_BYTES) else { return Ok(None) };
    let length = prefix.get_i32();
    if length < MIN_LENGTH_OF_ANY_FORMAT {
        return Err(BatchError::Length(length));
    }
    let size_bytes = PREFIX_BYTES + length as usize;
    match bytes.get(MAGIC_POSITION).map(|&magic| magic as i8) {
        Some(magic @ 0..=MAGIC) => Ok((size_bytes <= bytes.len()).then_some((size_bytes, magic))),
        Some(magic) => Err(BatchError::Magic(magic)),
        None => Ok(None),
    }
}

fn check_size(size_bytes: usize, form: &str, rules: &Rules) -> Result<(), Rejection> {
    if size_bytes <= rules.max_batch_bytes {
        return Ok(());
    }
    let message = format!(
        "the batch is {size_bytes} bytes {form}, and the limit is {}; send smaller batches or \
         raise the topic's max.message.bytes",
        rules.max_batch_bytes
    );
    Err(Rejection::new(ErrorCode::MessageTooLarge, message))
}

fn check_claims(header: &BatchHeader) -> Result<(), Rejection> {
    let BatchHeader { record_count, last_offset_delta, producer_id, base_sequence, .. } = *header;
    if record_count < 1 || last_offset_delta != record_count - 1 {
        return Err(invalid(format!(
            "the batch claims {record_count} records and a last offset delta of \
             {last_offset_delta}; it needs at least one record, and one offset for each"
        )));
    }
    if header.is_control() {
        return Err(invalid("the batch is a control batch, which only a broker may write"));
    }
    if producer_id >= 0 && base_sequence < 0 {
        return Err(invalid(format!(
            "the batch of producer {producer_id} has the negative sequence {base_sequence}"
        )));
    }
    Ok(())
}

/// Checks every record, and returns the largest timestamp.
fn check_records(
    sent: &BatchHeader,
    plain: &[u8],
    rules: &Rules,
    now_ms: i64,
) -> Result<i64, Rejection> {
    // Judge the records' own timestamps: a producer's claim of an append time is never stored.
    let header = BatchHeader { attributes: sent.attributes & !LOG_APPEND_TIME, ..*sent };
    let mut max_timestamp = NO_TIMESTAMP;
    let mut errors = RecordErrors::default();
    for (position, record) in Records::new(&header, plain).enumerate() {
        let record = record?;
        let index = position as i32;
        if record.offset != Offset(index.into()) {
            let cause = "its offset delta is not its position";
            return Err(BatchError::Record { index, cause }.into());
        }
        let timestamp = record.timestamp;
        max_timestamp = max_timestamp.max(timestamp);
        if rules.requires_keys && record.key.is_none() {
            errors.add(index, ErrorCode::InvalidRecord, || "a compacted topic needs a key".into());
        } else if !rules.log_append_time && timestamp != NO_TIMESTAMP {
            let age_ms = now_ms.wrapping_sub(timestamp);
            if age_ms > rules.timestamp_before_max_ms
                || age_ms.wrapping_neg() > rules.timestamp_after_max_ms
            {
                let describe = move || describe_timestamp(timestamp, rules, now_ms);
                errors.add(index, ErrorCode::InvalidTimestamp, describe);
            }
        } else if sent.is_log_append_time() {
            let describe = || "a producer may not set the timestamp type to LogAppendTime".into();
            errors.add(index, ErrorCode::InvalidTimestamp, describe);
        }
    }
    errors.into_result()?;
    Ok(max_timestamp)
}

fn describe_timestamp(timestamp: i64, rules: &Rules, now_ms: i64) -> String {
    format!(
        "timestamp {timestamp} is not within {} to {}; check the producer's clock, or the topic's \
         message.timestamp.before.max.ms and message.timestamp.after.max.ms",
        now_ms.saturating_sub(rules.timestamp_before_max_ms),
        now_ms.saturating_add(rules.timestamp_after_max_ms),
    )
}
