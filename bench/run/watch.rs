//! Follows a load from the coordinating thread: samples it, reports progress, and stops it early.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::{Event, Progress, Session};
use crate::generator::{Load, Plan, Recent};
use crate::results::{Ending, TICK};

/// After an interrupt, how long replies are still awaited.
const LAST_REPLIES_US: u64 = 1_000_000;

/// Divides a load's time into samples.
pub struct Ticker {
    last_us: u64,
}

/// What completed in one tick.
pub struct Sample {
    pub seconds: f64,
    pub recent: Recent,
}

impl Ticker {
    pub fn starting(at_us: u64) -> Self {
        Self { last_us: at_us }
    }

    /// Sleeps until the next tick, until `limit_us`, or until a shard has news. Returns whether one
    /// of the first two has come.
    pub fn wait(&self, plan: &Plan, limit_us: u64) -> bool {
        let due_us = limit_us.min(self.last_us + TICK.as_micros() as u64);
        thread::park_timeout(Duration::from_micros(due_us.saturating_sub(plan.now_us())));
        plan.now_us() >= due_us
    }

    pub fn sample(&mut self, load: &Load) -> Sample {
        let recent = load.take_recent();
        let now_us = load.plan.now_us().max(self.last_us + 1);
        let seconds = (now_us - std::mem::replace(&mut self.last_us, now_us)) as f64 / 1e6;
        Sample { seconds, recent }
    }
}

impl Session<'_> {
    /// Why the load must end early, if it must.
    pub(super) fn early_ending(&self, plan: &Plan) -> Option<Ending> {
        let failed = plan.failure.get().map(|cause| Ending::Failed(cause.clone()));
        failed.or(self.setup.interrupt.load(Relaxed).then_some(Ending::Interrupted))
    }

    /// Stops the producers if the load has failed or the user has asked for it.
    pub(super) fn stop_if_asked(&self, load: &Load) {
        if let Some(ending) = self.early_ending(&load.plan) {
            let now_us = load.plan.now_us();
            let patience_us = if ending == Ending::Interrupted { LAST_REPLIES_US } else { 0 };
            load.plan.stop.no_later_than(now_us, now_us, now_us + patience_us);
            load.wake();
        }
    }

    pub(super) fn report(&mut self, done: f64, records: u64, sample: &Sample) {
        let Sample { seconds, recent } = sample;
        (self.observe)(Event::Progress(Progress {
            done: done.clamp(0.0, 1.0),
            records_per_second: records as f64 / seconds,
            produce_p50_us: recent.produce.at(0.5),
            produce_p99_us: recent.produce.at(0.99),
            errors: recent.errors,
        }));
    }
}
