//! Building, reading and storing batches.

use bytes::Bytes;
use kafka_protocol::records::{
    self as oracle, Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions,
};
use klamm_wire::Offset;
use klamm_wire::batch::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

const PRODUCER: ProducerStamp = ProducerStamp { id: 7, epoch: 2, base_sequence: 40 };

fn any_codec() -> impl Strategy<Value = Codec> {
    select(&Codec::ALL[..])
}

fn any_records() -> impl Strategy<Value = Vec<oracle::Record>> {
    let nullable = || option::of(any_bytes());
    let fields = (0..HOUR_MS, nullable(), nullable(), vec((any_name(), nullable()), 0..3));
    vec(fields, 1..8).prop_map(|records| {
        let record =
            |(index, (age_ms, key, value, headers)): (i32, (i64, _, _, Vec<_>))| oracle::Record {
                transactional: false,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: -1,
                producer_id: PRODUCER.id,
                producer_epoch: PRODUCER.epoch,
                timestamp_type: oracle::TimestampType::Creation,
                offset: index.into(),
                sequence: PRODUCER.base_sequence + index,
                timestamp: NOW_MS - age_ms,
                key,
                value,
                headers: headers.into_iter().collect(),
            };
        (0..).zip(records).map(record).collect()
    })
}

fn oracle_batch(records: &[oracle::Record], codec: Codec) -> Bytes {
    let compression = match codec {
        Codec::None => Compression::None,
        Codec::Gzip => Compression::Gzip,
        Codec::Snappy => Compression::Snappy,
        Codec::Lz4 => Compression::Lz4,
        Codec::Zstd => Compression::Zstd,
    };
    let mut batch = Vec::new();
    let options = RecordEncodeOptions { version: 2, compression };
    RecordBatchEncoder::encode(&mut batch, records, &options).unwrap();
    batch.into()
}

fn build(builder: &mut BatchBuilder, records: &[oracle::Record], codec: Codec) -> Bytes {
    for record in records {
        let headers: Vec<_> =
            record.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect();
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &headers);
    }
    assert_eq!(builder.record_count() as usize, records.len());
    let plain_bytes = builder.len_bytes();
    let batch = builder.finish(codec, Some(PRODUCER));
    assert!(codec != Codec::None || batch.len() == plain_bytes);
    batch
}

fn validate(batch: Bytes, rules: &Rules) -> Result<ValidBatch, Rejection> {
    Validator::default().validate(Some(batch), 13, rules, NOW_MS)
}

fn one_value(value: &[u8], codec: Codec) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.push(NOW_MS, None, Some(value), &[]);
    builder.finish(codec, None)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_oracle_reads_each_batch_of_a_reused_builder(
        batches in vec((any_records(), any_codec()), 1..4),
    ) {
        let mut builder = BatchBuilder::new();
        for (records, codec) in batches {
            let mut batch = build(&mut builder, &records, codec);
            let max_timestamp = records.iter().map(|record| record.timestamp).max();
            prop_assert_eq!(Some(verify(&batch)?.max_timestamp), max_timestamp);
            let decoded = RecordBatchDecoder::decode(&mut batch).unwrap();
            prop_assert_eq!(decoded.compression as i16, codec as i16);
            prop_assert_eq!(decoded.records, records);
        }
    }

    #[test]
    fn the_oracles_batches_are_read_field_for_field(records in any_records(), codec in any_codec()) {
        let batch = oracle_batch(&records, codec);
        let header = verify(&batch)?;
        prop_assert_eq!(&header.to_bytes()[..], &batch[..HEADER_BYTES]);
        prop_assert_eq!(header.next_offset(), Offset(records.len() as i64));
        prop_assert_eq!(header.last_sequence(), records.last().unwrap().sequence);
        let mut decompressor = Decompressor::default();
        let read: Vec<_> = decompressor.records(&batch, usize::MAX)?.collect::<Result<_, _>>()?;
        prop_assert_eq!(read.len(), records.len());
        for (ours, theirs) in read.into_iter().zip(&records) {
            prop_assert_eq!((ours.offset.0, ours.timestamp), (theirs.offset, theirs.timestamp));
            prop_assert_eq!((ours.key, ours.value), (theirs.key.as_deref(), theirs.value.as_deref()));
            let headers = theirs.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
            prop_assert!(ours.headers.eq(headers));
        }
    }

    #[test]
    fn a_stored_batch_keeps_its_records_in_the_topics_codec_and_time(
        records in any_records(),
        sent_codec in any_codec(),
        codec in option::of(any_codec()),
        log_append_time: bool,
        claimed_max_timestamp in option::of(any::<i64>()),
    ) {
        let batch = edited(&oracle_batch(&records, sent_codec), |header, _| {
            header.max_timestamp = claimed_max_timestamp.unwrap_or(header.max_timestamp);
        });
        let valid = validate(batch.clone(), &Rules { codec, log_append_time, ..RULES }).unwrap();
        let mut stored = joined(&valid.header, &valid.body);
        prop_assert_eq!(verify(&stored)?, valid.header);
        prop_assert_eq!(valid.header.size_bytes, stored.len());
        prop_assert_eq!(valid.header.codec()?, codec.unwrap_or(sent_codec));
        let shares_memory = valid.body.as_ptr() == batch[HEADER_BYTES..].as_ptr();
        prop_assert_eq!(shares_memory, valid.header.codec()? == sent_codec);

        prop_assert_eq!(valid.log_append_time, log_append_time.then_some(NOW_MS));
        prop_assert_eq!(valid.header.is_log_append_time(), log_append_time);
        let newest = records.iter().map(|record| record.timestamp).max().unwrap();
        prop_assert_eq!(valid.header.max_timestamp, valid.log_append_time.unwrap_or(newest));
        let mut decoded = RecordBatchDecoder::decode(&mut stored).unwrap().records;
        for (decoded, sent) in decoded.iter_mut().zip(&records).filter(|_| log_append_time) {
            (decoded.timestamp_type, decoded.timestamp) = (sent.timestamp_type, sent.timestamp);
        }
        prop_assert_eq!(decoded, records);
    }

    #[test]
    fn a_search_by_time_finds_the_first_record_that_is_late_enough(
        records in any_records(),
        codec in any_codec(),
        log_append_time: bool,
    ) {
        let rules = Rules { log_append_time, ..RULES };
        let valid = validate(oracle_batch(&records, codec), &rules).unwrap();
        let stored = joined(&BatchHeader { base_offset: Offset(500), ..valid.header }, &valid.body);
        let seen = records.iter().map(|record| {
            (Offset(500 + record.offset), valid.log_append_time.unwrap_or(record.timestamp))
        });
        for target in seen.clone().flat_map(|(_, time)| [time - 1, time, time + 1]) {
            let expected = seen.clone().find(|&(_, time)| time >= target);
            prop_assert_eq!(first_at_or_after(&stored, target)?, expected);
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn damage_is_refused_or_leaves_a_readable_batch_and_never_spoils_the_next(
        records in any_records(),
        codec in any_codec(),
        damage in Damage::any(),
    ) {
        let intact = build(&mut BatchBuilder::new(), &records, codec);
        let damaged = damage.apply(&intact);
        // With a fresh checksum, the damage reaches the decoders.
        let resealed = BatchHeader::parse(&damaged).is_ok().then(|| edited(&damaged, |_, _| ()));
        let mut validator = Validator::default();
        for batch in resealed.into_iter().chain([damaged]) {
            let searched = first_at_or_after(&batch, NOW_MS - HOUR_MS / 2);
            if let Ok(valid) = validator.validate(Some(batch), 13, &RULES, NOW_MS) {
                searched?;
                prop_assert_eq!(verify(&joined(&valid.header, &valid.body))?, valid.header);
                prop_assert_eq!(valid.header.record_count as usize, records.len());
            }
        }
        prop_assert!(validator.validate(Some(intact), 13, &RULES, NOW_MS).is_ok());
    }
}

#[test]
fn every_codec_decompresses_up_to_the_limit_and_not_a_byte_more() {
    // Several blocks of each codec, some of which do not compress.
    let noise = (0..20_000_u32).flat_map(|i| crc32c(&i.pow(2).to_le_bytes()).to_le_bytes());
    for value in [noise.clone().collect(), noise.chain(vec![0; 300_000]).collect::<Vec<_>>()] {
        let plain = one_value(&value, Codec::None).slice(HEADER_BYTES..);
        for &codec in &Codec::ALL[1..] {
            let batch = one_value(&value, codec);
            let mut decompressor = Decompressor::default();
            let exact = decompressor.decompress(codec, &batch[HEADER_BYTES..], plain.len());
            assert!(exact == Ok(&plain), "{codec}");
            let rules = Rules { max_decompressed_bytes: plain.len() - 1, ..RULES };
            let too_large = BatchError::DecompressedTooLarge { limit_bytes: plain.len() - 1 };
            assert_eq!(validate(batch, &rules), Err(too_large.into()), "{codec}");
        }
    }
}

#[test]
fn compressed_data_cut_anywhere_is_refused() {
    for &codec in &Codec::ALL[1..] {
        let batch = one_value(&[7; 200], codec);
        for kept_bytes in 0..batch.len() - HEADER_BYTES {
            let cut = edited(&batch, |_, body| body.truncate(kept_bytes));
            assert!(validate(cut, &RULES).is_err(), "{codec} cut to {kept_bytes}");
        }
    }
}

#[test]
fn verify_notices_a_flipped_bit_in_all_but_the_fields_that_a_broker_sets() {
    let batch = one_value(b"value", Codec::None);
    for position in 0..batch.len() {
        let mut flipped = batch.to_vec();
        flipped[position] ^= 1;
        assert_eq!(verify(&flipped).is_ok(), matches!(position, 0..8 | 12..16), "{position}");
    }
    assert!(verify(&batch.repeat(2)).is_ok());
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn sequences_wrap_to_zero_and_offsets_do_not_overflow() {
    let header = BatchHeader::parse(&one_value(b"", Codec::None)).unwrap();
    let header = BatchHeader { base_offset: Offset(i64::MAX), last_offset_delta: 2, ..header };
    assert_eq!(header.next_offset(), Offset(i64::MAX));
    for (base_sequence, last) in [(-1, -1), (5, 7), (i32::MAX - 2, i32::MAX), (i32::MAX - 1, 0)] {
        assert_eq!(BatchHeader { base_sequence, ..header }.last_sequence(), last);
    }
}

#[test]
fn a_rejection_names_the_first_bad_records_and_counts_them_all() {
    let mut builder = BatchBuilder::new();
    for index in 0..100 {
        builder.push(NOW_MS, (index % 2 == 0).then_some(b"key"), None, &[]);
    }
    let rules = Rules { requires_keys: true, ..RULES };
    let rejection = validate(builder.finish(Codec::Lz4, None), &rules).unwrap_err();
    let named = rejection.record_errors.iter().map(|(index, _)| *index);
    assert!(named.eq((1..).step_by(2).take(MAX_RECORD_ERRORS)));
    assert!(rejection.message.unwrap().starts_with("50 of"));
}
