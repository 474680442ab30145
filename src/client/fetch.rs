//! Reads assigned partitions from one broker, in a fetch session.

use std::time::Duration;

use bytes::Bytes;
use klamm_wire::batch::{self, BatchError, BatchHeader};
use klamm_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_wire::messages::{FetchRequest, FetchResponse, TopicName};
use klamm_wire::{ErrorCode, Offset};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use crate::connection::text;
use crate::{ClientError, Connection, Topic};

const FIRST_SESSION_VERSION: i16 = 7;
const FIRST_TOPIC_ID_VERSION: i16 = 13;
const NO_SESSION: i32 = 0;

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    /// How long the broker may wait for records, on top of the connection's timeout.
    pub max_wait: Duration,
    pub response_bytes: i32,
    pub partition_bytes: i32,
}

pub struct Fetcher {
    connection: Connection,
    limits: FetchLimits,
    topics: Vec<AssignedTopic>,
    slots: Vec<Slot>,
    /// The slots whose offset the session does not know yet.
    moved: Vec<usize>,
    session_id: i32,
    session_epoch: i32,
}

struct AssignedTopic {
    name: TopicName,
    id: Uuid,
    slots: FxHashMap<i32, usize>,
}

struct Slot {
    topic: usize,
    partition: i32,
    offset: Offset,
}

/// One partition's share of a response.
#[derive(Debug)]
pub struct Fetched {
    /// What [`Fetcher::assign`] returned.
    pub slot: usize,
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    /// Part of the connection's buffer. See [`batches`].
    pub records: Bytes,
}

impl Fetcher {
    pub fn new(mut connection: Connection, limits: FetchLimits) -> Self {
        connection.extend_timeout(limits.max_wait);
        let (topics, slots, moved) = Default::default();
        Self { connection, limits, topics, slots, moved, session_id: NO_SESSION, session_epoch: 0 }
    }

    /// Adds a partition, and returns its slot: 0 for the first, and so on.
    pub fn assign(&mut self, topic: &Topic, partition: i32, offset: Offset) -> usize {
        let known = self.topics.iter().position(|assigned| assigned.name.as_str() == topic.name);
        let index = known.unwrap_or_else(|| {
            let name = TopicName(text(&topic.name));
            self.topics.push(AssignedTopic { name, id: topic.id, slots: FxHashMap::default() });
            self.topics.len() - 1
        });
        let slot = self.slots.len();
        self.topics[index].slots.insert(partition, slot);
        self.slots.push(Slot { topic: index, partition, offset });
        self.moved.push(slot);
        slot
    }

    /// Sets where the next fetch reads. Only this moves a partition on.
    pub fn seek(&mut self, slot: usize, offset: Offset) {
        if std::mem::replace(&mut self.slots[slot].offset, offset) != offset {
            self.moved.push(slot);
        }
    }

    /// Waits for records. After a failure, or if this future is dropped, make a new fetcher.
    pub async fn fetch(&mut self) -> Result<Vec<Fetched>, ClientError> {
        let version = self.connection.version::<FetchRequest>()?;
        loop {
            let request = self.next_request(version);
            let response = self.connection.call(&request).await?;
            let session_is_gone = matches!(
                ErrorCode::try_from_code(response.error_code),
                Some(ErrorCode::FetchSessionIdNotFound | ErrorCode::InvalidFetchSessionEpoch)
            );
            if session_is_gone && self.session_id != NO_SESSION {
                self.session_id = NO_SESSION;
                continue;
            }
            ClientError::check(response.error_code, None, || "fetch".into())?;
            self.session_id = response.session_id;
            return self.read(response, version);
        }
    }

    fn next_request(&mut self, version: i16) -> FetchRequest {
        if self.session_id == NO_SESSION {
            self.session_epoch = 0;
            self.moved.clear();
            self.moved.extend(0..self.slots.len());
        } else {
            self.session_epoch = self.session_epoch.checked_add(1).unwrap_or(1);
            self.moved.sort_unstable();
            self.moved.dedup();
        }
        let runs = self.moved.chunk_by(|&a, &b| self.slots[a].topic == self.slots[b].topic);
        let topics = runs.map(|run| {
            let topic = &self.topics[self.slots[run[0]].topic];
            let partitions = run.iter().map(|&slot| {
                FetchPartition::default()
                    .with_partition(self.slots[slot].partition)
                    .with_fetch_offset(self.slots[slot].offset.0)
                    .with_partition_max_bytes(self.limits.partition_bytes)
            });
            FetchTopic::default()
                .with_topic(topic.name.clone())
                .with_topic_id(topic.id)
                .with_partitions(partitions.collect())
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(self.limits.max_wait.as_millis().try_into().unwrap_or(i32::MAX))
            .with_min_bytes(1)
            .with_max_bytes(self.limits.response_bytes)
            .with_topics(topics.collect());
        self.moved.clear();
        if version < FIRST_SESSION_VERSION {
            return request;
        }
        request.with_session_id(self.session_id).with_session_epoch(self.session_epoch)
    }

    fn read(&self, response: FetchResponse, version: i16) -> Result<Vec<Fetched>, ClientError> {
        let mut fetched = Vec::new();
        for answered in response.responses {
            let topic = self.topics.iter().find(|topic| match version {
                FIRST_TOPIC_ID_VERSION.. => topic.id == answered.topic_id,
                _ => topic.name == answered.topic,
            });
            for partition in answered.partitions {
                let slot = topic.and_then(|topic| topic.slots.get(&partition.partition_index));
                let unasked = || ClientError::Malformed("it has a partition not asked for".into());
                fetched.push(Fetched {
                    slot: *slot.ok_or_else(unasked)?,
                    error: ErrorCode::try_from_code(partition.error_code),
                    high_watermark: Offset(partition.high_watermark),
                    records: partition.records.unwrap_or_default(),
                });
            }
        }
        Ok(fetched)
    }
}

/// The whole batches in fetched `records`, each with its checksum verified. A broker may cut the
/// last one short; that one is left out. An error is the last item.
pub fn batches(
    mut records: &[u8],
) -> impl Iterator<Item = Result<(BatchHeader, &[u8]), BatchError>> {
    std::iter::from_fn(move || {
        let rest = std::mem::take(&mut records);
        match batch::verify(rest) {
            Ok(header) => {
                let batch;
                (batch, records) = rest.split_at(header.size_bytes);
                Some(Ok((header, batch)))
            }
            Err(BatchError::Truncated { .. }) => None,
            Err(error) => Some(Err(error)),
        }
    })
}
