//! Spinning for work, and letting the kernel's I/O workers have the shard's CPU.
//!
//! Both yield the CPU, which is quick while only those workers want it. Any other busy thread would
//! keep it for a whole time slice, so after a slow yield the shard stops both for a while.

use std::time::{Duration, Instant};

/// About one commit, or one round trip on a fast network.
const SPIN: Duration = Duration::from_micros(100);
/// Work that comes less often than this is not worth spinning for.
const BUSY_GAP: Duration = Duration::from_micros(200);
const MAX_RUN_WITHOUT_YIELD: Duration = Duration::from_micros(50);
const SLOW_YIELD: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Courtesy {
    running_since: Instant,
    paused_until: Instant,
    is_busy: bool,
}

impl Courtesy {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { running_since: now, paused_until: now, is_busy: false }
    }

    /// Waking from sleep takes tens of microseconds, so a busy shard first spins.
    pub fn wait(&mut self, has_work: impl Fn() -> bool, sleep: impl FnOnce()) {
        let start = Instant::now();
        self.running_since = start;
        while self.is_busy
            && self.running_since - start < SPIN
            && self.try_yield(self.running_since)
        {
            if has_work() {
                return;
            }
        }
        sleep();
        self.running_since = Instant::now();
        self.is_busy = self.running_since - start < BUSY_GAP;
    }

    /// A flush runs in a kernel worker on this CPU, which a shard that never sleeps would hold up.
    pub fn let_workers_run(&mut self) {
        let now = Instant::now();
        if now - self.running_since > MAX_RUN_WITHOUT_YIELD {
            self.try_yield(now);
        }
    }

    fn try_yield(&mut self, now: Instant) -> bool {
        if now < self.paused_until {
            return false;
        }
        std::thread::yield_now();
        self.running_since = Instant::now();
        if self.running_since - now > SLOW_YIELD {
            self.paused_until = self.running_since + PAUSE;
        }
        true
    }
}
