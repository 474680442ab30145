//! Says how far a run's figures can be trusted.

use serde::{Deserialize, Serialize};

use super::{Ending, PERCENTILES, Results};
use crate::Workload;
use crate::units::{count, cpus, micros, number, percent, records};

const SATURATED_SHARE: f64 = 0.9;
const CROWDED_SHARE: f64 = 0.1;
/// Producers or consumers have fallen behind if they finish this share of the run late.
const BEHIND_SHARE: f64 = 0.02;
const BEHIND_SLACK_SECONDS: f64 = 0.025;
/// A lag at p99 is worth a warning from this size, and this share of the produce p99.
const LATE_US: u64 = 1000;
const LATE_SHARE: f64 = 0.25;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Failed,
    Integrity,
    Interrupted,
    GoalMissed,
    Unchecked,
    Errors,
    Outstanding,
    RateMissed,
    ConsumersBehind,
    GeneratorSaturated,
    GeneratorLate,
    SharedCpus,
    Pauses,
    DebugBuild,
    DataLimit,
    ClosedLoop,
    FewSamples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The broker or the run went wrong.
    Error,
    /// The figures may not describe the broker.
    Warning,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

impl Finding {
    pub(crate) fn new(kind: Kind, message: String) -> Self {
        let severity = match kind {
            Kind::Failed | Kind::Integrity => Severity::Error,
            Kind::DataLimit | Kind::ClosedLoop | Kind::FewSamples => Severity::Note,
            _ => Severity::Warning,
        };
        Self { kind, severity, message }
    }
}

/// How long the last ack trailed the last planned send, and the last read that ack, at worst.
#[derive(Clone, Copy, Default)]
pub struct Trailing {
    pub round_seconds: f64,
    pub producers_seconds: f64,
    pub consumers_seconds: f64,
}

/// The gravest first.
pub fn findings(results: &Results, workload: &Workload, trailing: Trailing) -> Vec<Finding> {
    let allowed_seconds = BEHIND_SHARE * trailing.round_seconds + BEHIND_SLACK_SECONDS;
    let producers_are_behind =
        trailing.producers_seconds > allowed_seconds + workload.linger.as_secs_f64();
    let consumers_are_behind =
        workload.consumers > 0 && trailing.consumers_seconds > allowed_seconds;
    let checks = [
        (Kind::Integrity, integrity(results)),
        (Kind::Unchecked, results.lost.is_none().then(|| {
            "Not everything was read back, so loss, duplicates and order are unchecked.".into()
        })),
        (Kind::Errors, errors(results)),
        (Kind::Outstanding, outstanding(results)),
        (Kind::RateMissed, rate_missed(results, workload, producers_are_behind)),
        (Kind::ConsumersBehind, consumers_are_behind.then(|| {
            let late = micros(1e6 * trailing.consumers_seconds);
            format!("The consumers finished {late} after the producers, so end-to-end latency includes a backlog.")
        })),
        (Kind::GeneratorSaturated, saturated(results)),
        (Kind::GeneratorLate, late(results)),
        (Kind::SharedCpus, shared_cpus(results)),
        (Kind::Pauses, pauses(results)),
        (Kind::DebugBuild, results.generator.is_debug_build.then(|| {
            "This is a debug build, which is many times slower. Measure with `make bench`.".into()
        })),
        (Kind::ClosedLoop, closed_loop(workload)),
        (Kind::FewSamples, few_samples(results)),
    ];
    let found = checks.into_iter().filter_map(|(kind, message)| Some(Finding::new(kind, message?)));
    let mut findings: Vec<_> = of_ending(&results.ending).into_iter().chain(found).collect();
    findings.sort_by_key(|finding| finding.severity as u8);
    findings
}

pub fn of_ending(ending: &Ending) -> Option<Finding> {
    let (kind, message) = match ending {
        Ending::Complete => return None,
        Ending::DataLimit => {
            (Kind::DataLimit, "The run ended at its data limit. --data-limit raises it.".into())
        }
        Ending::Interrupted => {
            (Kind::Interrupted, "The run was interrupted. These are the results so far.".into())
        }
        Ending::Failed(cause) => (Kind::Failed, format!("The run ended early: {cause}")),
    };
    Some(Finding::new(kind, message))
}

fn integrity(results: &Results) -> Option<String> {
    let faults = [results.lost?, results.duplicated?, results.reordered?];
    let [lost, duplicated, reordered] = faults.map(count);
    (faults != [0; 3]).then(|| {
        format!("Of the records sent, {lost} were lost, {duplicated} duplicated and {reordered} out of order.")
    })
}

fn errors(results: &Results) -> Option<String> {
    let counts: Vec<_> =
        results.errors.iter().map(|(name, times)| format!("{name} × {}", count(*times))).collect();
    let met = (!counts.is_empty()).then(|| {
        format!("There were errors: {}. Latencies include the retries.", counts.join(", "))
    });
    let failed = (results.failed > 0).then(|| {
        format!(
            "No acknowledgement came for {}, which the histograms leave out.",
            records(results.failed)
        )
    });
    met.into_iter().chain(failed).reduce(|first, second| format!("{first} {second}"))
}

/// A stall that lasts to the end is in no histogram.
fn outstanding(results: &Results) -> Option<String> {
    let oldest_us = results.oldest_outstanding_us.filter(|_| results.ending.is_early())?;
    let (failed, unsent) = (records(results.failed), count(results.unsent));
    let oldest = micros(oldest_us as f64);
    Some(format!(
        "The run ended with {failed} unacknowledged and about {unsent} planned but unsent. The oldest had waited {oldest}, which the latencies do not show."
    ))
}

fn rate_missed(results: &Results, workload: &Workload, is_behind: bool) -> Option<String> {
    let target = workload
        .throughput
        .filter(|_| is_behind || (results.unsent > 0 && !results.ending.is_early()))?;
    let unsent = match results.unsent {
        0 => String::new(),
        unsent => format!(
            " It never sent about {} of the plan, which would have waited longer still.",
            records(unsent)
        ),
    };
    let (achieved, target) = (number(results.records_per_second), number(target));
    Some(format!(
        "The rate was missed: {achieved} of {target} records/s. Latencies include the queue that built up.{unsent}"
    ))
}

fn saturated(results: &Results) -> Option<String> {
    let busy = percent(results.generator.busy.filter(|&busy| busy >= SATURATED_SHARE)?);
    Some(format!(
        "The generator was saturated ({busy} of a CPU), so the figures may be its limits and not the broker's. Give it more --cpus."
    ))
}

/// A full buffer also makes records late, but that is the broker's doing.
fn late(results: &Results) -> Option<String> {
    let (lag_us, produce_us) = (results.schedule_lag_us.at(0.99)?, results.produce_us.at(0.99)?);
    let matters = lag_us >= LATE_US && lag_us as f64 >= LATE_SHARE * produce_us as f64;
    (matters && !results.generator.had_full_buffer).then(|| {
        let (lag, produce) = (micros(lag_us as f64), micros(produce_us as f64));
        format!(
            "The generator itself ran late: its p99 lag is {lag}, and the produce p99 {produce}."
        )
    })
}

fn shared_cpus(results: &Results) -> Option<String> {
    let Results { generator, broker, .. } = results;
    let shared: Vec<_> =
        broker.cpus.iter().flatten().copied().filter(|cpu| generator.cpus.contains(cpu)).collect();
    let waited = generator.waited_for_cpu.filter(|&share| share >= CROWDED_SHARE).map(percent);
    if !shared.is_empty() {
        let shared = cpus(&shared);
        Some(format!(
            "The generator shared CPU {shared} with the broker, so each delayed the other."
        ))
    } else if let Some(waited) = waited {
        Some(format!("Other work kept the generator from its CPU for {waited} of the time."))
    } else {
        (broker.is_local && broker.cpus.is_none()).then(|| {
            "The broker is on this machine and may share the generator's CPUs. Pin it, and say where with --broker-cpus.".into()
        })
    }
}

fn pauses(results: &Results) -> Option<String> {
    let pauses = Some(results.pauses).filter(|pauses| pauses.count > 0)?;
    let (total, longest) = (micros(pauses.total_us as f64), micros(pauses.longest_us as f64));
    let how_often = match pauses.count {
        1 => format!("once, for {total}"),
        times => {
            format!("{} times, for {total} in all and up to {longest} at a time", count(times))
        }
    };
    Some(format!(
        "The generator's whole machine or CPU paused {how_often}. The figures include that."
    ))
}

fn closed_loop(workload: &Workload) -> Option<String> {
    workload.throughput.is_none().then(|| {
        let meaning = match workload.records_per_request {
            Some(_) => "a stall delays only the records in flight",
            None => "latency is mostly time in a full buffer",
        };
        format!("At the maximum rate nothing is planned, and {meaning}. Set --throughput to measure latency under a given load.")
    })
}

fn few_samples(results: &Results) -> Option<String> {
    let latency = &results.produce_us;
    let (_, name, _) = PERCENTILES
        .into_iter()
        .find(|(quantile, ..)| !latency.has_enough_samples_for(*quantile))?;
    Some(format!(
        "With {}, there are too few samples for {name} and beyond. A longer run gives more.",
        records(latency.count())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(change: impl FnOnce(&mut Results, &mut Trailing)) -> Vec<Kind> {
        let mut results = Results {
            lost: Some(0),
            duplicated: Some(0),
            reordered: Some(0),
            ..Results::default()
        };
        results.produce_us.record(2000, 100_000);
        results.generator.cpus = vec![1];
        let mut trailing =
            Trailing { round_seconds: 10.0, producers_seconds: 0.1, consumers_seconds: 0.1 };
        change(&mut results, &mut trailing);
        findings(&results, &Workload::default(), trailing)
            .iter()
            .map(|finding| finding.kind)
            .collect()
    }

    #[test]
    fn a_clean_run_has_no_findings_and_each_flaw_has_its_own() {
        assert_eq!(kinds(|_, _| {}), []);
        assert_eq!(kinds(|results, _| results.reordered = Some(1)), [Kind::Integrity]);
        assert_eq!(kinds(|results, _| results.lost = None), [Kind::Unchecked]);
        assert_eq!(kinds(|results, _| results.failed = 1), [Kind::Errors]);
        assert_eq!(kinds(|results, _| results.unsent = 1), [Kind::RateMissed]);
        assert_eq!(kinds(|_, trailing| trailing.producers_seconds = 0.5), [Kind::RateMissed]);
        assert_eq!(kinds(|_, trailing| trailing.consumers_seconds = 0.5), [Kind::ConsumersBehind]);
        assert_eq!(
            kinds(|results, _| results.generator.busy = Some(0.95)),
            [Kind::GeneratorSaturated]
        );
        assert_eq!(
            kinds(|results, _| results.schedule_lag_us.record(1500, 1)),
            [Kind::GeneratorLate]
        );
        assert_eq!(kinds(|results, _| results.broker.cpus = Some(vec![0, 1])), [Kind::SharedCpus]);
        assert_eq!(kinds(|results, _| results.broker.is_local = true), [Kind::SharedCpus]);
        assert_eq!(kinds(|results, _| results.pauses.count = 1), [Kind::Pauses]);
        assert_eq!(kinds(|results, _| results.produce_us = Default::default()), [Kind::FewSamples]);
    }

    #[test]
    fn lag_behind_a_full_buffer_is_not_blamed_on_the_generator() {
        let found = kinds(|results, _| {
            results.schedule_lag_us.record(1500, 1);
            results.generator.had_full_buffer = true;
        });
        assert_eq!(found, []);
    }
}
