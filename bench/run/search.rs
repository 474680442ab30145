//! Finds the highest rate at which the produce p99 stays within a limit.

use std::time::Duration;

use super::{Event, RECORD_OVERHEAD_BYTES, Session};
use crate::results::{Ending, Finding, Kind, Trial};
use crate::workload::{Length, Workload};
use crate::{BenchError, Results, units};

/// The search ends once the best rate is this close to one that failed.
const PRECISION: f64 = 1.05;
const LOWEST_RATE: f64 = 100.0;

/// The highest rate that passed and the lowest that failed.
struct Bounds {
    passed: Option<f64>,
    failed: f64,
}

impl Bounds {
    fn next_rate(&self) -> Option<f64> {
        let rate = match self.passed {
            Some(passed) if self.failed <= passed * PRECISION => return None,
            Some(passed) => (passed * self.failed).sqrt(),
            None if self.failed <= LOWEST_RATE => return None,
            None => (self.failed / 3.0).max(LOWEST_RATE),
        };
        Some(rate.round())
    }

    fn learn(&mut self, rate: f64, has_passed: bool) {
        if has_passed { self.passed = Some(rate) } else { self.failed = rate }
    }
}

/// Returns the fastest trial that passed, or else the one that came nearest.
pub fn highest_rate(
    session: &mut Session<'_>,
    workload: &Workload,
    limit: Duration,
) -> Result<Results, BenchError> {
    let flat_out = Workload { throughput: None, warmup: None, rounds: 1, ..workload.clone() };
    let mut best = session.measure(&flat_out)?;
    let mut trials = vec![Trial::of(&best, None, false)];
    (session.observe)(Event::Trial(&trials[0]));
    let mut bounds = Bounds { passed: None, failed: best.records_per_second };
    let mut cut_short = None;
    while let Some(rate) = bounds.next_rate().filter(|_| best.is_sound() && !best.ending.is_early())
    {
        let results = match session.measure(&at_rate(workload, rate, session.values.mean_bytes())) {
            Ok(results) if results.ending == Ending::Interrupted => Err(BenchError::Interrupted),
            other => other,
        };
        let results = match results {
            Ok(results) => results,
            Err(error) => {
                cut_short = Some(error);
                break;
            }
        };
        let p99_us = |results: &Results| results.produce_us.at(0.99).unwrap_or(u64::MAX);
        let kept_up = !results.has(Kind::RateMissed) && !results.has(Kind::ConsumersBehind);
        let has_passed = kept_up && u128::from(p99_us(&results)) <= limit.as_micros();
        trials.push(Trial::of(&results, Some(rate), has_passed));
        (session.observe)(Event::Trial(&trials[trials.len() - 1]));
        let is_nearest =
            bounds.passed.is_none() && (trials.len() == 2 || p99_us(&results) < p99_us(&best));
        if has_passed || is_nearest || !results.is_sound() {
            best = results;
        }
        bounds.learn(rate, has_passed);
    }
    match cut_short {
        Some(BenchError::Interrupted) => best.end_early(Ending::Interrupted),
        Some(error) => best.end_early(Ending::Failed(error.to_string())),
        None => {}
    }
    if bounds.passed.is_none() {
        let limit = units::micros(limit.as_micros() as f64);
        let message =
            format!("No rate that was tried kept p99 within {limit}. This is the nearest.");
        best.findings.insert(0, Finding::new(Kind::GoalMissed, message));
    }
    best.search = trials;
    Ok(best)
}

/// The workload at `rate`, shortened if need be to fit the data limit.
fn at_rate(workload: &Workload, rate: f64, value_bytes: f64) -> Workload {
    let mut trial = Workload { throughput: Some(rate), ..workload.clone() };
    if let Length::Time(time) = trial.length {
        let warmup = trial.warmup();
        let bytes = rate * (value_bytes + RECORD_OVERHEAD_BYTES) * (warmup + time).as_secs_f64();
        let share = (workload.data_limit_bytes as f64 / bytes).min(1.0);
        trial.warmup = Some(warmup.mul_f64(share));
        trial.length = Length::Time(time.mul_f64(share));
    }
    trial
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_closes_in_on_any_knee_in_a_dozen_or_so_trials() {
        for knee in [0.0, 101.0, 4321.0, 250_000.0, 999_000.0] {
            let mut bounds = Bounds { passed: None, failed: 1e6 };
            let mut trials = 0;
            while let Some(rate) = bounds.next_rate() {
                bounds.learn(rate, rate <= knee);
                trials += 1;
                assert!(trials < 15, "{knee}");
            }
            let found = bounds.passed.unwrap_or(0.0);
            assert!(found <= knee && knee <= found * PRECISION, "{found} for {knee}");
        }
    }
}
