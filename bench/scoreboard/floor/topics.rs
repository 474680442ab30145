//! As much of topics as the generator asks about: their names, ids and end offsets.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use klamm_client::LogEdge;
use klamm_wire::ErrorCode;
use klamm_wire::messages::api_versions_response::ApiVersion;
use klamm_wire::messages::create_topics_response::CreatableTopicResult;
use klamm_wire::messages::delete_topics_response::DeletableTopicResult;
use klamm_wire::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use klamm_wire::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use klamm_wire::messages::{self as m, ApiKey, BrokerId, TopicName};
use klamm_wire::protocol::Request;
use klamm_wire::request::{RequestHead, decode, encode_response};
use uuid::Uuid;

use super::produce::PRODUCE_VERSION;

const NODE: BrokerId = BrokerId(1);
const MAX_PARTITIONS: i32 = 100_000;
/// One version of each.
const SERVED: [(ApiKey, i16); 7] = [
    (ApiKey::Produce, PRODUCE_VERSION),
    (ApiKey::ApiVersions, 0),
    (ApiKey::Metadata, 12),
    (ApiKey::ListOffsets, 7),
    (ApiKey::CreateTopics, 7),
    (ApiKey::DeleteTopics, 5),
    (ApiKey::InitProducerId, 4),
];

pub struct Topic {
    name: TopicName,
    pub id: Uuid,
    ends: Vec<AtomicI64>,
}

impl Topic {
    /// Returns the first record's offset.
    pub fn append(&self, partition: i32, record_count: i32) -> Result<i64> {
        Ok(self.end(partition)?.fetch_add(record_count.into(), Relaxed))
    }

    fn end(&self, partition: i32) -> Result<&AtomicI64> {
        let end = self.ends.get(partition as usize);
        end.with_context(|| format!("topic {:?} has no partition {partition}", self.name))
    }
}

pub struct Topics {
    address: SocketAddr,
    all: Mutex<Vec<Arc<Topic>>>,
    next_producer_id: AtomicI64,
}

impl Topics {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, all: Mutex::default(), next_producer_id: AtomicI64::new(0) }
    }

    pub fn with_id(&self, id: Uuid) -> Result<Arc<Topic>> {
        let found = self.lock().iter().find(|topic| topic.id == id).cloned();
        found.with_context(|| format!("no topic has the id {id}"))
    }

    /// The reply to any request but Produce.
    pub fn answer(&self, head: &RequestHead, body: Bytes) -> Result<Bytes> {
        let served = SERVED
            .iter()
            .find(|&&(api, version)| (api as i16, version) == (head.api_key, head.version));
        match served.map(|(api, _)| api) {
            Some(ApiKey::ApiVersions) => {
                respond(head, body, |_: m::ApiVersionsRequest| Ok(versions()))
            }
            Some(ApiKey::Metadata) => respond(head, body, |request| Ok(self.describe(request))),
            Some(ApiKey::ListOffsets) => respond(head, body, |request| self.list_offsets(request)),
            Some(ApiKey::CreateTopics) => respond(head, body, |request| self.create(request)),
            Some(ApiKey::DeleteTopics) => respond(head, body, |request| Ok(self.delete(request))),
            Some(ApiKey::InitProducerId) => respond(head, body, |_: m::InitProducerIdRequest| {
                let id = self.next_producer_id.fetch_add(1, Relaxed);
                Ok(m::InitProducerIdResponse::default().with_producer_id(id.into()))
            }),
            _ => bail!("version {} of API {} is not served", head.version, head.api_key),
        }
    }

    fn describe(&self, request: m::MetadataRequest) -> m::MetadataResponse {
        let describe = |name: TopicName| {
            let described = MetadataResponseTopic::default().with_name(Some(name.clone()));
            let Some(topic) = self.named(&name) else {
                return described.with_error_code(ErrorCode::UnknownTopicOrPartition.code());
            };
            let partitions = (0..topic.ends.len() as i32).map(|index| {
                MetadataResponsePartition::default()
                    .with_partition_index(index)
                    .with_leader_id(NODE)
            });
            described.with_topic_id(topic.id).with_partitions(partitions.collect())
        };
        let broker = MetadataResponseBroker::default()
            .with_node_id(NODE)
            .with_host(self.address.ip().to_string().into())
            .with_port(self.address.port().into());
        let names = request.topics.into_iter().flatten().filter_map(|topic| topic.name);
        m::MetadataResponse::default()
            .with_brokers(vec![broker])
            .with_controller_id(NODE)
            .with_topics(names.map(describe).collect())
    }

    fn list_offsets(&self, request: m::ListOffsetsRequest) -> Result<m::ListOffsetsResponse> {
        let mut response = m::ListOffsetsResponse::default();
        for asked in request.topics {
            let topic = self.named(&asked.name).context("a listed topic does not exist")?;
            let mut listed = ListOffsetsTopicResponse::default().with_name(asked.name);
            for partition in asked.partitions {
                let end = topic.end(partition.partition_index)?.load(Relaxed);
                listed.partitions.push(
                    ListOffsetsPartitionResponse::default()
                        .with_partition_index(partition.partition_index)
                        .with_offset(if partition.timestamp == LogEdge::End as i64 {
                            end
                        } else {
                            0
                        }),
                );
            }
            response.topics.push(listed);
        }
        Ok(response)
    }

    fn create(&self, request: m::CreateTopicsRequest) -> Result<m::CreateTopicsResponse> {
        let mut response = m::CreateTopicsResponse::default();
        for wanted in request.topics {
            let count = wanted.num_partitions.max(1);
            ensure!(count <= MAX_PARTITIONS, "a topic may have {MAX_PARTITIONS} partitions");
            let result = CreatableTopicResult::default().with_name(wanted.name.clone());
            if self.named(&wanted.name).is_some() {
                response.topics.push(result.with_error_code(ErrorCode::TopicAlreadyExists.code()));
                continue;
            }
            let ends = (0..count).map(|_| AtomicI64::new(0)).collect();
            self.lock().push(Arc::new(Topic { name: wanted.name, id: Uuid::new_v4(), ends }));
            response.topics.push(result);
        }
        Ok(response)
    }

    fn delete(&self, request: m::DeleteTopicsRequest) -> m::DeleteTopicsResponse {
        self.lock().retain(|topic| !request.topic_names.contains(&topic.name));
        let deleted = |name| DeletableTopicResult::default().with_name(Some(name));
        m::DeleteTopicsResponse::default()
            .with_responses(request.topic_names.into_iter().map(deleted).collect())
    }

    fn named(&self, name: &TopicName) -> Option<Arc<Topic>> {
        self.lock().iter().find(|topic| topic.name == *name).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Topic>>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn versions() -> m::ApiVersionsResponse {
    let advertise = |(api, version)| {
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_min_version(version)
            .with_max_version(version)
    };
    m::ApiVersionsResponse::default().with_api_keys(SERVED.map(advertise).into())
}

fn respond<R: Request>(
    head: &RequestHead,
    body: Bytes,
    handler: impl FnOnce(R) -> Result<R::Response>,
) -> Result<Bytes> {
    let response = handler(decode(body, head.version)?)?;
    Ok(encode_response(head.correlation_id, head.version, &response)?)
}
