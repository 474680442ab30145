//! Decides when logs are written to their segments.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt, stream};
use klamm_runtime::Signal;

use crate::error::{Result, StorageError};
use crate::log::{Log, LogId, LogState};
use crate::store::Store;
use crate::write_out::Work;

/// A backlog that makes an efficient write, and one that a commit does not wait long behind.
const RIPE_BYTES: u64 = 256 << 10;
/// Once this much arrives in a tick, the processor time that each write costs matters more.
const HEAVY_TICK_BYTES: u64 = 16 << 20;
const RIPE_BYTES_WHEN_HEAVY: u64 = 1 << 20;
/// Under pressure. Otherwise one at a time, so that commits do not queue behind them in the device.
const CONCURRENT_WRITES: usize = 32;
/// After this long without appends, a store writes what it can.
const IDLE_TICKS: u64 = 100;

#[derive(Default)]
pub struct WriteBehind {
    backlogged: RefCell<BTreeMap<LogId, Rc<Log>>>,
    backlog_bytes: Cell<u64>,
    last_append_tick: Cell<u64>,
    bytes_this_tick: Cell<u64>,
    is_heavy: Cell<bool>,
    due: Cell<bool>,
    became_due: Signal,
    pub backlog_shrank: Signal,
}

impl WriteBehind {
    pub fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes.get()
    }

    fn is_ripe(&self, log: &LogState) -> bool {
        let ripe_bytes = if self.is_heavy.get() { RIPE_BYTES_WHEN_HEAVY } else { RIPE_BYTES };
        let wanted = log.counted_backlog_bytes >= ripe_bytes || !log.closing.is_empty();
        wanted && !log.staging.is_bulk_under_way()
    }

    fn wake(&self) {
        self.due.set(true);
        self.became_due.raise();
    }
}

impl Store {
    /// Above this backlog, acknowledgements wait, which holds producers back.
    pub(crate) fn max_backlog_bytes(&self) -> u64 {
        self.options.memory_bytes as u64 / 4 * 3
    }

    fn is_under_pressure(&self) -> bool {
        // Buffers have room to spare, so memory can run out before the backlog is large.
        let quarters = if self.files.memory.is_overdrawn() { 1 } else { 3 };
        self.write_behind.backlog_bytes() > self.max_backlog_bytes() / 4 * quarters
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
            behind.bytes_this_tick.update(|total| total + bytes - counted);
            behind.last_append_tick.set(self.ticks.get());
            if behind.is_ripe(state) || self.is_under_pressure() {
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
        let behind = &self.write_behind;
        behind.is_heavy.set(behind.bytes_this_tick.take() >= HEAVY_TICK_BYTES);
        if behind.backlog_bytes() > 0 {
            behind.wake();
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
            let write = async |log| self.write_out_when_possible(&log, Work::Write).await;
            let at_once = if self.is_under_pressure() { CONCURRENT_WRITES } else { 1 };
            stream::iter(logs).map(Ok).try_for_each_concurrent(at_once, write).await?;
            self.evict();
        }
    }

    /// The ripe logs, and under pressure as many more as it takes, largest backlog first.
    fn choose_logs_to_write(&self) -> Vec<Rc<Log>> {
        let behind = &self.write_behind;
        let idle = self.ticks.get() - behind.last_append_tick.get() > IDLE_TICKS;
        let mut excess = match self.is_under_pressure() {
            _ if idle => u64::MAX,
            true => behind.backlog_bytes() / 4,
            false => 0,
        };
        let backlog = |log: &Rc<Log>| log.state.borrow().counted_backlog_bytes;
        let is_ripe = |log: &Rc<Log>| behind.is_ripe(&log.state.borrow());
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

    pub(crate) async fn write_out(&self, log: &Rc<Log>, work: Work) -> Result<()> {
        let result = self.files.write_out(log, work, |written| self.cache(log, written)).await;
        self.count_backlog(log, &mut log.state.borrow_mut());
        result.inspect_err(|error| {
            // Now, before the log's next writer repeats a failed flush and believes its answer.
            if !matches!(error, StorageError::Full { .. }) {
                self.fail(error.clone());
            }
        })
    }

    pub(crate) async fn write_out_when_possible(&self, log: &Rc<Log>, work: Work) -> Result<()> {
        self.retry_while_full(async || self.write_out(log, work).await).await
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
}
