//! Gives a new topic's replicas their brokers, directories and log ids.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::error::Refusal;
use crate::metadata::{Metadata, Partition, Replica};

pub const MAX_PARTITIONS_PER_BROKER: usize = 200_000;

/// Each broker's load, including the replicas placed so far.
pub(super) struct Placement {
    brokers: BTreeMap<i32, Load>,
}

struct Load {
    next_log_id: u64,
    /// Counts those in offline directories too.
    replicas: usize,
    replicas_by_directory: Vec<(Uuid, usize)>,
}

impl Placement {
    pub(super) fn new(metadata: &Metadata) -> Self {
        let brokers = metadata.brokers().map(|broker| {
            let counted = |&directory| (directory, metadata.replicas_in(broker.id, directory));
            let load = Load {
                next_log_id: broker.next_log_id,
                replicas: metadata.replicas_on(broker.id),
                replicas_by_directory: broker.directories.iter().map(counted).collect(),
            };
            (broker.id, load)
        });
        Self { brokers: brokers.collect() }
    }

    /// Deals the partitions out in turn, starting with the emptiest broker.
    pub(super) fn choose_brokers(
        &self,
        partitions: usize,
        copies: usize,
    ) -> Result<Vec<Vec<i32>>, Refusal> {
        let mut usable: Vec<_> = self.brokers.iter().collect();
        usable.retain(|(_, load)| !load.replicas_by_directory.is_empty());
        usable.sort_by_key(|(_, load)| load.replicas);
        if copies > usable.len() {
            let message = format!(
                "A replication factor of {copies} needs as many brokers with an online directory, \
                 and the cluster has {}.",
                usable.len()
            );
            return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
        }
        let ring = usable.iter().map(|(id, _)| **id).cycle();
        let brokers_of = |index| ring.clone().skip(index % usable.len()).take(copies).collect();
        Ok((0..partitions).map(brokers_of).collect())
    }

    pub(super) fn place(&mut self, brokers: Vec<i32>) -> Result<Partition, Refusal> {
        let leader = *brokers.first().ok_or_else(|| {
            let message = "Assign each partition to at least one broker.";
            Refusal::new(ResponseError::InvalidReplicaAssignment, message)
        })?;
        let mut replicas: Vec<_> =
            brokers.iter().map(|&broker| self.add_replica(broker)).collect::<Result<_, _>>()?;
        // Collecting reserves room for four, and most partitions have one.
        replicas.shrink_to_fit();
        Ok(Partition { leader, leader_epoch: 0, replicas, in_sync: brokers })
    }

    fn add_replica(&mut self, broker: i32) -> Result<Replica, Refusal> {
        let unusable = |why| {
            let message = format!("Broker {broker} {why}. Assign the partition to another.");
            Refusal::new(ResponseError::InvalidReplicaAssignment, message)
        };
        let load = self.brokers.get_mut(&broker).ok_or_else(|| unusable("is not registered"))?;
        let emptiest = load.replicas_by_directory.iter_mut().min_by_key(|(_, count)| *count);
        let (directory, count) = emptiest.ok_or_else(|| unusable("has no online directory"))?;
        if load.replicas >= MAX_PARTITIONS_PER_BROKER {
            let message = format!(
                "Broker {broker} would hold more than {MAX_PARTITIONS_PER_BROKER} partitions. \
                 Ask for fewer, or delete topics."
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        let replica = Replica { broker, directory: *directory, log_id: load.next_log_id };
        *count += 1;
        load.replicas += 1;
        load.next_log_id += 1;
        Ok(replica)
    }
}
