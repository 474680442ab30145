//! The handle through which other threads reach the controller.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use kafka_protocol::ResponseError;
// Unlike the rest of tokio, its channels need no runtime.
use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

use crate::error::{BoxedError, ControllerError, Refusal};
use crate::metadata::{Metadata, Topic};
use crate::rules::{NewTopic, Registration, TopicRef};
use crate::service::{Call, Reply, Service};
use crate::store::{self, Store};

/// Further callers wait for a place.
const MAX_QUEUED_CALLS: usize = 64;

#[derive(Clone, Debug)]
pub struct ControllerOptions {
    /// Created if it is new.
    pub directory: PathBuf,
    pub node_id: i32,
    pub cluster_id: Uuid,
}

/// The answer to a call about several topics.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome<T> {
    /// The metadata holds the call's changes from this version on.
    pub version: u64,
    /// In the order of the call's arguments.
    pub results: Vec<Result<T, Refusal>>,
}

/// The metadata's one writer. Its async methods work on any executor, and whatever they answer is
/// durable and already published. Dropping the last handle is a [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct Controller {
    calls: mpsc::Sender<Call>,
    metadata: watch::Receiver<Arc<Metadata>>,
    thread: Arc<Mutex<Option<ServiceThread>>>,
}

impl Controller {
    /// Blocks until the controller leads and has applied its whole log.
    pub fn start(options: ControllerOptions) -> Result<Self, ControllerError> {
        let node_id = raft_node_id(&options)?;
        let store = Store::open(&options)?;
        Self::spawn(node_id, store).map_err(|cause| ControllerError::Start {
            directory: options.directory,
            cause: cause.to_string(),
        })
    }

    /// Whether a store was completely created in `directory`.
    pub fn exists(directory: &Path) -> bool {
        store::exists(directory)
    }

    /// Refuses what [`start`](Self::start) would refuse: a store that is damaged, in use, or has
    /// another format or other ids. Writes nothing. A directory with no store passes.
    pub fn check(options: &ControllerOptions) -> Result<(), ControllerError> {
        raft_node_id(options)?;
        store::check(options)
    }

    fn spawn(node_id: u64, store: Store) -> Result<Self, BoxedError> {
        let (calls, queued_calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let (stop, stopped) = oneshot::channel();
        let (report_start, started) = std::sync::mpsc::sync_channel(1);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let serve = async move {
            match Service::start(node_id, store).await {
                Ok(service) => {
                    _ = report_start.send(Ok(service.subscribe()));
                    service.run(queued_calls, stopped).await;
                }
                Err(cause) => _ = report_start.send(Err(cause)),
            }
        };
        let builder = thread::Builder::new().name("controller".to_owned());
        let handle = builder.spawn(move || runtime.block_on(serve))?;
        let thread = ServiceThread { running: Some((stop, handle)) };
        Ok(Self { calls, metadata: started.recv()??, thread: Arc::new(Mutex::new(Some(thread))) })
    }

    /// Records a broker's start, with a new epoch for every partition that it leads. Returns the
    /// metadata's version.
    pub async fn register_broker(&self, registration: Registration) -> Result<u64, Refusal> {
        self.call(|reply| Call::RegisterBroker(registration, reply)).await?
    }

    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Outcome<Arc<Topic>> {
        let count = topics.len();
        let outcome = self.call(|reply| Call::CreateTopics { topics, validate_only, reply }).await;
        outcome.unwrap_or_else(|refusal| self.refuse_all(count, refusal))
    }

    pub async fn delete_topics(&self, topics: Vec<TopicRef>) -> Outcome<Arc<Topic>> {
        let count = topics.len();
        let outcome = self.call(|reply| Call::DeleteTopics(topics, reply)).await;
        outcome.unwrap_or_else(|refusal| self.refuse_all(count, refusal))
    }

    /// A block of ids that is never handed out again.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.call(Call::AllocateProducerIds).await?
    }

    pub fn subscribe(&self) -> MetadataWatch {
        let mut receiver = self.metadata.clone();
        receiver.mark_unchanged();
        MetadataWatch { receiver }
    }

    /// Blocks until the call in progress is answered and the store is closed. Queued and later
    /// calls, through any handle, are refused.
    pub fn shutdown(self) {
        // Holding the lock meanwhile makes a second caller wait too.
        *self.thread.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    async fn call<T>(&self, call: impl FnOnce(Reply<T>) -> Call) -> Result<T, Refusal> {
        let stopped = || Refusal::new(ResponseError::NotController, "The controller has stopped.");
        let (reply, answer) = oneshot::channel();
        self.calls.send(call(reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())
    }

    fn refuse_all<T: Clone>(&self, count: usize, refusal: Refusal) -> Outcome<T> {
        Outcome { version: self.metadata.borrow().version(), results: vec![Err(refusal); count] }
    }
}

fn raft_node_id(options: &ControllerOptions) -> Result<u64, ControllerError> {
    u64::try_from(options.node_id).map_err(|_| ControllerError::NegativeNodeId(options.node_id))
}

/// Stops the thread and waits for it when dropped.
struct ServiceThread {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Drop for ServiceThread {
    fn drop(&mut self) {
        if let Some((stop, handle)) = self.running.take() {
            drop(stop);
            // A panic there has already been printed.
            _ = handle.join();
        }
    }
}

/// Follows the metadata. A slow reader skips versions, and never holds the controller up.
#[derive(Clone)]
pub struct MetadataWatch {
    receiver: watch::Receiver<Arc<Metadata>>,
}

impl MetadataWatch {
    pub fn current(&self) -> Arc<Metadata> {
        self.receiver.borrow().clone()
    }

    /// The latest snapshot, once there is one newer than this method last returned (at first, than
    /// when the watch was made). `None` once the controller has shut down. Safe to cancel.
    pub async fn changed(&mut self) -> Option<Arc<Metadata>> {
        self.receiver.changed().await.ok()?;
        Some(self.receiver.borrow_and_update().clone())
    }
}
