//! How a shard divides its memory budget.

use klamm_runtime::Budget;

/// A frame up to this size is read before it is counted.
pub const SMALL_FRAME_BYTES: usize = 64 << 10;
/// Covers the requests of every client's default settings.
const ORDINARY_FRAME_BYTES: usize = 2 << 20;

/// Each size of request has its own share, so that large ones cannot hold up smaller ones.
pub struct Memory {
    small_requests: Budget,
    ordinary_requests: Budget,
    large_requests: Budget,
    pub replies: Budget,
}

impl Memory {
    pub fn new(shard_bytes: usize) -> Self {
        let share = |thirty_seconds| Budget::new(shard_bytes / 32 * thirty_seconds);
        Self {
            small_requests: share(2),
            ordinary_requests: share(5),
            large_requests: share(4),
            replies: share(5),
        }
    }

    /// For batches that wait to be written, and for the tail cache.
    pub fn storage_bytes(shard_bytes: usize) -> usize {
        shard_bytes / 2
    }

    pub fn for_request(&self, frame_bytes: usize) -> &Budget {
        match frame_bytes {
            _ if frame_bytes <= SMALL_FRAME_BYTES => &self.small_requests,
            _ if frame_bytes <= ORDINARY_FRAME_BYTES => &self.ordinary_requests,
            _ => &self.large_requests,
        }
    }
}
