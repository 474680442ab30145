//! Applies committed entries and publishes the result. The state lives in memory: a start loads
//! the stored snapshot and replays the log after it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::{Stream, TryStreamExt};
use openraft::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use tokio::sync::watch;

use crate::change::Change;
use crate::metadata::{Image, Metadata};
use crate::raft::{LogId, Membership, Snapshot, SnapshotMeta, Types};
use crate::store::{Store, codec};

// Replay costs are stated as the size of a snapshot that takes about as long to load.
const ENTRY_COST_BYTES: u64 = 256;
const NEW_EPOCH_COST_BYTES: u64 = 16;
const MIN_COST_FOR_SNAPSHOT_BYTES: u64 = 128 * 1024;

/// What a start would have to replay on top of the stored snapshot.
#[derive(Default)]
pub(crate) struct Backlog {
    cost_bytes: AtomicU64,
    snapshot_bytes: AtomicU64,
}

impl Backlog {
    /// Waiting until the replay costs as much as the snapshot keeps both a start and the total
    /// written proportional to the metadata's size.
    pub(crate) fn deserves_snapshot(&self) -> bool {
        let threshold_bytes = self.snapshot_bytes.load(Relaxed).max(MIN_COST_FOR_SNAPSHOT_BYTES);
        self.cost_bytes.load(Relaxed) >= threshold_bytes
    }

    fn add(&self, cost_bytes: u64) {
        self.cost_bytes.fetch_add(cost_bytes, Relaxed);
    }

    fn restart_from(&self, snapshot: &[u8]) {
        self.cost_bytes.store(0, Relaxed);
        self.snapshot_bytes.store(snapshot.len() as u64, Relaxed);
    }
}

/// A clone is frozen at its moment, and so serves as the snapshot builder.
#[derive(Clone)]
pub(crate) struct StateMachine {
    store: Store,
    applied: SnapshotMeta,
    metadata: Metadata,
    pub(crate) published: watch::Sender<Arc<Metadata>>,
    pub(crate) backlog: Arc<Backlog>,
}

impl StateMachine {
    pub(crate) fn load(store: Store) -> io::Result<Self> {
        let mut machine = Self {
            store,
            applied: SnapshotMeta::default(),
            metadata: Metadata::default(),
            published: watch::Sender::default(),
            backlog: Arc::default(),
        };
        if let Some(stored) = machine.store.read_snapshot()? {
            machine.restore(&stored)?;
        }
        Ok(machine)
    }

    fn restore(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        self.metadata = codec::decode::<Image>(&snapshot.snapshot)?.into_metadata();
        self.applied = snapshot.meta.clone();
        self.backlog.restart_from(&snapshot.snapshot);
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        self.published.send_replace(Arc::new(self.metadata.clone()));
    }

    fn replay_cost_bytes(&self, change: &Change) -> io::Result<u64> {
        let new_epochs = match change {
            Change::RegisterBroker(broker) => self.metadata.replicas_on(broker.id) as u64,
            _ => 0,
        };
        Ok(codec::encoded_bytes(change)? + new_epochs * NEW_EPOCH_COST_BYTES)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(change) => {
                    self.backlog.add(self.replay_cost_bytes(&change)?);
                    self.metadata.apply(change);
                }
                EntryPayload::Membership(members) => {
                    self.applied.last_membership = Membership::new(Some(entry.log_id), members);
                }
            }
            self.backlog.add(ENTRY_COST_BYTES);
            self.applied.last_log_id = Some(entry.log_id);
            self.metadata.set_version(entry.log_id.index);
            responders.extend(responder);
        }
        // Whoever gets an answer finds its change in the current snapshot.
        self.publish();
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: Vec<u8>) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: data };
        // Restoring checks the data, which must not replace a good snapshot unchecked.
        self.restore(&snapshot)?;
        self.store.save_snapshot(&snapshot)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.store.read_snapshot()
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let data = codec::encode(&Image::from(&self.metadata))?;
        let snapshot = Snapshot { meta: self.applied.clone(), snapshot: data };
        self.store.save_snapshot(&snapshot)?;
        self.backlog.restart_from(&snapshot.snapshot);
        Ok(snapshot)
    }
}
