//! One producer: a task that admits records when they are due, sends requests and reads replies.

mod replies;
mod requests;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use futures::future::{Either, select};
use klamm_client::{Acks, ClientError};
use klamm_runtime::time::{Sleep, sleep_until};

use super::accumulator::{Accumulator, Batch, Limits, Planned};
use super::audit::Ledger;
use super::link::Link;
use super::partitioner::Partitioner;
use super::routes::RETRY_PAUSE;
use super::schedule::Schedule;
use super::tally::Window;
use super::worker::Worker;
use crate::units;

/// One turn admits at most this many records.
const TURN_RECORDS: usize = 4096;
/// Records that would only join a queue are admitted this often, so that a high rate is no spin.
const QUEUEING_STEP_US: u64 = 50;
/// At the maximum rate every buffer is always full, so all producers together get no more.
const MAX_FULL_BUFFERS_BYTES: usize = 256 << 20;
const RETRY_PAUSE_US: u64 = RETRY_PAUSE.as_micros() as u64;
const NEVER: u64 = u64::MAX;

struct Producer {
    worker: Rc<Worker>,
    index: usize,
    topic: usize,
    accumulator: Accumulator,
    partitioner: Partitioner,
    /// By broker.
    links: Vec<Link>,
    buffer_bytes: usize,
    /// Takes the buffer's place for fixed requests at the maximum rate. Their records are made only
    /// when they can leave at once, so that their latency is the round trip.
    window_records: Option<usize>,
    timeout_us: u64,
    measured: Window,
    routes_generation: u64,
    needs_routing: bool,
    /// When held partitions and the delivery timeout are looked at next.
    review_us: u64,
    last_error: String,
    has_stopped_sending: bool,
    timer: Option<(u64, Sleep)>,
}

pub async fn run(worker: Rc<Worker>, index: usize) {
    let mut producer = Producer::new(worker.clone(), index);
    worker.until_closed(producer.run()).await;
}

impl Producer {
    fn new(worker: Rc<Worker>, index: usize) -> Self {
        let workload = &worker.plan.workload;
        let topic = index / workload.producers;
        let partitions = worker.plan.targets[topic].starts.len();
        let plain_bytes = |wire_bytes| worker.packer.borrow().plain_bytes(wire_bytes);
        let limits = Limits {
            batch_bytes: plain_bytes(workload.batch_bytes),
            batch_records: workload.records_per_request.map_or(usize::MAX, |_| 1),
            request_bytes: plain_bytes(workload.max_request_bytes),
            request_batches: workload.records_per_request.unwrap_or(usize::MAX),
            linger_us: workload.linger.as_micros() as u64,
        };
        let full_share_bytes = (MAX_FULL_BUFFERS_BYTES / workload.all_producers())
            .max((workload.max_in_flight + 1) * limits.batch_bytes);
        let share_bytes = workload.throughput.map_or(full_share_bytes, |_| usize::MAX);
        Self {
            index,
            topic,
            accumulator: Accumulator::new(limits, partitions, (index as u32).wrapping_mul(7919)),
            partitioner: Partitioner::new(workload, index, partitions, limits.batch_bytes),
            links: Vec::new(),
            buffer_bytes: workload.buffer_bytes.min(share_bytes),
            window_records: workload
                .records_per_request
                .filter(|_| workload.throughput.is_none())
                .map(|group| group * workload.max_in_flight),
            timeout_us: workload.timeout.as_micros() as u64,
            measured: worker.plan.window(),
            routes_generation: 0,
            needs_routing: true,
            review_us: NEVER,
            last_error: String::new(),
            has_stopped_sending: false,
            timer: None,
            worker,
        }
    }

    async fn run(&mut self) {
        let worker = self.worker.clone();
        let plan = &worker.plan;
        if let Err(error) = self.connect().await {
            plan.fail(error);
        }
        plan.connecting.finish_one();
        worker.changed.until(|| plan.start_us.get().is_some()).await;
        self.measured = plan.window();
        let mut schedule = Schedule::new(&plan.workload, self.index, *plan.start_us.wait());
        loop {
            let turns = poll_fn(|context| self.take_turn(context, &mut schedule));
            if let Either::Left(_) = select(turns, worker.changed.next()).await {
                break;
            }
        }
        self.hand_in_ledgers();
        if plan.workload.acks == Acks::None {
            self.await_unanswered().await;
        }
        plan.producing.finish_one();
    }

    async fn connect(&mut self) -> Result<(), ClientError> {
        self.route(0);
        let routes = &self.worker.routes;
        for partition in 0..self.worker.plan.targets[self.topic].starts.len() {
            let broker = routes.leader(self.topic, partition);
            if self.links[broker].connection.is_none() {
                self.links[broker].connection =
                    Some(self.worker.open(&routes.address(broker)).await?);
            }
        }
        Ok(())
    }

    /// Does a bounded amount of what can be done now. Ready once nothing is left to wait for.
    fn take_turn(&mut self, context: &mut Context<'_>, schedule: &mut Schedule) -> Poll<()> {
        let worker = self.worker.clone();
        let plan = &worker.plan;
        for broker in 0..self.links.len() {
            if let Err(error) = self.receive(context, broker) {
                self.break_link(broker, &error);
            }
        }
        let now_us = plan.now_us();
        let must_abandon = now_us >= plan.stop.wait_us.load(Relaxed);
        if !self.has_stopped_sending && (must_abandon || now_us >= plan.stop.send_us.load(Relaxed))
        {
            self.stop_sending(schedule);
        }
        self.route(now_us);
        let (next_due_us, flush) = self.fill_requests(schedule, now_us);
        let mut wake_us = self.review_us;
        for broker in 0..self.links.len() {
            match self.send(context, broker, now_us, flush) {
                Ok(link_wake_us) => wake_us = wake_us.min(link_wake_us),
                Err(error) => self.break_link(broker, &error),
            }
        }
        if must_abandon || (next_due_us.is_none() && self.accumulator.records == 0) {
            return Poll::Ready(());
        }
        if let Some(due_us) = next_due_us.filter(|_| self.has_room(schedule)) {
            let only_queues = due_us > now_us && self.accumulator.waiting_batches > 0;
            wake_us =
                wake_us.min(due_us.max(if only_queues { now_us + QUEUEING_STEP_US } else { 0 }));
        }
        let stop = if self.has_stopped_sending { &plan.stop.wait_us } else { &plan.stop.send_us };
        wake_us = wake_us.min(stop.load(Relaxed));
        self.wake_at(context, if self.needs_routing { 0 } else { wake_us }, now_us);
        Poll::Pending
    }

    fn wake_at(&mut self, context: &mut Context<'_>, wake_us: u64, now_us: u64) {
        if wake_us <= now_us {
            context.waker().wake_by_ref();
        } else if wake_us != NEVER
            && !self
                .timer
                .as_ref()
                .is_some_and(|(set_us, _)| (now_us + 1..=wake_us).contains(set_us))
        {
            // A timer that fires too early costs one turn; moving it on every reply costs more.
            let (_, sleep) =
                self.timer.insert((wake_us, sleep_until(self.worker.plan.instant(wake_us))));
            if Pin::new(sleep).poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
    }

    /// Returns when the next record is due, and whether batches must leave without lingering.
    fn fill_requests(&mut self, schedule: &mut Schedule, now_us: u64) -> (Option<u64>, bool) {
        loop {
            let next_due_us = self.admit(schedule, now_us);
            let flush = next_due_us.is_none() || self.accumulator.plain_bytes >= self.buffer_bytes;
            for broker in 0..self.links.len() {
                if let Err(error) = self.build_requests(broker, now_us, flush) {
                    self.break_link(broker, &error);
                }
            }
            if self.window_records.is_none()
                || next_due_us.is_none_or(|due_us| due_us > now_us)
                || !self.has_room(schedule)
            {
                return (next_due_us, flush);
            }
        }
    }

    fn has_room(&self, schedule: &Schedule) -> bool {
        let Accumulator { records, waiting_batches, plain_bytes, .. } = self.accumulator;
        match self.window_records {
            Some(window) => {
                schedule.is_within_arrival() || (waiting_batches == 0 && records < window)
            }
            None => plain_bytes < self.buffer_bytes,
        }
    }

    /// Adds the records that are due, and returns when the next one is.
    fn admit(&mut self, schedule: &mut Schedule, now_us: u64) -> Option<u64> {
        if self.has_stopped_sending {
            return None;
        }
        let end_us = self.worker.plan.stop.plan_us.load(Relaxed);
        let packer = self.worker.packer.borrow();
        for _ in 0..TURN_RECORDS {
            let due_us = schedule.peek(now_us, end_us)?;
            if due_us > now_us {
                break;
            }
            if !self.has_room(schedule) {
                self.worker.tally.borrow_mut().had_full_buffer = true;
                break;
            }
            schedule.advance(due_us);
            let (key, partition) = self.partitioner.next();
            let record =
                Planned { due_us, lag_us: (now_us - due_us).try_into().unwrap_or(u32::MAX), key };
            let sizes = |value, position| packer.sizes(value, position);
            let (record_bytes, is_full) = self.accumulator.add(partition, record, now_us, sizes);
            self.partitioner.added(record_bytes, is_full);
        }
        schedule.peek(now_us, end_us)
    }

    /// Follows leaders, lets held partitions go on, and gives up on a batch that is too old.
    fn route(&mut self, now_us: u64) {
        let routes = &self.worker.routes;
        let is_review = now_us >= self.review_us;
        if !is_review && !self.needs_routing && self.routes_generation == routes.generation() {
            return;
        }
        (self.needs_routing, self.routes_generation) = (false, routes.generation());
        self.links.resize_with(routes.broker_count(), Link::default);
        let leader = |partition| routes.leader(self.topic, partition);
        let any_held = self.accumulator.route(routes.broker_count(), leader, is_review);
        if is_review {
            self.review_us = NEVER;
            let expired = |batch: &Batch| batch.opened_us + self.timeout_us <= now_us;
            if !self.last_error.is_empty() && self.accumulator.waiting().any(expired) {
                let timeout = units::exact_time(self.worker.plan.workload.timeout);
                let cause =
                    format!("a record was not delivered within {timeout}: {}", self.last_error);
                self.worker.plan.fail(cause);
            }
        }
        if any_held {
            self.review_us = self.review_us.min(now_us + RETRY_PAUSE_US);
        }
    }

    fn stop_sending(&mut self, schedule: &Schedule) {
        let plan = &self.worker.plan;
        let (now_us, end_us) = (plan.now_us(), plan.stop.plan_us.load(Relaxed));
        let unsent = self.accumulator.waiting().filter(|batch| batch.sent.is_none());
        let oldest_due_us =
            unsent.map(|batch| batch.records[0].due_us).chain(schedule.peek(now_us, end_us)).min();
        let discarded = self.accumulator.discard_unsent();
        // At the maximum rate nothing is planned, so nothing is missed.
        if plan.workload.throughput.is_some()
            && let Some(due_us) = oldest_due_us
        {
            let mut tally = self.worker.tally.borrow_mut();
            tally.unsent += discarded + schedule.left_before(end_us);
            tally.give_up(due_us, now_us);
        }
        (self.has_stopped_sending, self.needs_routing) = (true, true);
    }

    fn hand_in_ledgers(&self) {
        let counts = self.accumulator.counts().enumerate().filter(|(_, sent)| *sent > 0);
        let mut ledgers: Vec<_> = counts
            .map(|(partition, sent)| Ledger::new(self.topic, partition, self.index as u32, sent))
            .collect();
        let in_flight = self.links.iter().flat_map(|link| &link.batches);
        for batch in self.accumulator.waiting().chain(in_flight) {
            let place =
                ledgers.partition_point(|ledger| ledger.partition < batch.partition as usize);
            ledgers[place].unacknowledged.push(batch.numbers());
            let mut tally = self.worker.tally.borrow_mut();
            tally.failed += batch.records.len() as u64;
            tally.give_up(batch.records[0].due_us, self.worker.plan.now_us());
        }
        self.worker.ledgers.borrow_mut().extend(ledgers);
    }

    /// Without acks, only a later reply shows that the broker has handled the records.
    async fn await_unanswered(&mut self) {
        if self.worker.plan.failure.get().is_some() {
            return;
        }
        for connection in self.links.iter_mut().filter_map(|link| link.connection.as_mut()) {
            if let Err(error) = connection.barrier().await {
                self.worker.count_error(error.name());
            }
        }
    }
}
