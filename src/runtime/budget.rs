//! A bounded amount, of memory or of anything else, that one shard's tasks share in arrival order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

#[derive(Clone)]
pub struct Budget(Rc<Pool>);

struct Pool {
    capacity: usize,
    used: Cell<usize>,
    queue: RefCell<BTreeMap<u64, Waker>>,
    next_ticket: Cell<u64>,
}

impl Pool {
    fn wake_first(&self) {
        if let Some((_, waker)) = self.queue.borrow().first_key_value() {
            waker.wake_by_ref();
        }
    }
}

impl Budget {
    pub fn new(capacity: usize) -> Self {
        let (used, queue, next_ticket) = Default::default();
        Self(Rc::new(Pool { capacity, used, queue, next_ticket }))
    }

    pub fn available(&self) -> usize {
        self.0.capacity.saturating_sub(self.0.used.get())
    }

    pub fn has_waiters(&self) -> bool {
        !self.0.queue.borrow().is_empty()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.0.used.get() > self.0.capacity
    }

    /// Waits for `amount`. More than the capacity is granted once nothing else is reserved.
    pub async fn reserve(&self, amount: usize) -> Reservation {
        if let Some(reservation) = self.try_reserve(amount) {
            return reservation;
        }
        let place = Place { pool: &self.0, ticket: self.0.next_ticket.get() };
        self.0.next_ticket.set(place.ticket + 1);
        poll_fn(|context| {
            let mut queue = self.0.queue.borrow_mut();
            queue.insert(place.ticket, context.waker().clone());
            let is_first = queue.keys().next() == Some(&place.ticket);
            if is_first && self.fits(amount) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.overdraw(amount)
    }

    pub fn try_reserve(&self, amount: usize) -> Option<Reservation> {
        (!self.has_waiters() && self.fits(amount)).then(|| self.overdraw(amount))
    }

    /// Counts `amount` without waiting, for memory that is in use already.
    pub fn overdraw(&self, amount: usize) -> Reservation {
        self.0.used.update(|used| used + amount);
        Reservation { pool: self.0.clone(), amount }
    }

    fn fits(&self, amount: usize) -> bool {
        amount <= self.available() || self.0.used.get() == 0
    }
}

struct Place<'a> {
    pool: &'a Pool,
    ticket: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.pool.queue.borrow_mut().remove(&self.ticket);
        self.pool.wake_first();
    }
}

/// Part of a [`Budget`], returned when dropped.
pub struct Reservation {
    pool: Rc<Pool>,
    amount: usize,
}

impl Reservation {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Adds to it without waiting, as [`Budget::overdraw`] does.
    pub fn grow(&mut self, amount: usize) {
        self.pool.used.update(|used| used + amount);
        self.amount += amount;
    }

    pub fn release(&mut self) {
        self.pool.used.update(|used| used - self.amount);
        self.amount = 0;
        self.pool.wake_first();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}
