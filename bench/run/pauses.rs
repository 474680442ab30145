//! Notices when the whole machine stops, as virtual ones do.
//!
//! An idle thread sleeps in short steps. Whatever it oversleeps while no other thread kept it from
//! its CPU, nothing ran at all.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use klamm_runtime::{Shard, time};

use crate::host::ThreadClock;
use crate::results::Pauses;

/// Every pause of twice this is seen. A shorter step would disturb what is being measured.
const STEP: Duration = Duration::from_millis(4);

/// It watches until it is dropped.
pub struct PauseWatch {
    lengths_us: Receiver<u64>,
    _watching: Box<dyn Future<Output = ()>>,
}

impl PauseWatch {
    pub fn start(idle_shard: &Shard) -> Self {
        let (report, lengths_us) = mpsc::channel();
        let watching = idle_shard.remote().call(move || async move {
            let clock = ThreadClock::open();
            let queued_us = || clock.read().unwrap_or_default().queued_us;
            // Reading the account before one time and after the next can only understate a pause.
            let mut before = (queued_us(), Instant::now());
            loop {
                time::sleep_until(before.1 + STEP).await;
                let woke = (queued_us(), Instant::now());
                let late_us = (woke.1 - before.1).saturating_sub(STEP).as_micros() as u64;
                let paused_us = late_us.saturating_sub(queued_us() - before.0);
                if paused_us >= STEP.as_micros() as u64 && report.send(paused_us).is_err() {
                    return;
                }
                before = woke;
            }
        });
        Self { lengths_us, _watching: Box::new(watching) }
    }

    /// The pauses since the last call.
    pub fn take(&self) -> Pauses {
        let mut pauses = Pauses::default();
        for length_us in self.lengths_us.try_iter() {
            pauses.add(Pauses { count: 1, total_us: length_us, longest_us: length_us });
        }
        pauses
    }
}
