//! The tail cache: how long batches stay in memory once their segment has them.
//!
//! It keeps only what consumers turn out to need. Memory that is reused soon is still in the
//! processor's caches, and fresh memory costs page faults in the middle of requests.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use crate::log::{Log, LogState};
use crate::store::Store;
use crate::write_out::Written;

/// How long a log counts as having a lagging consumer after one needed the disk.
const LAGGING_TICKS: u64 = 600;

#[derive(Clone, Copy)]
enum Demand {
    Unread,
    AtTheTail,
    Lagging,
}

impl Demand {
    const ALL: [Self; 3] = [Self::Unread, Self::AtTheTail, Self::Lagging];

    fn linger_ticks(self) -> u64 {
        match self {
            Self::Unread => 0,
            Self::AtTheTail => 3,
            Self::Lagging => 100,
        }
    }
}

struct Entry {
    log: Weak<Log>,
    written: Written,
    expiry_tick: u64,
}

/// Written memory for each [`Demand`], oldest first.
#[derive(Default)]
pub struct Cache([RefCell<VecDeque<Entry>>; Demand::ALL.len()]);

impl Store {
    pub(crate) fn cache(&self, log: &Rc<Log>, written: Written) {
        let demand = self.demand(&log.state.borrow());
        let expiry_tick = self.ticks.get() + demand.linger_ticks();
        let entry = Entry { log: Rc::downgrade(log), written, expiry_tick };
        self.cache.0[demand as usize].borrow_mut().push_back(entry);
    }

    fn demand(&self, state: &LogState) -> Demand {
        match state.disk_read_tick {
            Some(tick) if self.ticks.get() - tick < LAGGING_TICKS => Demand::Lagging,
            _ if state.has_been_read.get() => Demand::AtTheTail,
            _ => Demand::Unread,
        }
    }

    /// Frees what has lingered long enough, and more while there is too much.
    pub(crate) fn evict(&self) {
        let memory = &self.files.memory;
        let is_due =
            |entry: &mut Entry| entry.expiry_tick <= self.ticks.get() || memory.is_overdrawn();
        for entries in &self.cache.0 {
            let mut entries = entries.borrow_mut();
            for _ in 0..entries.len() {
                let Some(entry) = entries.pop_front_if(is_due) else { break };
                let Some(log) = entry.log.upgrade() else { continue };
                let mut state = log.state.borrow_mut();
                let Ok(segment) = state.segment_mut(entry.written.base_offset) else { continue };
                segment.evict_before(entry.written.end, memory);
                if segment.committed_len < entry.written.end {
                    entries.push_back(entry);
                }
                self.count_backlog(&log, &mut state);
            }
        }
    }
}
