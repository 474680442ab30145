//! Ordinary requests, for a test to send as they are or to change first.

use bytes::Bytes;
use klamm_wire::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use klamm_wire::messages::delete_topics_request::DeleteTopicState;
use klamm_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_wire::messages::metadata_request::MetadataRequestTopic;
use klamm_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_wire::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest,
    ProduceRequest, TopicName,
};
use klamm_wire::protocol::StrBytes;

use super::{PATIENCE, Topic};

const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;
const LATEST_TIMESTAMP: i64 = -1;

pub fn text(string: &str) -> StrBytes {
    string.to_owned().into()
}

pub fn topic_name(name: &str) -> TopicName {
    text(name).into()
}

pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    });
    let data = TopicProduceData::default()
        .with_name(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data])
}

/// Asks for up to `max_bytes` from each partition and offset, and does not wait.
pub fn fetch(
    topic: &Topic,
    positions: impl IntoIterator<Item = (i32, i64)>,
    max_bytes: usize,
) -> FetchRequest {
    let partitions = positions.into_iter().map(|(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes as i32)
    });
    let wanted = FetchTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![wanted])
}

/// Makes a fetch wait for `min_bytes`, and for longer than any test would.
pub fn waiting_for(min_bytes: usize, fetch: FetchRequest) -> FetchRequest {
    fetch.with_min_bytes(min_bytes as i32).with_max_wait_ms(2 * TIMEOUT_MS)
}

pub fn end_offset(topic: &Topic, partition: i32) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default()
        .with_partition_index(partition)
        .with_timestamp(LATEST_TIMESTAMP);
    let wanted = ListOffsetsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted])
}

/// It creates a missing topic, where the broker allows that.
pub fn metadata(name: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreateTopicsRequest {
    let configs = settings.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect());
    CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}

pub fn delete_topic(name: &str) -> DeleteTopicsRequest {
    let topic = DeleteTopicState::default().with_name(Some(topic_name(name)));
    DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}
