//! Keeps a full disk harmless. Appends stop while there is still room for all that was accepted,
//! and a reserve file lets a start or a deletion succeed even if something else takes that room.

use std::cell::Cell;
use std::path::PathBuf;

use klamm_runtime::fs::Access;

use crate::error::{IoContext, Result, StorageError};
use crate::layout;
use crate::store::Store;
use crate::stream::{BLOCK, align_down};

/// For directories, indexes and the filesystem's own bookkeeping.
const MARGIN_BYTES: u64 = 2 << 20;
/// Free space is measured again after this much, and on every tick.
const MAX_UNMEASURED_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Space {
    /// What may be admitted without measuring again.
    allowance_bytes: Cell<u64>,
    reserved_bytes: Cell<u64>,
    /// How many writes wait for room.
    stalled_writes: Cell<usize>,
    refusing: Cell<bool>,
}

impl Space {
    pub fn is_stalled(&self) -> bool {
        self.stalled_writes.get() > 0
    }
}

impl Store {
    pub(crate) fn full(&self) -> StorageError {
        StorageError::Full { path: self.files.root.clone() }
    }

    pub(crate) fn admit(&self, bytes: u64) -> Result<()> {
        let space = &self.space;
        if space.allowance_bytes.get() < bytes {
            let usable = self.has_whole_reserve() && !space.is_stalled();
            let spare = if usable { self.spare_bytes()? } else { 0 };
            let refusing = spare < bytes;
            match (space.refusing.replace(refusing), refusing) {
                (false, true) => tracing::error!("refusing writes: {}", self.full()),
                (true, false) => tracing::info!("{:?} has room for writes again", self.files.root),
                _ => {}
            }
            if refusing {
                return Err(self.full());
            }
            space.allowance_bytes.set(spare.min(MAX_UNMEASURED_BYTES).max(bytes));
        }
        space.allowance_bytes.update(|allowance| allowance - bytes);
        Ok(())
    }

    /// This shard's share of the free space, less what it has accepted but not yet written.
    fn unclaimed_bytes(&self) -> Result<u64> {
        let share = self.files.free_bytes()? / self.options.shard_count as u64;
        Ok(align_down(share.saturating_sub(self.write_behind.backlog_bytes())))
    }

    fn spare_bytes(&self) -> Result<u64> {
        let next_checkpoint = self.journalled_log_count.get() * BLOCK;
        Ok(self.unclaimed_bytes()?.saturating_sub(next_checkpoint + MARGIN_BYTES))
    }

    fn reserve_path(&self) -> PathBuf {
        self.files.root.join(layout::reserve(self.options.shard))
    }

    /// What is accepted but not yet in a segment is in the journal, and within the memory budget.
    fn reserve_bytes(&self) -> u64 {
        self.options.journal_bytes.min(self.max_backlog_bytes() + MARGIN_BYTES)
    }

    fn has_whole_reserve(&self) -> bool {
        self.space.reserved_bytes.get() >= self.reserve_bytes()
    }

    /// Takes what room there is. Even part of the reserve lets the next start write a checkpoint.
    pub(crate) async fn restore_reserve(&self) -> Result<()> {
        let space = &self.space;
        if self.has_whole_reserve() || space.is_stalled() {
            return Ok(());
        }
        let target = self.reserve_bytes().min(space.reserved_bytes.get() + self.unclaimed_bytes()?);
        if target == space.reserved_bytes.get() {
            return Ok(());
        }
        let path = self.reserve_path();
        let grow = async {
            let file = self.files.disk.open(&path, Access::DirectWrite).await?;
            file.allocate(0, target).await
        };
        match grow.await.context("allocate", &path) {
            Err(StorageError::Full { .. }) => Ok(()),
            grown => grown.map(|()| space.reserved_bytes.set(target)),
        }
    }

    /// Only for what frees space. Batches can wait in the journal, and whatever filled the disk
    /// would take the rest of the reserve.
    pub(crate) async fn release_reserve(&self) -> Result<()> {
        self.space.reserved_bytes.set(0);
        self.space.allowance_bytes.set(0);
        self.files.remove(&self.reserve_path()).await?;
        // ext4 hands out freed blocks only once their release is durable.
        self.files.flush_directory(&self.files.root).await
    }

    pub(crate) async fn run_space_checks(&self) -> Result<()> {
        loop {
            self.ticked.next().await;
            self.space.allowance_bytes.set(0);
            // Fails the store if its directory has gone.
            self.files.free_bytes()?;
            self.restore_reserve().await?;
        }
    }

    /// Repeats `attempt` on every tick until the disk has room for it. It gives up only at shutdown.
    pub(crate) async fn retry_while_full(
        &self,
        attempt: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let space = &self.space;
        loop {
            match attempt().await {
                Err(StorageError::Full { .. }) => space.allowance_bytes.set(0),
                result => return result,
            }
            if self.closing.get() {
                return Err(self.full());
            }
            space.stalled_writes.update(|count| count + 1);
            self.wake_waiters();
            self.ticked.next().await;
            space.stalled_writes.update(|count| count - 1);
        }
    }
}
