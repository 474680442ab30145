//! Group commit. One commit is in flight, and what arrives meanwhile goes out in the next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use klamm_runtime::Signal;
use klamm_wire::batch::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP};

use crate::error::Result;
use crate::frame::{Change, Frame, MAX_FRAME_BYTES, Placement, journalled_part};
use crate::journal::Commit;
use crate::log::{Log, LogState};
use crate::store::Store;
use crate::write_out::Work;

/// A log whose staged batches could spare the journal this much writes them to its segment first.
const BULK_BYTES: u64 = 256 << 10;
/// Appends stop while the journal still has room for deletions, which a full disk needs. The last
/// append's commit may use up two of these: its own, and the end of the ring that it makes unusable.
const ROOM_FOR_APPENDS: u64 = 3;

enum Staged {
    Create,
    Append { batch: BatchHeader, placement: Placement, position: u64 },
}

/// A log's changes that are not yet committed.
#[derive(Default)]
pub struct Staging {
    changes: VecDeque<Staged>,
    /// How many of them the commit in flight holds.
    in_flight: usize,
    /// The segments have the whole blocks of every change up to this version, durably.
    pub flushed_version: u64,
    /// At least what another flush of the segments would spare the journal.
    sparable_bytes: u64,
    bulk_under_way: bool,
    queued: bool,
}

impl Staging {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn is_bulk_under_way(&self) -> bool {
        self.bulk_under_way
    }
}

#[derive(Default)]
pub struct Commits {
    /// Logs that have something for the next commit.
    queue: RefCell<VecDeque<Rc<Log>>>,
    /// About the size of their frames.
    queued_bytes: Cell<usize>,
    deletions: RefCell<VecDeque<Rc<Log>>>,
    bulk_queue: RefCell<VecDeque<Rc<Log>>>,
    bulk_wanted: Signal,
    /// Raised when there is something to commit, or new room for it.
    pub wanted: Signal,
    /// Ticks since a commit that no other follows yet.
    unsealed_ticks: Cell<Option<u32>>,
}

impl Commits {
    /// Recovery takes a bad last commit for a torn one. An empty commit after it, once the journal
    /// is idle, lets recovery recognise damage there too.
    pub fn tick(&self) {
        self.unsealed_ticks.update(|ticks| ticks.map(|ticks| ticks.saturating_add(1)));
        if self.wants_seal() {
            self.wanted.raise();
        }
    }

    fn wants_seal(&self) -> bool {
        self.unsealed_ticks.get().is_some_and(|ticks| ticks >= 2)
    }

    pub fn stage_creation(&self, log: &Rc<Log>, state: &mut LogState) {
        state.version = 1;
        state.staging.changes.push_back(Staged::Create);
        self.enqueue(log, &mut state.staging, MAX_FRAME_BYTES);
    }

    pub fn stage_append(
        &self,
        log: &Rc<Log>,
        staging: &mut Staging,
        batch: BatchHeader,
        placement: Placement,
        position: u64,
    ) {
        staging.changes.push_back(Staged::Append { batch, placement, position });
        let [whole, leftover] = [false, true].map(|flag| journalled_part(&batch, position, flag));
        staging.sparable_bytes += leftover.start - whole.start;
        if staging.sparable_bytes >= BULK_BYTES && !staging.bulk_under_way {
            staging.bulk_under_way = true;
            self.bulk_queue.borrow_mut().push_back(log.clone());
            self.bulk_wanted.raise();
        }
        if !staging.bulk_under_way {
            self.enqueue(log, staging, MAX_FRAME_BYTES + batch.size_bytes);
        }
    }

    /// The log's staged changes are dropped: nobody will be told that they were stored.
    pub fn stage_deletion(&self, log: &Rc<Log>) {
        let staging = &mut log.state.borrow_mut().staging;
        staging.changes.truncate(staging.in_flight);
        self.deletions.borrow_mut().push_back(log.clone());
        self.queued_bytes.update(|bytes| bytes + MAX_FRAME_BYTES);
        self.wanted.raise();
    }

    fn enqueue(&self, log: &Rc<Log>, staging: &mut Staging, bytes: usize) {
        self.queued_bytes.update(|queued| queued.saturating_add(bytes));
        if !std::mem::replace(&mut staging.queued, true) {
            self.queue.borrow_mut().push_back(log.clone());
            self.wanted.raise();
        }
    }
}

impl Store {
    pub(crate) fn journal_has_room_for_appends(&self) -> bool {
        self.journal.room_in_commits() >= ROOM_FOR_APPENDS
    }

    pub(crate) async fn run_commits(&self) -> Result<()> {
        let Self { commits, journal, .. } = self;
        let (mut appended, mut deleted) = (Vec::new(), Vec::new());
        loop {
            let can_append =
                || self.journal_has_room_for_appends() && !commits.queue.borrow().is_empty();
            let can_do_more = || {
                let wanted = commits.wants_seal() || !commits.deletions.borrow().is_empty();
                wanted && journal.room_bytes() > 0
            };
            commits.wanted.until(|| can_append() || can_do_more()).await;

            let mut commit = journal.begin(commits.queued_bytes.take());
            commits.take_deletions(&mut commit, &mut deleted);
            if can_append() {
                commits.take_appends(&mut commit, &mut appended);
            }
            if !(commits.queue.borrow().is_empty() && commits.deletions.borrow().is_empty()) {
                // What did not fit gets the largest commit.
                commits.queued_bytes.set(usize::MAX / 2);
            }
            if commit.is_empty() && !commits.wants_seal() {
                continue;
            }
            commits.unsealed_ticks.set((!commit.is_empty()).then_some(0));
            journal.write(commit).await?;

            for log in appended.drain(..) {
                log.state.borrow_mut().finish_commit();
                log.announce_change();
            }
            for log in deleted.drain(..) {
                log.state.borrow_mut().deleted = true;
                log.changed.raise();
            }
            self.evict();
            self.relieve_pressure();
            if journal.wants_checkpoint() {
                self.checkpoint_wanted.raise();
            }
        }
    }

    /// Writes large appends to their segments, so that the journal need only record their ends.
    pub(crate) async fn run_bulk_writes(&self) -> Result<()> {
        let commits = &self.commits;
        loop {
            let next = commits.bulk_queue.borrow_mut().pop_front();
            let Some(log) = next else {
                commits.bulk_wanted.next().await;
                continue;
            };
            log.changed.until(|| log.is_in_journal() || log.watermarks().is_err()).await;
            log.state.borrow_mut().staging.sparable_bytes = 0;
            self.write_out_when_possible(&log, Work::WriteAndFlush).await?;

            let staging = &mut log.state.borrow_mut().staging;
            staging.bulk_under_way = staging.sparable_bytes >= BULK_BYTES;
            if staging.bulk_under_way {
                commits.bulk_queue.borrow_mut().push_back(log.clone());
            }
            commits.enqueue(&log, staging, staging.changes.len() * 2 * klamm_runtime::BLOCK_BYTES);
        }
    }
}

impl Commits {
    fn take_deletions(&self, commit: &mut Commit, taken: &mut Vec<Rc<Log>>) {
        let mut deletions = self.deletions.borrow_mut();
        while let Some(log) = deletions.pop_front_if(|_| commit.room() >= MAX_FRAME_BYTES) {
            append_frame(commit, &Frame { log: log.id, version: 0, change: Change::Delete });
            taken.push(log);
        }
    }

    fn take_appends(&self, commit: &mut Commit, taken: &mut Vec<Rc<Log>>) {
        let mut queue = self.queue.borrow_mut();
        while let Some(log) = queue.pop_front() {
            let all_fitted = log.copy_staged(commit);
            let in_flight = {
                let staging = &mut log.state.borrow_mut().staging;
                staging.queued = !all_fitted;
                staging.in_flight
            };
            if in_flight > 0 {
                taken.push(log.clone());
            }
            if !all_fitted {
                // One that got nothing in goes first next time; one that did lets others pass.
                return if in_flight > 0 { queue.push_back(log) } else { queue.push_front(log) };
            }
        }
    }
}

fn append_frame(commit: &mut Commit, frame: &Frame<'_>) {
    let mut scratch = [0; MAX_FRAME_BYTES];
    commit.append(postcard::to_slice(frame, &mut scratch).expect("names are short enough"));
}

impl Log {
    /// Whether recovery would know this log. Until then it must have no files.
    pub(crate) fn is_in_journal(&self) -> bool {
        self.state.borrow().committed.version > 0
    }

    /// Copies the changes that are ready. Returns false if `commit` had no room for all of them.
    fn copy_staged(&self, commit: &mut Commit) -> bool {
        let mut state = self.state.borrow_mut();
        while let Some(staged) = state.staging.changes.get(state.staging.in_flight) {
            let version = state.committed.version + state.staging.in_flight as u64 + 1;
            let frame = |change| Frame { log: self.id, version, change };
            match *staged {
                Staged::Create if commit.room() < MAX_FRAME_BYTES => return false,
                Staged::Create => append_frame(commit, &frame(Change::Create { name: &self.name })),
                Staged::Append { batch, placement, position } => {
                    let in_segment = version <= state.staging.flushed_version;
                    if state.staging.bulk_under_way && !in_segment {
                        return true;
                    }
                    let part = journalled_part(&batch, position, in_segment);
                    let body_bytes = (part.end - part.start) as usize;
                    if commit.room() < MAX_FRAME_BYTES + HEADER_BYTES + body_bytes {
                        return false;
                    }
                    append_frame(commit, &frame(Change::Append { placement, body_bytes }));
                    commit.append(&batch.to_bytes());
                    let segment = state.segment(batch.base_offset).expect("it holds the batch");
                    segment.batches.slices(part).for_each(|slice| commit.append(slice));
                }
            }
            state.staging.in_flight += 1;
        }
        state.staging.sparable_bytes = 0;
        true
    }
}

impl LogState {
    fn finish_commit(&mut self) {
        for _ in 0..std::mem::take(&mut self.staging.in_flight) {
            self.committed.version += 1;
            if let Some(Staged::Append { batch, position, .. }) = self.staging.changes.pop_front() {
                let segment = self.segment_mut(batch.base_offset).expect("it holds the batch");
                segment.committed_len = position + batch.size_bytes as u64;
                self.committed.end = batch.next_offset();
                let timestamp = Some(batch.max_timestamp).filter(|&time| time > NO_TIMESTAMP);
                self.committed.max_timestamp = self.committed.max_timestamp.max(timestamp);
            }
        }
        if self.staging.changes.is_empty() {
            self.staging.changes.shrink_to(8);
        }
    }
}
