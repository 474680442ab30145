//! The code that each kind of batch gets.

use std::io::Write;

use bytes::Bytes;
use klamm_wire::ErrorCode::{self, *};
use klamm_wire::batch::*;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use crate::support::*;

const CONTROL: i16 = 0x20;
const LOG_APPEND_TIME: i16 = 0x08;

#[track_caller]
fn check_at(version: i16, rules: &Rules, records: Option<Bytes>, expected: Option<ErrorCode>) {
    let result = Validator::default().validate(records, version, rules, NOW_MS);
    assert_eq!(result.as_ref().err().map(|rejection| rejection.code), expected, "{result:?}");
}

#[track_caller]
fn accepted(rules: &Rules, records: impl Into<Bytes>) {
    check_at(12, rules, Some(records.into()), None);
}

#[track_caller]
fn refused(rules: &Rules, records: impl Into<Bytes>, code: ErrorCode) {
    check_at(12, rules, Some(records.into()), Some(code));
}

fn batch_of(codec: Codec, records: &[(i64, Option<&[u8]>)]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for &(timestamp, key) in records {
        builder.push(timestamp, key, Some(&[b'v'; 40]), &[]);
    }
    builder.finish(codec, None)
}

fn good(codec: Codec) -> Bytes {
    batch_of(codec, &[(NOW_MS, None); 3])
}

fn with_header(edit: impl FnOnce(&mut BatchHeader)) -> Bytes {
    edited(&good(Codec::None), |header, _| edit(header))
}

fn overwritten(position: usize, bytes: &[u8]) -> Vec<u8> {
    let mut batch = good(Codec::None).to_vec();
    batch[position..][..bytes.len()].copy_from_slice(bytes);
    batch
}

fn compressed_by(codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    edited(&good(Codec::None), |header, body| {
        header.attributes = codec as i16;
        *body = compress(body);
    })
}

fn lz4(frame: FrameInfo) -> Bytes {
    compressed_by(Codec::Lz4, |plain| {
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    })
}

/// A frame that does not state its size, as Java writes.
fn streamed_zstd(window_log: u8) -> Bytes {
    compressed_by(Codec::Zstd, |plain| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
        encoder.write_all(plain).unwrap();
        encoder.flush().unwrap();
        let mut frame = encoder.finish().unwrap();
        assert!(matches!(zstd::zstd_safe::get_frame_content_size(&frame), Ok(None)));
        frame[5] = (window_log - 10) << 3;
        frame
    })
}

/// A frame that states its size as well as its window.
fn sized_zstd(window_log: u8) -> Bytes {
    edited(&streamed_zstd(window_log), |_, frame| {
        let plain_bytes = (good(Codec::None).len() - HEADER_BYTES) as u32;
        let has_four_byte_size = 0x80;
        frame[4] |= has_four_byte_size;
        frame.splice(6..6, plain_bytes.to_le_bytes());
    })
}

/// A batch of one record, given as its length, attributes, timestamp delta, offset delta, key,
/// value and headers. Each number is doubled, and 1 is null.
fn raw_record(record: &[u8]) -> Bytes {
    edited(&batch_of(Codec::None, &[(NOW_MS, None)]), |_, body| *body = record.to_vec())
}

#[test]
fn a_partition_takes_exactly_one_whole_batch() {
    let batch = good(Codec::None);
    accepted(&RULES, batch.clone());
    refused(&RULES, batch.repeat(2), InvalidRecord);
    for kept_bytes in [0, 11, 16, 30, HEADER_BYTES, batch.len() - 1] {
        refused(&RULES, batch.slice(..kept_bytes), InvalidRecord);
    }
}

#[test]
fn null_records_are_invalid() {
    check_at(12, &RULES, None, Some(InvalidRecord));
}

#[test]
fn a_fragment_after_the_batch_is_dropped() {
    let batch = good(Codec::None);
    let with_fragment = Bytes::from([&batch[..], &batch[..70]].concat());
    accepted(&RULES, with_fragment.clone());
    let valid = Validator::default().validate(Some(with_fragment), 12, &RULES, NOW_MS).unwrap();
    assert_eq!(joined(&valid.header, &valid.body), batch);
    refused(&RULES, [&batch[..], &[0; 12]].concat(), CorruptMessage);
}

#[test]
fn old_formats_are_invalid_and_unknown_ones_corrupt() {
    for (magic, code) in [(0, InvalidRecord), (1, InvalidRecord), (3, CorruptMessage)] {
        refused(&RULES, overwritten(16, &[magic]), code);
    }
}

#[test]
fn an_impossible_length_or_a_wrong_checksum_is_corrupt() {
    refused(&RULES, overwritten(8, &(-1_i32).to_be_bytes()), CorruptMessage);
    refused(&RULES, overwritten(8, &13_i32.to_be_bytes()), CorruptMessage);
    refused(&RULES, overwritten(8, &48_i32.to_be_bytes())[..60].to_vec(), CorruptMessage);
    refused(&RULES, overwritten(80, b"x"), CorruptMessage);
}

#[test]
fn the_size_limit_applies_as_sent_before_the_checksum_and_again_after_recompression() {
    let plain = good(Codec::None);
    accepted(&Rules { max_batch_bytes: plain.len(), ..RULES }, plain.clone());
    let rules = Rules { max_batch_bytes: plain.len() - 1, ..RULES };
    refused(&rules, overwritten(80, b"x"), MessageTooLarge);
    accepted(&rules, good(Codec::Gzip));
    refused(&Rules { codec: Some(Codec::Gzip), ..rules }, plain, MessageTooLarge);
    refused(&Rules { codec: Some(Codec::None), ..rules }, good(Codec::Gzip), MessageTooLarge);
}

#[test]
fn only_compressed_batches_have_a_decompressed_limit() {
    let rules = Rules { max_decompressed_bytes: 20, ..RULES };
    accepted(&rules, good(Codec::None));
    for &codec in &Codec::ALL[1..] {
        refused(&rules, good(codec), InvalidRecord);
    }
}

#[test]
fn zstd_needs_version_7() {
    check_at(6, &RULES, Some(good(Codec::Zstd)), Some(UnsupportedCompressionType));
    check_at(7, &RULES, Some(good(Codec::Zstd)), None);
    check_at(6, &Rules { codec: Some(Codec::Zstd), ..RULES }, Some(good(Codec::Lz4)), None);
}

#[test]
fn a_header_that_misstates_its_records_is_invalid() {
    refused(&RULES, with_header(|header| header.base_offset.0 = 1), InvalidRecord);
    refused(&RULES, with_header(|header| header.attributes = CONTROL), InvalidRecord);
    refused(&RULES, with_header(|header| header.producer_id = 0), InvalidRecord);
    refused(&RULES, BatchBuilder::new().finish(Codec::None, None), InvalidRecord);
    let claims = [(3, 1), (3, -1), (2, 1), (4, 3), (i32::MIN, i32::MAX), (i32::MAX, i32::MAX - 1)];
    for claim in claims {
        let batch = with_header(|header| (header.record_count, header.last_offset_delta) = claim);
        refused(&RULES, batch, InvalidRecord);
    }
    accepted(&RULES, with_header(|header| header.leader_epoch = 99));
}

#[test]
fn a_malformed_record_is_invalid() {
    accepted(&RULES, raw_record(&[12, 0, 0, 0, 1, 1, 0]));
    accepted(&RULES, raw_record(&[18, 0, 0, 0, 1, 1, 2, 2, 0xff, 1]));
    let malformed: [(&str, &[u8]); 11] = [
        ("null", &[1]),
        ("empty", &[0]),
        ("length too small", &[10, 0, 0, 0, 1, 1, 0]),
        ("length beyond the batch", &[14, 0, 0, 0, 1, 1, 0]),
        ("padded", &[14, 0, 0, 0, 1, 1, 0, 0]),
        ("wrong offset delta", &[12, 0, 0, 2, 1, 1, 0]),
        ("key length of -2", &[12, 0, 0, 0, 3, 1, 0]),
        ("value beyond the record", &[12, 0, 0, 0, 1, 8, 0]),
        ("negative header count", &[12, 0, 0, 0, 1, 1, 1]),
        ("missing header", &[12, 0, 0, 0, 1, 1, 2]),
        ("null header name", &[16, 0, 0, 0, 1, 1, 2, 1, 1]),
    ];
    for (fault, record) in malformed {
        println!("{fault}");
        refused(&RULES, raw_record(record), InvalidRecord);
    }
}

#[test]
fn a_compacted_topic_needs_keys_but_a_bad_timestamp_decides_the_code() {
    let rules = Rules { requires_keys: true, ..RULES };
    let future = NOW_MS + 2 * HOUR_MS;
    for codec in Codec::ALL {
        accepted(&rules, batch_of(codec, &[(NOW_MS, Some(b""))]));
        refused(&rules, batch_of(codec, &[(future, None)]), InvalidRecord);
        refused(&rules, batch_of(codec, &[(NOW_MS, None), (future, Some(b""))]), InvalidTimestamp);
    }
}

#[test]
fn create_times_must_be_in_the_topics_range_or_absent() {
    let rules = Rules { timestamp_before_max_ms: 2 * HOUR_MS, ..RULES };
    let at = |timestamp| batch_of(Codec::None, &[(NOW_MS, None), (timestamp, None)]);
    for timestamp in [NO_TIMESTAMP, NOW_MS - 2 * HOUR_MS, NOW_MS + HOUR_MS] {
        accepted(&rules, at(timestamp));
    }
    for timestamp in [i64::MIN, NOW_MS - 2 * HOUR_MS - 1, NOW_MS + HOUR_MS + 1, i64::MAX] {
        refused(&rules, at(timestamp), InvalidTimestamp);
        accepted(&Rules { log_append_time: true, ..rules }, at(timestamp));
    }
    accepted(&RULES, at(-2));
}

#[test]
fn a_producers_claim_of_append_time_is_refused_or_cleared() {
    let claimed = with_header(|header| header.attributes = LOG_APPEND_TIME);
    refused(&Rules { log_append_time: true, ..RULES }, claimed.clone(), InvalidTimestamp);
    accepted(&RULES, claimed.clone());
    let valid = Validator::default().validate(Some(claimed), 12, &RULES, NOW_MS).unwrap();
    assert_eq!(joined(&valid.header, &valid.body), good(Codec::None));
}

#[test]
fn every_clients_framing_is_accepted() {
    let raw_snappy = |plain: &[u8]| snap::raw::Encoder::new().compress_vec(plain).unwrap();
    accepted(&RULES, compressed_by(Codec::Snappy, raw_snappy));
    Codec::ALL.into_iter().for_each(|codec| accepted(&RULES, good(codec)));
    accepted(&RULES, streamed_zstd(21));
    accepted(&RULES, streamed_zstd(27));
    accepted(&RULES, sized_zstd(27));
    accepted(&RULES, lz4(FrameInfo::new().block_size(BlockSize::Max4MB).content_checksum(true)));
    let plain_bytes = (good(Codec::None).len() - HEADER_BYTES) as u64;
    accepted(&RULES, lz4(FrameInfo::new().block_checksums(true).content_size(Some(plain_bytes))));
}

#[test]
fn what_cannot_be_decompressed_is_an_unknown_server_error() {
    refused(&RULES, with_header(|header| header.attributes = 5), UnknownServerError);
    for &codec in &Codec::ALL[1..] {
        refused(&RULES, compressed_by(codec, <[u8]>::to_vec), UnknownServerError);
    }
    refused(&RULES, streamed_zstd(28), UnknownServerError);
    refused(&RULES, sized_zstd(28), UnknownServerError);
    refused(&RULES, lz4(FrameInfo::new().block_mode(BlockMode::Linked)), UnknownServerError);
    let claims_256_mib = compressed_by(Codec::Snappy, |_| vec![0xff, 0xff, 0xff, 0x7f, 0, 0]);
    refused(&RULES, claims_256_mib, UnknownServerError);
}

/// Kafka stores some of these: it ignores LZ4's content checksum and bytes after gzip or LZ4 data.
#[test]
fn compressed_data_must_be_intact_to_its_last_byte() {
    let checked_lz4 = lz4(FrameInfo::new().content_checksum(true));
    for batch in [good(Codec::Gzip), checked_lz4] {
        let wrong_trailer = edited(&batch, |_, body| *body.last_mut().unwrap() ^= 1);
        refused(&RULES, wrong_trailer, UnknownServerError);
    }
    for &codec in &Codec::ALL[1..] {
        refused(&RULES, edited(&good(codec), |_, body| body.extend([9; 12])), UnknownServerError);
    }
}
