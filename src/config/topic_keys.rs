//! Kafka 4.4's topic keys, and the broker keys that set their defaults.

use crate::ignored::Ignored::{self, Cleaning, Flushing, Internals, MissingFeature};
use crate::kind::INT_MAX;
use crate::kind::Kind::{self, AnyOf, Boolean, Integer, NonZero, OneOf, Ratio, Replicas};

pub const MIN_COMPACTION_LAG_MS: &str = "min.compaction.lag.ms";
pub const MAX_COMPACTION_LAG_MS: &str = "max.compaction.lag.ms";
pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
pub const REMOTE_STORAGE_ENABLE: &str = "remote.storage.enable";

const LONG_MAX: &str = "9223372036854775807";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

pub struct TopicKey {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    /// The first of these that is set gives the default.
    pub synonyms: &'static [Synonym],
    /// Why the value is only stored, if it is.
    pub ignored: Option<Ignored>,
}

pub struct Synonym {
    pub name: &'static str,
    /// `None` when it takes the same values as the topic key.
    pub time_unit: Option<TimeUnit>,
}

#[derive(Clone, Copy)]
pub struct TimeUnit {
    pub length_ms: i64,
    pub kind: Kind,
}

impl Synonym {
    /// Converts an allowed value to the topic key's unit. Any negative time means unlimited.
    pub fn topic_value(&self, value: &str) -> String {
        match (self.time_unit, value.parse::<i64>()) {
            (Some(unit), Ok(count)) => count.saturating_mul(unit.length_ms).max(-1).to_string(),
            _ => value.to_owned(),
        }
    }
}

pub fn find(name: &str) -> Option<&'static TopicKey> {
    TOPIC_KEYS.iter().find(|key| key.name == name)
}

const fn key(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    synonyms: &'static [Synonym],
    ignored: Option<Ignored>,
) -> TopicKey {
    TopicKey { name, kind, default, synonyms, ignored }
}

const fn same(name: &'static str) -> Synonym {
    Synonym { name, time_unit: None }
}

const fn timed(name: &'static str, length_ms: i64, kind: Kind) -> Synonym {
    Synonym { name, time_unit: Some(TimeUnit { length_ms, kind }) }
}

/// Sorted by name, as Kafka lists them. The defaults are Kafka's, except that Klamm caps
/// `max.decompressed.message.bytes`.
#[rustfmt::skip]
pub const TOPIC_KEYS: &[TopicKey] = &[
    key("cleanup.policy", AnyOf(&["compact", "delete"]), "delete",
        &[same("log.cleanup.policy")], Some(Cleaning)),
    key("compression.gzip.level", NonZero(-1, 9), "-1",
        &[same("compression.gzip.level")], Some(MissingFeature)),
    key("compression.lz4.level", Integer(1, 17), "9",
        &[same("compression.lz4.level")], Some(MissingFeature)),
    key("compression.type", OneOf(CODECS), "producer",
        &[same("compression.type")], None),
    key("compression.zstd.level", Integer(-131_072, 22), "3",
        &[same("compression.zstd.level")], Some(MissingFeature)),
    key("delete.retention.ms", Kind::long(0), "86400000",
        &[same("log.cleaner.delete.retention.ms")], Some(Cleaning)),
    key("errors.deadletterqueue.group.enable", Boolean, "false",
        &[], Some(MissingFeature)),
    key("file.delete.delay.ms", Kind::long(0), "60000",
        &[same("log.segment.delete.delay.ms")], Some(Cleaning)),
    key("flush.messages", Kind::long(1), LONG_MAX,
        &[same("log.flush.interval.messages")], Some(Flushing)),
    key("flush.ms", Kind::long(0), LONG_MAX,
        &[same("log.flush.interval.ms"), same("log.flush.scheduler.interval.ms")], Some(Flushing)),
    key("follower.replication.throttled.replicas", Replicas, "",
        &[], Some(MissingFeature)),
    key("index.interval.bytes", Kind::int(0), "4096",
        &[same("log.index.interval.bytes")], None),
    key("leader.replication.throttled.replicas", Replicas, "",
        &[], Some(MissingFeature)),
    key("local.retention.bytes", Kind::long(-2), "-2",
        &[same("log.local.retention.bytes")], Some(Cleaning)),
    key("local.retention.ms", Kind::long(-2), "-2",
        &[same("log.local.retention.ms")], Some(Cleaning)),
    key(MAX_COMPACTION_LAG_MS, Kind::long(1), LONG_MAX,
        &[same("log.cleaner.max.compaction.lag.ms")], Some(Cleaning)),
    key("max.decompressed.message.bytes", Integer(1, INT_MAX - 8), "67108864",
        &[same("max.decompressed.message.bytes")], None),
    key("max.message.bytes", Kind::int(0), "1048588",
        &[same("message.max.bytes")], None),
    key("message.timestamp.after.max.ms", Kind::long(0), "3600000",
        &[same("log.message.timestamp.after.max.ms")], None),
    key("message.timestamp.before.max.ms", Kind::long(0), LONG_MAX,
        &[same("log.message.timestamp.before.max.ms")], None),
    key("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        &[same("log.message.timestamp.type")], None),
    key("min.cleanable.dirty.ratio", Ratio, "0.5",
        &[same("log.cleaner.min.cleanable.ratio")], Some(Cleaning)),
    key(MIN_COMPACTION_LAG_MS, Kind::long(0), "0",
        &[same("log.cleaner.min.compaction.lag.ms")], Some(Cleaning)),
    key(MIN_INSYNC_REPLICAS, Kind::int(1), "1",
        &[same(MIN_INSYNC_REPLICAS)], None),
    key("preallocate", Boolean, "false",
        &[same("log.preallocate")], Some(Internals)),
    key("remote.copy.lag.bytes", Kind::long(-1), "-1",
        &[same("log.remote.copy.lag.bytes")], Some(MissingFeature)),
    key("remote.copy.lag.ms", Kind::long(-1), "0",
        &[same("log.remote.copy.lag.ms")], Some(MissingFeature)),
    key("remote.log.copy.disable", Boolean, "false",
        &[], Some(MissingFeature)),
    key("remote.log.delete.on.disable", Boolean, "false",
        &[], Some(MissingFeature)),
    key(REMOTE_STORAGE_ENABLE, Boolean, "false",
        &[], Some(MissingFeature)),
    key("retention.bytes", Kind::long(i64::MIN), "-1",
        &[same("log.retention.bytes")], Some(Cleaning)),
    key("retention.ms", Kind::long(-1), "604800000",
        &[timed("log.retention.ms", 1, NonZero(i64::MIN, i64::MAX)),
          timed("log.retention.minutes", MINUTE_MS, NonZero(-INT_MAX - 1, INT_MAX)),
          timed("log.retention.hours", HOUR_MS, NonZero(-INT_MAX - 1, INT_MAX))], Some(Cleaning)),
    key("segment.bytes", Kind::int(1 << 20), "1073741824",
        &[same("log.segment.bytes")], None),
    key("segment.index.bytes", Kind::int(4), "10485760",
        &[same("log.index.size.max.bytes")], None),
    key("segment.jitter.ms", Kind::long(0), "0",
        &[same("log.roll.jitter.ms"), timed("log.roll.jitter.hours", HOUR_MS, Kind::int(0))], None),
    key("segment.ms", Kind::long(1), "604800000",
        &[same("log.roll.ms"), timed("log.roll.hours", HOUR_MS, Kind::int(1))], None),
    key("unclean.leader.election.enable", Boolean, "false",
        &[same("unclean.leader.election.enable")], Some(MissingFeature)),
];
