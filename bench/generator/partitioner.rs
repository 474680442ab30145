//! Chooses each record's key and partition, as Kafka's Java client does.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::workload::{Keys, Workload};

pub const KEY_BYTES: usize = 8;

pub struct Partitioner {
    random: SmallRng,
    partitions: usize,
    key_count: u32,
    rule: Rule,
}

enum Rule {
    /// Records without keys stay on a partition for one to two batches' worth of bytes.
    Sticky {
        partition: usize,
        bytes: usize,
        batch_bytes: usize,
    },
    Uniform,
    Zipf(Zipf<f64>),
    RoundRobin {
        next: u32,
    },
    /// Each `group` records in a row go to different partitions: the first `taken` of `order`.
    Spread {
        order: Vec<u32>,
        taken: usize,
        group: usize,
    },
}

pub fn key_bytes(key: u32) -> [u8; KEY_BYTES] {
    u64::from(key).to_be_bytes()
}

impl Partitioner {
    pub fn new(
        workload: &Workload,
        producer: usize,
        partitions: usize,
        batch_bytes: usize,
    ) -> Self {
        let mut random = SmallRng::seed_from_u64(!(producer as u64));
        let rule = match (workload.records_per_request, workload.keys) {
            (Some(group @ 2..), _) => {
                Rule::Spread { order: (0..partitions as u32).collect(), taken: 0, group }
            }
            (_, Keys::None) => {
                Rule::Sticky { partition: producer % partitions, bytes: 0, batch_bytes }
            }
            (_, Keys::Uniform) => Rule::Uniform,
            (_, Keys::Zipf) => Rule::Zipf(
                Zipf::new(workload.key_count.into(), workload.zipf_exponent)
                    .expect("the workload's check covers both"),
            ),
            (_, Keys::RoundRobin) => {
                Rule::RoundRobin { next: random.random_range(0..workload.key_count) }
            }
        };
        Self { random, partitions, key_count: workload.key_count, rule }
    }

    /// The next record's key, if it is to have one, and its partition.
    #[inline]
    pub fn next(&mut self) -> (u32, usize) {
        let key = match &mut self.rule {
            Rule::Sticky { partition, .. } => return (0, *partition),
            Rule::Spread { order, taken, group } => {
                *taken %= *group;
                let drawn = self.random.random_range(*taken..order.len());
                order.swap(*taken, drawn);
                let partition = order[*taken];
                *taken += 1;
                return (partition, partition as usize);
            }
            Rule::Uniform => self.random.random_range(0..self.key_count),
            Rule::Zipf(zipf) => self.random.sample(*zipf) as u32 - 1,
            Rule::RoundRobin { next } => std::mem::replace(next, (*next + 1) % self.key_count),
        };
        let hash = murmur2::murmur2(&key_bytes(key), murmur2::KAFKA_SEED) & i32::MAX as u32;
        (key, hash as usize % self.partitions)
    }

    /// Takes note of the record just added, and of whether it filled its batch.
    #[inline]
    pub fn added(&mut self, record_bytes: usize, batch_is_full: bool) {
        if let Rule::Sticky { partition, bytes, batch_bytes } = &mut self.rule {
            *bytes += record_bytes;
            let filled_enough = batch_is_full && *bytes + 2 * record_bytes >= *batch_bytes;
            if filled_enough || *bytes >= 2 * *batch_bytes {
                (*partition, *bytes) = (self.random.random_range(0..self.partitions), 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_records_of_one_request_go_to_different_partitions() {
        let workload = Workload { records_per_request: Some(16), ..Workload::default() };
        let mut partitioner = Partitioner::new(&workload, 0, 20, 0);
        let mut request = || (0..16).map(|_| partitioner.next().1).collect::<BTreeSet<_>>();
        let requests: BTreeSet<_> = (0..50).map(|_| request()).collect();
        assert!(requests.len() > 40 && requests.iter().all(|request| request.len() == 16));
    }

    #[test]
    fn zipf_draws_the_first_key_twice_as_often_as_the_second() {
        let workload = Workload { keys: Keys::Zipf, key_count: 10, ..Workload::default() };
        let mut partitioner = Partitioner::new(&workload, 0, 4, 0);
        let mut counts = [0.0_f64; 10];
        (0..50_000).for_each(|_| counts[partitioner.next().0 as usize] += 1.0);
        assert!((counts[0] / counts[1] - 2.0).abs() < 0.1, "{counts:?}");
    }

    #[test]
    fn records_without_keys_move_on_after_two_batches_at_most() {
        let mut partitioner = Partitioner::new(&Workload::default(), 0, 100_000, 1000);
        let mut add = || {
            let partition = partitioner.next().1;
            partitioner.added(100, false);
            partition
        };
        let partitions: Vec<_> = (0..60).map(|_| add()).collect();
        assert!(partitions.chunk_by(|a, b| a == b).map(<[_]>::len).eq([20; 3]));
    }
}
