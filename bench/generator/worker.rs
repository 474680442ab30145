//! What the producers and consumers of one load share on one shard.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::select;
use klamm_client::{Ack, ClientError, Connection};
use klamm_runtime::{Budget, Signal, spawn};
use klamm_wire::batch::Decompressor;

use super::audit::{Ledger, Reading};
use super::packer::Packer;
use super::routes::Routes;
use super::{Plan, Recent, Tally, consumer, producer};

/// More at once could overflow a listener's queue, and a dropped SYN costs a second.
const MAX_OPENING_CONNECTIONS: usize = 32;

pub struct Worker {
    pub plan: Arc<Plan>,
    /// Raised when the plan or the routes have changed.
    pub changed: Signal,
    pub routes: Routes,
    pub packer: RefCell<Packer>,
    pub decompressor: RefCell<Decompressor>,
    /// Scratch space for one reply, by partition.
    pub acks: RefCell<Vec<Option<Ack>>>,
    pub tally: RefCell<Tally>,
    pub recent: RefCell<Recent>,
    pub ledgers: RefCell<Vec<Ledger>>,
    pub readings: RefCell<Vec<Reading>>,
    opening: Budget,
    closing: Signal,
    is_closed: Cell<bool>,
}

impl Worker {
    pub fn new(plan: Arc<Plan>) -> Self {
        let most_partitions = plan.targets.iter().map(|target| target.starts.len()).max();
        Self {
            changed: Signal::default(),
            routes: Routes::new(&plan.targets),
            packer: RefCell::new(Packer::new(&plan.workload, plan.values.clone())),
            decompressor: RefCell::default(),
            acks: RefCell::new(vec![None; most_partitions.unwrap_or(0)]),
            tally: RefCell::default(),
            recent: RefCell::default(),
            ledgers: RefCell::default(),
            readings: RefCell::default(),
            opening: Budget::new(MAX_OPENING_CONNECTIONS),
            closing: Signal::default(),
            is_closed: Cell::new(false),
            plan,
        }
    }

    /// Deals producers to the shards from the first on, and consumers from the last back.
    pub fn spawn_share(self: &Rc<Self>, shard: usize) {
        let plan = &self.plan;
        for index in (shard..plan.workload.all_producers()).step_by(plan.shard_count) {
            spawn(producer::run(self.clone(), index));
        }
        let (subscriptions, members) = plan.readers();
        let consumers = plan.targets.len() * subscriptions * members;
        for index in (plan.shard_count - 1 - shard..consumers).step_by(plan.shard_count) {
            spawn(consumer::run(self.clone(), index / members / subscriptions, index % members));
        }
        let worker = self.clone();
        spawn(async move { worker.until_closed(worker.routes.keep_fresh(&worker)).await });
    }

    pub async fn open(&self, address: &str) -> Result<Connection, ClientError> {
        let _turn = self.opening.reserve(1).await;
        Connection::open(address, self.plan.options()).await
    }

    /// Counts an error that is about to be retried, and asks for fresh routes.
    pub fn count_error(&self, name: String) {
        *self.tally.borrow_mut().errors.entry(name).or_default() += 1;
        self.recent.borrow_mut().errors += 1;
        self.routes.ask_for_refresh();
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.closing.raise();
    }

    /// Runs `work` until it ends or the load is closed.
    pub async fn until_closed(&self, work: impl Future) {
        select(pin!(self.closing.until(|| self.is_closed.get())), pin!(work)).await;
    }
}
