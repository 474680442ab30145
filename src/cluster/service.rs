//! The controller's thread. It serves one call at a time, so nothing changes the metadata between
//! deciding a call and applying it.

use std::error::Error;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::{mpsc, oneshot, watch};

use crate::change::Change;
use crate::controller::Outcome;
use crate::error::{BoxedError, Refusal};
use crate::metadata::{Image, Metadata, Topic};
use crate::raft::{self, Raft};
use crate::rules::{self, NewTopic, Registration, TopicRef, TopicResults};
use crate::state_machine::{Backlog, StateMachine};
use crate::store::{Store, codec};

/// Only configs can make an entry this large: 10,000 topics with the longest names take 3 MB.
const MAX_ENTRY_BYTES: u64 = 16 << 20;

/// With less than this free, the disk counts as full and takes no new topics.
const MIN_FREE_FOR_TOPICS_BYTES: u64 = 1 << 20;

pub(crate) type Reply<T> = oneshot::Sender<T>;

pub(crate) enum Call {
    RegisterBroker(Registration, Reply<Result<u64, Refusal>>),
    CreateTopics { topics: Vec<NewTopic>, validate_only: bool, reply: Reply<Outcome<Arc<Topic>>> },
    DeleteTopics(Vec<TopicRef>, Reply<Outcome<Arc<Topic>>>),
    AllocateProducerIds(Reply<Result<Range<i64>, Refusal>>),
}

pub(crate) struct Service {
    raft: Raft,
    store: Store,
    published: watch::Sender<Arc<Metadata>>,
    backlog: Arc<Backlog>,
}

impl Service {
    pub(crate) async fn start(node_id: u64, store: Store) -> Result<Self, BoxedError> {
        let machine = StateMachine::load(store.clone())?;
        let (published, backlog) = (machine.published.clone(), machine.backlog.clone());
        let raft = raft::start(node_id, store.clone(), machine).await?;
        Ok(Self { raft, store, published, backlog })
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Metadata>> {
        self.published.subscribe()
    }

    /// Serves calls until the sender of `stop` is dropped.
    pub(crate) async fn run(
        self,
        mut calls: mpsc::Receiver<Call>,
        mut stop: oneshot::Receiver<()>,
    ) {
        loop {
            tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(call) = calls.recv() => self.serve(call).await,
            }
            if let Err(error) = self.snapshot_if_due().await {
                tracing::error!("cannot save a snapshot of the metadata: {error}");
            }
        }
        if let Err(error) = self.raft.try_shutdown().await {
            tracing::error!("the controller did not stop cleanly: {error}");
        }
    }

    async fn serve(&self, call: Call) {
        let metadata = self.current();
        // A caller that has stopped waiting needs no answer.
        match call {
            Call::RegisterBroker(registration, reply) => {
                let broker = rules::register_broker(&metadata, registration);
                _ = reply.send(self.commit(Change::RegisterBroker(broker)).await);
            }
            Call::CreateTopics { topics, validate_only, reply } => {
                let results = rules::create_topics(&metadata, topics);
                _ = reply.send(if validate_only {
                    Outcome { version: metadata.version(), results }
                } else {
                    let created = results.iter().flatten().cloned().collect();
                    self.commit_accepted(Change::CreateTopics(created), results).await
                });
            }
            Call::DeleteTopics(targets, reply) => {
                let results = rules::delete_topics(&metadata, &targets);
                let ids = results.iter().flatten().map(|topic| topic.id).collect();
                _ = reply.send(self.commit_accepted(Change::DeleteTopics(ids), results).await);
            }
            Call::AllocateProducerIds(reply) => {
                _ = reply.send(self.allocate_producer_ids(&metadata).await);
            }
        }
    }

    fn current(&self) -> Arc<Metadata> {
        self.published.borrow().clone()
    }

    async fn allocate_producer_ids(&self, metadata: &Metadata) -> Result<Range<i64>, Refusal> {
        let ids = rules::next_producer_ids(metadata)?;
        self.commit(Change::ReserveProducerIds { end: ids.end }).await?;
        Ok(ids)
    }

    /// Commits `change`, which stands for the accepted `results`, unless there are none.
    async fn commit_accepted(
        &self,
        change: Change,
        mut results: TopicResults,
    ) -> Outcome<Arc<Topic>> {
        if results.iter().any(Result::is_ok)
            && let Err(refusal) = self.commit(change).await
        {
            for accepted in results.iter_mut().filter(|result| result.is_ok()) {
                *accepted = Err(refusal.clone());
            }
        }
        Outcome { version: self.current().version(), results }
    }

    /// Returns the version that holds `change`.
    async fn commit(&self, change: Change) -> Result<u64, Refusal> {
        let entry_bytes = codec::encoded_bytes(&change).map_err(storage_failure)?;
        if entry_bytes > MAX_ENTRY_BYTES {
            let message = format!(
                "One request may add {MAX_ENTRY_BYTES} bytes of metadata, and this one adds \
                 {entry_bytes}. Split it, or shorten its configs."
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        // A failed write would stop the raft group for good, so none may meet a full disk.
        if !self.has_room_for(&change, entry_bytes).map_err(storage_failure)? {
            let message = "The disk that holds the metadata is full. Free some space on it.";
            return Err(Refusal::new(ResponseError::KafkaStorageError, message));
        }
        Ok(self.raft.client_write(change).await.map_err(storage_failure)?.log_id.index)
    }

    fn has_room_for(&self, change: &Change, entry_bytes: u64) -> io::Result<bool> {
        let file = self.store.file();
        let room = file.make_room(entry_bytes)?;
        Ok(match change {
            Change::CreateTopics(_) => {
                room.is_ample() && file.free_disk_bytes()? >= MIN_FREE_FOR_TOPICS_BYTES
            }
            _ => room.is_enough(),
        })
    }

    /// The raft group purges its log once the snapshot is stored.
    async fn snapshot_if_due(&self) -> Result<(), BoxedError> {
        if !self.backlog.deserves_snapshot() {
            return Ok(());
        }
        let metadata = self.current();
        let snapshot_bytes = codec::encoded_bytes(&Image::from(&*metadata))?;
        if !self.store.file().make_room(snapshot_bytes)?.is_ample() {
            return Ok(());
        }
        self.raft.trigger().snapshot().await?;
        let is_current = |stored: raft::LogId| stored.index >= metadata.version();
        raft::wait_until(&self.raft, |metrics| metrics.snapshot.is_some_and(is_current)).await
    }
}

fn storage_failure(error: impl Error) -> Refusal {
    tracing::error!("cannot write the metadata: {error}");
    let message =
        "The metadata cannot be written. See the broker's log, repair the disk and restart.";
    Refusal::new(ResponseError::KafkaStorageError, message)
}
