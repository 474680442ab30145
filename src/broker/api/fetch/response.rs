//! Builds a Fetch response.

use klamm_runtime::Reservation;
use klamm_storage::{Piece, Records};
use klamm_wire::ErrorCode;
use klamm_wire::fetch::{
    FIRST_NODE_ENDPOINTS_VERSION, FetchResponse, FetchedPartition, FetchedTopic, Part,
};
use klamm_wire::messages::FetchRequest;
use klamm_wire::messages::fetch_response::NodeEndpoint;
use klamm_wire::request::RequestHead;

use super::Asker;
use super::interest::Key;
use super::survey::Sighting;
use crate::api::{READ_COMMITTED, Reply, text};
use crate::shard::Shard;

const FIRST_STORAGE_ERROR_VERSION: i16 = 6;

pub struct Response<'a> {
    shard: &'a Shard,
    listener: &'a str,
    head: &'a RequestHead,
    asker: Asker,
    body: FetchResponse<Records>,
}

impl<'a> Response<'a> {
    pub fn new(shard: &'a Shard, listener: &'a str, head: &'a RequestHead, asker: Asker) -> Self {
        let (topics, node_endpoints) = Default::default();
        let body = FetchResponse { error_code: 0, session_id: 0, topics, node_endpoints };
        Self { shard, listener, head, asker, body }
    }

    /// Older clients look for the error on each partition.
    pub fn refuse_whole(mut self, error: ErrorCode, request: &FetchRequest) -> Reply {
        self.body.error_code = error.code();
        for topic in request.topics.iter().filter(|_| !self.asker.by_id) {
            let partitions =
                topic.partitions.iter().map(|asked| failed(asked.partition, error, true));
            let (name, id) = (topic.topic.0.clone(), topic.topic_id);
            self.body.topics.push(FetchedTopic { name, id, partitions: partitions.collect() });
        }
        self.finish(request.session_id, None)
    }

    pub fn describe(
        &mut self,
        key: &Key,
        sighting: Result<Sighting, ErrorCode>,
    ) -> FetchedPartition<Records> {
        match sighting {
            Ok(Sighting { marks, diverging, records, .. }) => FetchedPartition {
                index: key.index,
                error_code: 0,
                high_watermark: marks.end.0,
                // With no transactions, all that is committed is stable.
                last_stable_offset: marks.end.0,
                log_start_offset: marks.start.0,
                diverging_epoch: diverging.map(|(epoch, end)| (epoch, end.0)),
                current_leader: None,
                aborted: (self.asker.isolation_level == READ_COMMITTED && diverging.is_none())
                    .then(Vec::new),
                records: records.unwrap_or_default(),
            },
            Err(ErrorCode::KafkaStorageError)
                if self.head.version < FIRST_STORAGE_ERROR_VERSION =>
            {
                failed(key.index, ErrorCode::NotLeaderOrFollower, false)
            }
            Err(error @ (ErrorCode::FencedLeaderEpoch | ErrorCode::NotLeaderOrFollower)) => {
                FetchedPartition {
                    current_leader: self.point_to_leader(key),
                    ..failed(key.index, error, false)
                }
            }
            Err(error @ (ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId)) => {
                failed(key.index, error, true)
            }
            Err(error) => failed(key.index, error, false),
        }
    }

    /// Spares a client that had the wrong leader or epoch a Metadata request.
    fn point_to_leader(&mut self, key: &Key) -> Option<(i32, i32)> {
        if self.head.version < FIRST_NODE_ENDPOINTS_VERSION {
            return None;
        }
        let metadata = &self.shard.topics.borrow().metadata;
        let partition = metadata.topic_by_id(key.topic_id)?.partitions.get(key.index as usize)?;
        let leader = metadata.broker(partition.leader)?;
        let endpoint = leader.endpoint(self.listener)?;
        let is_listed = self.body.node_endpoints.iter().any(|known| *known.node_id == leader.id);
        // A follower has the cluster's metadata.
        if !is_listed && !self.asker.is_follower {
            let described = NodeEndpoint::default()
                .with_node_id(leader.id.into())
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(leader.rack.as_deref().map(text));
            self.body.node_endpoints.push(described);
        }
        Some((leader.id, partition.leader_epoch))
    }

    pub fn add(&mut self, key: &Key, partition: FetchedPartition<Records>) {
        let Key { topic_name: name, topic_id: id, .. } = key;
        let is_same = |last: &&mut FetchedTopic<_>| {
            last.id == *id && name.as_ref().map_or(last.name.is_empty(), |name| last.name == *name)
        };
        match self.body.topics.last_mut().filter(is_same) {
            Some(last) => last.partitions.push(partition),
            None => self.body.topics.push(FetchedTopic {
                name: name.clone().unwrap_or_default(),
                id: *id,
                partitions: vec![partition],
            }),
        }
    }

    pub fn finish(mut self, session_id: i32, files: Option<Reservation>) -> Reply {
        self.body.session_id = session_id;
        let RequestHead { correlation_id, version, .. } = *self.head;
        let parts = self.body.encode(correlation_id, version, |records| records.len_bytes);
        let mut pieces = Vec::with_capacity(parts.len());
        for part in parts {
            match part {
                Part::Bytes(bytes) => pieces.push(Piece::Memory(bytes)),
                Part::Records(records) => pieces.extend(records.pieces),
            }
        }
        Reply { pieces, _files: files }
    }
}

/// Kafka lists no aborted transactions, instead of null, where it never got as far as a log.
fn failed(index: i32, error: ErrorCode, before_the_log: bool) -> FetchedPartition<Records> {
    FetchedPartition {
        index,
        error_code: error.code(),
        high_watermark: -1,
        last_stable_offset: -1,
        log_start_offset: -1,
        diverging_epoch: None,
        current_leader: None,
        aborted: before_the_log.then(Vec::new),
        records: Records::default(),
    }
}
