//! How other threads reach a shard.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_queue::SegQueue;
use futures::channel::oneshot;
use futures::future::{Either, select};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::task::{TaskWaker, spawn};

pub(crate) enum Job {
    Wake(Arc<TaskWaker>),
    Run(Box<dyn FnOnce() + Send>),
}

/// The queue never refuses, so two busy shards cannot wait for each other. Senders bound it: each
/// job belongs to a request that holds memory from a budget.
pub(crate) struct Inbox {
    jobs: SegQueue<Job>,
    asleep: AtomicBool,
    doorbell: EventFd,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        let doorbell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { jobs: SegQueue::new(), asleep: AtomicBool::new(false), doorbell })
    }

    pub fn doorbell(&self) -> RawFd {
        self.doorbell.as_raw_fd()
    }

    pub fn push(&self, job: Job) {
        self.jobs.push(job);
        // Pairs with the fence in `sleep`: either we see the sleeper, or it sees the job.
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            self.doorbell.write(1).expect("a 64-bit count of wake-ups cannot overflow");
        }
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Runs `wait` unless a job is queued. A job that arrives meanwhile rings the doorbell.
    pub fn sleep(&self, wait: impl FnOnce()) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.jobs.is_empty() {
            wait();
        }
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Runs the jobs that are queued now. Later ones wait, so that they cannot starve the ring.
    pub fn run_jobs(&self) {
        for _ in 0..self.jobs.len() {
            match self.jobs.pop() {
                Some(Job::Wake(waker)) => std::task::Wake::wake(waker),
                Some(Job::Run(job)) => job(),
                None => return,
            }
        }
    }
}

/// A handle to a shard, for any thread. One sender's jobs start in the order it sent them.
#[derive(Clone)]
pub struct Remote(pub(crate) Arc<Inbox>);

impl Remote {
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        self.0.push(Job::Run(Box::new(job)));
    }

    /// Sends `start` to the shard at once, and runs the future that it returns there.
    /// Dropping the result cancels that future.
    pub fn call<S, F>(&self, start: S) -> impl Future<Output = F::Output> + Unpin + use<S, F>
    where
        S: FnOnce() -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let (mut sender, receiver) = oneshot::channel();
        self.post(move || {
            let work = start();
            spawn(async move {
                if let Either::Left((output, _)) = select(pin!(work), sender.cancellation()).await {
                    // The caller may have lost interest just now.
                    let _ = sender.send(output);
                }
            });
        });
        // A shard drops its calls only as the process ends, when the caller may as well wait.
        let mut receiver = futures::FutureExt::fuse(receiver);
        std::future::poll_fn(move |context| {
            match futures::FutureExt::poll_unpin(&mut receiver, context) {
                std::task::Poll::Ready(Ok(output)) => std::task::Poll::Ready(output),
                _ => std::task::Poll::Pending,
            }
        })
    }
}
