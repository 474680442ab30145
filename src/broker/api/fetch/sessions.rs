//! Fetch sessions (KIP-227). They belong to their connection, so they move and end with it.

use indexmap::IndexMap;
use klamm_storage::Records;
use klamm_wire::ErrorCode;
use klamm_wire::fetch::FetchedPartition;
use klamm_wire::messages::FetchRequest;
use klamm_wire::protocol::StrBytes;
use klamm_wire::request::MAX_ARRAY_ELEMENTS;
use uuid::Uuid;

use crate::api::text;
use crate::node::{Slot, Slots};

/// A client needs one. A connection that opens more loses its oldest.
const MAX_SESSIONS_PER_CONNECTION: usize = 4;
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
    _slot: Slot,
}

/// A connection's sessions between their fetches, the least recently used first.
#[derive(Default)]
pub struct Sessions(Vec<Fetch>);

impl Sessions {
    pub fn begin(
        &mut self,
        request: FetchRequest,
        by_id: bool,
        slots: &Slots,
    ) -> Result<Fetch, ErrorCode> {
        let has_id = |fetch: &Fetch| {
            fetch.session.as_ref().is_some_and(|known| known.id == request.session_id)
        };
        let known = self.0.iter().position(has_id);
        let mut fetch = if matches!(request.session_epoch, NEW_SESSION_EPOCH | NO_SESSION_EPOCH) {
            known.map(|place| self.0.remove(place));
            let slot = (request.session_epoch == NEW_SESSION_EPOCH).then(|| slots.take()).flatten();
            let session = slot.map(|slot| Session {
                id: rand::random_range(1..i32::MAX),
                next_epoch: 1,
                by_id,
                _slot: slot,
            });
            Fetch { partitions: IndexMap::new(), is_incremental: false, session }
        } else {
            let place = known.ok_or(ErrorCode::FetchSessionIdNotFound)?;
            if let Some(session) = &mut self.0[place].session {
                session.advance(request.session_epoch, by_id)?;
            }
            Fetch { is_incremental: true, ..self.0.remove(place) }
        };
        fetch.apply(request);
        Ok(fetch)
    }

    /// Keeps the fetch's session, and returns its id for the reply.
    pub fn finish(&mut self, mut fetch: Fetch) -> i32 {
        let is_kept = (1..=MAX_ARRAY_ELEMENTS).contains(&fetch.partitions.len());
        let Some(id) = fetch.session.as_ref().map(|session| session.id).filter(|_| is_kept) else {
            return NO_SESSION_ID;
        };
        // Those that were served go last, so that a tight byte limit starves no partition.
        let order = fetch.partitions.values().map(|wanted| wanted.got_records);
        if fetch.is_incremental && !order.is_sorted() {
            fetch.partitions.sort_by_key(|_, wanted| wanted.got_records);
        }
        if self.0.len() == MAX_SESSIONS_PER_CONNECTION {
            self.0.remove(0);
        }
        self.0.push(fetch);
        id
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
                    current_leader_epoch: asked.current_leader_epoch,
                    last_fetched_epoch: asked.last_fetched_epoch,
                    sent_marks: None,
                    got_records: false,
                };
                let (place, old) = self.partitions.insert_full(key, wanted);
                self.partitions[place].sent_marks = old.and_then(|old| old.sent_marks);
            }
        }
        if self.is_incremental && !request.forgotten_topics_data.is_empty() {
            let forgotten: std::collections::HashSet<_> = (request.forgotten_topics_data.iter())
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
