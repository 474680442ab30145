//! The Fetch response, encoded around its records so that they are never copied.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::{Encodable, StrBytes};
use smallvec::SmallVec;
use uuid::Uuid;

use crate::request::{LENGTH_PREFIX_BYTES, MAX_RESPONSE_HEAD_BYTES, put_response_head};
use crate::varint;

const FIRST_LOG_START_VERSION: i16 = 5;
const FIRST_SESSION_VERSION: i16 = 7;
const FIRST_READ_REPLICA_VERSION: i16 = 11;
const FIRST_FLEXIBLE_VERSION: i16 = 12;
const FIRST_TOPIC_ID_VERSION: i16 = 13;
pub const FIRST_NODE_ENDPOINTS_VERSION: i16 = 16;

const NODE_ENDPOINTS_TAG: u8 = 0;
const DIVERGING_EPOCH_TAG: u8 = 0;
/// The epoch, its end offset and an empty list of tagged fields.
const DIVERGING_EPOCH_BYTES: u8 = 13;
const CURRENT_LEADER_TAG: u8 = 1;
/// The leader's id, its epoch and an empty list of tagged fields.
const CURRENT_LEADER_BYTES: u8 = 9;
/// Room for the usual fields of the response, of a topic or of a partition.
const LEVEL_BYTES: usize = 48;

/// A Fetch response whose records are of any type: bytes in memory, or a range of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct FetchResponse<R> {
    pub error_code: i16,
    pub session_id: i32,
    pub topics: Vec<FetchedTopic<R>>,
    /// The leaders that partitions point to. Sent from version 16.
    pub node_endpoints: Vec<NodeEndpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FetchedTopic<R> {
    /// Sent before version 13.
    pub name: StrBytes,
    /// Sent from version 13.
    pub id: Uuid,
    pub partitions: Vec<FetchedPartition<R>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FetchedPartition<R> {
    pub index: i32,
    pub error_code: i16,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// For a client whose records differ from the log's: their last common epoch, and its end.
    pub diverging_epoch: Option<(i32, i64)>,
    /// The leader's id and epoch.
    pub current_leader: Option<(i32, i32)>,
    /// The producer id and first offset of each aborted transaction.
    pub aborted: Option<Vec<(i64, i64)>>,
    pub records: R,
}

/// A piece of a frame. The pieces are sent in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Part<R> {
    Bytes(Bytes),
    Records(R),
}

impl<R> FetchResponse<R> {
    /// Encodes the whole frame, with its length prefix, for a version from 4 to 18. Fields that the
    /// version lacks are left out, and no part is empty.
    ///
    /// The caller's budget for records must keep the frame under 2 GiB.
    pub fn encode(
        self,
        correlation_id: i32,
        version: i16,
        len_of: impl Fn(&R) -> usize,
    ) -> Vec<Part<R>> {
        let topic_bytes =
            |topic: &FetchedTopic<R>| topic.name.len() + LEVEL_BYTES * (1 + topic.partitions.len());
        let body_bytes = LEVEL_BYTES + self.topics.iter().map(topic_bytes).sum::<usize>();
        let mut frame = Frame {
            version,
            fields: Vec::with_capacity(MAX_RESPONSE_HEAD_BYTES + body_bytes),
            records: SmallVec::new(),
            records_bytes: 0,
        };
        let flexible = frame.is_flexible();
        put_response_head(&mut frame.fields, 0, correlation_id, flexible);
        let throttle_time_ms = 0;
        frame.fields.put_i32(throttle_time_ms);
        if version >= FIRST_SESSION_VERSION {
            frame.fields.put_i16(self.error_code);
            frame.fields.put_i32(self.session_id);
        }
        frame.put_length(Some(self.topics.len()));
        for topic in self.topics {
            frame.put_topic(topic, &len_of);
        }
        frame.put_response_tags(&self.node_endpoints);
        frame.into_parts()
    }
}

struct Frame<R> {
    version: i16,
    /// Everything but the records.
    fields: Vec<u8>,
    /// The records, each with the position in `fields` where it belongs.
    records: SmallVec<[(usize, R); 4]>,
    records_bytes: usize,
}

impl<R> Frame<R> {
    fn is_flexible(&self) -> bool {
        self.version >= FIRST_FLEXIBLE_VERSION
    }

    fn put_topic(&mut self, topic: FetchedTopic<R>, len_of: impl Fn(&R) -> usize) {
        if self.version >= FIRST_TOPIC_ID_VERSION {
            self.fields.put_slice(topic.id.as_bytes());
        } else {
            if self.is_flexible() {
                self.put_length(Some(topic.name.len()));
            } else {
                self.fields.put_i16(topic.name.len() as i16);
            }
            self.fields.put_slice(topic.name.as_bytes());
        }
        self.put_length(Some(topic.partitions.len()));
        for partition in topic.partitions {
            let records_bytes = len_of(&partition.records);
            self.put_partition(partition, records_bytes);
        }
        self.put_no_tags();
    }

    fn put_partition(&mut self, partition: FetchedPartition<R>, records_bytes: usize) {
        self.fields.put_i32(partition.index);
        self.fields.put_i16(partition.error_code);
        self.fields.put_i64(partition.high_watermark);
        self.fields.put_i64(partition.last_stable_offset);
        if self.version >= FIRST_LOG_START_VERSION {
            self.fields.put_i64(partition.log_start_offset);
        }
        self.put_length(partition.aborted.as_ref().map(Vec::len));
        for (producer_id, first_offset) in partition.aborted.into_iter().flatten() {
            self.fields.put_i64(producer_id);
            self.fields.put_i64(first_offset);
            self.put_no_tags();
        }
        if self.version >= FIRST_READ_REPLICA_VERSION {
            let preferred_read_replica = -1;
            self.fields.put_i32(preferred_read_replica);
        }
        self.put_length(Some(records_bytes));
        if records_bytes > 0 {
            self.records.push((self.fields.len(), partition.records));
            self.records_bytes += records_bytes;
        }
        if self.is_flexible() {
            self.put_partition_tags(partition.diverging_epoch, partition.current_leader);
        }
    }

    fn put_response_tags(&mut self, endpoints: &[NodeEndpoint]) {
        if endpoints.is_empty() || self.version < FIRST_NODE_ENDPOINTS_VERSION {
            return self.put_no_tags();
        }
        let mut field = Vec::new();
        varint::put_unsigned(&mut field, endpoints.len() as u64 + 1);
        for endpoint in endpoints {
            endpoint.encode(&mut field, self.version).expect("this version has every field");
        }
        let tag_count = 1;
        self.fields.put_slice(&[tag_count, NODE_ENDPOINTS_TAG]);
        varint::put_unsigned(&mut self.fields, field.len() as u64);
        self.fields.put_slice(&field);
    }

    fn put_partition_tags(&mut self, diverging: Option<(i32, i64)>, leader: Option<(i32, i32)>) {
        self.fields.put_u8(u8::from(diverging.is_some()) + u8::from(leader.is_some()));
        if let Some((epoch, end_offset)) = diverging {
            self.fields.put_slice(&[DIVERGING_EPOCH_TAG, DIVERGING_EPOCH_BYTES]);
            self.fields.put_i32(epoch);
            self.fields.put_i64(end_offset);
            self.put_no_tags();
        }
        if let Some((id, epoch)) = leader {
            self.fields.put_slice(&[CURRENT_LEADER_TAG, CURRENT_LEADER_BYTES]);
            self.fields.put_i32(id);
            self.fields.put_i32(epoch);
            self.put_no_tags();
        }
    }

    /// The length of an array or a byte string, or null.
    fn put_length(&mut self, length: Option<usize>) {
        if self.is_flexible() {
            varint::put_unsigned(&mut self.fields, length.map_or(0, |length| length as u64 + 1));
        } else {
            self.fields.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    fn put_no_tags(&mut self) {
        if self.is_flexible() {
            self.fields.put_u8(0);
        }
    }

    fn into_parts(mut self) -> Vec<Part<R>> {
        let length = self.fields.len() - LENGTH_PREFIX_BYTES + self.records_bytes;
        self.fields[..LENGTH_PREFIX_BYTES].copy_from_slice(&(length as i32).to_be_bytes());
        let mut fields = Bytes::from(self.fields);
        let mut parts = Vec::with_capacity(2 * self.records.len() + 1);
        let mut taken = 0;
        for (position, records) in self.records {
            parts.push(Part::Bytes(fields.split_to(position - taken)));
            parts.push(Part::Records(records));
            taken = position;
        }
        if !fields.is_empty() {
            parts.push(Part::Bytes(fields));
        }
        parts
    }
}
