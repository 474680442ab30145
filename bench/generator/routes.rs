//! Which broker leads each partition, refreshed whenever a producer or consumer meets an error.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use klamm_client::{Client, ClientError, Options, Topic};
use klamm_runtime::{Signal, time};

use super::Target;
use super::worker::Worker;

/// The pause before anything is tried again. It bounds how exactly a failover is timed.
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Short, so that a broker that hangs is soon passed over for another.
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Routes {
    /// Only ever appended to, so an index names a broker for good.
    addresses: RefCell<Vec<String>>,
    /// By topic and partition. A partition without a leader keeps its last one.
    leaders: RefCell<Vec<Vec<usize>>>,
    generation: Cell<u64>,
    is_stale: Cell<bool>,
    became_stale: Signal,
}

impl Routes {
    pub fn new(targets: &[Target]) -> Self {
        let routes = Self::default();
        for (index, target) in targets.iter().enumerate() {
            routes.leaders.borrow_mut().push(vec![0; target.starts.len()]);
            routes.learn(index, &target.topic);
        }
        routes
    }

    /// Grows whenever a leader changes.
    pub fn generation(&self) -> u64 {
        self.generation.get()
    }

    pub fn leader(&self, topic: usize, partition: usize) -> usize {
        self.leaders.borrow()[topic][partition]
    }

    pub fn broker_count(&self) -> usize {
        self.addresses.borrow().len()
    }

    pub fn address(&self, broker: usize) -> String {
        self.addresses.borrow()[broker].clone()
    }

    pub fn ask_for_refresh(&self) {
        self.is_stale.set(true);
        self.became_stale.raise();
    }

    pub async fn keep_fresh(&self, worker: &Worker) {
        let mut client = None;
        loop {
            self.became_stale.until(|| self.is_stale.replace(false)).await;
            let before = self.generation();
            // Whoever is still failing asks again, and reports the failure in the end.
            let _ = self.refresh(worker, &mut client).await;
            if self.generation() != before {
                worker.changed.raise();
            }
            time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn refresh(
        &self,
        worker: &Worker,
        client: &mut Option<Client>,
    ) -> Result<(), ClientError> {
        let client = match client {
            Some(client) => client,
            None => {
                let known = [self.addresses.borrow().clone(), worker.plan.bootstrap.clone()];
                let options = Options { timeout: METADATA_TIMEOUT, ..worker.plan.options() };
                client.insert(Client::connect(known.concat(), options).await?)
            }
        };
        for (index, target) in worker.plan.targets.iter().enumerate() {
            self.learn(index, &client.topic(&target.topic.name).await?);
        }
        Ok(())
    }

    fn learn(&self, index: usize, topic: &Topic) {
        let mut addresses = self.addresses.borrow_mut();
        for (leader, address) in self.leaders.borrow_mut()[index].iter_mut().zip(&topic.leaders) {
            let Some(address) = address else { continue };
            let broker = addresses.iter().position(|known| known == address).unwrap_or_else(|| {
                addresses.push(address.clone());
                addresses.len() - 1
            });
            if std::mem::replace(leader, broker) != broker {
                self.generation.update(|generation| generation + 1);
            }
        }
    }
}
