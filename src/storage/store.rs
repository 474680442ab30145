//! One shard's logs in one log directory, with the journal that they share.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, LocalBoxFuture, select};
use futures::lock::Mutex;
use klamm_runtime::{Budget, Signal};
use klamm_wire::batch::BatchHeader;
use rustc_hash::FxHashMap;

use crate::cache::Cache;
use crate::checkpoint::{self, JournalState};
use crate::commit::Commits;
use crate::disk::Disk;
use crate::error::{AppendError, Result, StorageError};
use crate::files::Files;
use crate::journal::Journal;
use crate::layout;
use crate::log::{Appended, Log, LogId, LogState, RollPolicy};
use crate::removal::Trash;
use crate::space::Space;
use crate::write_behind::WriteBehind;

/// How often [`Store::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(100);
const BULK_WRITERS: usize = 16;
/// Each holds about a megabyte, or one batch.
const CONCURRENT_DISK_READS: usize = 2;

#[derive(Clone, Debug)]
pub struct StoreOptions {
    pub root: PathBuf,
    /// What [`crate::recover`] returned.
    pub generation: u64,
    pub shard: usize,
    pub shard_count: usize,
    /// At least 4 MiB.
    pub journal_bytes: u64,
    /// A fresh random number.
    pub journal_salt: u64,
    /// For batches that wait to be written, and for the tail cache.
    pub memory_bytes: usize,
    pub max_open_files: usize,
}

pub struct Store {
    pub(crate) options: StoreOptions,
    pub(crate) files: Files,
    pub(crate) journal: Journal,
    pub(crate) logs: RefCell<FxHashMap<LogId, Rc<Log>>>,
    /// How many of the logs have ever been written.
    pub(crate) journalled_log_count: Cell<u64>,
    pub(crate) commits: Commits,
    pub(crate) write_behind: WriteBehind,
    pub(crate) cache: Cache,
    pub(crate) space: Space,
    pub(crate) trash: Trash,
    pub(crate) disk_reads: Budget,
    pub(crate) ticks: Cell<u64>,
    pub(crate) ticked: Signal,
    pub(crate) checkpoint_wanted: Signal,
    checkpointing: Mutex<()>,
    pub(crate) closing: Cell<bool>,
    failure: RefCell<Option<StorageError>>,
    failed: Signal,
}

impl Store {
    /// Opens what recovery left for this shard. Nothing is committed until [`Self::tasks`] run.
    pub async fn open(disk: Rc<dyn Disk>, options: StoreOptions) -> Result<Rc<Self>> {
        let files =
            Files::new(disk, options.root.clone(), options.memory_bytes, options.max_open_files);
        let name = layout::checkpoint(options.generation, options.shard);
        let (old_journal, logs) = checkpoint::read(&files, &name).await?;
        for log in &logs {
            let damage = log.state.borrow().frozen.clone();
            if let Some(damage) = damage {
                log.take_offline(&StorageError::Damaged(damage));
            }
        }
        let path = files.root.join(layout::journal(options.shard));
        let (capacity, salt) = (options.journal_bytes, options.journal_salt);
        let journal =
            Journal::create(&*files.disk, path, capacity, salt, old_journal.zeroed_bytes).await?;
        // The checkpoint must not point at a journal whose name could still be lost.
        files.flush_directory(&files.root).await?;

        let store = Rc::new(Self {
            options,
            files,
            journal,
            journalled_log_count: Cell::new(logs.len() as u64),
            logs: RefCell::new(logs.into_iter().map(|log| (log.id, Rc::new(log))).collect()),
            commits: Commits::default(),
            write_behind: WriteBehind::default(),
            cache: Cache::default(),
            space: Space::default(),
            trash: Trash::default(),
            disk_reads: Budget::new(CONCURRENT_DISK_READS),
            ticks: Cell::new(0),
            ticked: Signal::default(),
            checkpoint_wanted: Signal::default(),
            checkpointing: Mutex::new(()),
            closing: Cell::new(false),
            failure: RefCell::new(None),
            failed: Signal::default(),
        });
        store.checkpoint(false).await?;
        store.restore_reserve().await?;
        Ok(store)
    }

    /// The store's background work, for the caller to run. It ends when the store fails or closes.
    pub fn tasks(self: &Rc<Self>) -> Vec<LocalBoxFuture<'static, ()>> {
        let mut tasks = vec![
            self.task(async |store| store.run_commits().await),
            self.task(async |store| store.run_write_behind().await),
            self.task(async |store| store.run_checkpoints().await),
            self.task(async |store| store.run_space_checks().await),
            self.task(async |store| store.run_trash_removal().await),
            self.task(async |store| store.journal.fill_with_zeros().await),
        ];
        tasks.extend(
            (0..BULK_WRITERS).map(|_| self.task(async |store| store.run_bulk_writes().await)),
        );
        tasks
    }

    fn task(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(&Self) -> Result<()> + 'static,
    ) -> LocalBoxFuture<'static, ()> {
        let store = self.clone();
        async move { _ = store.unless_failed(work(&store)).await }.boxed_local()
    }

    /// Runs `work`, whose error fails the store. Any other failure stops it at once: a flush that
    /// it repeated could succeed although the data is gone.
    pub(crate) async fn unless_failed(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        match select(pin!(self.failed()), pin!(work)).await {
            Either::Left((error, _)) => Err(error),
            Either::Right((result, _)) => result.inspect_err(|error| self.fail(error.clone())),
        }
    }

    pub fn tick(&self) {
        self.ticks.update(|ticks| ticks + 1);
        self.commits.tick();
        self.evict();
        self.tick_write_behind();
        self.ticked.raise();
    }

    pub fn log(&self, id: LogId) -> Option<Rc<Log>> {
        self.logs.borrow().get(&id).cloned()
    }

    pub fn log_ids(&self) -> Vec<LogId> {
        self.logs.borrow().keys().copied().collect()
    }

    /// Finds the log, or starts an empty one, which costs nothing on disk until its first batch.
    /// `name` is its directory's, and no other log may have it.
    pub fn open_log(&self, id: LogId, name: String) -> Rc<Log> {
        let state = || LogState { fault: self.failure(), ..LogState::default() };
        let mut logs = self.logs.borrow_mut();
        logs.entry(id).or_insert_with(|| Rc::new(Log::new(id, name, state()))).clone()
    }

    /// Gives a validated batch its offsets. `batch` has the leader's epoch already.
    ///
    /// This never waits, so batches are stored in the order of the calls. The caller bounds memory
    /// by keeping the batch's size reserved until [`Self::committed`] returns.
    pub fn append(
        &self,
        log: &Rc<Log>,
        mut batch: BatchHeader,
        body: &[u8],
        policy: &RollPolicy,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.check_open()?;
        let state = &mut *log.state.borrow_mut();
        state.check_available()?;
        if let Some(original) = state.producers.check(&batch, state.segments.is_empty())? {
            let original_timestamp = Some(original.max_timestamp);
            return Ok(Appended { base_offset: original.base_offset, original_timestamp });
        }
        self.admit(batch.size_bytes as u64)
            .inspect_err(|_| state.producers.note_refused(&batch, now_ms))?;
        if state.version == 0 {
            self.commits.stage_creation(log, state);
            self.journalled_log_count.update(|count| count + 1);
        }
        batch.base_offset = state.end_offset();
        let placement = state.place(&batch, policy, now_ms);
        let position = state.apply(&batch, body, placement, &self.files.memory);
        self.commits.stage_append(log, &mut state.staging, batch, placement, position);
        self.count_backlog(log, state);
        Ok(Appended { base_offset: batch.base_offset, original_timestamp: None })
    }

    /// Waits until the batch is durable. After an error it may or may not be stored.
    pub async fn committed(&self, log: &Log, appended: Appended) -> Result<()> {
        while log.state.borrow().committed.end <= appended.base_offset {
            log.state.borrow().check_available()?;
            if self.space.is_stalled() && self.is_stuck(log) {
                return Err(self.full());
            }
            log.changed.next().await;
        }
        let behind = &self.write_behind;
        let keeps_up = || behind.backlog_bytes() <= self.max_backlog_bytes();
        let cannot_improve = || self.space.is_stalled() || self.failure().is_some();
        behind.backlog_shrank.until(|| keeps_up() || cannot_improve()).await;
        Ok(())
    }

    /// Whether the log's next commit needs disk space, for its segment or for a checkpoint.
    fn is_stuck(&self, log: &Log) -> bool {
        log.state.borrow().staging.is_bulk_under_way() || !self.journal_has_room_for_appends()
    }

    async fn run_checkpoints(&self) -> Result<()> {
        loop {
            self.checkpoint_wanted.until(|| self.journal.wants_checkpoint()).await;
            self.retry_while_full(async || self.checkpoint(false).await).await?;
        }
    }

    async fn checkpoint(&self, is_last: bool) -> Result<()> {
        let _alone = self.checkpointing.lock().await;
        let anchor = self.journal.anchor();
        // The others are created by commits after the anchor.
        let logs: Vec<_> =
            self.logs.borrow().values().filter(|log| log.is_in_journal()).cloned().collect();
        let journal = JournalState {
            anchor: (!is_last).then_some(anchor),
            zeroed_bytes: self.journal.zeroed_bytes(),
        };
        let name = layout::checkpoint(self.options.generation, self.options.shard);
        let write_out = async |log: &Rc<Log>, work| self.write_out(log, work).await;
        checkpoint::write(&self.files, &name, journal, &logs, write_out).await?;
        self.journal.recycle(anchor);
        self.commits.wanted.raise();
        Ok(())
    }

    /// Finishes what was accepted and leaves a checkpoint that needs no replay. If that fails, the
    /// journal still has all that was acknowledged.
    pub async fn close(&self) -> Result<()> {
        self.closing.set(true);
        // Writes that wait for room give up, even if no tick follows.
        self.ticked.raise();
        self.unless_failed(self.write_last_checkpoint()).await?;
        self.fail(StorageError::Closed);
        Ok(())
    }

    async fn write_last_checkpoint(&self) -> Result<()> {
        let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
        for log in logs {
            let is_settled = || {
                let state = log.state.borrow();
                let is_being_deleted = matches!(state.fault, Some(StorageError::Deleted));
                state.staging.is_empty()
                    && (!is_being_deleted || state.deleted || state.version == 0)
            };
            log.changed.until(is_settled).await;
        }
        self.retry_while_full(async || self.checkpoint(true).await).await
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.closing.get() {
            return Err(StorageError::Closed);
        }
        self.failure().map_or(Ok(()), Err)
    }

    /// Takes the store offline for good. What is durable stays so for the next start.
    pub fn fail(&self, error: StorageError) {
        if self.failure().is_none() {
            self.logs.borrow().values().for_each(|log| log.refuse_all(error.clone()));
            self.failure.replace(Some(error));
            self.failed.raise();
            self.write_behind.backlog_shrank.raise();
        }
    }

    pub(crate) fn failure(&self) -> Option<StorageError> {
        self.failure.borrow().clone()
    }

    /// Waits until the store has failed or closed.
    pub async fn failed(&self) -> StorageError {
        loop {
            match self.failure() {
                Some(error) => return error,
                None => self.failed.next().await,
            }
        }
    }

    /// Lets those who wait for a commit notice that the disk is full.
    pub(crate) fn wake_waiters(&self) {
        let logs = self.logs.borrow();
        let waiting = logs.values().filter(|log| !log.state.borrow().staging.is_empty());
        waiting.for_each(|log| log.changed.raise());
        self.write_behind.backlog_shrank.raise();
    }
}
