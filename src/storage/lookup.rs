//! Finds a batch by offset or by time. The indexes have no checksum, so each entry is compared
//! with its batch, and one that does not fit has the indexes rebuilt.

use std::rc::Rc;

use klamm_runtime::fs::Access;
use klamm_wire::Offset;
use klamm_wire::batch::{self, BatchHeader};

use crate::error::{Result, StorageError};
use crate::index::{IndexEntry, Indexes, OffsetEntry, TimeEntry};
use crate::log::Log;
use crate::scan::{Scanner, Source};
use crate::segment::FileKind;
use crate::store::Store;

const REBUILT_INTERVAL_BYTES: u64 = 4096;
/// A search reads this many entries at once, when no more than that are left.
const ENTRIES_PER_READ: u64 = 512;

/// The first record at or after a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

#[derive(Clone, Copy)]
pub enum Target {
    Offset(Offset),
    /// `end` is where the log's committed batches ended when the search began.
    Time {
        timestamp: i64,
        end: Offset,
    },
}

impl Target {
    fn is_after(self, batch: &BatchHeader) -> bool {
        match self {
            Self::Offset(offset) => batch.last_offset() < offset,
            Self::Time { timestamp, .. } => batch.max_timestamp < timestamp,
        }
    }
}

impl Store {
    pub async fn find_by_time(&self, log: &Rc<Log>, timestamp: i64) -> Result<Option<Found>> {
        self.read_from_disk(log, async {
            let target = Target::Time { timestamp, end: log.state.borrow().committed.end };
            let reaching: Vec<_> = (log.state.borrow().segments.iter())
                .filter(|segment| segment.indexes.cursor.newest.timestamp >= timestamp)
                .map(|segment| (segment.summary.base_offset, segment.committed_len))
                .collect();
            for (base_offset, committed_len) in reaching {
                let mut scanner =
                    Scanner::open(&self.files, log, base_offset, committed_len, Access::Cached)
                        .await?;
                if let Some(header) = self.seek(log, &mut scanner, target).await? {
                    let bytes = scanner.verify(&header).await?;
                    let found = batch::first_at_or_after(&bytes, timestamp);
                    let found = found.map_err(|error| scanner.damaged(error))?;
                    let leader_epoch = header.leader_epoch;
                    return Ok(found.map(|(offset, timestamp)| Found {
                        offset,
                        timestamp,
                        leader_epoch,
                    }));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Moves a fresh `scanner` to the first batch that reaches `target`, and returns its header.
    pub(crate) async fn seek(
        &self,
        log: &Rc<Log>,
        scanner: &mut Scanner<'_>,
        target: Target,
    ) -> Result<Option<BatchHeader>> {
        match self.follow_indexes(log, scanner, target).await {
            Err(StorageError::Damaged(mismatch)) => {
                // This checks every batch, so it also tells whether the segment itself is to blame.
                self.rebuild_indexes(log, scanner.base_offset).await?;
                tracing::warn!("rebuilt the indexes of {:?}: {mismatch}", scanner.source.path);
                // Without the indexes this time: another reader's rebuild may be replacing them.
                scanner.seek(0, Some(scanner.base_offset));
            }
            followed => followed?,
        }
        skip_to(scanner, target).await
    }

    /// Moves `scanner` as near to `target` as the indexes lead.
    async fn follow_indexes(
        &self,
        log: &Log,
        scanner: &mut Scanner<'_>,
        target: Target,
    ) -> Result<()> {
        let (base_offset, len) = (scanner.base_offset, scanner.source.len);
        let index = async |kind| {
            Source::open(&self.files, log, base_offset, kind, u64::MAX, Access::Cached).await
        };
        let (offset, time_entry) = match target {
            Target::Offset(offset) => (offset, None),
            Target::Time { timestamp, end } => {
                let is_before =
                    |entry: &TimeEntry| entry.timestamp < timestamp && entry.last_offset < end;
                let entry =
                    last_entry(&index(FileKind::TimeIndex).await?, base_offset, is_before).await?;
                let Some(entry) = entry else { return Ok(()) };
                (entry.last_offset, Some(entry))
            }
        };
        let offsets = index(FileKind::OffsetIndex).await?;
        let mismatch =
            || StorageError::damaged(&offsets.path, 0, "an entry does not fit its batch");
        let is_before = |entry: &OffsetEntry| entry.last_offset <= offset && entry.position < len;
        if let Some(entry) = last_entry(&offsets, base_offset, is_before).await? {
            scanner.seek(entry.position, None);
            let header = scanner.peek().await?.filter(|_| entry.position > 0);
            let header = header.filter(|header| header.last_offset() == entry.last_offset);
            scanner.verify(&header.ok_or_else(mismatch)?).await?;
        }
        if let Some(entry) = time_entry {
            let header = skip_to(scanner, Target::Offset(offset)).await?;
            let found = header.map(|header| (header.last_offset(), header.max_timestamp));
            if found != Some((offset, entry.timestamp)) {
                return Err(mismatch());
            }
        }
        Ok(())
    }

    /// Replaces a segment's indexes with ones built from its batches.
    async fn rebuild_indexes(&self, log: &Rc<Log>, base_offset: Offset) -> Result<()> {
        let _writing = log.writing.lock().await;
        let memory = &self.files.memory;
        let mut indexes = Indexes::new(base_offset);
        let (mut position, mut offset) = (0, base_offset);
        // Appends go on meanwhile, so scan until there is nothing new.
        while position < log.state.borrow().segment(base_offset)?.batches.len() {
            let mut scanner =
                Scanner::open(&self.files, log, base_offset, u64::MAX, Access::Cached).await?;
            scanner.seek(position, Some(offset));
            while let Some(header) = scanner.peek().await? {
                scanner.take(&header).await?;
                let indexed = indexes.entry_is_due(position, REBUILT_INTERVAL_BYTES);
                indexes.note(&header, position, indexed, memory);
                (position, offset) = (scanner.position, header.next_offset());
            }
        }
        let state = &mut *log.state.borrow_mut();
        if !state.is_active(base_offset) {
            indexes.index_newest(memory);
            if let Err(place) = state.closing.binary_search(&base_offset) {
                state.closing.insert(place, base_offset);
            }
        }
        state.segment_mut(base_offset)?.indexes = indexes;
        for kind in [FileKind::OffsetIndex, FileKind::TimeIndex] {
            self.files.close(log, base_offset, kind);
        }
        self.count_backlog(log, state);
        Ok(())
    }
}

async fn skip_to(scanner: &mut Scanner<'_>, target: Target) -> Result<Option<BatchHeader>> {
    loop {
        match scanner.peek().await? {
            Some(header) if target.is_after(&header) => scanner.take(&header).await?,
            reached => return Ok(reached),
        };
    }
}

/// The last entry that `is_before` accepts, given that those come first.
async fn last_entry<E: IndexEntry>(
    index: &Source,
    base_offset: Offset,
    is_before: impl Fn(&E) -> bool,
) -> Result<Option<E>> {
    let size = E::BYTES as u64;
    let (mut low, mut high) = (0, index.len / size);
    while high - low > ENTRIES_PER_READ {
        let middle = low.midpoint(high);
        let entry = E::parse(&index.read(middle * size..(middle + 1) * size).await?, base_offset);
        if is_before(&entry) { low = middle } else { high = middle }
    }
    let bytes = index.read(low * size..high * size).await?;
    Ok(bytes
        .chunks_exact(E::BYTES)
        .map(|entry| E::parse(entry, base_offset))
        .take_while(is_before)
        .last())
}
