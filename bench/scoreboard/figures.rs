//! What is measured, on which server, and the statistics over rounds.

use std::collections::BTreeMap;

use klamm_bench::results::Finding;
use serde::Serialize;

pub const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Server {
    Klamm,
    Kafka,
    KafkaFlush,
    Floor,
}

impl Server {
    pub const ALL: [Self; 4] = [Self::Klamm, Self::Kafka, Self::KafkaFlush, Self::Floor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Klamm => "Klamm",
            Self::Kafka => "Kafka",
            Self::KafkaFlush => "Kafka-flush",
            Self::Floor => "floor",
        }
    }

    pub fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka | Self::KafkaFlush)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    RecordsPerS,
    MibPerS,
    DrainMibPerS,
    ProduceP50Ms,
    ProduceP99Ms,
    EndToEndP50Ms,
    EndToEndP99Ms,
    RecordsPerCpuS,
    MibPerCpuS,
    DiskBytesPerByte,
    FirstAckMs,
    CreateMs,
    RestartMs,
    IdleCpuPercent,
    ResidentMib,
    PeakResidentMib,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Self::RecordsPerS => "records/s",
            Self::MibPerS => "MiB/s",
            Self::DrainMibPerS => "drain, MiB/s",
            Self::ProduceP50Ms => "produce p50, ms",
            Self::ProduceP99Ms => "produce p99, ms",
            Self::EndToEndP50Ms => "end-to-end p50, ms",
            Self::EndToEndP99Ms => "end-to-end p99, ms",
            Self::RecordsPerCpuS => "records per CPU second",
            Self::MibPerCpuS => "MiB per CPU second",
            Self::DiskBytesPerByte => "bytes to disk per byte",
            Self::FirstAckMs => "start to first ack, ms",
            Self::CreateMs => "create, ms",
            Self::RestartMs => "restart to first ack, ms",
            Self::IdleCpuPercent => "idle CPU, %",
            Self::ResidentMib => "resident memory, MiB",
            Self::PeakResidentMib => "peak resident memory, MiB",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn lead(self, ours: f64, theirs: f64) -> f64 {
        if self.is_better_higher() { ours / theirs } else { theirs / ours }
    }

    pub fn is_better_higher(self) -> bool {
        use Metric::*;
        matches!(self, RecordsPerS | MibPerS | DrainMibPerS | RecordsPerCpuS | MibPerCpuS)
    }

    /// For a rate, the same work by the second of broker CPU.
    pub fn per_cpu(self) -> Option<Self> {
        match self {
            Self::RecordsPerS => Some(Self::RecordsPerCpuS),
            Self::MibPerS => Some(Self::MibPerCpuS),
            _ => None,
        }
    }

    /// For a latency, the floor's same percentile. The floor has no consumers.
    pub fn floor_latency(self) -> Option<Self> {
        match self {
            Self::ProduceP50Ms | Self::EndToEndP50Ms => Some(Self::ProduceP50Ms),
            Self::ProduceP99Ms | Self::EndToEndP99Ms => Some(Self::ProduceP99Ms),
            _ => None,
        }
    }
}

pub type Values = BTreeMap<Metric, f64>;

/// One case on one server in one round.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub case: &'static str,
    pub server: Server,
    pub round: usize,
    pub values: Values,
    /// The generator's doubts about its own run.
    pub warnings: Vec<Finding>,
    /// Why it gave no values: an error, or records that were lost, duplicated or reordered.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted = Vec::from_iter(values);
        sorted.sort_by(f64::total_cmp);
        let (&min, &max) = (sorted.first()?, sorted.last()?);
        let median = f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
        Some(Self { median, min, max })
    }
}

/// A case and a server: what has one trial in each round.
pub type Series = (&'static str, Server);

#[derive(Default, Serialize)]
pub struct Trials(pub Vec<Trial>);

impl Trials {
    pub fn spread(&self, series: Series, metric: Metric) -> Option<Spread> {
        Spread::of(self.by_round(series, metric).into_values())
    }

    /// The ratio of the medians, with the range of the rounds' own ratios.
    pub fn lead(&self, ours: Series, theirs: Series, metric: Metric) -> Option<Spread> {
        let their_values = self.by_round(theirs, metric);
        let ratios = (self.by_round(ours, metric).into_iter())
            .filter_map(|(round, value)| Some(metric.lead(value, *their_values.get(&round)?)));
        let median =
            metric.lead(self.spread(ours, metric)?.median, self.spread(theirs, metric)?.median);
        Some(Spread { median, ..Spread::of(ratios)? }).filter(|lead| lead.max.is_finite())
    }

    pub fn has_failed(&self, series: Series) -> bool {
        self.of(series).any(|trial| trial.failure.is_some())
    }

    fn by_round(&self, series: Series, metric: Metric) -> BTreeMap<usize, f64> {
        self.of(series)
            .filter_map(|trial| Some((trial.round, *trial.values.get(&metric)?)))
            .collect()
    }

    fn of(&self, series: Series) -> impl Iterator<Item = &Trial> {
        self.0.iter().filter(move |trial| (trial.case, trial.server) == series)
    }
}

/// Three significant digits, with commas between thousands.
pub fn rounded(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let value: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    if value < 1000.0 {
        let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for position in (1..=digits.len() - 3).rev().step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

#[cfg(test)]
impl Trials {
    /// Adds one value to each round of a series.
    pub fn with(mut self, (case, server): Series, metric: Metric, rounds: &[f64]) -> Self {
        self.0.extend(rounds.iter().zip(1..).map(|(&value, round)| Trial {
            case,
            server,
            round,
            values: [(metric, value)].into(),
            warnings: Vec::new(),
            failure: None,
        }));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_an_outlier_and_the_range_shows_it() {
        let spread = |median, min, max| Some(Spread { median, min, max });
        assert_eq!(Spread::of([90.0, 1.0, 2.0]), spread(2.0, 1.0, 90.0));
        assert_eq!(Spread::of([4.0, 1.0, 2.0, 90.0]), spread(3.0, 1.0, 90.0));
        assert_eq!(Spread::of([7.0]), spread(7.0, 7.0, 7.0));
        assert_eq!(Spread::of([]), None);
    }

    #[test]
    fn a_lead_pairs_the_rounds_and_is_above_one_when_klamm_is_better() {
        let (ours, theirs) = (("case", Server::Klamm), ("case", Server::Kafka));
        for (metric, median, min, max) in
            [(Metric::RecordsPerS, 2.0, 1.0, 8.0), (Metric::ProduceP99Ms, 0.5, 0.125, 1.0)]
        {
            let trials = Trials::default().with(ours, metric, &[8.0, 4.0, 4.0]);
            assert_eq!(trials.lead(ours, theirs, metric), None);
            let trials = trials.with(theirs, metric, &[1.0, 4.0, 2.0]);
            assert_eq!(trials.lead(ours, theirs, metric), Some(Spread { median, min, max }));
        }
    }

    #[test]
    fn figures_keep_three_digits() {
        let values = [0.0, 0.0812, 0.1236, 5.2, 9.996, 340.4, 999.6, 34_449.0, 4_321_000.0];
        let texts = ["0", "0.081", "0.124", "5.20", "10.0", "340", "1,000", "34,400", "4,320,000"];
        assert_eq!(values.map(rounded), texts);
    }
}
