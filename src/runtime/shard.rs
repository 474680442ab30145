//! A pinned thread and the loop that drives it.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement};

use crate::courtesy::Courtesy;
use crate::inbox::{Inbox, Remote};
use crate::ring::Ring;
use crate::task::{Tasks, yield_now};
use crate::time::Timers;

pub(crate) struct Reactor {
    pub ring: Rc<Ring>,
    pub inbox: Arc<Inbox>,
    pub tasks: Tasks,
    pub timers: Timers,
    favours_latency: Cell<bool>,
    stopping: Cell<bool>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Reactor>>> = const { RefCell::new(None) };
}

pub(crate) fn try_current() -> Option<Rc<Reactor>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

pub(crate) fn current() -> Rc<Reactor> {
    try_current().expect("only a shard's tasks may call this")
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "cannot start io_uring: {0}\n  Klamm needs Linux 6.1 or later with the sysctl \
         kernel.io_uring_disabled at 0. In a container, allow io_uring_setup, io_uring_enter and \
         io_uring_register in the seccomp profile. If memory is the cause, raise `ulimit -l`."
    )]
    IoUring(io::Error),
    #[error(
        "cannot start a shard on CPU {cpu}: {cause}\n  Check `ulimit -l`, `ulimit -n` and `ulimit -u`."
    )]
    Shard { cpu: usize, cause: String },
}

/// A thread that is pinned to one CPU and runs what its [`Remote`] sends. Dropping it stops it.
pub struct Shard {
    remote: Remote,
    thread: Option<JoinHandle<()>>,
}

impl Shard {
    pub fn start(name: String, cpu: usize) -> Result<Self, StartError> {
        let failed = move |cause: io::Error| StartError::Shard { cpu, cause: cause.to_string() };
        let inbox = Arc::new(Inbox::new().map_err(failed)?);
        let remote = Remote(inbox.clone());
        let (started, has_started) = mpsc::channel();
        let run = move || match prepare(cpu, inbox) {
            Ok((executor, reactor)) => {
                let _ = started.send(Ok(()));
                CURRENT.set(Some(reactor.clone()));
                executor.run(drive(&reactor));
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let thread = thread::Builder::new().name(name).spawn(run).map_err(failed)?;
        has_started.recv().map_err(|error| failed(io::Error::other(error)))??;
        Ok(Self { remote, thread: Some(thread) })
    }

    /// Has the shard spend CPU time to answer sooner: under load it spins before it sleeps.
    pub fn favour_latency(&self) {
        self.remote.post(|| current().favours_latency.set(true));
    }

    pub fn remote(&self) -> &Remote {
        &self.remote
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.remote.post(|| current().stopping.set(true));
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

/// Runs one future on a shard of its own, and blocks until it ends.
pub fn run_on_new_shard<F>(
    name: &str,
    cpu: usize,
    start: impl FnOnce() -> F + Send + 'static,
) -> Result<F::Output, StartError>
where
    F: Future<Output: Send> + 'static,
{
    let shard = Shard::start(name.to_owned(), cpu)?;
    let (sender, receiver) = mpsc::channel();
    shard.remote.post(move || {
        crate::spawn(async move {
            let guarded = std::panic::AssertUnwindSafe(async { start().await });
            let _ = sender.send(futures::FutureExt::catch_unwind(guarded).await);
        });
    });
    match receiver.recv().expect("the shard's loop does not panic") {
        Ok(output) => Ok(output),
        Err(panic) => std::panic::resume_unwind(panic),
    }
}

fn prepare(
    cpu: usize,
    inbox: Arc<Inbox>,
) -> Result<(glommio::LocalExecutor, Rc<Reactor>), StartError> {
    let ring = Rc::new(Ring::new(cpu).map_err(StartError::IoUring)?);
    // glommio's own rings carry no I/O, so they get the least locked memory that it allows.
    let executor = LocalExecutorBuilder::new(Placement::Fixed(cpu))
        .io_memory(0)
        .ring_depth(16)
        .make()
        .map_err(|cause| StartError::Shard { cpu, cause: cause.to_string() })?;
    let (tasks, timers, favours_latency, stopping) = Default::default();
    Ok((executor, Rc::new(Reactor { ring, inbox, tasks, timers, favours_latency, stopping })))
}

/// The one task that is always runnable: between the others' turns it talks to the kernel.
async fn drive(reactor: &Reactor) {
    let Reactor { ring, inbox, tasks, timers, favours_latency, stopping } = reactor;
    let doorbell = Rc::default();
    let mut courtesy = Courtesy::new();
    let sleep = || inbox.sleep(|| ring.enter(timers.until_next()));
    let has_work =
        || ring.has_work() || inbox.has_jobs() || timers.until_next() == Some(Duration::ZERO);
    while !stopping.get() {
        ring.watch(inbox.doorbell(), libc::POLLIN as u32, &doorbell);
        match (tasks.any_runnable(), favours_latency.get()) {
            (false, false) => sleep(),
            (false, true) if !has_work() => courtesy.wait(has_work, sleep),
            (_, true) => courtesy.let_workers_run(),
            (true, false) => {}
        }
        if ring.has_work() {
            ring.enter(Some(Duration::ZERO));
        }
        ring.reap();
        timers.fire_due();
        inbox.run_jobs();
        yield_now().await;
    }
}
