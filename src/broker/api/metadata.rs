use std::collections::HashMap;

use indexmap::IndexSet;
use klamm_cluster::{
    MAX_PARTITIONS_PER_REQUEST, Metadata, NewTopic, Partition, Topic, validate_topic_name,
};
use klamm_config::format_uuid;
use klamm_wire::ErrorCode;
use klamm_wire::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use klamm_wire::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use uuid::Uuid;

use super::{Request, text};
use crate::shard::Shard;
use crate::topics::is_internal;

const FIRST_TOPIC_ID_VERSION: i16 = 12;
/// With no authorizer, every operation that Kafka defines on a topic or a cluster, one bit each.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub async fn handle(request: &Request<'_>, body: MetadataRequest) -> MetadataResponse {
    let (shard, version) = (request.shard, request.head.version);
    let current = || shard.topics.borrow().metadata.clone();
    let mut topics = match body.topics.filter(|topics| version > 0 || !topics.is_empty()) {
        None => current().topics().map(|topic| describe(shard, topic)).collect(),
        Some(wanted) => {
            let ids: IndexSet<_> =
                wanted.iter().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).collect();
            let lacks_name = wanted.iter().any(|topic| topic.name.is_none());
            let refusal = match version < FIRST_TOPIC_ID_VERSION {
                true if lacks_name || !ids.is_empty() => Some(ErrorCode::InvalidRequest),
                false if lacks_name && ids.is_empty() => Some(ErrorCode::UnknownServerError),
                _ => None,
            };
            if let Some(error) = refusal {
                let refused = wanted.into_iter().map(|topic| {
                    failure(error, Some(topic.name.unwrap_or_default()))
                        .with_topic_id(topic.topic_id)
                });
                return MetadataResponse::default()
                    .with_error_code(error.code())
                    .with_topics(refused.collect());
            }
            if ids.is_empty() {
                let names = wanted.into_iter().filter_map(|topic| topic.name).collect();
                by_name(request, names, body.allow_auto_topic_creation).await
            } else {
                ids.into_iter().map(|id| by_id(shard, &current(), id)).collect()
            }
        }
    };
    if body.include_topic_authorized_operations {
        for topic in topics.iter_mut().filter(|topic| topic.name.is_some()) {
            topic.topic_authorized_operations = TOPIC_OPERATIONS;
        }
    }
    let mut response = MetadataResponse::default()
        .with_brokers(brokers(&current(), &request.client.listener))
        .with_cluster_id(Some(format_uuid(shard.node.cluster_id).into()))
        .with_controller_id(shard.node.config.node_id.into())
        .with_topics(topics);
    if body.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

fn brokers(metadata: &Metadata, listener: &str) -> Vec<MetadataResponseBroker> {
    let reachable = metadata.brokers().filter_map(|broker| {
        let endpoint = broker.endpoint(listener)?;
        let described = MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text));
        Some(described)
    });
    reachable.collect()
}

fn by_id(shard: &Shard, metadata: &Metadata, id: Uuid) -> MetadataResponseTopic {
    match metadata.topic_by_id(id) {
        Some(topic) => describe(shard, topic),
        None => failure(ErrorCode::UnknownTopicId, None).with_topic_id(id),
    }
}

async fn by_name(
    request: &Request<'_>,
    names: IndexSet<TopicName>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let shard = request.shard;
    let creates = may_create && shard.node.config.auto_create_topics;
    let refusals = if creates { create_missing(request, &names).await } else { HashMap::new() };
    let metadata = shard.topics.borrow().metadata.clone();
    let answer = |name: TopicName| match metadata.topic(&name) {
        Some(topic) => describe(shard, topic),
        None if validate_topic_name(&name).is_err() => {
            failure(ErrorCode::InvalidTopicException, Some(name))
        }
        None => {
            failure(*refusals.get(&name).unwrap_or(&ErrorCode::UnknownTopicOrPartition), Some(name))
        }
    };
    names.into_iter().map(answer).collect()
}

/// Returns the errors that the client should hear about.
async fn create_missing(
    request: &Request<'_>,
    names: &IndexSet<TopicName>,
) -> HashMap<TopicName, ErrorCode> {
    let (shard, config) = (request.shard, &request.shard.node.config);
    let is_missing = |name: &&TopicName| {
        shard.topics.borrow().named(name).is_err()
            && !is_internal(name)
            && validate_topic_name(name).is_ok()
    };
    // The client asks again for the rest.
    let most = (MAX_PARTITIONS_PER_REQUEST / config.num_partitions as usize).max(1);
    let missing: Vec<_> = names.iter().filter(is_missing).take(most).cloned().collect();
    if missing.is_empty() {
        return HashMap::new();
    }
    let with_defaults = |name: &TopicName| NewTopic {
        name: name.to_string(),
        partitions: config.num_partitions,
        replication_factor: config.default_replication_factor,
        assignments: Vec::new(),
        configs: <_>::default(),
    };
    let outcome = shard
        .node
        .controller
        .create_topics(missing.iter().map(with_defaults).collect(), false)
        .await;
    shard.await_published(outcome.version).await;
    let refusals = missing.into_iter().zip(outcome.results).filter_map(|(name, result)| {
        let refusal =
            result.err().filter(|refusal| refusal.code != ErrorCode::TopicAlreadyExists)?;
        tracing::debug!("topic {name:?} was not created automatically: {refusal}");
        (refusal.code == ErrorCode::InvalidTopicException).then_some((name, refusal.code))
    });
    refusals.collect()
}

fn failure(error: ErrorCode, name: Option<TopicName>) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_is_internal(name.as_ref().is_some_and(|name| is_internal(name)))
        .with_name(name)
}

fn describe(shard: &Shard, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..)
        .zip(&topic.partitions)
        .map(|(index, partition)| describe_partition(shard, partition).with_partition_index(index));
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn describe_partition(shard: &Shard, partition: &Partition) -> MetadataResponsePartition {
    let described = MetadataResponsePartition::default()
        .with_leader_id(partition.leader.into())
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(
            partition.replicas.iter().map(|replica| BrokerId(replica.broker)).collect(),
        )
        .with_isr_nodes(partition.in_sync.iter().copied().map(BrokerId).collect());
    match shard.replica_of(partition).filter(|replica| !shard.is_online(replica)) {
        None => described,
        Some(offline) => described
            .with_error_code(ErrorCode::LeaderNotAvailable.code())
            .with_leader_id((-1).into())
            .with_offline_replicas(vec![offline.broker.into()]),
    }
}
