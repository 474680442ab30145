//! Runs a workload from start to clean-up. The calling thread coordinates, and shards do the work.

mod admin;
mod check;
mod pauses;
mod round;
mod search;
mod summary;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use klamm_runtime::{Shard, host};

use self::admin::Admin;
use crate::generator::Values;
use crate::results::{Ending, Timeline, Trial};
use crate::workload::{Length, Workload};
use crate::{BenchError, Results, units};

/// What a broker keeps free and uses for its journals.
const BROKER_RESERVE_BYTES: u64 = 1 << 30;
/// The most that a batch's header and a record's fields add to a value.
const RECORD_OVERHEAD_BYTES: f64 = 100.0;
/// Rings, logs and connections for metadata.
const SPARE_FILES: u64 = 100;

/// Where a workload runs.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Each broker's `host:port`.
    pub bootstrap: Vec<String>,
    /// The generator runs a shard on each.
    pub cpus: Vec<usize>,
    /// The broker's CPUs, if it is on this machine and they are known.
    pub broker_cpus: Option<Vec<usize>>,
    /// The broker's data, if a run should first check that there is room for it.
    pub data_directory: Option<PathBuf>,
    /// Setting it ends the run early, with the results so far.
    pub interrupt: Arc<AtomicBool>,
}

impl Setup {
    pub fn new(bootstrap: Vec<String>, cpus: Vec<usize>) -> Self {
        Self { bootstrap, cpus, broker_cpus: None, data_directory: None, interrupt: Arc::default() }
    }
}

/// The steps of a round, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Preparing,
    /// Only with a backlog.
    Filling,
    /// Nothing runs until the observer returns: the moment to empty the page cache.
    WarmingUp,
    Measuring,
    /// The last record has just been acknowledged, and nothing is read back or deleted until the
    /// observer returns.
    Checking,
    CleaningUp,
}

#[derive(Clone, Debug)]
pub enum Event<'a> {
    Phase(Phase),
    /// A few times a second.
    Progress(Progress),
    /// A search has tried one more rate.
    Trial(&'a Trial),
    /// A topic that the run created could not be deleted.
    LeftBehind {
        topic: &'a str,
        cause: String,
    },
}

/// Figures since the last report.
#[derive(Clone, Debug)]
pub struct Progress {
    /// How much of the phase is over, from 0 to 1.
    pub done: f64,
    pub records_per_second: f64,
    pub produce_p50_us: Option<u64>,
    pub produce_p99_us: Option<u64>,
    pub errors: u64,
}

struct Session<'a> {
    setup: &'a Setup,
    observe: &'a mut dyn FnMut(Event<'_>),
    values: Values,
    admin: Admin,
    shards: Vec<Shard>,
}

/// Runs `workload`, and blocks until its topics are deleted again.
///
/// A run that fails or is interrupted after it has measured something still returns results; see
/// [`Results::is_sound`].
pub fn run(
    workload: &Workload,
    setup: &Setup,
    mut observe: impl FnMut(Event<'_>),
) -> Result<Results, BenchError> {
    workload.check()?;
    let values = Values::new(workload)?;
    check_room(workload, &values, setup)?;
    let start = |&cpu: &usize| Shard::start(format!("bench-{cpu}"), cpu);
    let mut session = Session {
        shards: setup.cpus.iter().map(start).collect::<Result<_, _>>()?,
        admin: Admin::connect(setup)?,
        setup,
        observe: &mut observe,
        values,
    };
    match workload.max_p99 {
        Some(limit) => search::highest_rate(&mut session, workload, limit),
        None => session.measure(workload),
    }
}

impl Session<'_> {
    fn measure(&mut self, workload: &Workload) -> Result<Results, BenchError> {
        let started = SystemTime::now();
        let mut timeline = Timeline::default();
        let mut rounds = vec![self.round(workload, &mut timeline)?];
        while rounds.len() < workload.rounds
            && let Some(last) = rounds.last_mut().filter(|last| !last.ending.is_early())
        {
            match self.round(workload, &mut timeline) {
                Ok(round) => rounds.push(round),
                Err(BenchError::Interrupted) => last.ending = Ending::Interrupted,
                Err(error) => last.ending = Ending::Failed(error.to_string()),
            }
        }
        Ok(summary::summarize(self, workload, started, rounds, timeline))
    }
}

/// Checks the CPUs, the limit on open files and the broker's disk.
fn check_room(workload: &Workload, values: &Values, setup: &Setup) -> Result<(), BenchError> {
    let system = |cause| BenchError::Failed(format!("cannot read this process's limits: {cause}"));
    let allowed = host::allowed_cpus().map_err(system)?;
    if setup.cpus.is_empty() || !setup.cpus.iter().all(|cpu| allowed.contains(cpu)) {
        let (asked, allowed) = (units::cpus(&setup.cpus), units::cpus(&allowed));
        return Err(BenchError::Input(format!("cannot run on CPU {asked}; choose from {allowed}")));
    }
    let connections =
        workload.topics * (workload.producers + workload.subscriptions * workload.consumers);
    let file_limit = host::raise_limits().map_err(system)?;
    if connections as u64 + SPARE_FILES > file_limit {
        return Err(BenchError::Input(format!(
            "{connections} connections do not fit the limit of {file_limit} open files; raise `ulimit -Hn`"
        )));
    }
    let Some(directory) = &setup.data_directory else { return Ok(()) };
    let free_bytes =
        host::disk_space(directory).map_err(BenchError::file("look at", directory))?.free_bytes;
    let needed_bytes = data_bytes(workload, values).saturating_add(BROKER_RESERVE_BYTES);
    if needed_bytes > free_bytes {
        let (needed, free) = (units::size(needed_bytes), units::size(free_bytes));
        return Err(BenchError::Input(format!(
            "the run needs up to {needed} of disk, and {:?} has {free} free\n  Lower --duration, \
             --throughput, --data-limit or --backlog, or name another disk with --data-dir.",
            directory.parent().unwrap_or(directory)
        )));
    }
    Ok(())
}

/// The most that one round stores.
fn data_bytes(workload: &Workload, values: &Values) -> u64 {
    let warmup_seconds = workload.warmup().as_secs_f64();
    let fixed_rate = workload.throughput.filter(|_| workload.max_p99.is_none());
    let records = match (fixed_rate, workload.length) {
        (Some(rate), Length::Time(time)) => rate * (warmup_seconds + time.as_secs_f64()),
        (Some(rate), Length::Records(count)) => rate * warmup_seconds + count as f64,
        (None, Length::Records(count)) if warmup_seconds == 0.0 => count as f64,
        (None, _) => f64::INFINITY,
    };
    let bytes = (records * (values.mean_bytes() + RECORD_OVERHEAD_BYTES)) as u64;
    let limit_bytes = fixed_rate.map_or(workload.data_limit_bytes, |_| u64::MAX);
    bytes.min(limit_bytes).saturating_add(workload.backlog_bytes)
}
