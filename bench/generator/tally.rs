//! What one shard counts and times.

use std::collections::BTreeMap;

use super::accumulator::Batch;
use crate::results::{Closed, Latency};

/// The measured part of a load. Errors and records that were not delivered count throughout.
#[derive(Default)]
pub struct Tally {
    pub produce: Latency,
    pub schedule_lag: Latency,
    pub batch_wait: Latency,
    pub round_trip: Latency,
    pub end_to_end: Latency,
    pub fetch_service: Latency,
    pub fetch_long_poll: Latency,
    pub value_bytes: u64,
    pub wire_bytes: u64,
    pub requests: u64,
    /// In the order of [`Closed::ALL`].
    pub batches: [u64; Closed::ALL.len()],
    pub errors: BTreeMap<String, u64>,
    pub failed: u64,
    pub unsent: u64,
    /// The longest that a failed or unsent record had waited when it was given up.
    pub oldest_outstanding_us: Option<u64>,
    pub had_full_buffer: bool,
    pub last_due_us: u64,
    pub last_ack_us: u64,
    pub last_read_us: u64,
}

/// What completed since the last sample, the warm-up included.
pub struct Recent {
    pub produce: Latency,
    pub end_to_end: Latency,
    pub consumed: u64,
    pub consumed_bytes: u64,
    pub errors: u64,
}

impl Default for Recent {
    fn default() -> Self {
        let (produce, end_to_end) = (Latency::coarse(), Latency::coarse());
        Self { produce, end_to_end, consumed: 0, consumed_bytes: 0, errors: 0 }
    }
}

impl Recent {
    pub fn merged(mut self, other: Self) -> Self {
        self.produce.add(&other.produce);
        self.end_to_end.add(&other.end_to_end);
        self.consumed += other.consumed;
        self.consumed_bytes += other.consumed_bytes;
        self.errors += other.errors;
        self
    }
}

/// Tells the measurement from the warm-up.
#[derive(Clone, Copy)]
pub struct Window {
    pub from_us: u64,
    /// At the maximum rate, where the buffer that the warm-up filled takes up measured time.
    pub counts_by_completion: bool,
}

impl Window {
    pub fn holds(self, begun_us: u64, completed_us: u64) -> bool {
        self.from_us <= if self.counts_by_completion { completed_us } else { begun_us }
    }
}

impl Tally {
    /// Times every record of the batch. The three parts of its time add up to the whole.
    pub fn acknowledge(&mut self, recent: &mut Recent, batch: &Batch, now_us: u64, window: Window) {
        let (sent_us, wire_bytes) = batch.sent.expect("it was in flight");
        let mut measured = 0;
        for alike in batch.records.chunk_by(|a, b| (a.due_us, a.lag_us) == (b.due_us, b.lag_us)) {
            let (due_us, lag_us, count) =
                (alike[0].due_us, alike[0].lag_us.into(), alike.len() as u64);
            recent.produce.record(now_us - due_us, count);
            if window.holds(due_us, now_us) {
                self.produce.record(now_us - due_us, count);
                self.schedule_lag.record(lag_us, count);
                self.batch_wait.record(sent_us - due_us - lag_us, count);
                self.last_due_us = self.last_due_us.max(due_us);
                measured += count;
            }
        }
        if measured > 0 {
            let share = |bytes: usize| bytes as u64 * measured / batch.records.len() as u64;
            self.round_trip.record(now_us - sent_us, measured);
            self.value_bytes += share(batch.value_bytes);
            self.wire_bytes += share(wire_bytes);
            self.batches[batch.closed.expect("it was sent") as usize] += 1;
            self.last_ack_us = now_us;
        }
    }

    pub fn give_up(&mut self, due_us: u64, now_us: u64) {
        let age_us = now_us.saturating_sub(due_us);
        self.oldest_outstanding_us = self.oldest_outstanding_us.max(Some(age_us));
    }

    pub fn fetched(&mut self, records_were_ready: bool, took_us: u64) {
        let latency =
            if records_were_ready { &mut self.fetch_service } else { &mut self.fetch_long_poll };
        latency.record(took_us, 1);
    }

    pub fn add(&mut self, other: &Self) {
        self.produce.add(&other.produce);
        self.schedule_lag.add(&other.schedule_lag);
        self.batch_wait.add(&other.batch_wait);
        self.round_trip.add(&other.round_trip);
        self.end_to_end.add(&other.end_to_end);
        self.fetch_service.add(&other.fetch_service);
        self.fetch_long_poll.add(&other.fetch_long_poll);
        self.value_bytes += other.value_bytes;
        self.wire_bytes += other.wire_bytes;
        self.requests += other.requests;
        self.batches.iter_mut().zip(other.batches).for_each(|(sum, count)| *sum += count);
        for (name, count) in &other.errors {
            *self.errors.entry(name.clone()).or_default() += count;
        }
        self.failed += other.failed;
        self.unsent += other.unsent;
        self.oldest_outstanding_us = self.oldest_outstanding_us.max(other.oldest_outstanding_us);
        self.had_full_buffer |= other.had_full_buffer;
        self.last_due_us = self.last_due_us.max(other.last_due_us);
        self.last_ack_us = self.last_ack_us.max(other.last_ack_us);
        self.last_read_us = self.last_read_us.max(other.last_read_us);
    }
}
