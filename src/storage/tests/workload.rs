//! Producers, consumers and deletions, all at once.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use futures::future::{join, join_all, try_join};
use klamm_wire::Offset;
use klamm_wire::batch::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES, ProducerStamp};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::model::{Batch, Status};
use super::node::{Node, Settings};
use super::{KIB, MIB};
use crate::error::Result;
use crate::{Limit, Log, LogId, RollPolicy, StorageError};

pub const PRODUCER_IDS: Range<i64> = 0..2;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * MIB];
    SmallRng::seed_from_u64(0).fill(&mut noise[..]);
    noise
});

#[derive(Clone, Copy)]
pub struct Workload {
    pub log_count: usize,
    /// In each, a producer sends up to five batches and then waits for the answers.
    pub rounds: usize,
    /// Each batch picks one of these as its limit.
    pub max_batch_bytes: &'static [usize],
    pub delete_chance: f64,
}

impl Workload {
    pub const SMALL: Self = Self {
        log_count: 3,
        rounds: 12,
        max_batch_bytes: &[100, 3 * KIB, 12 * KIB],
        delete_chance: 0.08,
    };
    pub const BULK: Self = Self {
        log_count: 2,
        rounds: 3,
        max_batch_bytes: &[100, 20 * KIB, 200 * KIB, 700 * KIB],
        delete_chance: 0.1,
    };

    /// Settings under which the workload rolls, evicts and checkpoints often.
    pub fn tight_settings(&self, seed: u64) -> Settings {
        let mut rng = SmallRng::seed_from_u64(seed);
        let largest = *self.max_batch_bytes.iter().max().unwrap();
        let plain = Settings::PLAIN.policy;
        let policy = match seed % 4 {
            0 => RollPolicy { segment_bytes: 2 * largest as u64, ..plain },
            1 => RollPolicy { segment_ms: 150, ..plain },
            2 => RollPolicy { index_bytes: 60, index_interval_bytes: KIB as u64, ..plain },
            _ => RollPolicy { index_interval_bytes: 0, ..plain },
        };
        Settings {
            shard_count: rng.random_range(1..=2),
            // The smallest that takes the largest batch, so that it wraps around soon.
            journal_bytes: (16 * largest).min(4 * MIB),
            memory_bytes: [1, 4, 64][rng.random_range(0..3)] * largest,
            max_open_files: [1, 4, 64][rng.random_range(0..3)],
            policy,
            ticks: rng.random_bool(0.5),
        }
    }

    /// Each producer stops at its first error, and one of those is returned.
    pub async fn run(&self, node: &Node) -> Result<()> {
        let partition = async |index| {
            let name = format!("topic-{index}");
            let (current, done) = (Cell::new(node.log_named(&name)), Cell::new(false));
            let producing = async {
                let result = self.produce(node, &name, &current).await;
                done.set(true);
                result
            };
            let (produced, consumed) = join(producing, consume(node, &current, &done)).await;
            produced.and(consumed)
        };
        join_all((0..self.log_count).map(partition)).await.into_iter().collect()
    }

    async fn produce(&self, node: &Node, name: &str, current: &Cell<LogId>) -> Result<()> {
        for _ in 0..self.rounds {
            let id = current.get();
            let mut answers = Vec::new();
            for _ in 0..node.random(1..=5) {
                let bytes = node.random(..node.pick(self.max_batch_bytes));
                answers.push(node.append(id, node.next_batch(id, bytes))?);
                if node.chance(0.4) {
                    node.disk.pause().await;
                }
            }
            if node.chance(self.delete_chance) {
                if node.chance(0.5) {
                    node.delete(id).await?;
                } else {
                    try_join(node.delete(id), node.delete(id)).await?;
                }
                current.set(node.log_named(name));
                continue;
            }
            let remembered = node.modelled(id).remembered(node.random(PRODUCER_IDS));
            if !remembered.is_empty() {
                answers.insert(0, node.retry(id, node.pick(&remembered).as_ref())?);
            }
            for appended in answers {
                node.acknowledge(id, appended).await?;
            }
        }
        Ok(())
    }
}

async fn consume(node: &Node, current: &Cell<LogId>, done: &Cell<bool>) -> Result<()> {
    while !done.get() {
        let id = current.get();
        let is_live = || node.modelled(id).status == Status::Live;
        if is_live() {
            match node.probe(&node.log(id)).await {
                Err(StorageError::Deleted) if !is_live() => {}
                result => result?,
            }
        }
        for _ in 0..4 {
            node.disk.pause().await;
        }
    }
    Ok(())
}

impl Node {
    /// The batch that would be next in the log, with about `bytes` of values.
    pub fn next_batch(&self, id: LogId, bytes: usize) -> Batch {
        let log = self.modelled(id);
        let base_offset = log.end();
        // Times mostly rise. Some batches lie far in the past, and some have no time at all.
        let time = 10 * base_offset.0 / self.pick(&[1, 1, 1, 3]);
        let has_times = self.chance(0.9);
        let timestamps: Vec<_> = (0..self.random(1..4))
            .map(|_| if has_times { time + self.random(0..30) } else { -1 })
            .collect();
        let mut builder = BatchBuilder::new();
        for &timestamp in &timestamps {
            let value = &NOISE[self.random(..MIB)..][..bytes / timestamps.len()];
            builder.push(timestamp, None, Some(value), &[]);
        }
        let producer_id = self.random(PRODUCER_IDS);
        let (epoch, base_sequence) = match log.batches_of(producer_id).next().map(|it| it.header) {
            Some(last) if self.chance(0.95) => (last.producer_epoch, last.last_sequence() + 1),
            Some(last) => (last.producer_epoch + 1, 0),
            None => (0, 0),
        };
        let stamp = ProducerStamp { id: producer_id, epoch, base_sequence };
        let whole = builder.finish(Codec::None, self.chance(0.8).then_some(stamp));
        let leader_epoch = (base_offset.0 / 20) as i32;
        let header =
            BatchHeader { base_offset, leader_epoch, ..BatchHeader::parse(&whole).unwrap() };
        Batch { header, body: whole.slice(HEADER_BYTES..), timestamps }
    }

    /// Appends one batch, and waits for its answer.
    pub async fn produce(&self, id: LogId, bytes: usize) -> Result<()> {
        self.acknowledge(id, self.append(id, self.next_batch(id, bytes))?).await
    }

    /// Follows the log for two reads from a random offset, and searches for a random time.
    pub async fn probe(&self, log: &Rc<Log>) -> Result<()> {
        let end = self.end(log)?;
        let mut offset = Offset(self.random(0..=end.0));
        for _ in 0..2 {
            let max_bytes = self.random(..self.pick(&[1, KIB, 30 * KIB, MIB, usize::MAX]));
            let limit = Limit { max_bytes, at_least_one: self.chance(0.5) };
            offset = self.read(log, offset, limit).await?;
        }
        self.find_by_time(log, self.random(0..10 * end.0 + 40)).await
    }
}
