//! Fetch: find the partitions, wait for enough data, share out the byte limits, and reply.

mod allot;
mod interest;
mod response;
mod sessions;
mod survey;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Either, select};
use klamm_runtime::Reservation;
use klamm_runtime::time::sleep;
use klamm_wire::messages::FetchRequest;
use klamm_wire::request::decode;
use klamm_wire::{ErrorCode, Offset};

use self::interest::Wanted;
use self::response::Response;
pub use self::sessions::Sessions;
use self::survey::{Probe, Survey};
use super::{Reply, Request, check_isolation_level, check_names};
use crate::connection::Disconnect;
use crate::shard::Shard;
use crate::topics::NO_EPOCH;

const FIRST_TOPIC_ID_VERSION: i16 = 13;
/// A frame's length must fit in 31 bits.
const MAX_REPLY_BYTES: usize = 1 << 30;

pub async fn handle(
    request: Request<'_>,
    body: Bytes,
    memory: Reservation,
) -> Result<Reply, Disconnect> {
    let Request { shard, socket, client, head } = request;
    let body: FetchRequest = decode(body, head.version)?;
    let forgotten = body.forgotten_topics_data.iter().map(|topic| &topic.topic);
    check_names(body.topics.iter().map(|topic| &topic.topic).chain(forgotten))?;
    let FetchRequest { max_wait_ms, min_bytes, max_bytes, isolation_level, .. } = body;
    let asker = Asker {
        by_id: head.version >= FIRST_TOPIC_ID_VERSION,
        is_follower: *body.replica_id >= 0 || *body.replica_state.replica_id >= 0,
        isolation_level,
        has_valid_limit: max_bytes >= 0,
    };
    let mut response = Response::new(shard, &client.listener, &head, asker);
    if let Err(error) = check_isolation_level(isolation_level) {
        return Ok(response.refuse_whole(error, &body));
    }
    let sessions = &shard.node.fetch_sessions;
    let mut fetch = match sessions.begin(body, asker.by_id) {
        Ok(fetch) => fetch,
        Err(error) => return Ok(response.refuse_whole(error, &FetchRequest::default())),
    };
    // The frame is gone, and a long poll must not hold up other requests.
    drop(memory);

    let max_bytes =
        (max_bytes.max(0) as usize).min(shard.node.config.fetch_max_bytes).min(MAX_REPLY_BYTES);
    let min_bytes = (min_bytes.max(0) as usize).min(max_bytes);
    let interest = &mut fetch.partitions;
    let mut survey = Survey::default();
    let patience = sleep(Duration::from_millis(max_wait_ms.max(0) as u64));
    let closed = pin!(socket.closed_by_peer());
    let mut give_up = select(patience, closed);
    loop {
        let due = interest.take_due(shard.topics.borrow().metadata.version());
        let probes = due.into_iter().map(|token| {
            let probe = asker.probe(shard, &mut interest.wanted[token]);
            (token, probe.inspect(|probe| client.affinity.note(shard.owner(probe.log))))
        });
        let probes = probes.collect();
        survey.update(shard, &interest.watcher, probes).await;
        if max_wait_ms <= 0 || interest.is_empty() || survey.is_worth_sending(min_bytes) {
            break;
        }
        survey.let_go_of_records();
        if let Either::Left(_) = select(&mut give_up, pin!(interest.watcher.changed())).await {
            break;
        }
    }

    let mut seen: Vec<_> = survey.0.into_iter().collect();
    seen.sort_by_key(|&(token, _)| interest.wanted[token].rank);
    let (tokens, sightings): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    let mut files = shard.reply_files.overdraw(0);
    let sightings = allot::allot(shard, sightings, max_bytes, &mut files).await;
    for (token, sighting) in tokens.into_iter().zip(sightings) {
        let partition = response.describe(&interest.wanted[token].key, sighting);
        if interest.note_reply(token, &partition, fetch.is_incremental) || !fetch.is_incremental {
            response.add(&interest.wanted[token].key, partition);
        }
    }
    Ok(response.finish(sessions.finish(fetch), Some(files)))
}

/// What a fetch's partitions have in common.
#[derive(Clone, Copy)]
struct Asker {
    by_id: bool,
    is_follower: bool,
    isolation_level: i8,
    has_valid_limit: bool,
}

impl Asker {
    fn probe(&self, shard: &Shard, wanted: &mut Wanted) -> Result<Probe, ErrorCode> {
        let (topics, key) = (shard.topics.borrow(), &wanted.key);
        let name = key.topic_name.as_deref().unwrap_or_default();
        let topic = match (topics.find(self.by_id, name, key.topic_id), &wanted.known_name) {
            (Err(ErrorCode::UnknownTopicId), Some(name)) => {
                return topics.named(name).and(Err(ErrorCode::InconsistentTopicId));
            }
            (found, _) => found?,
        };
        wanted.known_name.get_or_insert_with(|| topic.name.clone());
        let route = shard.route(topic, key.index, wanted.current_leader_epoch)?;
        // No other broker holds a copy.
        match (self.is_follower, wanted.current_leader_epoch) {
            (true, NO_EPOCH) => return Err(ErrorCode::NotLeaderOrFollower),
            (true, _) => return Err(ErrorCode::UnknownLeaderEpoch),
            (false, _) => {}
        }
        let max_bytes = usize::try_from(wanted.max_bytes).ok().filter(|_| self.has_valid_limit);
        Ok(Probe {
            log: route.log,
            leader_epoch: route.leader_epoch,
            offset: Offset(wanted.offset),
            last_fetched_epoch: wanted.last_fetched_epoch,
            max_bytes: max_bytes.ok_or(ErrorCode::UnknownServerError)?,
            starts_watch: !std::mem::replace(&mut wanted.is_watched, true),
        })
    }
}
