//! Every setting: its name as a flag and in a file, how it is read, and how it is written back.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Acks, Arrivals, Codec, Keys, Length, Payload, Workload};
use crate::units::{
    exact_size, exact_time, parse_milliseconds, parse_number, parse_size, parse_time,
};

const MAX_MESSAGE_BYTES: u64 = 100 << 20;

pub struct Setting {
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    read: fn(&mut Workload, &str) -> Result<(), String>,
    /// Nothing, if the setting is not in force.
    pub show: fn(&Workload) -> Option<String>,
}

/// Builds a [`Setting`] whose value goes into one field.
macro_rules! setting {
    ($name:literal $value_name:literal, $help:literal, $field:ident = $read:expr, $show:expr) => {
        Setting {
            name: $name,
            value_name: $value_name,
            help: $help,
            read: |workload, text| {
                let read: fn(&str) -> Result<_, String> = $read;
                read(text).map(|value| workload.$field = value)
            },
            show: $show,
        }
    };
}

const ARRIVALS: &[(&str, Arrivals)] =
    &[("constant", Arrivals::Constant), ("poisson", Arrivals::Poisson), ("burst", Arrivals::Burst)];
const PAYLOADS: &[(&str, Payload)] = &[("random", Payload::Random), ("json", Payload::Json)];
const KEYS: &[(&str, Keys)] = &[
    ("none", Keys::None),
    ("uniform", Keys::Uniform),
    ("zipf", Keys::Zipf),
    ("round-robin", Keys::RoundRobin),
    ("null", Keys::None),
];
const ACKS: &[(&str, Acks)] =
    &[("all", Acks::All), ("1", Acks::Leader), ("0", Acks::None), ("-1", Acks::All)];
const SWITCH: &[(&str, bool)] = &[("true", true), ("false", false)];

/// The settings under the headings of `--help`.
#[rustfmt::skip]
pub const GROUPS: [(&str, &[Setting]); 5] = [
    ("Load", &[
        setting!("name" "TEXT", "What reports call the workload",
            name = |text| Ok(text.into()), |w| Some(w.name.clone())),
        setting!("throughput" "RATE", "Records per second from all producers, or -1 for as many as possible",
            throughput = rate, |w| Some(w.throughput.unwrap_or(-1.0).to_string())),
        setting!("max-p99" "TIME", "Search for the highest rate whose produce p99 stays within this",
            max_p99 = |text| positive_time(text).map(Some), |w| w.max_p99.map(exact_time)),
        setting!("duration" "TIME", "How long to measure",
            length = |text| positive_time(text).map(Length::Time),
            |w| if let Length::Time(time) = w.length { Some(exact_time(time)) } else { None }),
        setting!("num-records" "COUNT", "How many records to measure, instead of a duration",
            length = |text| whole(text, 1..=1 << 40).map(Length::Records),
            |w| if let Length::Records(count) = w.length { Some(count.to_string()) } else { None }),
        setting!("warmup" "TIME", "Load before the measurement; none at the maximum rate or with num-records",
            warmup = |text| parse_time(text).map(Some), |w| Some(exact_time(w.warmup()))),
        setting!("rounds" "COUNT", "Repeat the run on fresh topics and merge the histograms",
            rounds = |text| whole(text, 1..=100), |w| Some(w.rounds.to_string())),
        setting!("data-limit" "SIZE", "End a round at the maximum rate once it has sent this much",
            data_limit_bytes = |text| size(text, 1..=1 << 60), |w| Some(exact_size(w.data_limit_bytes))),
        setting!("arrivals" "KIND", "How sends are spaced: constant, poisson or burst",
            arrivals = |text| choose(text, ARRIVALS), |w| spell(&w.arrivals, ARRIVALS)),
        setting!("burst-size" "COUNT", "Records in each burst of one producer",
            burst_size = |text| whole(text, 1..=100_000_000),
            |w| (w.arrivals == Arrivals::Burst).then(|| w.burst_size.to_string())),
    ]),
    ("Records", &[
        setting!("record-size" "SIZE", "The size of each value",
            record_bytes = |text| size(text, 0..=MAX_MESSAGE_BYTES),
            |w| spell(&w.payload, PAYLOADS).map(|_| exact_size(w.record_bytes as u64))),
        setting!("payload" "KIND", "What values hold: random or json",
            payload = |text| choose(text, PAYLOADS), |w| spell(&w.payload, PAYLOADS)),
        setting!("compressibility" "SHARE", "The share of each random value that is zeros, from 0 to 1",
            compressibility = |text| fraction(text, 0.0..=1.0),
            |w| (w.payload == Payload::Random).then(|| w.compressibility.to_string())),
        setting!("payload-file" "FILE", "Take values from this file, one from each line",
            payload = |text| Ok(Payload::Lines(text.into())),
            |w| if let Payload::Lines(path) = &w.payload { Some(path.display().to_string()) } else { None }),
        setting!("payload-blob" "FILE", "Send this whole file as every value",
            payload = |text| Ok(Payload::Whole(text.into())),
            |w| if let Payload::Whole(path) = &w.payload { Some(path.display().to_string()) } else { None }),
        setting!("keys" "KIND", "How keys are drawn: none, uniform, zipf or round-robin",
            keys = |text| choose(text, KEYS), |w| spell(&w.keys, KEYS)),
        setting!("key-count" "COUNT", "How many distinct keys there are",
            key_count = |text| whole(text, 1..=4_000_000_000),
            |w| (w.keys != Keys::None).then(|| w.key_count.to_string())),
        setting!("zipf-exponent" "NUMBER", "How strongly Zipf keys favour the first",
            zipf_exponent = |text| fraction(text, 0.0..=10.0),
            |w| (w.keys == Keys::Zipf).then(|| w.zipf_exponent.to_string())),
    ]),
    ("Topics", &[
        setting!("topic" "NAME", "Use this topic. If it exists it is kept; if not, it is created and deleted",
            topic = |text| topic_name(text).map(Some), |w| w.topic.clone()),
        setting!("topics" "COUNT", "How many topics, each with its own producers and consumers",
            topics = |text| whole(text, 1..=100_000), |w| Some(w.topics.to_string())),
        setting!("partitions" "COUNT", "Partitions of each new topic",
            partitions = |text| whole(text, 1..=100_000), |w| Some(w.partitions.to_string())),
        setting!("replication-factor" "COUNT", "Copies of each new topic, instead of the broker's default",
            replication_factor = |text| whole(text, 1..=1000).map(Some),
            |w| w.replication_factor.map(|copies| copies.to_string())),
        setting!("topic-config" "KEY=VALUE", "Settings of each new topic, with spaces between them",
            topic_configs = |text| text.split_whitespace().map(pair).collect(), show_topic_configs),
    ]),
    ("Producers", &[
        setting!("producers" "COUNT", "Producers of each topic, each with its own connections",
            producers = |text| whole(text, 1..=1_000_000), |w| Some(w.producers.to_string())),
        setting!("acks" "ACKS", "What the broker waits for: all, 1 or 0",
            acks = |text| choose(text, ACKS), |w| spell(&w.acks, ACKS)),
        setting!("idempotence" "BOOL", "Number the batches; off when acks or max-in-flight rule it out",
            idempotence = |text| choose(text, SWITCH).map(Some), |w| spell(&w.is_idempotent(), SWITCH)),
        setting!("compression" "CODEC", "none, gzip, snappy, lz4 or zstd",
            compression = |text| choose(text, &Codec::ALL.map(|codec| (codec.name(), codec))),
            |w| Some(w.compression.to_string())),
        setting!("precompress" "BOOL", "Resend a pool of compressed batches, so that the codec does not limit the generator",
            precompress = |text| choose(text, SWITCH), |w| spell(&w.precompress, SWITCH)),
        setting!("batch-size" "SIZE", "The largest batch, after compression",
            batch_bytes = |text| size(text, 0..=MAX_MESSAGE_BYTES), |w| Some(exact_size(w.batch_bytes as u64))),
        setting!("linger-ms" "MS", "How long a batch waits for more records; fractions and units work",
            linger = parse_milliseconds, |w| Some((w.linger.as_nanos() as f64 / 1e6).to_string())),
        setting!("max-in-flight" "COUNT", "Unanswered requests on each connection",
            max_in_flight = |text| whole(text, 1..=1_000_000), |w| Some(w.max_in_flight.to_string())),
        setting!("max-request-size" "SIZE", "The most that a request of several batches holds",
            max_request_bytes = |text| size(text, 1..=1 << 30), |w| Some(exact_size(w.max_request_bytes as u64))),
        setting!("buffer-memory" "SIZE", "The most that one producer holds unacknowledged",
            buffer_bytes = |text| size(text, 1..=1 << 36), |w| Some(exact_size(w.buffer_bytes as u64))),
        setting!("records-per-request" "COUNT", "Instead of batching, send one record to each of this many partitions",
            records_per_request = |text| whole(text, 1..=4096).map(Some),
            |w| w.records_per_request.map(|count| count.to_string())),
        setting!("timeout" "TIME", "End the run when a record cannot be delivered, or read, for this long",
            timeout = positive_time, |w| Some(exact_time(w.timeout))),
    ]),
    ("Consumers", &[
        setting!("consumers" "COUNT", "Consumers that share each subscription's partitions; 0 for none",
            consumers = |text| whole(text, 0..=100_000), |w| Some(w.consumers.to_string())),
        setting!("subscriptions" "COUNT", "Sets of consumers that each read all of a topic",
            subscriptions = |text| whole(text, 1..=10_000), |w| Some(w.subscriptions.to_string())),
        setting!("backlog" "SIZE", "First fill another topic with this much, and measure while it is drained",
            backlog_bytes = |text| size(text, 0..=1 << 50),
            |w| (w.backlog_bytes > 0).then(|| exact_size(w.backlog_bytes))),
        setting!("verify" "BOOL", "Without consumers, read everything back afterwards to check it",
            verify = |text| choose(text, SWITCH), |w| spell(&w.verify, SWITCH)),
    ]),
];

pub fn all() -> impl Iterator<Item = &'static Setting> {
    GROUPS.into_iter().flat_map(|(_, settings)| settings)
}

/// Of each set, one source may give only one.
pub const ALTERNATIVES: [&[&str]; 2] =
    [&["duration", "num-records"], &["payload", "payload-file", "payload-blob"]];

impl Workload {
    /// Sets what the flag `--name` sets. The error names the setting, the value and the way out.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let Some(setting) = all().find(|setting| setting.name == name) else {
            return Err(unknown(name, all().map(|setting| setting.name)));
        };
        (setting.read)(self, value.trim())
            .map_err(|problem| format!("{name} cannot be {value:?}: {problem}"))
    }

    /// The settings in force, as a workload file would give them.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        all().filter_map(|setting| Some((setting.name, (setting.show)(self)?))).collect()
    }
}

pub fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let nearest = known.min_by_key(|known| strsim::levenshtein(known, name)).unwrap_or_default();
    format!("there is no setting {name:?}; the nearest is {nearest:?}")
}

fn rate(text: &str) -> Result<Option<f64>, String> {
    match parse_number(text)? {
        -1.0 => Ok(None),
        rate @ 0.01..=1e9 => Ok(Some(rate)),
        _ => Err("it must be from 0.01 to 1000M, or -1 for as many as possible".into()),
    }
}

fn whole<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let number = parse_number(text)?;
    let whole =
        Some(number as u64).filter(|&whole| whole as f64 == number && range.contains(&whole));
    whole.and_then(|whole| whole.try_into().ok()).ok_or_else(|| {
        format!("it must be a whole number from {} to {}", range.start(), range.end())
    })
}

fn size<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let bytes = Some(parse_size(text)?).filter(|bytes| range.contains(bytes));
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| format!("it must be from {} to {}", range.start(), exact_size(*range.end())))
}

pub fn fraction(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a number from {} to {}", range.start(), range.end()))
}

fn positive_time(text: &str) -> Result<Duration, String> {
    let time = Some(parse_time(text)?).filter(|time| time.as_micros() > 0);
    time.ok_or_else(|| "it must be more than zero".into())
}

pub fn choose<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("choose one of {}", names.join(", "))
    })
}

fn spell<T: PartialEq>(value: &T, choices: &[(&str, T)]) -> Option<String> {
    choices.iter().find(|(_, choice)| choice == value).map(|(name, _)| name.to_string())
}

/// The broker judges the rest. Kafka allows 249 characters, and a suffix may be added.
fn topic_name(text: &str) -> Result<String, String> {
    let fits = (1..=249).contains(&text.len());
    fits.then(|| text.into()).ok_or_else(|| "it must have 1 to 249 characters".into())
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write each setting as key=value")?;
    Ok((key.into(), value.into()))
}

fn show_topic_configs(workload: &Workload) -> Option<String> {
    let pairs = workload.topic_configs.iter().map(|(key, value)| format!("{key}={value}"));
    pairs.reduce(|all, next| format!("{all} {next}"))
}
