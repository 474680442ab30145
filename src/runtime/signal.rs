//! Lets tasks of one shard wait for a change. It needs no shard, so simulations can use it too.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use slab::Slab;

#[derive(Default)]
pub struct Signal {
    waiters: RefCell<Slab<Waker>>,
    raised_count: Cell<u64>,
}

impl Signal {
    /// Wakes everyone who waits now.
    pub fn raise(&self) {
        self.raised_count.update(|count| count + 1);
        let mut waiters = self.waiters.borrow_mut();
        if !waiters.is_empty() {
            waiters.drain().for_each(Waker::wake);
        }
    }

    /// Completes once the signal is raised after this call.
    pub fn next(&self) -> Signalled<'_> {
        Signalled { signal: self, raised_count: self.raised_count.get(), key: None }
    }

    /// Waits until `condition` holds. Whoever makes it true must raise the signal.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.next().await;
        }
    }
}

pub struct Signalled<'a> {
    signal: &'a Signal,
    raised_count: u64,
    key: Option<usize>,
}

impl Signalled<'_> {
    fn was_raised(&self) -> bool {
        self.signal.raised_count.get() != self.raised_count
    }
}

impl Future for Signalled<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.was_raised() {
            return Poll::Ready(());
        }
        let mut waiters = self.signal.waiters.borrow_mut();
        match self.key {
            Some(key) => waiters[key].clone_from(context.waker()),
            None => self.key = Some(waiters.insert(context.waker().clone())),
        }
        Poll::Pending
    }
}

impl Drop for Signalled<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key.filter(|_| !self.was_raised()) {
            self.signal.waiters.borrow_mut().remove(key);
        }
    }
}
