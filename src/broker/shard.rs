//! One shard's state, and how it asks the others for work.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::{Either, join_all};
use futures::lock::Mutex;
use klamm_cluster::Registration;
use klamm_runtime::time::{sleep, unix_ms};
use klamm_runtime::{Budget, Signal, spawn, yield_now};
use klamm_storage::{LogId, StorageError, Store, TICK};
use klamm_wire::ErrorCode;
use klamm_wire::batch::Validator;
use rustc_hash::FxHashMap;
use uuid::Uuid;

use crate::memory::Memory;
use crate::node::Node;
use crate::partition::Partition;
use crate::topics::Topics;

const MAX_EXPIRY_INTERVAL_MS: i64 = 60_000;

pub struct Shard {
    pub index: usize,
    pub node: Arc<Node>,
    /// One for each of the node's directories that is online.
    pub stores: RefCell<FxHashMap<Uuid, Rc<Store>>>,
    /// The partitions that this shard owns.
    pub partitions: RefCell<FxHashMap<LogId, Partition>>,
    pub topics: RefCell<Topics>,
    pub memory: Memory,
    pub reply_files: Budget,
    pub validator: RefCell<Validator>,
    pub unused_producer_ids: Mutex<Range<i64>>,
    /// On the first shard: the metadata version that every shard serves.
    pub published_version: Cell<u64>,
    pub published: Signal,
}

thread_local! {
    static CURRENT: OnceCell<Rc<Shard>> = const { OnceCell::new() };
}

impl Shard {
    /// Makes the calling thread shard number `index`.
    pub fn install(index: usize, node: Arc<Node>, stores: Vec<(Uuid, Rc<Store>)>) {
        let shard = Rc::new(Self {
            index,
            memory: Memory::new(node.config.shard_memory_bytes),
            reply_files: Budget::new(node.max_reply_files),
            node,
            stores: RefCell::new(stores.iter().cloned().collect()),
            partitions: RefCell::default(),
            topics: RefCell::default(),
            validator: RefCell::default(),
            unused_producer_ids: Mutex::new(0..0),
            published_version: Cell::new(0),
            published: Signal::default(),
        });
        for (directory, store) in stores {
            store.tasks().into_iter().for_each(spawn);
            spawn(shard.clone().watch_for_failure(directory, store));
        }
        spawn(shard.clone().tick_stores());
        spawn(shard.clone().expire_producers());
        CURRENT.with(|current| {
            current.get_or_init(|| shard);
        });
    }

    pub fn current() -> Rc<Self> {
        CURRENT.with(|current| current.get().expect("installed before any request").clone())
    }

    /// Fails if the partition was deleted after the request was routed here.
    pub fn partition(&self, log: LogId) -> Result<Partition, ErrorCode> {
        self.partitions.borrow().get(&log).cloned().ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Calls `start` on a shard now, and awaits its future there. One shard's calls start in order.
    pub fn on<S, F>(
        self: &Rc<Self>,
        index: usize,
        start: S,
    ) -> impl Future<Output = F::Output> + use<S, F>
    where
        S: FnOnce(Rc<Self>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        if index == self.index {
            Either::Left(start(self.clone()))
        } else {
            Either::Right(self.node.shards[index].call(move || start(Self::current())))
        }
    }

    pub async fn on_all<S, F>(self: &Rc<Self>, start: S) -> Vec<F::Output>
    where
        S: FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        join_all((0..self.node.shards.len()).map(|index| self.on(index, start.clone()))).await
    }

    /// Answers each question on the shard that owns its partition, with one message to each shard.
    pub async fn ask_owners<Q, A, F>(
        self: &Rc<Self>,
        questions: impl IntoIterator<Item = Result<(LogId, Q), ErrorCode>>,
        answer: fn(Partition, Q) -> F,
    ) -> Vec<Result<A, ErrorCode>>
    where
        Q: Send + 'static,
        A: Send + 'static,
        F: Future<Output = Result<A, ErrorCode>> + 'static,
    {
        let mut answers = Vec::new();
        let mut by_shard = ByShard::default();
        for (place, question) in questions.into_iter().enumerate() {
            let sent = question
                .map(|(log, question)| by_shard.push(self.owner(log), (place, log, question)));
            answers.push(Err(sent.err().unwrap_or(ErrorCode::UnknownServerError)));
        }
        let calls = by_shard.into_iter().map(|(index, questions)| {
            self.on(index, move |shard| {
                join_all(questions.into_iter().map(|(place, log, question)| {
                    let partition = shard.partition(log);
                    async move { (place, async { answer(partition?, question).await }.await) }
                }))
            })
        });
        for (place, answer) in join_all(calls).await.into_iter().flatten() {
            answers[place] = answer;
        }
        answers
    }

    pub fn owner(&self, log: LogId) -> usize {
        log.shard(self.node.shards.len())
    }

    pub fn online_stores(&self) -> Vec<Rc<Store>> {
        self.stores.borrow().values().cloned().collect()
    }

    async fn tick_stores(self: Rc<Self>) {
        loop {
            sleep(TICK).await;
            self.stores.borrow().values().for_each(|store| store.tick());
        }
    }

    async fn expire_producers(self: Rc<Self>) {
        let lifetime_ms = self.node.config.producer_id_expiration_ms;
        let interval_ms = lifetime_ms.clamp(1000, MAX_EXPIRY_INTERVAL_MS);
        loop {
            sleep(std::time::Duration::from_millis(interval_ms as u64)).await;
            let partitions: Vec<_> = self.partitions.borrow().values().cloned().collect();
            for some in partitions.chunks(64) {
                let seen_before_ms = unix_ms().saturating_sub(lifetime_ms);
                some.iter().for_each(|partition| partition.log.expire_producers(seen_before_ms));
                yield_now().await;
            }
        }
    }

    /// A disk that fails one shard is not trusted by any.
    async fn watch_for_failure(self: Rc<Self>, directory: Uuid, store: Rc<Store>) {
        let error = store.failed().await;
        if matches!(error, StorageError::Closed) {
            return;
        }
        for remote in &self.node.shards {
            let error = error.clone();
            remote.post(move || Self::current().take_offline(directory, error));
        }
    }

    /// Keeps the controller from placing new partitions there.
    async fn withdraw_offline_directories(self: Rc<Self>) {
        let directories = self.stores.borrow().keys().copied().collect();
        let registration = Registration { directories, ..self.node.registration.clone() };
        if let Err(refusal) = self.node.controller.register_broker(registration).await {
            tracing::error!("the controller was not told of an offline directory: {refusal}");
        }
    }

    fn take_offline(&self, directory: Uuid, error: StorageError) {
        let Some(store) = self.stores.borrow_mut().remove(&directory) else { return };
        store.fail(error.clone());
        if self.index != 0 {
            return;
        }
        if self.stores.borrow().is_empty() {
            (self.node.on_failure)(format!("no log directory is left: {error}"));
        } else if let Some(failed) = self.node.directories.iter().find(|at| at.id == directory) {
            tracing::error!("the log directory {:?} is offline: {error}", failed.path);
            spawn(Self::current().withdraw_offline_directories());
        }
    }
}

/// Items sorted by the shard that must handle them, each shard's in the order they came.
pub struct ByShard<T>(Vec<(usize, Vec<T>)>);

impl<T> Default for ByShard<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByShard<T> {
    pub fn push(&mut self, shard: usize, item: T) {
        match self.0.binary_search_by_key(&shard, |(index, _)| *index) {
            Ok(found) => self.0[found].1.push(item),
            Err(place) => self.0.insert(place, (shard, vec![item])),
        }
    }
}

impl<T> IntoIterator for ByShard<T> {
    type Item = (usize, Vec<T>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
