//! Tasks. glommio runs them; we count the runnable ones, so that the shard knows when to sleep.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;

use crate::inbox::{Inbox, Job};
use crate::shard::{self, Reactor};

#[derive(Default)]
pub(crate) struct Tasks {
    /// glommio's wakers, which never leave this thread.
    wakers: RefCell<Slab<Waker>>,
    runnable: Cell<usize>,
}

impl Tasks {
    pub fn any_runnable(&self) -> bool {
        self.runnable.get() > 0
    }
}

/// Wakes a task from any thread: from a foreign one, through its shard's inbox.
pub(crate) struct TaskWaker {
    home: Arc<Inbox>,
    key: usize,
    /// Used on the home thread only. It stays set once the task has ended and `key` is stale.
    scheduled: AtomicBool,
}

impl TaskWaker {
    fn schedule(&self, reactor: &Reactor) {
        if !self.scheduled.load(Relaxed) {
            self.scheduled.store(true, Relaxed);
            reactor.tasks.runnable.update(|count| count + 1);
            reactor.tasks.wakers.borrow()[self.key].wake_by_ref();
        }
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match shard::try_current() {
            Some(reactor) if Arc::ptr_eq(&reactor.inbox, &self.home) => self.schedule(&reactor),
            _ => self.home.push(Job::Wake(self.clone())),
        }
    }
}

/// Runs `future` on this shard, after the tasks that are runnable now.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    let reactor = shard::current();
    reactor.tasks.runnable.update(|count| count + 1);
    let counted = async move {
        let tasks = &reactor.tasks;
        let glommio_waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let key = tasks.wakers.borrow_mut().insert(glommio_waker);
        let state =
            Arc::new(TaskWaker { home: reactor.inbox.clone(), key, scheduled: true.into() });
        let waker = Waker::from(state.clone());
        let set_scheduled = |scheduled| {
            if state.scheduled.load(Relaxed) {
                tasks.runnable.update(|count| count - 1);
            }
            state.scheduled.store(scheduled, Relaxed);
        };
        let mut future = pin!(future);
        poll_fn(|_| {
            set_scheduled(false);
            future.as_mut().poll(&mut Context::from_waker(&waker))
        })
        .await;
        set_scheduled(true);
        tasks.wakers.borrow_mut().remove(key);
    };
    glommio::spawn_local_into(counted, glommio::TaskQueueHandle::default())
        .expect("the default queue always exists")
        .detach();
}

/// Lets every other runnable task take a turn.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
