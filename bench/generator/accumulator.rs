//! Gathers one producer's records into batches and requests, by the rules of Kafka's Java client.
//! It has no clock and does no I/O.
//!
//! A batch keeps filling until it is sent. A broker is due once one of its batches is full or has
//! lingered long enough; the request then takes the oldest batch of each of that broker's partitions.

use std::collections::VecDeque;
use std::ops::Range;

use klamm_wire::batch::HEADER_BYTES;

use crate::results::Closed;

const NEVER: u64 = u64::MAX;

/// Sizes are before compression.
#[derive(Clone, Copy)]
pub struct Limits {
    pub batch_bytes: usize,
    pub batch_records: usize,
    pub request_bytes: usize,
    pub request_batches: usize,
    pub linger_us: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planned {
    pub due_us: u64,
    /// How long after that it joined its batch.
    pub lag_us: u32,
    pub key: u32,
}

#[derive(Debug)]
pub struct Batch {
    pub partition: u32,
    pub records: Vec<Planned>,
    /// Its records take consecutive values from here on.
    pub first_value: u32,
    /// How many records this producer had for the partition before.
    pub first_number: u64,
    pub value_bytes: usize,
    pub plain_bytes: usize,
    pub opened_us: u64,
    /// Absent while it takes more records.
    pub closed: Option<Closed>,
    /// When it was first sent, and at what size.
    pub sent: Option<(u64, usize)>,
}

impl Batch {
    pub fn numbers(&self) -> Range<u64> {
        self.first_number..self.first_number + self.records.len() as u64
    }
}

#[derive(Default)]
struct Partition {
    waiting: VecDeque<Batch>,
    next_number: u64,
    broker: u32,
    in_flight: u32,
    /// After a failure or a move it sends nothing until all that is in flight has come back.
    is_held: bool,
}

/// One broker's partitions that have something to send, longest waiting first.
struct Lane {
    partitions: VecDeque<u32>,
    due_us: u64,
    was_blocked: bool,
}

pub struct Accumulator {
    limits: Limits,
    partitions: Vec<Partition>,
    lanes: Vec<Lane>,
    spare_records: Vec<Vec<Planned>>,
    next_value: u32,
    /// Of all that is waiting or in flight.
    pub plain_bytes: usize,
    pub records: usize,
    pub waiting_batches: usize,
}

impl Accumulator {
    pub fn new(limits: Limits, partitions: usize, seed: u32) -> Self {
        Self {
            limits,
            partitions: (0..partitions).map(|_| Partition::default()).collect(),
            lanes: Vec::new(),
            spare_records: Vec::new(),
            next_value: seed,
            plain_bytes: 0,
            records: 0,
            waiting_batches: 0,
        }
    }

    /// Adds a record, and returns its size and whether its batch is now full. `sizes` gives the
    /// bytes of a value, and of its record at a position in a batch.
    #[inline]
    pub fn add(
        &mut self,
        index: usize,
        record: Planned,
        now_us: u64,
        sizes: impl Fn(u32, usize) -> (usize, usize),
    ) -> (usize, bool) {
        let limits = self.limits;
        let open = self.partitions[index].waiting.back().filter(|batch| batch.closed.is_none());
        let fitting = open.and_then(|batch| {
            let position = batch.records.len();
            let sizes = sizes(batch.first_value.wrapping_add(position as u32), position);
            (batch.plain_bytes + sizes.1 <= limits.batch_bytes).then_some(sizes)
        });
        let (value_bytes, record_bytes) =
            fitting.unwrap_or_else(|| sizes(self.open(index, now_us), 0));
        let partition = &mut self.partitions[index];
        let batch = partition.waiting.back_mut().expect("one is open");
        batch.records.push(record);
        batch.value_bytes += value_bytes;
        batch.plain_bytes += record_bytes;
        partition.next_number += 1;
        self.plain_bytes += record_bytes;
        self.records += 1;
        let is_full = batch.plain_bytes + record_bytes > limits.batch_bytes
            || batch.records.len() >= limits.batch_records;
        if is_full {
            batch.closed = Some(Closed::Full);
            self.update_due(index);
        }
        (record_bytes, is_full)
    }

    /// Starts a batch behind any others, and returns its first value.
    fn open(&mut self, index: usize, now_us: u64) -> u32 {
        // A step that is prime and large, so that batches start all over the pool.
        self.next_value = self.next_value.wrapping_add(1_000_003);
        let partition = &mut self.partitions[index];
        match partition.waiting.back_mut() {
            Some(last) => last.closed = last.closed.or(Some(Closed::Full)),
            None if partition.is_held => {}
            None => self.lanes[partition.broker as usize].partitions.push_back(index as u32),
        }
        if partition.waiting.capacity() == 0 {
            // Most partitions never queue a second batch, and there may be millions of them.
            partition.waiting.reserve_exact(1);
        }
        partition.waiting.push_back(Batch {
            partition: index as u32,
            records: self.spare_records.pop().unwrap_or_default(),
            first_value: self.next_value,
            first_number: partition.next_number,
            value_bytes: 0,
            plain_bytes: HEADER_BYTES,
            opened_us: now_us,
            closed: None,
            sent: None,
        });
        self.plain_bytes += HEADER_BYTES;
        self.waiting_batches += 1;
        self.update_due(index);
        self.next_value
    }

    fn update_due(&mut self, index: usize) {
        let partition = &self.partitions[index];
        if let Some(batch) = partition.waiting.front().filter(|_| !partition.is_held) {
            let due_us = batch.closed.map_or(batch.opened_us + self.limits.linger_us, |_| 0);
            let lane = &mut self.lanes[partition.broker as usize];
            lane.due_us = lane.due_us.min(due_us);
        }
    }

    /// When the broker should get a request, if it has anything waiting. With `flush`, at once.
    pub fn due_us(&self, broker: usize, flush: bool) -> Option<u64> {
        let lane = &self.lanes[broker];
        (!lane.partitions.is_empty()).then_some(if flush { 0 } else { lane.due_us })
    }

    /// Notes that the broker is due, but its connection can take no request.
    pub fn block(&mut self, broker: usize) {
        self.lanes[broker].was_blocked = true;
    }

    /// Moves the batches of one request to `out`. They are in flight from then on.
    pub fn take_request(&mut self, broker: usize, now_us: u64, out: &mut VecDeque<Batch>) {
        let limits = self.limits;
        let lane = &mut self.lanes[broker];
        let overdue = if lane.was_blocked { Closed::BackPressure } else { Closed::Linger };
        let listed = lane.partitions.len();
        let (mut taken, mut request_bytes) = (0, 0);
        let mut next_due_us = NEVER;
        while taken < listed.min(limits.request_batches) {
            let index = lane.partitions[0];
            let partition = &mut self.partitions[index as usize];
            let fits = |batch: &mut Batch| {
                taken == 0 || request_bytes + batch.plain_bytes <= limits.request_bytes
            };
            let Some(mut batch) = partition.waiting.pop_front_if(fits) else { break };
            lane.partitions.pop_front();
            if let Some(next) = partition.waiting.front() {
                lane.partitions.push_back(index);
                next_due_us =
                    next_due_us.min(next.closed.map_or(next.opened_us + limits.linger_us, |_| 0));
            }
            let has_lingered = batch.opened_us + limits.linger_us <= now_us;
            batch.closed.get_or_insert(if has_lingered { overdue } else { Closed::CarriedAlong });
            partition.in_flight += 1;
            taken += 1;
            request_bytes += batch.plain_bytes;
            out.push_back(batch);
        }
        self.waiting_batches -= taken;
        lane.was_blocked = false;
        lane.due_us = next_due_us;
        // Those that did not fit keep their own times. One that is due settles it.
        for position in 0..listed - taken {
            if self.lanes[broker].due_us <= now_us {
                break;
            }
            self.update_due(self.lanes[broker].partitions[position] as usize);
        }
    }

    /// Forgets a batch that was in flight.
    pub fn settle(&mut self, mut batch: Batch) {
        self.partitions[batch.partition as usize].in_flight -= 1;
        self.plain_bytes -= batch.plain_bytes;
        self.records -= batch.records.len();
        batch.records.clear();
        self.spare_records.push(batch.records);
    }

    /// Takes back a batch that was in flight. Call [`Self::route`] before the next request.
    pub fn retry(&mut self, batch: Batch) {
        let partition = &mut self.partitions[batch.partition as usize];
        partition.in_flight -= 1;
        partition.is_held = true;
        let place =
            partition.waiting.partition_point(|other| other.first_number < batch.first_number);
        partition.waiting.insert(place, batch);
        self.waiting_batches += 1;
    }

    /// Whether an earlier batch of the partition waits to be sent again.
    pub fn is_held(&self, partition: u32) -> bool {
        self.partitions[partition as usize].is_held
    }

    /// Lists each partition with its leader, and returns whether any is still held. Only with
    /// `release` may a held one go on.
    pub fn route(
        &mut self,
        brokers: usize,
        leader: impl Fn(usize) -> usize,
        release: bool,
    ) -> bool {
        self.lanes.clear();
        let lane = || Lane { partitions: VecDeque::new(), due_us: NEVER, was_blocked: false };
        self.lanes.resize_with(brokers, lane);
        let mut any_held = false;
        for index in 0..self.partitions.len() {
            let partition = &mut self.partitions[index];
            let broker = leader(index) as u32;
            let has_moved = std::mem::replace(&mut partition.broker, broker) != broker;
            if has_moved || (partition.is_held && release) {
                partition.is_held = partition.in_flight > 0;
            }
            any_held |= partition.is_held;
            if !partition.is_held && !partition.waiting.is_empty() {
                self.lanes[broker as usize].partitions.push_back(index as u32);
                self.update_due(index);
            }
        }
        any_held
    }

    /// Drops the batches that were never sent, and returns how many records they had. Call
    /// [`Self::route`] before the next request.
    pub fn discard_unsent(&mut self) -> u64 {
        let before = self.records;
        for partition in &mut self.partitions {
            while let Some(batch) = partition.waiting.pop_back_if(|batch| batch.sent.is_none()) {
                partition.next_number = batch.first_number;
                self.plain_bytes -= batch.plain_bytes;
                self.records -= batch.records.len();
                self.waiting_batches -= 1;
            }
        }
        (before - self.records) as u64
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Batch> {
        self.partitions.iter().flat_map(|partition| &partition.waiting)
    }

    /// How many records each partition was given.
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.partitions.iter().map(|partition| partition.next_number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three partitions on broker 0, whose batches hold three records and linger for 100 µs.
    fn accumulator(request_bytes: usize) -> Accumulator {
        let limits = Limits {
            batch_bytes: HEADER_BYTES + 300,
            batch_records: usize::MAX,
            request_bytes,
            request_batches: usize::MAX,
            linger_us: 100,
        };
        let mut accumulator = Accumulator::new(limits, 3, 0);
        accumulator.route(2, |_| 0, false);
        accumulator
    }

    fn add(accumulator: &mut Accumulator, partitions: &[usize], now_us: u64) {
        for &partition in partitions {
            let record = Planned { due_us: now_us, lag_us: 0, key: 0 };
            accumulator.add(partition, record, now_us, |_, _| (90, 100));
        }
    }

    fn take(accumulator: &mut Accumulator, broker: usize, now_us: u64) -> VecDeque<Batch> {
        let mut request = VecDeque::new();
        accumulator.take_request(broker, now_us, &mut request);
        request.iter_mut().for_each(|batch| batch.sent = Some((now_us, 0)));
        request
    }

    fn outline(request: &VecDeque<Batch>) -> Vec<(u32, Range<u64>, Closed)> {
        request
            .iter()
            .map(|batch| (batch.partition, batch.numbers(), batch.closed.unwrap()))
            .collect()
    }

    #[test]
    fn a_full_batch_is_due_at_once_and_takes_the_others_along() {
        let mut accumulator = accumulator(usize::MAX);
        add(&mut accumulator, &[0, 1, 1], 10);
        assert_eq!(accumulator.due_us(0, false), Some(110));
        add(&mut accumulator, &[1, 1], 20);
        assert_eq!(accumulator.due_us(0, false), Some(0));
        let request = take(&mut accumulator, 0, 20);
        assert_eq!(outline(&request), [(0, 0..1, Closed::CarriedAlong), (1, 0..3, Closed::Full)]);
        assert_eq!(accumulator.due_us(0, false), Some(120));
        assert_eq!(outline(&take(&mut accumulator, 0, 120)), [(1, 3..4, Closed::Linger)]);
        assert_eq!(accumulator.due_us(0, true), None);
    }

    #[test]
    fn a_batch_keeps_filling_while_its_connection_is_busy() {
        let mut accumulator = accumulator(usize::MAX);
        add(&mut accumulator, &[0], 0);
        accumulator.block(0);
        add(&mut accumulator, &[0], 500);
        assert_eq!(outline(&take(&mut accumulator, 0, 600)), [(0, 0..2, Closed::BackPressure)]);
    }

    #[test]
    fn what_does_not_fit_a_request_keeps_its_own_linger() {
        let mut accumulator = accumulator(1);
        add(&mut accumulator, &[0], 0);
        add(&mut accumulator, &[1], 50);
        assert_eq!(take(&mut accumulator, 0, 100).len(), 1);
        assert_eq!(accumulator.due_us(0, false), Some(150));
    }

    #[test]
    fn failed_batches_go_to_the_new_leader_in_order_once_all_have_come_back() {
        let mut accumulator = accumulator(usize::MAX);
        add(&mut accumulator, &[0; 7], 0);
        let [first, second] = [(); 2].map(|()| take(&mut accumulator, 0, 0).remove(0).unwrap());
        accumulator.retry(second);
        assert!(accumulator.route(2, |_| 1, true));
        assert_eq!((accumulator.due_us(0, true), accumulator.due_us(1, true)), (None, None));
        accumulator.retry(first);
        assert!(!accumulator.route(2, |_| 1, true));
        let resent = [(); 3].map(|()| take(&mut accumulator, 1, 0)[0].numbers());
        assert_eq!(resent, [0..3, 3..6, 6..7]);
    }

    #[test]
    fn discarding_spares_what_was_sent_once() {
        let mut accumulator = accumulator(usize::MAX);
        add(&mut accumulator, &[0; 5], 0);
        let sent = take(&mut accumulator, 0, 0).remove(0).unwrap();
        accumulator.retry(sent);
        assert_eq!(accumulator.discard_unsent(), 2);
        assert_eq!((accumulator.records, accumulator.counts().next()), (3, Some(3)));
    }
}
