//! Merges rounds into results.

use std::net::SocketAddr;
use std::time::SystemTime;

use super::Session;
use super::round::Round;
use crate::generator::{Integrity, Tally};
use crate::results::{
    Backlog, Batches, Broker, Closed, Ending, FORMAT, Figures, Generator, Pauses, Timeline, judge,
};
use crate::units::MIB;
use crate::{Results, Workload, host};

pub fn summarize(
    session: &Session<'_>,
    workload: &Workload,
    started: SystemTime,
    rounds: Vec<Round>,
    timeline: Timeline,
) -> Results {
    let (mut tally, mut pauses) = (Tally::default(), Pauses::default());
    for round in &rounds {
        tally.add(&round.tally);
        pauses.add(round.observed.pauses);
    }
    let greatest =
        |figure: fn(&Round) -> Option<f64>| rounds.iter().filter_map(figure).reduce(f64::max);
    let integrity =
        rounds.iter().try_fold(Integrity::default(), |all, round| Some(all.plus(round.integrity?)));
    let seconds: f64 = rounds.iter().map(|round| round.seconds).sum();
    let records = tally.produce.count();
    let batch_count: u64 = tally.batches.iter().sum();
    let setup = session.setup;
    let mut results = Results {
        format: FORMAT,
        klamm_version: env!("CARGO_PKG_VERSION").into(),
        started: humantime::format_rfc3339_millis(started).to_string(),
        name: workload.name.clone(),
        ending: rounds
            .iter()
            .map(|round| &round.ending)
            .rfind(|ending| **ending != Ending::Complete)
            .cloned()
            .unwrap_or(Ending::Complete),
        seconds,
        records,
        records_per_second: records as f64 / seconds,
        mib_per_second: tally.value_bytes as f64 / MIB / seconds,
        requests_per_second: tally.requests as f64 / seconds,
        value_bytes: tally.value_bytes,
        wire_bytes: tally.wire_bytes,
        lost: integrity.map(|found| found.lost),
        duplicated: integrity.map(|found| found.duplicated),
        reordered: integrity.map(|found| found.reordered),
        failed: tally.failed,
        unsent: tally.unsent,
        oldest_outstanding_us: tally.oldest_outstanding_us,
        errors: tally.errors,
        findings: Vec::new(),
        produce_us: tally.produce,
        schedule_lag_us: tally.schedule_lag,
        batch_wait_us: tally.batch_wait,
        round_trip_us: tally.round_trip,
        end_to_end_us: tally.end_to_end,
        fetch_service_us: tally.fetch_service,
        fetch_long_poll_us: tally.fetch_long_poll,
        batches: Batches {
            count: batch_count,
            mean_records: records as f64 / batch_count as f64,
            mean_bytes: tally.wire_bytes as f64 / batch_count as f64,
            closed: Closed::ALL.into_iter().zip(tally.batches).collect(),
        },
        partitions: rounds[0].partitions,
        prepare_seconds: rounds[0].prepare_seconds,
        pauses,
        backlog: rounds.iter().filter_map(|round| round.backlog.clone()).reduce(Backlog::merged),
        search: Vec::new(),
        rounds: rounds
            .iter()
            .map(|round| Figures::new(round.seconds, &round.tally.produce, &round.tally.end_to_end))
            .collect(),
        workload: workload
            .settings()
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
        broker: Broker {
            bootstrap: setup.bootstrap.join(","),
            cluster_id: session.admin.cluster.id.clone(),
            count: session.admin.cluster.brokers.len(),
            is_local: setup.bootstrap.iter().any(|address| is_loopback(address)),
            cpus: setup.broker_cpus.clone(),
        },
        generator: Generator {
            cpus: setup.cpus.clone(),
            busy: greatest(|round| round.observed.busy),
            waited_for_cpu: greatest(|round| round.observed.queued),
            had_full_buffer: tally.had_full_buffer,
            peak_resident_bytes: host::peak_resident_bytes(),
            is_debug_build: cfg!(debug_assertions),
        },
        host: host::describe(),
        timeline: timeline.into_intervals(),
    };
    let trailing = judge::Trailing {
        round_seconds: seconds / rounds.len() as f64,
        producers_seconds: greatest(|round| {
            Some(gap(round.tally.last_due_us, round.tally.last_ack_us))
        })
        .unwrap_or(0.0),
        consumers_seconds: greatest(|round| {
            Some(gap(round.tally.last_ack_us, round.tally.last_read_us))
        })
        .unwrap_or(0.0),
    };
    results.findings = judge::findings(&results, workload, trailing);
    results
}

fn gap(earlier_us: u64, later_us: u64) -> f64 {
    later_us.saturating_sub(earlier_us) as f64 / 1e6
}

fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:")
        || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback())
}
