//! Keeps one connection from holding up its shard.

use klamm_runtime::yield_now;

const TURN_BYTES: usize = 256 << 10;

/// The work that a connection has done since it last let the shard's other tasks run.
#[derive(Default)]
pub struct Turn {
    spent_bytes: usize,
}

impl Turn {
    pub fn spend(&mut self, bytes: usize) {
        self.spent_bytes += bytes;
    }

    pub async fn yield_if_used_up(&mut self) {
        if self.spent_bytes >= TURN_BYTES {
            self.spent_bytes = 0;
            yield_now().await;
        }
    }
}
