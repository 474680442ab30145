//! A shard's view of the metadata: each topic with its settings resolved, and where its logs are.

use std::rc::Rc;
use std::sync::Arc;

use klamm_cluster::{Changes, Metadata, Replica, Topic};
use klamm_config::{Compression, TopicConfig, TopicDefaults};
use klamm_storage::{LogId, RollPolicy};
use klamm_wire::ErrorCode;
use klamm_wire::batch::{Codec, Rules};
use klamm_wire::protocol::StrBytes;
use rustc_hash::FxHashMap;
use uuid::Uuid;

use crate::shard::Shard;

/// What a client sends when it does not know the leader's epoch.
pub const NO_EPOCH: i32 = -1;

/// Topics that only a broker's coordinators write.
pub fn is_internal(name: &str) -> bool {
    ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&name)
}

#[derive(Default)]
pub struct Topics {
    pub metadata: Arc<Metadata>,
    by_name: FxHashMap<Box<str>, Rc<TopicView>>,
    by_id: FxHashMap<Uuid, Rc<TopicView>>,
}

pub struct TopicView {
    pub topic: Arc<Topic>,
    /// For replies, which then need not keep the request's frame alive.
    pub name: StrBytes,
    pub rules: Rules,
    config: TopicConfig,
}

/// Where a partition's requests go.
#[derive(Clone, Copy)]
pub struct Route {
    pub log: LogId,
    pub leader_epoch: i32,
}

impl Topics {
    pub fn update(&mut self, metadata: Arc<Metadata>, changes: &Changes, defaults: &TopicDefaults) {
        for topic in &changes.removed {
            self.by_name.remove(topic.name.as_str());
            self.by_id.remove(&topic.id);
        }
        for topic in &changes.updated {
            let view = Rc::new(TopicView::new(topic.clone(), defaults.resolve(&topic.configs)));
            self.by_name.insert(topic.name.as_str().into(), view.clone());
            self.by_id.insert(topic.id, view);
        }
        self.metadata = metadata;
    }

    pub fn named(&self, name: &str) -> Result<&Rc<TopicView>, ErrorCode> {
        self.by_name.get(name).ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    /// Newer versions of some requests give the topic's id in place of its name.
    pub fn find(&self, by_id: bool, name: &str, id: Uuid) -> Result<&Rc<TopicView>, ErrorCode> {
        if by_id { self.by_id.get(&id).ok_or(ErrorCode::UnknownTopicId) } else { self.named(name) }
    }
}

impl TopicView {
    fn new(topic: Arc<Topic>, config: TopicConfig) -> Self {
        let rules = Rules {
            max_batch_bytes: config.max_message_bytes,
            max_decompressed_bytes: config.max_decompressed_bytes,
            log_append_time: config.log_append_time,
            timestamp_before_max_ms: config.timestamp_before_max_ms,
            timestamp_after_max_ms: config.timestamp_after_max_ms,
            requires_keys: config.compacted,
            codec: match config.compression {
                Compression::Producer => None,
                Compression::Uncompressed => Some(Codec::None),
                Compression::Gzip => Some(Codec::Gzip),
                Compression::Snappy => Some(Codec::Snappy),
                Compression::Lz4 => Some(Codec::Lz4),
                Compression::Zstd => Some(Codec::Zstd),
            },
        };
        Self { name: topic.name.clone().into(), topic, rules, config }
    }

    pub fn roll_policy(&self, log: LogId) -> RollPolicy {
        let config = &self.config;
        // Consecutive ids land far apart, so a topic's partitions do not all roll at once.
        let scattered = (log.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 1) as i64;
        let jitter_ms = scattered.checked_rem(config.segment_jitter_ms.min(config.segment_ms));
        RollPolicy {
            segment_bytes: config.segment_bytes,
            segment_ms: config.segment_ms - jitter_ms.unwrap_or(0),
            index_bytes: config.segment_index_bytes,
            index_interval_bytes: config.index_interval_bytes,
        }
    }
}

impl Shard {
    /// This broker's copy of a partition.
    pub fn replica_of<'a>(&self, partition: &'a klamm_cluster::Partition) -> Option<&'a Replica> {
        partition.replicas.iter().find(|replica| replica.broker == self.node.config.node_id)
    }

    pub fn is_online(&self, replica: &Replica) -> bool {
        self.stores.borrow().contains_key(&replica.directory)
    }

    /// Checks that this broker leads the partition, in the epoch that the client believes in.
    pub fn route(
        &self,
        topic: &TopicView,
        index: i32,
        client_epoch: i32,
    ) -> Result<Route, ErrorCode> {
        let partition =
            usize::try_from(index).ok().and_then(|index| topic.topic.partitions.get(index));
        let partition = partition.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let leads = partition.leader == self.node.config.node_id;
        let replica = self.replica_of(partition).filter(|_| leads);
        let replica = replica.ok_or(ErrorCode::NotLeaderOrFollower)?;
        match client_epoch {
            _ if !self.is_online(replica) => Err(ErrorCode::KafkaStorageError),
            epoch if epoch > partition.leader_epoch => Err(ErrorCode::UnknownLeaderEpoch),
            epoch if epoch < partition.leader_epoch && epoch != NO_EPOCH => {
                Err(ErrorCode::FencedLeaderEpoch)
            }
            _ => Ok(Route { log: LogId(replica.log_id), leader_epoch: partition.leader_epoch }),
        }
    }

    pub fn route_by_name(
        &self,
        name: &str,
        index: i32,
        client_epoch: i32,
    ) -> Result<Route, ErrorCode> {
        self.route(self.topics.borrow().named(name)?, index, client_epoch)
    }
}
