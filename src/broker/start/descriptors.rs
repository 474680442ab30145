//! Shares out the process's limit on descriptors, so that connections cannot take what files need.

use klamm_runtime::host;

use super::StartError;

const MAX_OPEN_FILES_PER_SHARD: usize = 4096;
/// For the controller, and a connection that waits for its slot.
const FIXED: usize = 8;
/// The least that leaves every share a few.
const MIN_SHARED: usize = 32;

pub struct Descriptors {
    /// Segment files that stay open, in all stores together.
    pub open_files: usize,
    /// Files that replies hold, on each shard.
    pub reply_files: usize,
    pub connections: usize,
}

impl Descriptors {
    /// Call once the shards run and the listeners are bound.
    pub fn share_out(limit: usize, shards: usize, directories: usize) -> Result<Self, StartError> {
        // Each directory has a lock, and each store a journal and a checkpoint under way.
        let taken = host::open_descriptors()? + FIXED + directories * (1 + 2 * shards);
        let needed = taken + MIN_SHARED;
        if limit < needed {
            return Err(StartError::FewDescriptors { limit, needed });
        }
        let shared = limit - taken;
        let open_files = (shared / 4).min(MAX_OPEN_FILES_PER_SHARD * shards);
        // Writes and replies that are under way hold files outside the cache.
        let in_use = shared / 4;
        let reply_files = in_use / 2 / shards;
        Ok(Self { open_files, reply_files, connections: shared - open_files - in_use })
    }
}
