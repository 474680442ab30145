//! Tells a reader on any shard which of its logs have changed, so that it need not ask them all.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Poll, Waker};

#[derive(Default)]
pub struct Watcher(Mutex<News>);

#[derive(Default)]
struct News {
    tokens: Vec<usize>,
    waker: Option<Waker>,
}

impl Watcher {
    /// The tokens of the logs that have changed. Each must be watched anew.
    pub fn take_changed(&self) -> Vec<usize> {
        std::mem::take(&mut self.news().tokens)
    }

    /// Waits until [`Self::take_changed`] has something.
    pub async fn changed(&self) {
        poll_fn(|context| {
            let mut news = self.news();
            if !news.tokens.is_empty() {
                return Poll::Ready(());
            }
            news.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Only this reader and the shards of its logs take the lock, and never for long.
    fn news(&self) -> MutexGuard<'_, News> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Who wants to hear of one log's next change.
#[derive(Default)]
pub(crate) struct Watchers(Vec<(Weak<Watcher>, usize)>);

impl Watchers {
    pub fn add(&mut self, watcher: &Arc<Watcher>, token: usize) {
        // A log that never changes would otherwise collect every reader that it ever had.
        if self.0.len() == self.0.capacity() {
            let identity = |(watcher, token): &(Weak<Watcher>, usize)| (watcher.as_ptr(), *token);
            self.0.retain(|(watcher, _)| watcher.strong_count() > 0);
            self.0.sort_unstable_by_key(identity);
            self.0.dedup_by_key(|entry| identity(entry));
            self.0.reserve(self.0.len());
        }
        self.0.push((Arc::downgrade(watcher), token));
    }

    pub fn notify(&mut self) {
        for (watcher, token) in self.0.drain(..) {
            let waker = watcher.upgrade().and_then(|watcher| {
                let mut news = watcher.news();
                news.tokens.push(token);
                news.waker.take()
            });
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_hears_of_one_change_and_an_idle_log_forgets_past_readers() {
        let (mut watchers, lasting) = (Watchers::default(), Arc::<Watcher>::default());
        for _ in 0..1000 {
            watchers.add(&Arc::default(), 1);
            watchers.add(&lasting, 7);
        }
        assert!(watchers.0.len() < 10);
        watchers.notify();
        assert_eq!(lasting.take_changed().last(), Some(&7));
        watchers.notify();
        assert_eq!(lasting.take_changed(), []);
    }
}
