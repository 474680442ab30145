//! What every test needs: a broker to start and kill, two kinds of client, and a view of its files.

mod broker;
mod connection;
pub mod files;
mod librdkafka;
mod process;
pub mod records;
pub mod requests;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use broker::Broker;
pub use connection::{Connection, Topic, frame};
pub use librdkafka::{Consumer, Load, Producer};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The topic setting for the smallest segments that Kafka allows.
pub const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}
