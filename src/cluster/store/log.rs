//! The raft log and vote. The committed index is not stored: a leader's first entry commits all
//! before it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use redb::ReadableTable;

use super::database::Slot;
use super::{Store, codec};
use crate::raft::{Entry, LogId, Types, Vote};

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        self.database.read(|tables| {
            tables.log.range(bounds)?.map(|row| Ok(codec::decode(row?.1.value())?)).collect()
        })
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.database.read(|tables| tables.get(Slot::Vote))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.database.read(|tables| {
            let last_purged_log_id = tables.get(Slot::LastPurged)?;
            let last_log_id = match tables.log.last()? {
                Some((_, entry)) => Some(codec::decode::<Entry>(entry.value())?.log_id),
                None => last_purged_log_id,
            };
            Ok(LogState { last_purged_log_id, last_log_id })
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.database.write(|tables| tables.set(Slot::Vote, vote))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.database.write(|tables| {
            for entry in entries {
                tables.log.insert(entry.log_id.index, codec::encode(&entry)?.as_slice())?;
            }
            Ok(())
        })?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let start = last_kept.map_or(Bound::Unbounded, |kept| Bound::Excluded(kept.index));
        let removed = (start, Bound::Unbounded);
        self.database.write(|tables| Ok(tables.log.retain_in(removed, |_, _| false)?))
    }

    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        self.database.write(|tables| {
            tables.set(Slot::LastPurged, &last_purged)?;
            Ok(tables.log.retain_in(..=last_purged.index, |_, _| false)?)
        })
    }
}
