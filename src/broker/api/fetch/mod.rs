//! Fetch: find the partitions, wait for enough data, share out the byte limits, and reply.

mod allot;
mod response;
mod sessions;
mod survey;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::select;
use klamm_runtime::Reservation;
use klamm_runtime::time::sleep;
use klamm_wire::messages::FetchRequest;
use klamm_wire::request::decode;
use klamm_wire::{ErrorCode, Offset};

use self::response::Response;
pub use self::sessions::Sessions;
use self::sessions::{Key, Wanted};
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

    let probes = fetch.partitions.iter_mut().map(|(key, wanted)| {
        asker
            .probe(shard, key, wanted)
            .inspect(|probe| client.affinity.note(shard.owner(probe.log)))
    });
    let mut survey = Survey::take(shard, probes).await;
    let max_bytes =
        (max_bytes.max(0) as usize).min(shard.node.config.fetch_max_bytes).min(MAX_REPLY_BYTES);
    let min_bytes = (min_bytes.max(0) as usize).min(max_bytes);
    if max_wait_ms > 0 && !survey.is_worth_sending(min_bytes) {
        let patience = sleep(Duration::from_millis(max_wait_ms as u64));
        select(
            pin!(survey.wait_for(shard, min_bytes)),
            select(patience, pin!(socket.closed_by_peer())),
        )
        .await;
    }
    let mut files = shard.reply_files.overdraw(0);
    let sightings = allot::allot(shard, survey, max_bytes, &mut files).await;

    for ((key, wanted), sighting) in fetch.partitions.iter_mut().zip(sightings) {
        let partition = response.describe(key, sighting);
        if wanted.note_reply(&partition) || !fetch.is_incremental {
            response.add(key, partition);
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
    fn probe(&self, shard: &Shard, key: &Key, wanted: &mut Wanted) -> Result<Probe, ErrorCode> {
        let topics = shard.topics.borrow();
        let topic =
            match (topics.find(self.by_id, &key.topic_name, key.topic_id), &wanted.known_name) {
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
        })
    }
}
