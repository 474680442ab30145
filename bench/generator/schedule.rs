//! When one producer's records are due. No reply ever moves a planned send.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use crate::workload::{Arrivals, Length, Workload};

pub struct Schedule {
    /// Between arrivals, on average. Absent at the maximum rate, where a record is due when it fits.
    gap_us: Option<f64>,
    records_per_arrival: usize,
    left_in_arrival: usize,
    start_us: u64,
    /// When the next arrival comes, counted in gaps.
    position: f64,
    poisson: Option<SmallRng>,
    measure_from_us: u64,
    measured_left: u64,
}

impl Schedule {
    pub fn new(workload: &Workload, producer: usize, start_us: u64) -> Self {
        let producers = workload.all_producers() as u64;
        let has_bursts = workload.arrivals == Arrivals::Burst && workload.throughput.is_some();
        let burst = if has_bursts { workload.burst_size } else { 1 };
        let records_per_arrival = burst.next_multiple_of(workload.records_per_request.unwrap_or(1));
        let mut poisson = (workload.arrivals == Arrivals::Poisson)
            .then(|| SmallRng::seed_from_u64(producer as u64));
        // Regular producers take turns, so that together they are as even as one.
        let turn = producer as f64 / producers as f64;
        let records_per_gap = (records_per_arrival as u64 * producers) as f64;
        Self {
            gap_us: workload.throughput.map(|rate| 1e6 * records_per_gap / rate),
            records_per_arrival,
            left_in_arrival: records_per_arrival,
            start_us,
            position: poisson.as_mut().map_or(turn, |random| random.sample(Exp1)),
            poisson,
            measure_from_us: start_us + workload.warmup().as_micros() as u64,
            measured_left: match workload.length {
                Length::Records(count) => (count + producers - 1 - producer as u64) / producers,
                Length::Time(_) => u64::MAX,
            },
        }
    }

    /// When the next record is due, unless there is none before `end_us`.
    #[inline]
    pub fn peek(&self, now_us: u64, end_us: u64) -> Option<u64> {
        let due_us = match self.gap_us {
            Some(gap_us) => self.start_us.saturating_add((self.position * gap_us + 0.5) as u64),
            None => now_us.max(self.start_us),
        };
        (self.measured_left > 0 && due_us < end_us).then_some(due_us)
    }

    /// Moves past the record that was due at `due_us`.
    #[inline]
    pub fn advance(&mut self, due_us: u64) {
        self.measured_left -= u64::from(due_us >= self.measure_from_us);
        self.left_in_arrival -= 1;
        if self.left_in_arrival == 0 {
            self.left_in_arrival = self.records_per_arrival;
            self.position += self.poisson.as_mut().map_or(1.0, |random| random.sample(Exp1));
        }
    }

    /// Whether the next record belongs with the one before it.
    pub fn is_within_arrival(&self) -> bool {
        self.left_in_arrival < self.records_per_arrival
    }

    /// About how many records are still planned before `end_us`.
    pub fn left_before(&self, end_us: u64) -> u64 {
        let (Some(gap_us), Some(due_us)) = (self.gap_us, self.peek(0, end_us)) else { return 0 };
        let later_arrivals = ((end_us - 1 - due_us) as f64 / gap_us) as u64;
        let later_records = later_arrivals.saturating_mul(self.records_per_arrival as u64);
        later_records.saturating_add(self.left_in_arrival as u64).min(self.measured_left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sends(settings: &[(&str, &str)], end_us: u64) -> Vec<u64> {
        let mut workload = Workload::default();
        settings.iter().for_each(|(name, value)| workload.set(name, value).unwrap());
        let mut all = Vec::new();
        for producer in 0..workload.producers {
            let mut schedule = Schedule::new(&workload, producer, 0);
            // However late it is asked, the plan stays the same.
            while let Some(due_us) = schedule.peek(u64::MAX, end_us) {
                all.push(due_us);
                schedule.advance(due_us);
            }
        }
        all.sort();
        all
    }

    #[test]
    fn constant_producers_together_are_evenly_spaced() {
        assert_eq!(
            sends(&[("throughput", "1000"), ("producers", "4")], 5000),
            [0, 1000, 2000, 3000, 4000]
        );
    }

    #[test]
    fn bursts_keep_the_rate() {
        let settings = [("throughput", "1000"), ("arrivals", "burst"), ("burst-size", "3")];
        assert_eq!(sends(&settings, 6000), [0, 0, 0, 3000, 3000, 3000]);
    }

    #[test]
    fn poisson_gaps_are_exponential_at_the_rate() {
        let sends = sends(&[("throughput", "1000"), ("arrivals", "poisson")], 50_000_000);
        let long_gaps = sends.windows(2).filter(|pair| pair[1] - pair[0] > 1000).count();
        assert!((49_000..51_000).contains(&sends.len()));
        assert!((long_gaps as f64 / sends.len() as f64 - (-1_f64).exp()).abs() < 0.01);
    }

    #[test]
    fn a_count_is_shared_out_exactly_and_leaves_out_the_warm_up() {
        let settings = [("num-records", "10"), ("producers", "3"), ("warmup", "1ms")];
        let sends = sends(&settings, u64::MAX);
        assert_eq!((sends.len(), sends.iter().filter(|&&due_us| due_us >= 1000).count()), (20, 10));
    }

    #[test]
    fn what_is_left_of_the_plan_is_counted() {
        let mut schedule = Schedule::new(&Workload::default(), 0, 0);
        schedule.advance(0);
        assert_eq!(schedule.left_before(1_000_000), 9_999);
    }
}
