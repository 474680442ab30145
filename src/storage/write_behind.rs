//! Decides when logs are written to their segments, and when their memory is reused.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use futures::{StreamExt, TryStreamExt, stream};
use klamm_runtime::Signal;

use crate::error::{Result, StorageError};
use crate::log::{Log, LogId, LogState};
use crate::store::Store;
use crate::write_out::Written;

/// A backlog that makes an efficient write.
const RIPE_BYTES: u64 = 1 << 20;
/// Few enough that commits do not queue behind them in the device.
const CONCURRENT_WRITES: usize = 4;
/// After this long a written batch leaves memory, and an idle store writes what it can.
const LINGER_TICKS: u64 = 100;

#[derive(Default)]
pub struct WriteBehind {
    backlogged: RefCell<BTreeMap<LogId, Rc<Log>>>,
    backlog_bytes: Cell<u64>,
    last_append_tick: Cell<u64>,
    due: Cell<bool>,
    became_due: Signal,
    /// Memory whose bytes are in their file, oldest first, with the tick when they got there.
    cached: RefCell<VecDeque<(Weak<Log>, Written, u64)>>,
    pub backlog_shrank: Signal,
}

impl WriteBehind {
    pub fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes.get()
    }

    fn wake(&self) {
        self.due.set(true);
        self.became_due.raise();
    }
}

impl Store {
    /// Above this backlog, acknowledgements wait, which holds producers back.
    pub(crate) fn max_backlog_bytes(&self) -> u64 {
        self.options.memory_bytes as u64 / 2
    }

    fn is_under_pressure(&self) -> bool {
        self.write_behind.backlog_bytes() > self.max_backlog_bytes() / 2
    }

    /// Call after `log`'s backlog may have changed.
    pub(crate) fn count_backlog(&self, log: &Rc<Log>, state: &mut LogState) {
        let behind = &self.write_behind;
        let bytes = state.backlog_bytes();
        let counted = std::mem::replace(&mut state.counted_backlog_bytes, bytes);
        if bytes == counted {
            return;
        }
        behind.backlog_bytes.update(|total| total - counted + bytes);
        if bytes == 0 {
            behind.backlogged.borrow_mut().remove(&log.id);
        } else if counted == 0 {
            behind.backlogged.borrow_mut().insert(log.id, log.clone());
        }
        if bytes < counted {
            behind.backlog_shrank.raise();
        } else {
            behind.last_append_tick.set(self.ticks.get());
            if state.is_ripe() || self.is_under_pressure() {
                behind.wake();
            }
        }
    }

    /// Call after a commit: a log cannot be written before its first.
    pub(crate) fn relieve_pressure(&self) {
        if self.is_under_pressure() {
            self.write_behind.wake();
        }
    }

    pub(crate) fn tick_write_behind(&self) {
        self.evict();
        if self.write_behind.backlog_bytes() > 0 {
            self.write_behind.wake();
        }
    }

    pub(crate) async fn run_write_behind(&self) -> Result<()> {
        let behind = &self.write_behind;
        loop {
            behind.became_due.until(|| behind.due.take()).await;
            let logs = self.choose_logs_to_write();
            if !logs.is_empty() {
                behind.due.set(true);
            }
            let write = async |log| self.write_out_when_possible(&log, false).await;
            stream::iter(logs).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, write).await?;
        }
    }

    /// The ripe logs, and under pressure as many more as it takes, largest backlog first.
    fn choose_logs_to_write(&self) -> Vec<Rc<Log>> {
        let behind = &self.write_behind;
        let idle = self.ticks.get() - behind.last_append_tick.get() > LINGER_TICKS;
        let mut excess = match self.is_under_pressure() {
            _ if idle => u64::MAX,
            true => behind.backlog_bytes() / 4,
            false => 0,
        };
        let backlog = |log: &Rc<Log>| log.state.borrow().counted_backlog_bytes;
        let is_ripe = |log: &Rc<Log>| log.state.borrow().is_ripe();
        let mut logs: Vec<_> = (behind.backlogged.borrow().values())
            .filter(|log| (excess > 0 || is_ripe(log)) && log.is_in_journal())
            .filter(|log| !log.state.borrow().deleted)
            .cloned()
            .collect();
        logs.sort_by_cached_key(|log| Reverse(backlog(log)));
        logs.retain(|log| {
            let chosen = excess > 0 || is_ripe(log);
            excess = excess.saturating_sub(backlog(log));
            chosen
        });
        logs
    }

    pub(crate) async fn write_out(&self, log: &Rc<Log>, flush: bool) -> Result<()> {
        let cache = |written| {
            let entry = (Rc::downgrade(log), written, self.ticks.get());
            self.write_behind.cached.borrow_mut().push_back(entry);
        };
        let result = self.files.write_out(log, flush, cache).await;
        self.count_backlog(log, &mut log.state.borrow_mut());
        result.inspect_err(|error| {
            // Now, before the log's next writer repeats a failed flush and believes its answer.
            if !matches!(error, StorageError::Full { .. }) {
                self.fail(error.clone());
            }
        })
    }

    pub(crate) async fn write_out_when_possible(&self, log: &Rc<Log>, flush: bool) -> Result<()> {
        self.retry_while_full(async || self.write_out(log, flush).await).await
    }

    /// Frees the oldest written memory while there is too much, or it has lingered long enough.
    pub(crate) fn evict(&self) {
        let memory = &self.files.memory;
        let mut cached = self.write_behind.cached.borrow_mut();
        for _ in 0..cached.len() {
            let is_due = |(_, _, tick): &mut (_, _, u64)| {
                memory.is_overdrawn() || self.ticks.get() - *tick > LINGER_TICKS
            };
            let Some((weak, written, tick)) = cached.pop_front_if(is_due) else { return };
            let Some(log) = weak.upgrade() else { continue };
            let mut state = log.state.borrow_mut();
            let Ok(segment) = state.segment_mut(written.base_offset) else { continue };
            segment.evict_before(written.end, memory);
            if segment.committed_len < written.end {
                cached.push_back((weak, written, tick));
            }
            self.count_backlog(&log, &mut state);
        }
    }
}

impl LogState {
    fn backlog_bytes(&self) -> u64 {
        if self.frozen.is_some() {
            return 0;
        }
        // A closed segment counts until it is finished, even with less than a block to write.
        let streams = self.unfinished().map(|segment| &segment.batches);
        let held = streams.map(|stream| stream.backlog_bytes() + stream.pinned_bytes());
        held.sum::<u64>() + self.closing.len() as u64
    }

    fn is_ripe(&self) -> bool {
        let wanted = self.counted_backlog_bytes >= RIPE_BYTES || !self.closing.is_empty();
        wanted && !self.staging.is_bulk_under_way()
    }
}
