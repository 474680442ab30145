//! Fetch sessions (KIP-227).
//!
//! A session outlives its connection, so any shard may need it. Each has a slot and a lock of its
//! own, which only its client's fetches take, to lift the session out and to put it back.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use klamm_wire::ErrorCode;
use klamm_wire::messages::FetchRequest;

use super::interest::Interest;
use crate::node::{Slot, Slots};

const MAX_SESSIONS: usize = 100_000;
/// Bounds the memory of all sessions together.
const MAX_CACHED_PARTITIONS: usize = 400_000;
/// A new session looks at this many slots. A client that gets none sends full fetches.
const SLOTS_TRIED: usize = 64;
/// After this long unused, a session gives way to a new one.
const STALE_AFTER: Duration = Duration::from_secs(120);
const NEW_SESSION_EPOCH: i32 = 0;
const NO_SESSION_EPOCH: i32 = -1;
const NO_SESSION_ID: i32 = 0;

/// The partitions of one fetch, with its session if it has one.
pub struct Fetch {
    pub partitions: Interest,
    pub is_incremental: bool,
    session: Option<Session>,
}

struct Session {
    id: i32,
    next_epoch: i32,
    by_id: bool,
}

pub struct Sessions {
    /// A session's id, modulo their number, says which slot it is in.
    slots: Box<[Mutex<Option<Entry>>]>,
    cached_partitions: Slots,
}

struct Entry {
    id: i32,
    used: Instant,
    /// Absent while a fetch of this session is under way.
    resting: Option<(Fetch, Slot)>,
}

impl Sessions {
    pub fn new(count: usize) -> Self {
        let slots = (0..count.min(MAX_SESSIONS)).map(|_| Mutex::default()).collect();
        Self { slots, cached_partitions: Slots::new(MAX_CACHED_PARTITIONS) }
    }

    pub fn begin(&self, request: FetchRequest, by_id: bool) -> Result<Fetch, ErrorCode> {
        let mut fetch = if matches!(request.session_epoch, NEW_SESSION_EPOCH | NO_SESSION_EPOCH) {
            if let Some(mut replaced) = self.find(request.session_id) {
                *replaced = None;
            }
            let id =
                (request.session_epoch == NEW_SESSION_EPOCH).then(|| self.claim_slot()).flatten();
            let session = id.map(|id| Session { id, next_epoch: 1, by_id });
            Fetch { partitions: Interest::default(), is_incremental: false, session }
        } else {
            Fetch {
                is_incremental: true,
                ..self.lift(request.session_id, request.session_epoch, by_id)?
            }
        };
        fetch.partitions.apply(request, fetch.is_incremental);
        Ok(fetch)
    }

    /// Keeps the fetch's session, and returns its id for the reply.
    pub fn finish(&self, fetch: Fetch) -> i32 {
        let id = fetch.session.as_ref().map_or(NO_SESSION_ID, |session| session.id);
        let Some(mut slot) = self.find(id) else { return NO_SESSION_ID };
        let has_ended = fetch.is_incremental && fetch.partitions.is_empty();
        let room = self.cached_partitions.take(fetch.partitions.len()).filter(|_| !has_ended);
        *slot = room.map(|room| Entry { id, used: Instant::now(), resting: Some((fetch, room)) });
        slot.as_ref().map_or(NO_SESSION_ID, |entry| entry.id)
    }

    fn lift(&self, id: i32, epoch: i32, by_id: bool) -> Result<Fetch, ErrorCode> {
        let mut slot = self.find(id).ok_or(ErrorCode::FetchSessionIdNotFound)?;
        let resting = slot.as_mut().map(|entry| &mut entry.resting);
        let resting = resting.ok_or(ErrorCode::FetchSessionIdNotFound)?;
        if let Some(session) = resting.as_mut().and_then(|(fetch, _)| fetch.session.as_mut()) {
            session.advance(epoch, by_id)?;
        }
        resting.take().map(|(fetch, _)| fetch).ok_or(ErrorCode::InvalidFetchSessionEpoch)
    }

    fn slot(&self, id: i32) -> Option<MutexGuard<'_, Option<Entry>>> {
        let index = usize::try_from(id).ok().filter(|&id| id > 0)?.checked_rem(self.slots.len())?;
        Some(self.slots[index].lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn find(&self, id: i32) -> Option<MutexGuard<'_, Option<Entry>>> {
        self.slot(id).filter(|slot| slot.as_ref().is_some_and(|entry| entry.id == id))
    }

    fn claim_slot(&self) -> Option<i32> {
        let first = rand::random_range(1..i32::MAX - SLOTS_TRIED as i32);
        (first..).take(SLOTS_TRIED).find(|&id| {
            let is_free = |slot: &MutexGuard<Option<Entry>>| {
                slot.as_ref().is_none_or(|entry| entry.used.elapsed() > STALE_AFTER)
            };
            let Some(mut slot) = self.slot(id).filter(is_free) else { return false };
            *slot = Some(Entry { id, used: Instant::now(), resting: None });
            true
        })
    }
}

impl Session {
    fn advance(&mut self, epoch: i32, by_id: bool) -> Result<(), ErrorCode> {
        if epoch != self.next_epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        }
        if by_id != self.by_id {
            return Err(ErrorCode::FetchSessionTopicIdError);
        }
        self.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(())
    }
}
