//! Runs a node's tasks, the disk's operations and the ticks, in an order that the seed decides.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use futures::executor::LocalPool;

use super::disk::{Crash, SimDisk};
use super::model::Model;
use super::node::{Node, Settings};

/// In the disk's time, where an operation usually takes 5.
const TICK_TIME: u64 = 150;
const MAX_STEPS: usize = 500_000;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Simulation {
    pool: LocalPool,
    pub node: Node,
    ticked_at: u64,
}

impl Simulation {
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self::assemble(seed, settings, SimDisk::new(seed), Model::new())
    }

    pub fn started(seed: u64, settings: Settings) -> Self {
        let mut simulation = Self::new(seed, settings);
        simulation.run(Node::start).unwrap();
        simulation
    }

    /// What a crash of `node` at this moment would leave, not yet started. `node` carries on.
    pub fn after(node: &Node, crash: Crash) -> Self {
        let seed = node.random(..u64::MAX);
        let model = node.model.borrow().clone();
        Self::assemble(seed, node.settings, node.disk.after(crash, seed), model)
    }

    fn assemble(seed: u64, settings: Settings, disk: SimDisk, model: Model) -> Self {
        let pool = LocalPool::new();
        Self { node: Node::new(seed, settings, disk, model, pool.spawner()), pool, ticked_at: 0 }
    }

    pub fn run<T>(&mut self, work: impl AsyncFnOnce(&Node) -> T) -> T {
        self.run_watched(work, |_| {})
    }

    /// Calls `watch` before each change to the disk, and at the end.
    pub fn run_watched<T>(
        &mut self,
        work: impl AsyncFnOnce(&Node) -> T,
        mut watch: impl FnMut(&Node),
    ) -> T {
        let node = &self.node;
        let mut work = pin!(work(node));
        let woken = Arc::new(Woken(true.into()));
        let waker = Waker::from(woken.clone());
        for _ in 0..MAX_STEPS {
            if woken.0.swap(false, Relaxed)
                && let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker))
            {
                watch(node);
                return output;
            }
            // Now and then more happens before a task that was woken gets its turn.
            if node.chance(0.8) || node.disk.next_step_changes().is_none() {
                self.pool.run_until_stalled();
                if woken.0.load(Relaxed) {
                    continue;
                }
            }
            let Some(changes) = node.disk.next_step_changes() else {
                assert!(node.settings.ticks, "everyone waits, and nothing is left to wake them");
                node.tick();
                continue;
            };
            if changes {
                watch(node);
            }
            let now = node.disk.step();
            if node.settings.ticks && now >= self.ticked_at + TICK_TIME {
                self.ticked_at = now;
                node.tick();
            }
        }
        panic!("the work never ends");
    }
}
