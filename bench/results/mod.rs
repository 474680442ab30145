//! What a run measured. The JSON file is exactly [`Results`].

pub(crate) mod judge;
mod latency;
mod timeline;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

pub use judge::{Finding, Kind, Severity};
pub use latency::{Latency, PERCENTILES};
use serde::{Deserialize, Serialize};
pub use timeline::Interval;
pub(crate) use timeline::{TICK, Timeline};

use crate::BenchError;
use crate::units::MIB;

/// The version of the JSON file's layout.
pub const FORMAT: u32 = 1;

/// `docs/bench.md` describes the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Results {
    pub format: u32,
    pub klamm_version: String,
    pub started: String,
    pub name: String,
    pub ending: Ending,
    pub seconds: f64,
    /// Acknowledged, and planned after the warm-up; at the maximum rate, acknowledged after it.
    pub records: u64,
    pub records_per_second: f64,
    /// Of values, before compression.
    pub mib_per_second: f64,
    pub requests_per_second: f64,
    pub value_bytes: u64,
    /// Of batches, as they were sent.
    pub wire_bytes: u64,
    /// Acknowledged, and then not read. This and the next two are absent unless all was read.
    pub lost: Option<u64>,
    pub duplicated: Option<u64>,
    pub reordered: Option<u64>,
    /// Sent, and never acknowledged.
    pub failed: u64,
    /// Planned, and never sent.
    pub unsent: u64,
    /// The longest that a failed or unsent record had waited when it was given up.
    pub oldest_outstanding_us: Option<u64>,
    pub errors: BTreeMap<String, u64>,
    pub findings: Vec<Finding>,

    pub produce_us: Latency,
    pub schedule_lag_us: Latency,
    pub batch_wait_us: Latency,
    pub round_trip_us: Latency,
    pub end_to_end_us: Latency,
    pub fetch_service_us: Latency,
    pub fetch_long_poll_us: Latency,

    pub batches: Batches,
    /// Of all topics together.
    pub partitions: usize,
    /// From the request to create the topics until every partition was served.
    pub prepare_seconds: f64,
    pub pauses: Pauses,
    pub backlog: Option<Backlog>,
    pub search: Vec<Trial>,
    pub rounds: Vec<Figures>,
    /// The settings in force. They make a workload file.
    pub workload: BTreeMap<String, String>,
    pub broker: Broker,
    pub generator: Generator,
    pub host: Host,
    pub timeline: Vec<Interval>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Complete,
    DataLimit,
    Interrupted,
    Failed(String),
}

impl Ending {
    pub fn is_early(&self) -> bool {
        matches!(self, Self::Interrupted | Self::Failed(_))
    }
}

/// Why a batch took no more records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closed {
    Full,
    Linger,
    /// It left early, in a request that another batch had made due.
    CarriedAlong,
    /// It was due, and went on filling until its connection was free.
    BackPressure,
}

impl Closed {
    pub const ALL: [Self; 4] = [Self::Full, Self::Linger, Self::CarriedAlong, Self::BackPressure];
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batches {
    pub count: u64,
    pub mean_records: f64,
    pub mean_bytes: f64,
    pub closed: BTreeMap<Closed, u64>,
}

/// Times at which nothing on this machine ran. Each length is a lower bound.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    pub count: u64,
    pub total_us: u64,
    pub longest_us: u64,
}

impl Pauses {
    pub(crate) fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_us += other.total_us;
        self.longest_us = self.longest_us.max(other.longest_us);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backlog {
    pub value_bytes: u64,
    pub seconds: f64,
    pub mib_per_second: f64,
    pub fetch_us: Latency,
}

impl Backlog {
    pub(crate) fn new(value_bytes: u64, seconds: f64, fetch_us: Latency) -> Self {
        let mib_per_second = value_bytes as f64 / MIB / seconds.max(1e-6);
        Self { value_bytes, seconds, mib_per_second, fetch_us }
    }

    pub(crate) fn merged(mut self, other: Self) -> Self {
        self.fetch_us.add(&other.fetch_us);
        Self::new(self.value_bytes + other.value_bytes, self.seconds + other.seconds, self.fetch_us)
    }
}

/// One step of a search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// Absent for the first, which runs at the maximum rate.
    pub target_per_second: Option<f64>,
    pub records_per_second: f64,
    pub produce_p99_us: Option<u64>,
    pub has_passed: bool,
}

impl Trial {
    pub(crate) fn of(results: &Results, target_per_second: Option<f64>, has_passed: bool) -> Self {
        let (records_per_second, produce_p99_us) =
            (results.records_per_second, results.produce_us.at(0.99));
        Self { target_per_second, records_per_second, produce_p99_us, has_passed }
    }
}

/// The main figures of a run or of a part of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub records_per_second: f64,
    /// At p50, p99 and p99.9, as is the next.
    pub produce_us: Option<[u64; 3]>,
    pub end_to_end_us: Option<[u64; 3]>,
}

impl Figures {
    pub fn new(seconds: f64, produce: &Latency, end_to_end: &Latency) -> Self {
        let three =
            |latency: &Latency| Some([latency.at(0.5)?, latency.at(0.99)?, latency.at(0.999)?]);
        Self {
            records_per_second: produce.count() as f64 / seconds,
            produce_us: three(produce),
            end_to_end_us: three(end_to_end),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Broker {
    pub bootstrap: String,
    pub cluster_id: Option<String>,
    pub count: usize,
    pub is_local: bool,
    pub cpus: Option<Vec<usize>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Generator {
    pub cpus: Vec<usize>,
    /// The greatest share of the time that one of its shards ran.
    pub busy: Option<f64>,
    /// The greatest share of the time that one was ready while other work had its CPU.
    pub waited_for_cpu: Option<f64>,
    pub had_full_buffer: bool,
    pub peak_resident_bytes: Option<u64>,
    pub is_debug_build: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub name: Option<String>,
    pub cpu_model: Option<String>,
    pub cpu_count: usize,
    pub memory_bytes: Option<u64>,
    pub kernel: Option<String>,
}

impl Results {
    /// Whether the run neither failed, nor lost, duplicated or reordered a record.
    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Error)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }

    /// Each histogram that has samples, with its name in files and its name in tables.
    pub fn latencies(&self) -> impl Iterator<Item = (&'static str, &'static str, &Latency)> {
        let all = [
            ("produce", "produce", &self.produce_us),
            ("schedule_lag", "  schedule lag", &self.schedule_lag_us),
            ("batch_wait", "  batch wait", &self.batch_wait_us),
            ("round_trip", "  round trip", &self.round_trip_us),
            ("end_to_end", "end to end", &self.end_to_end_us),
            ("fetch_service", "fetch, service", &self.fetch_service_us),
            ("fetch_long_poll", "fetch, long poll", &self.fetch_long_poll_us),
        ];
        let backlog = self
            .backlog
            .iter()
            .map(|backlog| ("fetch_backlog", "fetch, backlog", &backlog.fetch_us));
        all.into_iter().chain(backlog).filter(|(.., latency)| latency.count() > 0)
    }

    pub(crate) fn end_early(&mut self, ending: Ending) {
        self.findings.splice(0..0, judge::of_ending(&ending));
        self.ending = ending;
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is text") + "\n"
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn read(path: &Path) -> Result<Self, BenchError> {
        let file = File::open(path).map_err(BenchError::file("read", path))?;
        let problem = match serde_json::from_reader::<_, Self>(BufReader::new(file)) {
            Ok(results) if results.format == FORMAT => return Ok(results),
            Ok(results) => {
                format!("it has format {}, and this version reads {FORMAT}", results.format)
            }
            Err(error) => error.to_string(),
        };
        Err(BenchError::Input(format!(
            "{path:?} is not a file from `klamm bench --json`: {problem}"
        )))
    }
}
