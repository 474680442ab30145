//! What the shards and the thread that runs the benchmark share. Times are in microseconds since
//! the plan was made.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use klamm_client::{Options, Topic};
use klamm_wire::Offset;
use rustc_hash::FxHashMap;

use super::Values;
use super::tally::Window;
use crate::workload::Workload;

pub const CLIENT_ID: &str = "klamm-bench";

pub struct Plan {
    pub workload: Workload,
    pub values: Values,
    pub bootstrap: Vec<String>,
    pub targets: Vec<Target>,
    /// An id and its epoch for each producer, if they are idempotent.
    pub producer_ids: Vec<(i64, i16)>,
    /// Empty unless records are told by their batch's producer id.
    pub producers_by_id: FxHashMap<i64, u32>,
    pub shard_count: usize,
    /// Tells this load's records from others in the same topic.
    pub tag: u32,
    epoch: Instant,
    pub epoch_unix_us: u64,

    /// When the producers start. The measurement starts one warm-up later.
    pub start_us: OnceLock<u64>,
    pub stop: Stop,
    pub sent_bytes: AtomicU64,
    /// Consumers wait for this before they fetch.
    pub reading: AtomicBool,
    /// Where each topic's partitions ended once the producers were done.
    pub ends: OnceLock<Vec<Vec<Offset>>>,
    /// What ended the load early.
    pub failure: OnceLock<String>,

    pub connecting: Countdown,
    pub producing: Countdown,
    pub consuming: Countdown,
    coordinator: Thread,
}

/// A topic under load.
pub struct Target {
    pub topic: Topic,
    /// Where each partition ended before the load.
    pub starts: Vec<Offset>,
    /// The offset up to which each partition is known to have records.
    known_ends: Vec<AtomicI64>,
}

impl Target {
    pub fn new(topic: Topic, starts: Vec<Offset>) -> Self {
        let known_ends = starts.iter().map(|start| AtomicI64::new(start.0)).collect();
        Self { topic, starts, known_ends }
    }

    pub fn known_end(&self, partition: usize) -> Offset {
        Offset(self.known_ends[partition].load(Relaxed))
    }

    pub fn extend_to(&self, partition: usize, end: Offset) {
        self.known_ends[partition].fetch_max(end.0, Relaxed);
    }
}

/// The three steps by which producers stop. Each can only be brought forward.
pub struct Stop {
    /// No record is planned from here on.
    pub plan_us: AtomicU64,
    /// No record is sent for the first time.
    pub send_us: AtomicU64,
    /// No reply is awaited.
    pub wait_us: AtomicU64,
}

impl Stop {
    pub fn no_later_than(&self, plan_us: u64, send_us: u64, wait_us: u64) {
        self.plan_us.fetch_min(plan_us, Relaxed);
        self.send_us.fetch_min(send_us, Relaxed);
        self.wait_us.fetch_min(wait_us, Relaxed);
    }
}

/// How many tasks have yet to finish something. The last one wakes the coordinator.
pub struct Countdown(AtomicUsize, Thread);

impl Countdown {
    fn new(count: usize) -> Self {
        Self(AtomicUsize::new(count), thread::current())
    }

    pub fn finish_one(&self) {
        if self.0.fetch_sub(1, SeqCst) == 1 {
            self.1.unpark();
        }
    }

    pub fn is_over(&self) -> bool {
        self.0.load(SeqCst) == 0
    }
}

impl Plan {
    /// The calling thread becomes the coordinator.
    pub fn new(
        workload: Workload,
        values: Values,
        bootstrap: Vec<String>,
        targets: Vec<Target>,
        producer_ids: Vec<(i64, i16)>,
        shard_count: usize,
    ) -> Self {
        let never = || AtomicU64::new(u64::MAX);
        let producers = workload.all_producers();
        let (subscriptions, members) = readers(&workload, shard_count);
        let consumers = targets.len() * subscriptions * members;
        let ids = producer_ids.iter().filter(|_| workload.precompress).map(|&(id, _)| id);
        Self {
            producers_by_id: ids.zip(0..).collect(),
            values,
            bootstrap,
            targets,
            producer_ids,
            shard_count,
            tag: rand::random(),
            epoch: Instant::now(),
            epoch_unix_us: klamm_runtime::time::unix_ms() as u64 * 1000,
            start_us: OnceLock::new(),
            stop: Stop { plan_us: never(), send_us: never(), wait_us: never() },
            sent_bytes: AtomicU64::new(0),
            reading: AtomicBool::new(false),
            ends: OnceLock::new(),
            failure: OnceLock::new(),
            connecting: Countdown::new(
                producers + if workload.consumers > 0 { consumers } else { 0 },
            ),
            producing: Countdown::new(producers),
            consuming: Countdown::new(consumers),
            coordinator: thread::current(),
            workload,
        }
    }

    pub fn now_us(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64
    }

    pub fn instant(&self, time_us: u64) -> Instant {
        self.epoch + Duration::from_micros(time_us)
    }

    /// When the warm-up ends.
    pub fn measure_from_us(&self) -> u64 {
        let warmup_us = self.workload.warmup().as_micros() as u64;
        self.start_us.get().map_or(u64::MAX, |start_us| start_us + warmup_us)
    }

    pub fn window(&self) -> Window {
        let counts_by_completion = self.workload.throughput.is_none();
        Window { from_us: self.measure_from_us(), counts_by_completion }
    }

    /// Each topic's subscriptions, and the consumers in each.
    pub fn readers(&self) -> (usize, usize) {
        readers(&self.workload, self.shard_count)
    }

    pub fn options(&self) -> Options {
        Options { client_id: CLIENT_ID, timeout: self.workload.timeout }
    }

    /// Asks the coordinator to end the load. The first cause is the one that is reported.
    pub fn fail(&self, cause: impl ToString) {
        if self.failure.set(cause.to_string()).is_ok() {
            self.coordinator.unpark();
        }
    }
}

/// A workload without consumers is read back afterwards, on every shard.
fn readers(workload: &Workload, shard_count: usize) -> (usize, usize) {
    match workload.consumers {
        0 => (workload.verify.into(), shard_count),
        consumers => (workload.subscriptions, consumers),
    }
}
