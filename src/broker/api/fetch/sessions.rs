//! Fetch sessions (KIP-227).
//!
//! A session outlives its connection, so any shard may need it. Each has a slot and a lock of its
//! own, which only its client's fetches take, to lift the session out and to put it back.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use klamm_storage::Records;
use klamm_wire::ErrorCode;
use klamm_wire::fetch::FetchedPartition;
use klamm_wire::messages::FetchRequest;
use klamm_wire::protocol::StrBytes;
use uuid::Uuid;

use crate::api::text;
use crate::node::{Slot, Slots};
use crate::topics::NO_EPOCH;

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

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub topic_name: StrBytes,
    pub topic_id: Uuid,
    pub index: i32,
}

pub struct Wanted {
    pub offset: i64,
    pub max_bytes: i32,
    pub current_leader_epoch: i32,
    pub last_fetched_epoch: i32,
    /// The name that the topic's id stood for, once that was known.
    pub known_name: Option<StrBytes>,
    /// The high watermark and log start that the client knows.
    sent_marks: Option<(i64, i64)>,
    got_records: bool,
}

impl Wanted {
    /// Returns whether the reply tells the client anything new.
    pub fn note_reply(&mut self, reply: &FetchedPartition<Records>) -> bool {
        let marks =
            (reply.error_code == 0).then_some((reply.high_watermark, reply.log_start_offset));
        let marks_changed = std::mem::replace(&mut self.sent_marks, marks) != marks;
        self.got_records = reply.records.len_bytes > 0;
        self.got_records
            || marks_changed
            || reply.error_code != 0
            || reply.diverging_epoch.is_some()
    }
}

/// The partitions of one fetch, with its session if it has one.
pub struct Fetch {
    pub partitions: IndexMap<Key, Wanted>,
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
            Fetch { partitions: IndexMap::new(), is_incremental: false, session }
        } else {
            Fetch {
                is_incremental: true,
                ..self.lift(request.session_id, request.session_epoch, by_id)?
            }
        };
        fetch.apply(request);
        Ok(fetch)
    }

    /// Keeps the fetch's session, and returns its id for the reply.
    pub fn finish(&self, mut fetch: Fetch) -> i32 {
        let id = fetch.session.as_ref().map_or(NO_SESSION_ID, |session| session.id);
        let Some(mut slot) = self.find(id) else { return NO_SESSION_ID };
        let has_ended = fetch.is_incremental && fetch.partitions.is_empty();
        // Those that were served go last, so that a tight byte limit starves no partition.
        let order = fetch.partitions.values().map(|wanted| wanted.got_records);
        if fetch.is_incremental && !order.is_sorted() {
            fetch.partitions.sort_by_key(|_, wanted| wanted.got_records);
        }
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

impl Fetch {
    fn apply(&mut self, request: FetchRequest) {
        for topic in request.topics {
            let topic_name = text(&topic.topic);
            for asked in topic.partitions {
                let key = Key {
                    topic_name: topic_name.clone(),
                    topic_id: topic.topic_id,
                    index: asked.partition,
                };
                let wanted = Wanted {
                    offset: asked.fetch_offset,
                    max_bytes: asked.partition_max_bytes,
                    current_leader_epoch: asked.current_leader_epoch.max(NO_EPOCH),
                    known_name: None,
                    last_fetched_epoch: asked.last_fetched_epoch,
                    sent_marks: None,
                    got_records: false,
                };
                let (place, old) = self.partitions.insert_full(key, wanted);
                if let Some(old) = old {
                    let new = &mut self.partitions[place];
                    (new.sent_marks, new.known_name) = (old.sent_marks, old.known_name);
                }
            }
        }
        if self.is_incremental && !request.forgotten_topics_data.is_empty() {
            let forgotten: HashSet<_> = (request.forgotten_topics_data.iter())
                .flat_map(|topic| {
                    topic
                        .partitions
                        .iter()
                        .map(|&index| (topic.topic.as_str(), topic.topic_id, index))
                })
                .collect();
            self.partitions.retain(|key, _| {
                !forgotten.contains(&(key.topic_name.as_str(), key.topic_id, key.index))
            });
        }
    }
}
