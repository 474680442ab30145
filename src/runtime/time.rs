//! Deadlines. Each shard keeps them in order and sleeps no longer than until the first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use futures::future::{Either, select};

use crate::shard::{self, Reactor};

/// Longer waits are cut to this, so that no deadline overflows the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Default)]
pub(crate) struct Timers {
    waiting: RefCell<BTreeMap<(Instant, u64), Waker>>,
    next_id: Cell<u64>,
}

impl Timers {
    pub fn until_next(&self) -> Option<Duration> {
        let waiting = self.waiting.borrow();
        waiting.first_key_value().map(|((due, _), _)| due.saturating_duration_since(Instant::now()))
    }

    pub fn fire_due(&self) {
        let now = Instant::now();
        let mut waiting = self.waiting.borrow_mut();
        while let Some(first) = waiting.first_entry().filter(|first| first.key().0 <= now) {
            first.remove().wake();
        }
    }
}

/// Milliseconds since 1970, as Kafka counts time.
pub fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

pub fn sleep_until(due: Instant) -> Sleep {
    Sleep { due, registration: None }
}

pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(Instant::now() + duration.min(LONGEST_WAIT))
}

/// Gives up on `future` once it has waited for `limit`. One that never waits costs no timer.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), pin!(async { sleep(limit).await })).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

pub struct Sleep {
    due: Instant,
    registration: Option<(Rc<Reactor>, u64)>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let due = self.due;
        if Instant::now() >= due {
            return Poll::Ready(());
        }
        let (reactor, id) = self.registration.get_or_insert_with(|| {
            let reactor = shard::current();
            let id = reactor.timers.next_id.get();
            reactor.timers.next_id.set(id + 1);
            (reactor, id)
        });
        reactor.timers.waiting.borrow_mut().insert((due, *id), context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some((reactor, id)) = &self.registration {
            reactor.timers.waiting.borrow_mut().remove(&(self.due, *id));
        }
    }
}
