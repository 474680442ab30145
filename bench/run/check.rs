//! Has everything read, and compares it with what was acknowledged.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::Session;
use super::watch::Ticker;
use crate::generator::{Integrity, Load, Tally};
use crate::units;

/// How long each remaining step may take once a run has failed or was interrupted.
pub const HURRY: Duration = Duration::from_secs(2);

impl Session<'_> {
    /// Ends a load whose producers are done. Its integrity is known only if all of it was read.
    pub(super) fn check(&mut self, load: Load) -> (Tally, Option<Integrity>) {
        let was_read = load.plan.readers().0 > 0 && self.read_to_the_end(&load);
        load.close();
        while !load.plan.consuming.is_over() {
            thread::park();
        }
        let (tally, integrity) = load.finish();
        (tally, was_read.then_some(integrity))
    }

    /// Tells the consumers where to stop, unless they know.
    pub(super) fn mark_ends(&self, load: &Load) {
        let plan = &load.plan;
        if plan.ends.get().is_none() {
            let timeout = self.early_ending(plan).map_or(plan.workload.timeout, |_| HURRY);
            match self.admin.ends(&plan.targets, timeout) {
                Ok(ends) => drop(plan.ends.set(ends)),
                Err(error) => plan.fail(error),
            }
        }
    }

    fn read_to_the_end(&mut self, load: &Load) -> bool {
        let plan = &load.plan;
        self.mark_ends(load);
        let Some(ends) = plan.ends.get() else { return false };
        let starts = plan.targets.iter().flat_map(|target| &target.starts);
        let stored: i64 = ends.iter().flatten().zip(starts).map(|(end, start)| *end - *start).sum();
        plan.reading.store(true, SeqCst);
        load.wake();
        let mut ticker = Ticker::starting(plan.now_us());
        let (mut read, mut last_progress, mut deadline) = (0, Instant::now(), None);
        while !plan.consuming.is_over() {
            if ticker.wait(plan, u64::MAX) {
                let sample = ticker.sample(load);
                if sample.recent.consumed > 0 {
                    last_progress = Instant::now();
                }
                read += sample.recent.consumed;
                self.report(read as f64 / stored.max(1) as f64, sample.recent.consumed, &sample);
            }
            if last_progress.elapsed() > plan.workload.timeout {
                let timeout = units::exact_time(plan.workload.timeout);
                plan.fail(format!(
                    "the consumers got none of their remaining records for {timeout}"
                ));
            }
            if self.early_ending(plan).is_some()
                && *deadline.get_or_insert(Instant::now() + HURRY) <= Instant::now()
            {
                return false;
            }
        }
        true
    }
}
