//! Producers and consumers on shards. A [`Load`] is one workload's share of every shard.

mod accumulator;
mod audit;
mod consumer;
mod link;
mod packer;
mod partitioner;
mod payload;
mod plan;
mod producer;
mod routes;
mod schedule;
mod stamp;
mod tally;
mod worker;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use klamm_runtime::{Shard, spawn};

pub use audit::Integrity;
pub use payload::Values;
pub use plan::{CLIENT_ID, Plan, Target};
pub use tally::{Recent, Tally};
use worker::Worker;

type Job = Box<dyn FnOnce(&Worker) + Send>;

/// Dropping it closes its connections.
pub struct Load {
    pub plan: Arc<Plan>,
    workers: Vec<UnboundedSender<Job>>,
}

impl Load {
    /// Starts producers and consumers, which connect and then wait for the plan.
    pub fn start(plan: Plan, shards: &[Shard]) -> Self {
        let plan = Arc::new(plan);
        let workers = shards.iter().enumerate().map(|(index, shard)| {
            let (sender, mut jobs) = unbounded::<Job>();
            let plan = plan.clone();
            shard.remote().post(move || {
                let worker = Rc::new(Worker::new(plan));
                worker.spawn_share(index);
                spawn(async move {
                    while let Some(job) = jobs.next().await {
                        job(&worker);
                    }
                });
            });
            sender
        });
        Self { workers: workers.collect(), plan }
    }

    /// Has every task look at the plan again.
    pub fn wake(&self) {
        self.ask(|worker| worker.changed.raise());
    }

    /// What has completed since the last call.
    pub fn take_recent(&self) -> Recent {
        let shares = self.ask(|worker| worker.recent.take());
        shares.into_iter().fold(Recent::default(), Recent::merged)
    }

    pub fn has_measured(&self) -> bool {
        self.ask(|worker| worker.tally.borrow().produce.count() > 0).contains(&true)
    }

    /// Stops the consumers and compares what they read with what the producers sent.
    pub fn finish(self) -> (Tally, Integrity) {
        let shares =
            self.ask(|worker| (worker.tally.take(), worker.ledgers.take(), worker.readings.take()));
        let mut tally = Tally::default();
        let (mut ledgers, mut readings) = (Vec::new(), Vec::new());
        for (share, shard_ledgers, shard_readings) in shares {
            tally.add(&share);
            ledgers.extend(shard_ledgers);
            readings.extend(shard_readings);
        }
        (tally, audit::compare(&ledgers, &readings))
    }

    /// Makes the consumers hand in their readings; [`Plan::consuming`] then runs out.
    pub fn close(&self) {
        self.ask(Worker::close);
    }

    fn ask<T: Send + 'static>(&self, question: fn(&Worker) -> T) -> Vec<T> {
        let (answer, answers) = sync_channel(self.workers.len());
        for worker in &self.workers {
            let answer = answer.clone();
            let job = move |worker: &Worker| drop(answer.send(question(worker)));
            worker.unbounded_send(Box::new(job)).expect("shards outlive their loads");
        }
        drop(answer);
        answers.iter().collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.close();
    }
}
