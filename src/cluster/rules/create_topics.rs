//! The checks of CreateTopics, in Kafka's order and with its codes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::placement::Placement;
use super::{TopicResults, validate_topic_name};
use crate::error::Refusal;
use crate::id::random_id;
use crate::metadata::{Metadata, Topic};

/// Kafka's limit, over all the topics of one request.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

/// Kafka's own metadata log goes by this name, and its tools treat it specially.
const RESERVED_NAME: &str = "__cluster_metadata";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    /// -1 exactly when there are assignments.
    pub partitions: i32,
    /// -1 exactly when there are assignments.
    pub replication_factor: i16,
    /// Each partition's index and brokers, its leader first.
    pub assignments: Vec<(i32, Vec<i32>)>,
    pub configs: BTreeMap<String, String>,
}

impl NewTopic {
    fn partition_count(&self) -> usize {
        match self.assignments.len() {
            0 => usize::try_from(self.partitions).unwrap_or(0),
            assigned => assigned,
        }
    }
}

/// Each topic is judged as if those before it already existed.
pub(crate) fn create_topics(metadata: &Metadata, requests: Vec<NewTopic>) -> TopicResults {
    let total = requests.iter().map(NewTopic::partition_count).fold(0, usize::saturating_add);
    if total > MAX_PARTITIONS_PER_REQUEST {
        let message = format!(
            "One request may create {MAX_PARTITIONS_PER_REQUEST} partitions, and this one asks \
             for {total}."
        );
        return vec![Err(Refusal::new(ResponseError::PolicyViolation, message)); requests.len()];
    }
    let mut draft = metadata.clone();
    let create = |request| {
        let topic = Arc::new(plan_topic(&draft, request)?);
        draft.add_topic(topic.clone());
        Ok(topic)
    };
    requests.into_iter().map(create).collect()
}

fn plan_topic(metadata: &Metadata, request: NewTopic) -> Result<Topic, Refusal> {
    check_name(metadata, &request.name)?;
    let mut placement = Placement::new(metadata);
    let brokers_by_partition = if request.assignments.is_empty() {
        automatic_assignment(&placement, &request)?
    } else {
        manual_assignment(&request)?
    };
    let partitions = brokers_by_partition.into_iter().map(|brokers| placement.place(brokers));
    Ok(Topic {
        partitions: partitions.collect::<Result<_, _>>()?,
        name: request.name,
        id: random_id(),
        configs: request.configs,
    })
}

fn check_name(metadata: &Metadata, name: &str) -> Result<(), Refusal> {
    validate_topic_name(name)?;
    if name == RESERVED_NAME {
        let message = format!("The name '{name}' is reserved. Choose another.");
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    if metadata.topic(name).is_some() {
        let message = format!("A topic named '{name}' already exists.");
        return Err(Refusal::new(ResponseError::TopicAlreadyExists, message));
    }
    if let Some(other) = metadata.colliding_topic(name) {
        let message = format!(
            "'{name}' collides with the topic '{}': names must differ in more than '.' and '_'.",
            other.name
        );
        return Err(Refusal::new(ResponseError::InvalidTopicException, message));
    }
    Ok(())
}

fn automatic_assignment(
    placement: &Placement,
    request: &NewTopic,
) -> Result<Vec<Vec<i32>>, Refusal> {
    let Ok(copies @ 1..) = usize::try_from(request.replication_factor) else {
        let message = format!(
            "The replication factor must be 1 or more, not {}.",
            request.replication_factor
        );
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    };
    if request.partitions < 1 {
        let message = format!("A topic needs 1 partition or more, not {}.", request.partitions);
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    }
    placement.choose_brokers(request.partition_count(), copies)
}

fn manual_assignment(request: &NewTopic) -> Result<Vec<Vec<i32>>, Refusal> {
    if request.replication_factor != -1 || request.partitions != -1 {
        let message =
            "With a manual assignment, the partition count and replication factor must be -1.";
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    let invalid = |message| Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
    let mut assignments: Vec<_> = request.assignments.iter().collect();
    assignments.sort_by_key(|(index, _)| index);
    let copies = assignments.first().map_or(0, |(_, brokers)| brokers.len());
    for (expected_index, (index, brokers)) in (0..).zip(&assignments) {
        if *index != expected_index {
            return invalid(format!(
                "Assign each partition once, from 0 up: found {index} in place of {expected_index}."
            ));
        }
        if brokers.len() != copies {
            return invalid(format!(
                "Partition {index} has {} replicas and partition 0 has {copies}. Make them equal.",
                brokers.len()
            ));
        }
        let mut seen = BTreeSet::new();
        if let Some(broker) = brokers.iter().find(|broker| !seen.insert(**broker)) {
            return invalid(format!("Partition {index} is assigned to broker {broker} twice."));
        }
    }
    Ok(assignments.into_iter().map(|(_, brokers)| brokers.clone()).collect())
}
