//! A thread that keeps one CPU busy by reading the clock, and so sees when that CPU stops.

use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::machine::pin_this_thread;

/// Longer than the scheduler lets another thread run in our place.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

/// It also stops when it is dropped.
pub struct Spinner {
    running: Sender<()>,
    thread: JoinHandle<Result<f64>>,
}

impl Spinner {
    pub fn start(cpu: usize) -> Self {
        let (running, is_running) = mpsc::channel();
        let thread = thread::spawn(move || {
            pin_this_thread(&[cpu])?;
            let start = Instant::now();
            let (mut last, mut paused) = (start, Duration::ZERO);
            while is_running.try_recv() != Err(TryRecvError::Disconnected) {
                let now = Instant::now();
                if now - last >= SHORTEST_PAUSE {
                    paused += now - last;
                }
                last = now;
            }
            Ok(100.0 * paused.div_duration_f64(start.elapsed()))
        });
        Self { running, thread }
    }

    /// The percentage of its time that it lost in pauses.
    pub fn stop(self) -> Result<f64> {
        drop(self.running);
        self.thread.join().map_err(|_| anyhow!("the spinning thread panicked"))?
    }
}
