//! A topic's settings: its own overrides, on top of the broker's defaults.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::error::ConfigError;
use crate::settings::{Setting, Settings, quote};
use crate::topic_keys::{
    self, MAX_COMPACTION_LAG_MS, MIN_COMPACTION_LAG_MS, MIN_INSYNC_REPLICAS, REMOTE_STORAGE_ENABLE,
    Synonym, TOPIC_KEYS, TopicKey,
};
use crate::{kind, misspelling};

// Kafka's ConfigSource ids.
const DYNAMIC_TOPIC_CONFIG: i8 = 1;
const DYNAMIC_DEFAULT_BROKER_CONFIG: i8 = 3;
const STATIC_BROKER_CONFIG: i8 = 4;
const DEFAULT_CONFIG: i8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Keep each batch as the producer sent it.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    fn named(name: &str) -> Self {
        match name {
            "uncompressed" => Self::Uncompressed,
            "gzip" => Self::Gzip,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "zstd" => Self::Zstd,
            _ => Self::Producer,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    /// The limit on one batch as stored.
    pub max_message_bytes: usize,
    /// The limit on one batch's records once decompressed.
    pub max_decompressed_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub compacted: bool,
    pub compression: Compression,
    pub min_insync_replicas: i32,
}

/// One key of a topic, as admin replies list it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    pub name: &'static str,
    pub value: Option<String>,
    /// Kafka's ConfigSource id.
    pub source: i8,
    pub read_only: bool,
    pub sensitive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicDefaults {
    /// What the broker's settings give, by topic key and in its unit.
    from_broker: BTreeMap<&'static str, String>,
    without_overrides: TopicConfig,
}

impl Default for TopicDefaults {
    fn default() -> Self {
        Self::new(BTreeMap::new())
    }
}

impl TopicDefaults {
    fn new(from_broker: BTreeMap<&'static str, String>) -> Self {
        let without_overrides =
            Layers { overrides: &BTreeMap::new(), from_broker: &from_broker }.config();
        Self { from_broker, without_overrides }
    }

    pub(crate) fn read(settings: &Settings) -> Result<Self, ConfigError> {
        let from_broker = TOPIC_KEYS.iter().filter_map(|key| {
            let (synonym, setting) = broker_setting(settings, key)?;
            Some((key.name, synonym.topic_value(&setting.value)))
        });
        let defaults = Self::new(from_broker.collect());
        let min_lag =
            topic_keys::find(MIN_COMPACTION_LAG_MS).and_then(|key| broker_setting(settings, key));
        if let Some((_, setting)) = min_lag {
            let checked = defaults.layers(&BTreeMap::new()).check_compaction_lags();
            checked.map_err(|problem| setting.invalid(problem))?;
        }
        Ok(defaults)
    }

    /// Checks a topic's overrides. The error is the message to send with INVALID_CONFIG.
    pub fn validate(&self, overrides: &BTreeMap<String, String>) -> Result<(), String> {
        for (name, value) in overrides {
            let key = topic_keys::find(name).ok_or_else(|| unknown_key_message(name))?;
            if !key.kind.accepts(value) {
                let (value, expectation) = (quote(value), key.kind.expectation());
                return Err(format!(
                    "Invalid value {value} for configuration {name}: {expectation}"
                ));
            }
        }
        let layers = self.layers(overrides);
        if layers.text(REMOTE_STORAGE_ENABLE).eq_ignore_ascii_case("true") {
            return Err(format!(
                "Klamm has no remote storage: {REMOTE_STORAGE_ENABLE} must be false"
            ));
        }
        layers.check_compaction_lags()
    }

    /// Skips any override that `validate` would refuse for its name or value.
    pub fn resolve(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        if overrides.is_empty() {
            return self.without_overrides.clone();
        }
        self.layers(overrides).config()
    }

    /// Every topic key, sorted, with its value as it was written: what CreateTopics returns.
    pub fn describe(&self, overrides: &BTreeMap<String, String>) -> Vec<ConfigEntry> {
        let layers = self.layers(overrides);
        let entry = |key: &'static TopicKey| {
            let (value, source) = layers.value_and_source(key);
            let value = Some(value.to_owned());
            ConfigEntry { name: key.name, value, source, read_only: false, sensitive: false }
        };
        TOPIC_KEYS.iter().map(entry).collect()
    }

    fn layers<'a>(&'a self, overrides: &'a BTreeMap<String, String>) -> Layers<'a> {
        Layers { overrides, from_broker: &self.from_broker }
    }
}

fn broker_setting<'a>(
    settings: &'a Settings,
    key: &TopicKey,
) -> Option<(&'static Synonym, &'a Setting)> {
    key.synonyms.iter().find_map(|synonym| Some((synonym, settings.get(synonym.name)?)))
}

fn unknown_key_message(name: &str) -> String {
    let has_synonym = |key: &&TopicKey| key.synonyms.iter().any(|synonym| synonym.name == name);
    let topic_form = TOPIC_KEYS.iter().find(has_synonym).map(|key| key.name);
    let names = TOPIC_KEYS.iter().map(|key| key.name);
    let meant = topic_form.or_else(|| misspelling::nearest(&name.to_lowercase(), names));
    let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
    format!("Unknown topic config name: {}{hint}", quote(name))
}

/// Looks keys up in the topic's overrides, then the broker's settings, then the built-in defaults.
struct Layers<'a> {
    overrides: &'a BTreeMap<String, String>,
    from_broker: &'a BTreeMap<&'static str, String>,
}

impl Layers<'_> {
    fn value_and_source(&self, key: &TopicKey) -> (&str, i8) {
        if let Some(value) = self.overrides.get(key.name).filter(|value| key.kind.accepts(value)) {
            return (value, DYNAMIC_TOPIC_CONFIG);
        }
        let (value, source) = match self.from_broker.get(key.name) {
            Some(value) => (value.as_str(), STATIC_BROKER_CONFIG),
            None => (key.default, DEFAULT_CONFIG),
        };
        // Kafka's controller copies this one key into the cluster's defaults when it first starts.
        (
            value,
            if key.name == MIN_INSYNC_REPLICAS { DYNAMIC_DEFAULT_BROKER_CONFIG } else { source },
        )
    }

    fn text(&self, name: &str) -> &str {
        topic_keys::find(name).map_or("", |key| self.value_and_source(key).0.trim())
    }

    /// Every layer holds only values in the key's range, and that fits the type asked for.
    fn number<T: TryFrom<i64> + Default>(&self, name: &str) -> T {
        i64::from_str(self.text(name)).ok().and_then(|n| n.try_into().ok()).unwrap_or_default()
    }

    fn check_compaction_lags(&self) -> Result<(), String> {
        let min_ms: i64 = self.number(MIN_COMPACTION_LAG_MS);
        let max_ms: i64 = self.number(MAX_COMPACTION_LAG_MS);
        if min_ms > max_ms {
            return Err(format!(
                "{MIN_COMPACTION_LAG_MS} ({min_ms}) must not exceed {MAX_COMPACTION_LAG_MS} ({max_ms})"
            ));
        }
        Ok(())
    }

    fn config(&self) -> TopicConfig {
        TopicConfig {
            segment_bytes: self.number("segment.bytes"),
            segment_ms: self.number("segment.ms"),
            segment_jitter_ms: self.number("segment.jitter.ms"),
            segment_index_bytes: self.number("segment.index.bytes"),
            index_interval_bytes: self.number("index.interval.bytes"),
            max_message_bytes: self.number("max.message.bytes"),
            max_decompressed_bytes: self.number("max.decompressed.message.bytes"),
            log_append_time: self.text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: self.number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: self.number("message.timestamp.after.max.ms"),
            compacted: kind::list(self.text("cleanup.policy")).any(|policy| policy == "compact"),
            compression: Compression::named(self.text("compression.type")),
            min_insync_replicas: self.number(MIN_INSYNC_REPLICAS),
        }
    }
}
