//! Decides each call against the current metadata. No I/O.

mod create_topics;
mod placement;
#[cfg(test)]
mod tests;
mod topic_name;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use klamm_config::format_uuid;
use uuid::Uuid;

pub(crate) use create_topics::create_topics;
pub use create_topics::{MAX_PARTITIONS_PER_REQUEST, NewTopic};
pub use placement::MAX_PARTITIONS_PER_BROKER;
pub use topic_name::validate_topic_name;

use crate::error::Refusal;
use crate::metadata::{Broker, Endpoint, Metadata, Topic};

/// How many producer ids one allocation hands out.
pub const PRODUCER_ID_BLOCK: i64 = 1_000;

pub(crate) type TopicResults = Vec<Result<Arc<Topic>, Refusal>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: i32,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// The directories that are online.
    pub directories: Vec<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicRef {
    Name(String),
    Id(Uuid),
}

pub(crate) fn register_broker(metadata: &Metadata, registration: Registration) -> Broker {
    let Registration { id, rack, endpoints, directories } = registration;
    let next_log_id = metadata.broker(id).map_or(0, |known| known.next_log_id);
    Broker { id, rack, endpoints, directories, next_log_id }
}

/// A topic that is named twice is already gone the second time.
pub(crate) fn delete_topics(metadata: &Metadata, targets: &[TopicRef]) -> TopicResults {
    let mut deleted = HashSet::new();
    let delete = |target: &TopicRef| {
        let topic = match target {
            TopicRef::Name(name) => metadata.topic(name),
            TopicRef::Id(id) => metadata.topic_by_id(*id),
        };
        topic.filter(|topic| deleted.insert(topic.id)).cloned().ok_or_else(|| unknown(target))
    };
    targets.iter().map(delete).collect()
}

fn unknown(target: &TopicRef) -> Refusal {
    match target {
        // The reply carries the name, which may be too long to repeat in a message.
        TopicRef::Name(_) => {
            Refusal::new(ResponseError::UnknownTopicOrPartition, "No topic has this name.")
        }
        TopicRef::Id(id) => Refusal::new(
            ResponseError::UnknownTopicId,
            format!("No topic has the id {}.", format_uuid(*id)),
        ),
    }
}

pub(crate) fn next_producer_ids(metadata: &Metadata) -> Result<Range<i64>, Refusal> {
    let start = metadata.next_producer_id();
    let end = start.checked_add(PRODUCER_ID_BLOCK).ok_or_else(|| {
        Refusal::new(ResponseError::UnknownServerError, "Every producer id has been handed out.")
    })?;
    Ok(start..end)
}
