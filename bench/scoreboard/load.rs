//! Runs the generator against one server, and turns its results into figures.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use klamm_bench::results::{self, Latency, Severity};
use klamm_bench::{Event, Phase, Results, Setup, Workload};

use crate::broker::Broker;
use crate::cases::{Case, Kind, MOST_DATA, Settings};
use crate::figures::{MIB, Metric, Server, Values};
use crate::interrupt::{INTERRUPTED, LONGEST_WAIT};
use crate::usage::{Meter, Reading};

#[derive(Default)]
pub struct Measured {
    pub values: Values,
    pub warnings: Vec<results::Finding>,
}

pub fn workload(case: &Case, server: Server, last_word: Settings) -> Result<Workload> {
    let for_server: Settings = match server {
        Server::Klamm | Server::Kafka => &[],
        Server::KafkaFlush => &[("topic-config", "flush.messages=1")],
        Server::Floor => &[("consumers", "0"), ("verify", "false")],
    };
    let mut workload = Workload::load(case.workload.as_ref(), &mut Vec::new())?;
    workload.timeout = LONGEST_WAIT;
    let layers = [&[("data-limit", MOST_DATA)], case.settings, for_server, last_word];
    for (name, value) in layers.into_iter().flatten() {
        workload.set(name, value).map_err(|problem| anyhow!(problem))?;
    }
    Ok(workload)
}

/// Fails if a record was lost, duplicated, reordered or never acknowledged.
pub fn generate(
    workload: &Workload,
    broker: &Broker,
    cpus: &[usize],
    mut at_phase: impl FnMut(Phase) -> Result<()>,
) -> Result<Results> {
    let mut setup = Setup::new(vec![broker.address.to_string()], cpus.into());
    setup.interrupt = INTERRUPTED.clone();
    let mut first_problem = None;
    let results = klamm_bench::run(workload, &setup, |event| {
        let problem = match event {
            Event::Phase(phase) => at_phase(phase).err(),
            Event::LeftBehind { topic, cause } => Some(anyhow!("cannot delete {topic}: {cause}")),
            _ => None,
        };
        first_problem = first_problem.take().or(problem);
    })?;
    if let Some(finding) = results.findings.iter().find(|found| found.severity == Severity::Error) {
        bail!("{}", finding.message);
    }
    ensure!(results.failed == 0, "{} records were never acknowledged", results.failed);
    ensure!(results.lost.is_some() || !workload.verify, "not every record was read back");
    first_problem.map_or(Ok(results), Err)
}

pub fn measure(case: &Case, server: Server, broker: &Broker, cpus: &[usize]) -> Result<Measured> {
    let workload = workload(case, server, &[])?;
    let meter = Meter::new(broker)?;
    let (mut before, mut after) = (None, None);
    let results = generate(&workload, broker, cpus, |phase| {
        match phase {
            Phase::WarmingUp => {
                broker.sync()?;
                if workload.backlog_bytes > 0 {
                    broker.evict_files()?;
                }
                before = Some(meter.read()?);
            }
            Phase::Checking => {
                let acknowledged = Instant::now();
                broker.sync()?;
                after = Some((acknowledged.elapsed(), meter.read()?));
            }
            _ => {}
        }
        Ok(())
    })?;
    let (before, (sync_time, after)) = before.zip(after).context("the run skipped a phase")?;
    let values = figures(case.kind, &results, sync_time, &before, &after);
    Ok(Measured { values, warnings: warnings(&results) })
}

/// The readings lie before the warm-up and after the sync.
fn figures(
    kind: Kind,
    results: &Results,
    sync_time: Duration,
    before: &Reading,
    after: &Reading,
) -> Values {
    let mib = results.value_bytes as f64 / MIB;
    let cpu_seconds = after.cpu_since(before).as_secs_f64();
    let ms = |latency: &Latency, quantile| latency.at(quantile).map(|us| us as f64 / 1e3);
    let figures = match kind {
        Kind::Bulk => {
            let written_bytes = after.written_bytes_since(before);
            vec![
                (Metric::MibPerS, Some(mib / (results.seconds + sync_time.as_secs_f64()))),
                (Metric::MibPerCpuS, Some(mib / cpu_seconds)),
                (
                    Metric::DiskBytesPerByte,
                    written_bytes.map(|bytes| bytes as f64 / results.wire_bytes as f64),
                ),
            ]
        }
        Kind::Generator => vec![
            (Metric::RecordsPerS, Some(results.records_per_second)),
            (Metric::MibPerS, Some(results.mib_per_second)),
        ],
        _ => {
            let with_warm_up: u64 =
                results.timeline.iter().map(|part| part.produce_us.count()).sum();
            let backlog = results.backlog.as_ref();
            vec![
                (Metric::RecordsPerS, Some(results.records_per_second)),
                (
                    Metric::RecordsPerCpuS,
                    backlog.is_none().then(|| with_warm_up as f64 / cpu_seconds),
                ),
                (Metric::DrainMibPerS, backlog.map(|backlog| backlog.mib_per_second)),
                (Metric::ProduceP50Ms, ms(&results.produce_us, 0.5)),
                (Metric::ProduceP99Ms, ms(&results.produce_us, 0.99)),
                (Metric::EndToEndP50Ms, ms(&results.end_to_end_us, 0.5)),
                (Metric::EndToEndP99Ms, ms(&results.end_to_end_us, 0.99)),
                (
                    Metric::CreateMs,
                    (kind == Kind::Partitions).then_some(results.prepare_seconds * 1e3),
                ),
            ]
        }
    };
    figures.into_iter().filter_map(|(metric, value)| Some((metric, value?))).collect()
}

/// Without those that the method itself brings about.
fn warnings(results: &Results) -> Vec<results::Finding> {
    let is_news = |finding: &&results::Finding| {
        finding.severity == Severity::Warning
            && !matches!(finding.kind, results::Kind::SharedCpus | results::Kind::Unchecked)
    };
    results.findings.iter().filter(is_news).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::KAFKA_WARM_UP;
    use crate::rows::{ROWS, SLOW_DISK_ROW, cases_of};

    #[test]
    fn every_case_is_a_workload_that_the_generator_accepts() {
        let rows: Vec<_> = ROWS.iter().chain([&SLOW_DISK_ROW]).collect();
        let loads = cases_of(&rows).into_iter().filter(|case| case.kind != Kind::Footprint);
        for (case, settings) in loads.map(|case| (case, [].as_slice())).chain(KAFKA_WARM_UP) {
            for &server in case.servers {
                let checked = workload(case, server, settings).and_then(|load| Ok(load.check()?));
                checked.unwrap_or_else(|error| panic!("{} on {server:?}: {error}", case.name));
            }
        }
    }
}
