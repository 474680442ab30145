//! An immutable snapshot of the cluster's metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::change::Change;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub configs: BTreeMap<String, String>,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub leader: i32,
    pub leader_epoch: i32,
    pub replicas: Vec<Replica>,
    pub in_sync: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub broker: i32,
    /// Stays the same when the broker no longer registers that directory.
    pub directory: Uuid,
    /// Never reused on that broker, and consecutive for a topic's replicas there.
    pub log_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: i32,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// The directories that were online when it registered.
    pub directories: Vec<Uuid>,
    pub next_log_id: u64,
}

impl Broker {
    /// Where clients of `listener` reach this broker.
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

/// The difference between two snapshots, by topic id: a re-created name is in both lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub removed: Vec<Arc<Topic>>,
    /// New or changed.
    pub updated: Vec<Arc<Topic>>,
}

/// Cheap to clone: a snapshot shares all that did not change with the one before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    version: u64,
    next_producer_id: i64,
    brokers: OrdMap<i32, Broker>,
    topics_by_id: OrdMap<Uuid, Arc<Topic>>,
    topics_by_name: OrdMap<String, Arc<Topic>>,
    ids_by_collision_key: OrdMap<String, Uuid>,
    /// By broker and directory. No count is zero.
    replica_counts: OrdMap<(i32, Uuid), usize>,
}

/// What a stored snapshot holds. The rest of [`Metadata`] is derived from it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    version: u64,
    next_producer_id: i64,
    brokers: Vec<Broker>,
    topics: Vec<Arc<Topic>>,
}

impl Metadata {
    /// The index of the last log entry applied.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics_by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.topics_by_id.get(&id)
    }

    /// In order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics_by_name.values()
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    /// In order of id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Broker> {
        self.brokers.values()
    }

    /// Skips what the two snapshots share, so its cost follows the size of the change.
    pub fn changes_since(&self, old: &Metadata) -> Changes {
        let mut changes = Changes::default();
        for difference in old.topics_by_id.diff(&self.topics_by_id) {
            match difference {
                DiffItem::Remove(_, topic) => changes.removed.push(topic.clone()),
                DiffItem::Add(_, topic) | DiffItem::Update { new: (_, topic), .. } => {
                    changes.updated.push(topic.clone());
                }
            }
        }
        changes
    }

    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// The topic whose name equals `name` once '.' and '_' count as the same.
    pub(crate) fn colliding_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.ids_by_collision_key.get(&collision_key(name)?)?)
    }

    pub(crate) fn replicas_in(&self, broker: i32, directory: Uuid) -> usize {
        self.replica_counts.get(&(broker, directory)).copied().unwrap_or(0)
    }

    pub(crate) fn replicas_on(&self, broker: i32) -> usize {
        let directories = (broker, Uuid::nil())..=(broker, Uuid::max());
        self.replica_counts.range(directories).map(|(_, count)| count).sum()
    }

    pub(crate) fn set_version(&mut self, version: u64) {
        self.version = version;
    }

    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::RegisterBroker(broker) => {
                self.start_new_epochs(broker.id);
                self.brokers.insert(broker.id, broker);
            }
            Change::CreateTopics(topics) => topics.into_iter().for_each(|new| self.add_topic(new)),
            Change::DeleteTopics(ids) => ids.into_iter().for_each(|id| self.remove_topic(id)),
            Change::ReserveProducerIds { end } => self.next_producer_id = end,
        }
    }

    pub(crate) fn add_topic(&mut self, topic: Arc<Topic>) {
        for replica in topic.replicas() {
            *self.replica_counts.entry((replica.broker, replica.directory)).or_default() += 1;
            if let Some(broker) = self.brokers.get_mut(&replica.broker) {
                broker.next_log_id = broker.next_log_id.max(replica.log_id + 1);
            }
        }
        if let Some(key) = collision_key(&topic.name) {
            self.ids_by_collision_key.insert(key, topic.id);
        }
        self.index_topic(topic);
    }

    fn index_topic(&mut self, topic: Arc<Topic>) {
        self.topics_by_name.insert(topic.name.clone(), topic.clone());
        self.topics_by_id.insert(topic.id, topic);
    }

    fn remove_topic(&mut self, id: Uuid) {
        let Some(topic) = self.topics_by_id.remove(&id) else { return };
        self.topics_by_name.remove(&topic.name);
        if let Some(key) = collision_key(&topic.name) {
            self.ids_by_collision_key.remove(&key);
        }
        for replica in topic.replicas() {
            let place = (replica.broker, replica.directory);
            match self.replica_counts.get_mut(&place) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.replica_counts.remove(&place)),
            }
        }
    }

    fn start_new_epochs(&mut self, leader: i32) {
        for topic in self.topics_by_id.clone().values() {
            if topic.partitions.iter().any(|partition| partition.leader == leader) {
                let mut topic = Topic::clone(topic);
                for partition in topic.partitions.iter_mut().filter(|led| led.leader == leader) {
                    partition.leader_epoch = partition.leader_epoch.saturating_add(1);
                }
                self.index_topic(Arc::new(topic));
            }
        }
    }
}

impl Topic {
    fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.partitions.iter().flat_map(|partition| &partition.replicas)
    }
}

/// Metric names cannot tell '.' from '_'. A name with neither collides with nothing.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

impl From<&Metadata> for Image {
    fn from(metadata: &Metadata) -> Self {
        Self {
            version: metadata.version,
            next_producer_id: metadata.next_producer_id,
            brokers: metadata.brokers().cloned().collect(),
            topics: metadata.topics().cloned().collect(),
        }
    }
}

impl Image {
    pub(crate) fn into_metadata(self) -> Metadata {
        let mut metadata = Metadata {
            version: self.version,
            next_producer_id: self.next_producer_id,
            brokers: self.brokers.into_iter().map(|broker| (broker.id, broker)).collect(),
            ..Metadata::default()
        };
        metadata.apply(Change::CreateTopics(self.topics));
        metadata
    }
}
