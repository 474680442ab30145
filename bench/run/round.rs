//! One round: prepare, warm up, measure, check and clean up.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;

use super::check::HURRY;
use super::pauses::PauseWatch;
use super::watch::Ticker;
use super::{Event, Phase, Session};
use crate::generator::{Integrity, Load, Plan, Tally};
use crate::host::{ThreadClock, ThreadTimes};
use crate::results::{Backlog, Ending, Interval, Pauses, TICK, Timeline};
use crate::workload::{Keys, Length, Workload};
use crate::{BenchError, units};

/// Time for every shard to hear of the start, and for each producer on it to set its timer.
const LEAD_US: u64 = 2_000;
const LEAD_PER_PRODUCER_US: u64 = 5;
/// How long after its end a run at a fixed rate still sends what it had planned.
const CATCH_UP_US: u64 = 5_000_000;
const NEVER: u64 = u64::MAX;

pub struct Round {
    pub tally: Tally,
    /// From the first measured send to the last acknowledgement.
    pub seconds: f64,
    pub ending: Ending,
    /// Absent unless everything was read.
    pub integrity: Option<Integrity>,
    pub prepare_seconds: f64,
    pub partitions: usize,
    pub backlog: Option<Backlog>,
    pub observed: Observed,
}

/// What the coordinator saw during the measurement.
#[derive(Default)]
pub struct Observed {
    pub pauses: Pauses,
    /// The greatest share of the time that a shard ran, and that one waited for its CPU.
    pub busy: Option<f64>,
    pub queued: Option<f64>,
}

/// A filled topic, and when its drain began by its own clock.
struct Drain {
    load: Load,
    started_us: u64,
}

impl Session<'_> {
    pub(super) fn round(
        &mut self,
        workload: &Workload,
        timeline: &mut Timeline,
    ) -> Result<Round, BenchError> {
        let round = self.round_on_new_topics(workload, timeline);
        (self.observe)(Event::Phase(Phase::CleaningUp));
        let has_failed =
            round.as_ref().is_ok_and(|round| matches!(round.ending, Ending::Failed(_)));
        let timeout = if has_failed || round.is_err() { HURRY } else { workload.timeout };
        for (topic, cause) in self.admin.delete_created(timeout) {
            (self.observe)(Event::LeftBehind { topic: &topic, cause });
        }
        round
    }

    fn round_on_new_topics(
        &mut self,
        workload: &Workload,
        timeline: &mut Timeline,
    ) -> Result<Round, BenchError> {
        (self.observe)(Event::Phase(Phase::Preparing));
        let (load, prepare_seconds) = self.prepare(workload.clone())?;
        let mut drain = if workload.backlog_bytes > 0 { Some(self.fill(workload)?) } else { None };
        let observed = self.produce(&load, drain.as_mut(), timeline);

        (self.observe)(Event::Phase(Phase::Checking));
        let plan = load.plan.clone();
        let planned_end_us = plan.stop.plan_us.load(Relaxed).min(plan.now_us());
        let reached_limit = workload.throughput.is_none()
            && plan.sent_bytes.load(Relaxed) >= workload.data_limit_bytes;
        let (tally, mut integrity) = self.check(load);
        let mut ending = self.early_ending(&plan);
        let backlog = drain.and_then(|Drain { load, started_us }| {
            let drained_plan = load.plan.clone();
            let (drained, drained_integrity) = self.check(load);
            ending = self.early_ending(&drained_plan).or(ending.take());
            integrity = integrity.zip(drained_integrity).map(|(main, drained)| main.plus(drained));
            let seconds = drained.last_read_us.saturating_sub(started_us) as f64 / 1e6;
            drained_integrity
                .map(|_| Backlog::new(drained.value_bytes, seconds, drained.fetch_service))
        });
        let ending =
            ending.unwrap_or(if reached_limit { Ending::DataLimit } else { Ending::Complete });
        if tally.produce.count() == 0 {
            return Err(nothing_measured(ending));
        }
        let is_timed = workload.throughput.is_some() && matches!(workload.length, Length::Time(_));
        let end_us = match workload.length {
            // The producers of a timed run may all be done before its time is up.
            Length::Time(time) if is_timed && !ending.is_early() && backlog.is_none() => {
                plan.measure_from_us() + time.as_micros() as u64
            }
            _ if is_timed => planned_end_us,
            _ => 0,
        };
        Ok(Round {
            seconds: (end_us.max(tally.last_ack_us) - plan.measure_from_us()).max(1) as f64 / 1e6,
            partitions: plan.targets.iter().map(|target| target.starts.len()).sum(),
            tally,
            ending,
            integrity,
            prepare_seconds,
            backlog,
            observed,
        })
    }

    /// Returns a load whose clients are connected, and the seconds until its topics were served.
    fn prepare(&mut self, workload: Workload) -> Result<(Load, f64), BenchError> {
        let started = Instant::now();
        let targets = self.admin.targets(&workload)?;
        let prepare_seconds = started.elapsed().as_secs_f64();
        let producer_ids = self.admin.producer_ids(&workload)?;
        let (values, bootstrap) = (self.values.clone(), self.admin.bootstrap.clone());
        let plan = Plan::new(workload, values, bootstrap, targets, producer_ids, self.shards.len());
        plan.reading.store(plan.workload.consumers > 0, SeqCst);
        let load = Load::start(plan, &self.shards);
        loop {
            let is_connected = load.plan.connecting.is_over();
            match self.early_ending(&load.plan) {
                Some(ending) => return Err(nothing_measured(ending)),
                None if is_connected => return Ok((load, prepare_seconds)),
                None => thread::park_timeout(TICK),
            }
        }
    }

    /// Fills a topic of its own with the backlog, as fast as possible.
    fn fill(&mut self, workload: &Workload) -> Result<Drain, BenchError> {
        let records = (workload.backlog_bytes as f64 / self.values.mean_bytes().max(1.0)).ceil();
        let (load, _) = self.prepare(Workload {
            throughput: None,
            length: Length::Records(records as u64),
            warmup: None,
            data_limit_bytes: u64::MAX,
            keys: Keys::None,
            topic: None,
            topics: 1,
            producers: 1,
            batch_bytes: 1_000_000,
            linger: Duration::from_millis(100),
            records_per_request: None,
            consumers: 0,
            backlog_bytes: 0,
            verify: true,
            ..workload.clone()
        })?;
        (self.observe)(Event::Phase(Phase::Filling));
        let mut ticker = start(&load);
        let mut sent = 0;
        while !load.plan.producing.is_over() {
            if ticker.wait(&load.plan, NEVER) {
                let sample = ticker.sample(&load);
                sent += sample.recent.produce.count();
                self.report(sent as f64 / records, sample.recent.produce.count(), &sample);
            }
            self.stop_if_asked(&load);
        }
        self.mark_ends(&load);
        match self.early_ending(&load.plan) {
            Some(ending) => Err(nothing_measured(ending)),
            None => Ok(Drain { load, started_us: 0 }),
        }
    }

    /// Runs the producers through the warm-up and the measurement.
    fn produce(
        &mut self,
        load: &Load,
        mut drain: Option<&mut Drain>,
        timeline: &mut Timeline,
    ) -> Observed {
        let (plan, workload) = (&load.plan, &load.plan.workload);
        (self.observe)(Event::Phase(Phase::WarmingUp));
        let has_warmup = !workload.warmup().is_zero();
        if !has_warmup {
            (self.observe)(Event::Phase(Phase::Measuring));
        }
        let pauses = PauseWatch::start(&self.admin.shard);
        let mut ticker = start(load);
        let from_us = plan.measure_from_us();
        while has_warmup && plan.now_us() < from_us && !plan.producing.is_over() {
            if ticker.wait(plan, from_us) {
                let sample = ticker.sample(load);
                let left = from_us.saturating_sub(plan.now_us()) as f64
                    / workload.warmup().as_micros() as f64;
                self.report(1.0 - left, sample.recent.produce.count(), &sample);
                timeline.push(Interval::new(sample.seconds, true, sample.recent, pauses.take()));
            }
            self.stop_if_asked(load);
        }
        if has_warmup {
            (self.observe)(Event::Phase(Phase::Measuring));
        }
        if let Some(Drain { load, started_us }) = &mut drain {
            *started_us = load.plan.now_us();
            load.plan.reading.store(true, SeqCst);
            load.wake();
        }
        let (times_before, before_us) = (self.shard_times(), plan.now_us());
        let mut observed = Observed::default();
        let (mut acknowledged, mut drained_bytes) = (0, 0);
        let mut last_drained = Instant::now();
        loop {
            let is_over = plan.producing.is_over();
            if is_over || ticker.wait(plan, NEVER) {
                let mut sample = ticker.sample(load);
                acknowledged += sample.recent.produce.count();
                let mut done = done(plan, acknowledged);
                if let Some(drain) = &drain {
                    let read = drain.load.take_recent();
                    drained_bytes += read.consumed_bytes;
                    if read.consumed > 0 || drain.load.plan.consuming.is_over() {
                        last_drained = Instant::now();
                    } else if last_drained.elapsed() > workload.timeout {
                        let timeout = units::exact_time(workload.timeout);
                        drain
                            .load
                            .plan
                            .fail(format!("the backlog's consumers got no record for {timeout}"));
                    }
                    sample.recent.errors += read.errors;
                    done = drained_bytes as f64 / workload.backlog_bytes as f64;
                }
                self.report(done, sample.recent.produce.count(), &sample);
                let paused = pauses.take();
                observed.pauses.add(paused);
                timeline.push(Interval::new(sample.seconds, false, sample.recent, paused));
            }
            if is_over {
                break;
            }
            self.stop_if_asked(load);
            if drain.as_ref().is_some_and(|drain| {
                // A very quick drain waits for one measured record, so that there are results.
                (drain.load.plan.consuming.is_over() && load.has_measured())
                    || drain.load.plan.failure.get().is_some()
            }) {
                stop_at(plan, plan.now_us());
                load.wake();
            }
        }
        if let Some((before, after)) = times_before.zip(self.shard_times()) {
            let span_us = (plan.now_us() - before_us).max(1) as f64;
            let greatest = |time_us: fn(&ThreadTimes) -> u64| {
                let spent = before
                    .iter()
                    .zip(&after)
                    .map(|(before, after)| time_us(after) - time_us(before));
                spent.max().map(|spent_us| (spent_us as f64 / span_us).min(1.0))
            };
            observed.busy = greatest(|times| times.running_us);
            observed.queued = greatest(|times| times.queued_us);
        }
        observed
    }

    fn shard_times(&self) -> Option<Vec<ThreadTimes>> {
        let read = || async { ThreadClock::open().read() };
        self.shards.iter().map(|shard| block_on(shard.remote().call(read))).collect()
    }
}

fn start(load: &Load) -> Ticker {
    let (plan, workload) = (&load.plan, &load.plan.workload);
    let start_us = plan.now_us() + LEAD_US + LEAD_PER_PRODUCER_US * workload.all_producers() as u64;
    if let (Length::Time(time), 0) = (workload.length, workload.backlog_bytes) {
        stop_at(plan, start_us + (workload.warmup() + time).as_micros() as u64);
    }
    plan.start_us.get_or_init(|| start_us);
    load.wake();
    Ticker::starting(start_us)
}

fn stop_at(plan: &Plan, end_us: u64) {
    let catch_up_us = plan.workload.throughput.map_or(0, |_| CATCH_UP_US);
    plan.stop.no_later_than(end_us, end_us + catch_up_us, NEVER);
}

/// How much of the measurement is over.
fn done(plan: &Plan, acknowledged: u64) -> f64 {
    let workload = &plan.workload;
    let of_length = match workload.length {
        Length::Time(time) => {
            plan.now_us().saturating_sub(plan.measure_from_us()) as f64 / time.as_micros() as f64
        }
        Length::Records(count) => acknowledged as f64 / count as f64,
    };
    let of_limit = plan.sent_bytes.load(Relaxed) as f64 / workload.data_limit_bytes as f64;
    workload.throughput.map_or(of_length.max(of_limit), |_| of_length)
}

fn nothing_measured(ending: Ending) -> BenchError {
    BenchError::Failed(match ending {
        Ending::Interrupted => return BenchError::Interrupted,
        Ending::Failed(cause) => cause,
        Ending::DataLimit => {
            "the warm-up reached the data limit; lower --warmup or raise --data-limit".into()
        }
        Ending::Complete => "no record was sent after the warm-up; raise --duration, or lower \
            --throughput if the broker fell behind"
            .into(),
    })
}
