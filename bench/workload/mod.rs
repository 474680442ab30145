//! What a run sends and reads. Flags and every kind of file go through [`Workload::set`].

mod file;
mod flags;
mod openmessaging;
mod properties;
mod settings;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use file::NAMED;
pub use flags::{Flags, Resolved};
pub use klamm_client::Acks;
pub use klamm_wire::batch::Codec;

use crate::BenchError;

/// Brokers remember this many batches of each producer and partition.
const MAX_IDEMPOTENT_IN_FLIGHT: usize = 5;
/// The generator keeps some state for each partition of each producer and subscription.
const MAX_PARTITION_STATES: u64 = 20_000_000;
const MAX_CLIENTS: u64 = 1_000_000;

/// `docs/bench.md` describes each field under its setting's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: String,
    /// Records per second from all producers together, or as many as possible.
    pub throughput: Option<f64>,
    pub max_p99: Option<Duration>,
    pub length: Length,
    pub warmup: Option<Duration>,
    pub rounds: usize,
    pub data_limit_bytes: u64,
    pub arrivals: Arrivals,
    pub burst_size: usize,

    pub record_bytes: usize,
    pub payload: Payload,
    pub compressibility: f64,
    pub keys: Keys,
    pub key_count: u32,
    pub zipf_exponent: f64,

    pub topic: Option<String>,
    pub topics: usize,
    pub partitions: usize,
    pub replication_factor: Option<i16>,
    pub topic_configs: BTreeMap<String, String>,

    pub producers: usize,
    pub acks: Acks,
    pub idempotence: Option<bool>,
    pub compression: Codec,
    pub precompress: bool,
    pub batch_bytes: usize,
    pub linger: Duration,
    pub max_in_flight: usize,
    pub max_request_bytes: usize,
    pub buffer_bytes: usize,
    pub records_per_request: Option<usize>,
    pub timeout: Duration,

    pub consumers: usize,
    pub subscriptions: usize,
    pub backlog_bytes: u64,
    pub verify: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Time(Duration),
    Records(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrivals {
    Constant,
    Poisson,
    Burst,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    Random,
    Json,
    /// Each line of the file is a value.
    Lines(PathBuf),
    /// The whole file is every value.
    Whole(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    Uniform,
    Zipf,
    RoundRobin,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            name: "default".into(),
            throughput: Some(10_000.0),
            max_p99: None,
            length: Length::Time(Duration::from_secs(5)),
            warmup: None,
            rounds: 1,
            data_limit_bytes: 4 << 30,
            arrivals: Arrivals::Constant,
            burst_size: 100,
            record_bytes: 1024,
            payload: Payload::Random,
            compressibility: 0.0,
            keys: Keys::None,
            key_count: 1_000_000,
            zipf_exponent: 1.0,
            topic: None,
            topics: 1,
            partitions: 4,
            replication_factor: None,
            topic_configs: BTreeMap::new(),
            producers: 1,
            acks: Acks::All,
            idempotence: None,
            compression: Codec::None,
            precompress: false,
            batch_bytes: 16 << 10,
            linger: Duration::ZERO,
            max_in_flight: MAX_IDEMPOTENT_IN_FLIGHT,
            max_request_bytes: 1 << 20,
            buffer_bytes: 32 << 20,
            records_per_request: None,
            timeout: Duration::from_secs(30),
            consumers: 1,
            subscriptions: 1,
            backlog_bytes: 0,
            verify: true,
        }
    }
}

impl Workload {
    /// Unless one is set, only a timed run at a fixed rate warms up: the others' data is counted.
    pub fn warmup(&self) -> Duration {
        let is_timed = self.throughput.is_some() && matches!(self.length, Length::Time(_));
        self.warmup.unwrap_or(Duration::from_secs(is_timed.into()))
    }

    /// As in Kafka's client: on, unless other settings rule it out.
    pub fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.allows_idempotence())
    }

    fn allows_idempotence(&self) -> bool {
        self.acks == Acks::All && self.max_in_flight <= MAX_IDEMPOTENT_IN_FLIGHT
    }

    pub(crate) fn all_producers(&self) -> usize {
        self.topics * self.producers
    }

    /// Checks each setting's range, and that the settings fit together.
    pub fn check(&self) -> Result<(), BenchError> {
        for (name, value) in self.settings() {
            self.clone().set(name, &value).map_err(BenchError::Input)?;
        }
        let spread = self.records_per_request.unwrap_or(1);
        let readers = self.subscriptions as u64 * self.consumers.max(1) as u64;
        let (topics, producers) = (self.topics as u64, self.producers as u64);
        let states = topics * self.partitions as u64 * (producers + self.subscriptions as u64);
        let has_alike_batches =
            self.keys == Keys::None && matches!(self.payload, Payload::Random | Payload::Json);
        let rules = [
            (
                self.precompress
                    && !(has_alike_batches && self.is_idempotent() && self.consumers == 0),
                "precompress needs idempotence, 0 consumers, no keys and no payload file; or set it to false",
            ),
            (
                self.is_idempotent() && !self.allows_idempotence(),
                "idempotence needs acks=all and a max-in-flight of at most 5",
            ),
            (
                spread > 1 && !matches!(self.keys, Keys::None | Keys::Uniform),
                "records-per-request picks partitions evenly, so keys must be none or uniform",
            ),
            (
                self.compressibility > 0.0 && self.payload != Payload::Random,
                "compressibility applies only to the random payload",
            ),
            (
                self.max_p99.is_some() && self.backlog_bytes > 0,
                "max-p99 and backlog are different kinds of run; choose one",
            ),
            (
                self.max_p99.is_some() && matches!(self.length, Length::Records(_)),
                "max-p99 runs each trial for a duration, so it cannot take num-records",
            ),
            (
                self.backlog_bytes > 0 && matches!(self.length, Length::Records(_)),
                "a run with a backlog lasts until it is drained, so it cannot take num-records",
            ),
            (
                topics * (producers + readers) > MAX_CLIENTS,
                "there are over a million producers and consumers; use fewer, or fewer topics",
            ),
            (
                states > MAX_PARTITION_STATES,
                "topics × partitions × (producers + subscriptions) is over 20 million; lower one",
            ),
        ];
        match rules.into_iter().find(|(is_broken, _)| *is_broken) {
            Some((_, problem)) => Err(BenchError::Input(problem.into())),
            None => Ok(()),
        }
    }
}
