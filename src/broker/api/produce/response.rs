//! Collects each partition's result into a Produce response.

use bytes::Bytes;
use indexmap::IndexMap;
use klamm_wire::batch::{NO_TIMESTAMP, Rejection};
use klamm_wire::messages::ProduceResponse;
use klamm_wire::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use klamm_wire::protocol::StrBytes;
use klamm_wire::request::encode_response;
use klamm_wire::{ErrorCode, WireError};
use uuid::Uuid;

use crate::api::message;

pub const UNKNOWN_OFFSET: i64 = -1;

/// A partition's place in the response: its topic's index, and its own.
pub type Place = (usize, usize);

pub struct Stored {
    pub base_offset: i64,
    pub append_time: Option<i64>,
    pub log_start: i64,
}

pub struct Refusal {
    pub rejection: Rejection,
    pub log_start: i64,
}

/// Boxed, since nearly every batch is accepted.
pub type Refused = Box<Refusal>;

pub fn refuse(rejection: impl Into<Rejection>) -> Refused {
    Box::new(Refusal { rejection: rejection.into(), log_start: UNKNOWN_OFFSET })
}

#[derive(Default)]
pub struct Response(Vec<TopicProduceResponse>);

impl Response {
    pub fn add_topic(&mut self, name: StrBytes, id: Uuid, partition_count: usize) {
        let topic = TopicProduceResponse::default().with_name(name.into()).with_topic_id(id);
        self.0.push(topic.with_partition_responses(Vec::with_capacity(partition_count)));
    }

    /// Adds a partition to the last topic.
    pub fn add_partition(&mut self, index: i32) -> Place {
        let topic = self.0.len() - 1;
        let partitions = &mut self.0[topic].partition_responses;
        partitions.push(PartitionProduceResponse::default().with_index(index));
        (topic, partitions.len() - 1)
    }

    pub fn fill_in(&mut self, (topic, partition): Place, result: Result<Stored, Refused>) {
        let response = &mut self.0[topic].partition_responses[partition];
        match result {
            Ok(stored) => {
                response.base_offset = stored.base_offset;
                response.log_append_time_ms = stored.append_time.unwrap_or(NO_TIMESTAMP);
                response.log_start_offset = stored.log_start;
            }
            Err(refusal) => {
                let Refusal { rejection: refused, log_start } = *refusal;
                response.log_start_offset = log_start;
                response.error_code = refused.code.code();
                response.base_offset = UNKNOWN_OFFSET;
                response.error_message = refused.message.as_deref().and_then(message);
                response.record_errors.extend(refused.record_errors.iter().map(
                    |(index, reason)| {
                        BatchIndexAndErrorMessage::default()
                            .with_batch_index(*index)
                            .with_batch_index_error_message(message(reason))
                    },
                ));
            }
        }
    }

    pub fn first_error(&self) -> Option<ErrorCode> {
        let mut partitions = self.0.iter().flat_map(|topic| &topic.partition_responses);
        partitions.find_map(|partition| ErrorCode::try_from_code(partition.error_code))
    }

    pub fn encode(self, correlation_id: i32, version: i16) -> Result<Bytes, WireError> {
        let response = ProduceResponse::default().with_responses(merge_topics(self.0));
        encode_response(correlation_id, version, &response)
    }
}

/// A topic that the request lists twice gets one entry.
fn merge_topics(responses: Vec<TopicProduceResponse>) -> Vec<TopicProduceResponse> {
    if responses.len() < 2 {
        return responses;
    }
    let mut merged = IndexMap::<_, TopicProduceResponse>::new();
    for mut response in responses {
        let partitions = std::mem::take(&mut response.partition_responses);
        let entry = merged.entry((response.name.clone(), response.topic_id)).or_insert(response);
        entry.partition_responses.extend(partitions);
    }
    merged.into_values().collect()
}
