//! Ctrl-C sets a flag that every wait looks at, so that unwinding ends children and deletes data.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub const LONGEST_WAIT: Duration = Duration::from_secs(180);

pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn listen() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(!INTERRUPTED.load(SeqCst), "interrupted");
    Ok(())
}

pub fn wait_until(awaited: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        check()?;
        ensure!(start.elapsed() < LONGEST_WAIT, "waited {LONGEST_WAIT:?} for {awaited}");
        // Adds at most 1% to a time, and takes little from the process that it waits for.
        std::thread::sleep(start.elapsed() / 100 + Duration::from_micros(100));
    }
    Ok(())
}
