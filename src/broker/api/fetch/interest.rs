//! The partitions that a fetch or a session wants, and which of them may have news. A session's
//! fetches look only at those, so their cost does not grow with the partitions that are quiet.

use std::collections::HashMap;
use std::sync::Arc;

use klamm_storage::{Records, Watcher};
use klamm_wire::fetch::FetchedPartition;
use klamm_wire::messages::FetchRequest;
use klamm_wire::protocol::StrBytes;
use slab::Slab;
use uuid::Uuid;

use crate::api::text;
use crate::topics::NO_EPOCH;

/// Names a partition within an [`Interest`].
pub type Token = usize;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Key {
    /// Absent where the request gives the id.
    pub topic_name: Option<StrBytes>,
    pub topic_id: Uuid,
    pub index: i32,
}

#[derive(Default)]
pub struct Wanted {
    pub key: Key,
    pub offset: i64,
    pub max_bytes: i32,
    pub current_leader_epoch: i32,
    pub last_fetched_epoch: i32,
    /// The name that the topic's id stood for, once that was known.
    pub known_name: Option<StrBytes>,
    /// Its log will tell the watcher of its next change.
    pub is_watched: bool,
    /// Lower ones get their share of the byte limit first.
    pub rank: u64,
    /// The high watermark and log start that the client knows.
    sent_marks: Option<(i64, i64)>,
}

#[derive(Default)]
pub struct Interest {
    pub wanted: Slab<Wanted>,
    pub watcher: Arc<Watcher>,
    tokens: HashMap<Key, Token>,
    /// To be looked at, besides those that the watcher has heard from.
    due: Vec<Token>,
    next_rank: u64,
    metadata_version: u64,
}

impl Interest {
    pub fn len(&self) -> usize {
        self.wanted.len()
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn apply(&mut self, request: FetchRequest, is_incremental: bool) {
        let name = |name: &str| (!name.is_empty()).then(|| text(name));
        for topic in request.topics {
            let (topic_name, topic_id) = (name(&topic.topic), topic.topic_id);
            for asked in topic.partitions {
                let key = Key { topic_name: topic_name.clone(), topic_id, index: asked.partition };
                let token = *self.tokens.entry(key).or_insert_with_key(|key| {
                    self.next_rank += 1;
                    self.wanted.insert(Wanted {
                        key: key.clone(),
                        rank: self.next_rank,
                        ..Wanted::default()
                    })
                });
                let wanted = &mut self.wanted[token];
                wanted.offset = asked.fetch_offset;
                wanted.max_bytes = asked.partition_max_bytes;
                wanted.current_leader_epoch = asked.current_leader_epoch.max(NO_EPOCH);
                wanted.last_fetched_epoch = asked.last_fetched_epoch;
                self.due.push(token);
            }
        }
        for topic in request.forgotten_topics_data.into_iter().filter(|_| is_incremental) {
            let (topic_name, topic_id) = (name(&topic.topic), topic.topic_id);
            for index in topic.partitions {
                if let Some(token) =
                    self.tokens.remove(&Key { topic_name: topic_name.clone(), topic_id, index })
                {
                    self.wanted.remove(token);
                }
            }
        }
    }

    /// The partitions to look at now. New metadata may have changed any of them.
    pub fn take_due(&mut self, metadata_version: u64) -> Vec<Token> {
        let mut due = std::mem::take(&mut self.due);
        for token in self.watcher.take_changed() {
            self.wanted.get_mut(token).into_iter().for_each(|wanted| wanted.is_watched = false);
            due.push(token);
        }
        if std::mem::replace(&mut self.metadata_version, metadata_version) != metadata_version {
            // A name may now stand for another log.
            self.wanted.iter_mut().for_each(|(_, wanted)| wanted.is_watched = false);
            return self.wanted.iter().map(|(token, _)| token).collect();
        }
        due.retain(|&token| self.wanted.contains(token));
        due.sort_unstable();
        due.dedup();
        due
    }

    /// Returns whether the reply tells the client anything new.
    pub fn note_reply(
        &mut self,
        token: Token,
        reply: &FetchedPartition<Records>,
        is_incremental: bool,
    ) -> bool {
        let wanted = &mut self.wanted[token];
        let is_faulty = reply.error_code != 0 || reply.diverging_epoch.is_some();
        if is_faulty || wanted.offset < reply.high_watermark {
            self.due.push(token);
        }
        let has_records = reply.records.len_bytes > 0;
        if has_records && is_incremental {
            // It goes last, so that a tight byte limit starves no partition.
            self.next_rank += 1;
            wanted.rank = self.next_rank;
        }
        let marks =
            (reply.error_code == 0).then_some((reply.high_watermark, reply.log_start_offset));
        let marks_changed = std::mem::replace(&mut wanted.sent_marks, marks) != marks;
        has_records || marks_changed || is_faulty
    }
}
