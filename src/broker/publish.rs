//! Brings the controller's metadata to every shard. The first shard runs this.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use klamm_cluster::{Changes, Metadata, MetadataWatch, Replica, Topic};
use klamm_runtime::time::timeout;
use klamm_storage::{LogId, Store};
use rustc_hash::FxHashSet;

use crate::partition::Partition;
use crate::shard::Shard;

pub const PUBLISHER: usize = 0;
/// Deletions that run together share their commits and directory flushes.
const CONCURRENT_DELETIONS: usize = 32;
const MAX_PUBLISHING_WAIT: Duration = Duration::from_secs(10);

impl Shard {
    pub async fn follow_controller(self: Rc<Self>, mut watch: MetadataWatch) {
        while let Some(metadata) = watch.changed().await {
            self.publish(metadata).await;
        }
    }

    /// Each step ends on all shards before the next begins. So a re-created topic finds its
    /// directory's name free, and no request is routed to a log that is not open yet.
    pub async fn publish(self: &Rc<Self>, metadata: Arc<Metadata>) {
        let changes = Arc::new(metadata.changes_since(&self.topics.borrow().metadata));
        let version = metadata.version();
        if !changes.removed.is_empty() {
            let changes = changes.clone();
            self.on_all(async move |shard| shard.remove_partitions(&changes).await).await;
        }
        let added = changes.clone();
        self.on_all(async move |shard| shard.open_partitions(&added)).await;
        self.on_all(async move |shard| {
            shard.topics.borrow_mut().update(metadata, &changes, &shard.node.config.topic_defaults);
        })
        .await;
        self.published_version.set(version);
        self.published.raise();
    }

    /// Waits until every shard serves metadata of at least `version`. The change is durable
    /// already, so if a deletion that waits for a full disk holds it up, the client is answered.
    pub async fn await_published(self: &Rc<Self>, version: u64) {
        let published = self.on(PUBLISHER, async move |shard| {
            shard.published.until(|| shard.published_version.get() >= version).await;
        });
        timeout(MAX_PUBLISHING_WAIT, published).await;
    }

    /// Finishes deletions that the controller committed before a crash.
    pub async fn delete_leftovers(&self, metadata: &Metadata) {
        let replicas = metadata.topics().flat_map(|topic| self.owned_replicas(topic));
        let wanted: FxHashSet<_> = replicas.map(|(_, replica)| LogId(replica.log_id)).collect();
        for store in self.online_stores() {
            let leftovers = store.log_ids().into_iter().filter(|log| !wanted.contains(log));
            delete(leftovers.map(|log| (store.clone(), log)).collect()).await;
        }
    }

    fn owned_replicas<'a>(
        &'a self,
        topic: &'a Topic,
    ) -> impl Iterator<Item = (usize, &'a Replica)> {
        let replicas = topic.partitions.iter().map(|partition| self.replica_of(partition));
        (replicas.enumerate())
            .filter_map(|(index, replica)| Some((index, replica?)))
            .filter(|(_, replica)| self.owner(LogId(replica.log_id)) == self.index)
    }

    async fn remove_partitions(&self, changes: &Changes) {
        let replicas = changes.removed.iter().flat_map(|topic| self.owned_replicas(topic));
        let removed = replicas.filter_map(|(_, replica)| {
            let log = LogId(replica.log_id);
            Some((self.partitions.borrow_mut().remove(&log)?.store, log))
        });
        delete(removed.collect()).await;
    }

    fn open_partitions(&self, changes: &Changes) {
        for topic in &changes.updated {
            for (index, replica) in self.owned_replicas(topic) {
                let Some(store) = self.stores.borrow().get(&replica.directory).cloned() else {
                    continue;
                };
                let log = store.open_log(LogId(replica.log_id), format!("{}-{index}", topic.name));
                self.partitions.borrow_mut().insert(log.id(), Partition { store, log });
            }
        }
    }
}

async fn delete(logs: Vec<(Rc<Store>, LogId)>) {
    let delete_one = async |(store, log): (Rc<Store>, LogId)| {
        // This fails only when the store is offline or closing. The next start then deletes it.
        let _ = store.delete(log).await;
    };
    stream::iter(logs).for_each_concurrent(CONCURRENT_DELETIONS, delete_one).await;
}
