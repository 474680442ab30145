//! A run over time, in a bounded number of intervals: they widen as the run goes on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Latency, Pauses};
use crate::generator::Recent;

pub const TICK: Duration = Duration::from_millis(250);
const MAX_INTERVALS: usize = 256;

/// What completed within a stretch of time. Rounds follow one another without a gap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    pub start_seconds: f64,
    pub seconds: f64,
    pub is_warmup: bool,
    pub consumed: u64,
    pub errors: u64,
    pub paused_us: u64,
    pub produce_us: Latency,
    pub end_to_end_us: Latency,
}

impl Interval {
    pub(crate) fn new(seconds: f64, is_warmup: bool, recent: Recent, pauses: Pauses) -> Self {
        Self {
            start_seconds: 0.0,
            seconds,
            is_warmup,
            consumed: recent.consumed,
            errors: recent.errors,
            paused_us: pauses.total_us,
            produce_us: recent.produce,
            end_to_end_us: recent.end_to_end,
        }
    }

    pub(crate) fn absorb(&mut self, next: &Self) {
        self.seconds += next.seconds;
        self.consumed = self.consumed.saturating_add(next.consumed);
        self.errors = self.errors.saturating_add(next.errors);
        self.paused_us = self.paused_us.saturating_add(next.paused_us);
        self.produce_us.add(&next.produce_us);
        self.end_to_end_us.add(&next.end_to_end_us);
    }
}

#[derive(Default)]
pub struct Timeline {
    intervals: Vec<Interval>,
    doublings: i32,
}

impl Timeline {
    pub fn push(&mut self, mut next: Interval) {
        let tick_seconds = TICK.as_secs_f64();
        let width_seconds = tick_seconds * 2_f64.powi(self.doublings);
        if let Some(last) = self.intervals.last_mut() {
            // A sliver on its own would show a wild rate.
            let is_sliver = next.seconds < tick_seconds / 2.0;
            let has_room = last.seconds < width_seconds - tick_seconds / 2.0;
            if last.is_warmup == next.is_warmup && (is_sliver || has_room) {
                return last.absorb(&next);
            }
            next.start_seconds = last.start_seconds + last.seconds;
        }
        self.intervals.push(next);
        if self.intervals.len() > MAX_INTERVALS {
            self.doublings += 1;
            std::mem::take(&mut self.intervals)
                .into_iter()
                .for_each(|interval| self.push(interval));
        }
    }

    pub fn into_intervals(self) -> Vec<Interval> {
        self.intervals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_every_sample_in_a_bounded_number_of_intervals() {
        let mut timeline = Timeline::default();
        for tick in 0..5000 {
            let mut recent = Recent::default();
            recent.produce.record(tick, 2);
            timeline.push(Interval::new(0.25, tick < 3, recent, Pauses::default()));
        }
        let intervals = timeline.into_intervals();
        assert!((MAX_INTERVALS / 2..=MAX_INTERVALS).contains(&intervals.len()));
        assert_eq!(
            intervals.iter().map(|interval| interval.produce_us.count()).sum::<u64>(),
            10_000
        );
        assert_eq!((intervals[0].seconds, intervals[1].is_warmup), (0.75, false));
        assert_eq!(intervals.last().map(|last| last.start_seconds + last.seconds), Some(1250.0));
    }
}
