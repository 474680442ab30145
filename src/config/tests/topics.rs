use std::collections::BTreeMap;

use super::*;
use crate::{Compression, TopicConfig, TopicDefaults};

fn map(settings: &[&str]) -> BTreeMap<String, String> {
    let pairs = settings.iter().map(|setting| setting.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn a_topic_without_overrides_has_kafkas_defaults_and_a_decompression_limit() {
    let expected = TopicConfig {
        segment_bytes: 1 << 30,
        segment_ms: 7 * 24 * 3_600_000,
        segment_jitter_ms: 0,
        segment_index_bytes: 10 << 20,
        index_interval_bytes: 4096,
        max_message_bytes: 1_048_588,
        max_decompressed_bytes: 64 << 20,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        compacted: false,
        compression: Compression::Producer,
        min_insync_replicas: 1,
    };
    assert_eq!(TopicDefaults::default().resolve(&map(&[])), expected);
}

#[test]
fn topic_overrides_beat_broker_keys_and_finer_units_beat_coarser() {
    let defaults = config(&[
        "log.roll.hours=1",
        "log.roll.ms=5",
        "log.roll.jitter.hours=2",
        "message.max.bytes=100",
        "compression.type=lz4",
    ])
    .topic_defaults;
    let plain = defaults.resolve(&map(&[]));
    assert_eq!((plain.segment_ms, plain.segment_jitter_ms), (5, 7_200_000));
    assert_eq!((plain.max_message_bytes, plain.compression), (100, Compression::Lz4));

    let own = defaults.resolve(&map(&[
        "max.message.bytes= +0200 ",
        "cleanup.policy=delete, compact",
        "message.timestamp.type=LogAppendTime",
        "compression.type=zstd",
        "segment.ms=not valid",
    ]));
    let expected = TopicConfig {
        max_message_bytes: 200,
        compacted: true,
        log_append_time: true,
        compression: Compression::Zstd,
        ..plain
    };
    assert_eq!(own, expected);
}

#[test]
fn overrides_that_kafka_accepts_are_accepted() {
    for setting in [
        "segment.bytes= +01048576 ",
        "cleanup.policy=",
        "cleanup.policy=compact , delete",
        "cleanup.policy=compact,compact",
        "compression.gzip.level=-1",
        "preallocate=TRUE",
        "min.cleanable.dirty.ratio=.25",
        "min.insync.replicas=2",
        "remote.storage.enable=false",
        "leader.replication.throttled.replicas=*",
        "leader.replication.throttled.replicas=0:1, 1:2,",
        "retention.bytes=-5",
    ] {
        assert_eq!(TopicDefaults::default().validate(&map(&[setting])), Ok(()));
    }
}

#[test]
fn overrides_that_kafka_refuses_are_refused_with_what_is_allowed() {
    for (setting, expected) in [
        ("segment.bytes=1048575", "from 1048576 to 2147483647"),
        ("segment.bytes=2147483648", "from 1048576 to 2147483647"),
        ("segment.ms=0", "at least 1"),
        ("retention.ms=-2", "at least -1"),
        ("cleanup.policy=compact,", "list of: compact, delete"),
        ("cleanup.policy=Compact", "list of: compact, delete"),
        ("compression.type=none", "one of: producer"),
        ("compression.gzip.level=0", "but not 0"),
        ("preallocate=1", "true or false"),
        ("min.cleanable.dirty.ratio=1.5", "from 0 to 1"),
        ("leader.replication.throttled.replicas=0:1,*", "partition:broker"),
        ("remote.storage.enable=true", "no remote storage"),
        ("Segment.bytes=1048576", "did you mean segment.bytes?"),
        ("log.roll.hours=1", "did you mean segment.ms?"),
        ("message.format.version=2.8", "Unknown topic config name"),
    ] {
        let message = TopicDefaults::default().validate(&map(&[setting])).unwrap_err();
        assert!(message.contains(expected), "{setting}: {message}");
    }
}

#[test]
fn the_minimum_compaction_lag_cannot_exceed_the_maximum() {
    let max = "log.cleaner.max.compaction.lag.ms=5";
    assert_refused(&[max, "log.cleaner.min.compaction.lag.ms=6"], "(6) must not exceed");
    let defaults = config(&[max]).topic_defaults;
    assert!(defaults.validate(&map(&["min.compaction.lag.ms=6"])).is_err());
    assert!(defaults.validate(&map(&["min.compaction.lag.ms=5"])).is_ok());
}

#[test]
fn a_huge_name_or_value_gives_a_message_that_fits_a_reply() {
    let huge = "\u{1}é".repeat(20_000);
    for setting in [format!("{huge}=1"), format!("segment.ms={huge}")] {
        assert!(TopicDefaults::default().validate(&map(&[&setting])).unwrap_err().len() < 4096);
    }
}

#[test]
fn every_key_is_described_with_kafkas_value_and_source() {
    let broker = ["log.roll.hours=24", "log.preallocate=TRUE", "log.retention.hours=-1"];
    let entries =
        config(&broker).topic_defaults.describe(&map(&["cleanup.policy=compact , delete"]));
    assert_eq!(entries.len(), 37);
    assert!(entries.is_sorted_by_key(|entry| entry.name));
    for (name, value, source) in [
        ("cleanup.policy", "compact , delete", 1),
        ("min.insync.replicas", "1", 3),
        ("segment.ms", "86400000", 4),
        ("preallocate", "TRUE", 4),
        ("retention.ms", "-1", 4),
        ("segment.bytes", "1073741824", 5),
        ("leader.replication.throttled.replicas", "", 5),
    ] {
        let entry = entries.iter().find(|entry| entry.name == name).unwrap();
        assert_eq!((entry.value.as_deref(), entry.source), (Some(value), source), "{name}");
    }
}
