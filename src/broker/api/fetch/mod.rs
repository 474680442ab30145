//! Fetch: find the partitions, wait for enough data, share out the byte limits, and reply.

mod allot;
mod sessions;
mod survey;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::select;
use klamm_runtime::Reservation;
use klamm_runtime::time::sleep;
use klamm_storage::{Piece, Records};
use klamm_wire::batch::Codec;
use klamm_wire::fetch::{FetchResponse, FetchedPartition, FetchedTopic, Part};
use klamm_wire::messages::FetchRequest;
use klamm_wire::request::decode;
use klamm_wire::{ErrorCode, Offset};

pub use self::sessions::Sessions;
use self::sessions::{Key, Wanted};
use self::survey::{Probe, Sighting, Survey};
use super::{Reply, Request};
use crate::connection::Disconnect;
use crate::shard::Shard;

const FIRST_STORAGE_ERROR_VERSION: i16 = 6;
const FIRST_ZSTD_VERSION: i16 = 10;
const FIRST_TOPIC_ID_VERSION: i16 = 13;
const FIRST_LEADER_HINT_VERSION: i16 = 16;
const READ_COMMITTED: i8 = 1;
/// A frame's length must fit in 31 bits.
const MAX_REPLY_BYTES: usize = 1 << 30;

pub async fn handle(
    request: Request<'_>,
    body: Bytes,
    memory: Reservation,
) -> Result<Reply, Disconnect> {
    let Request { shard, socket, client, head } = request;
    let version = head.version;
    let body: FetchRequest = decode(body, version)?;
    let FetchRequest { max_wait_ms, min_bytes, max_bytes, isolation_level, .. } = body;
    let is_from_follower = *body.replica_id >= 0 || *body.replica_state.replica_id >= 0;
    let encode = |error: Option<ErrorCode>, session_id, topics| {
        let response =
            FetchResponse { error_code: error.map_or(0, |error| error.code()), session_id, topics };
        pieces(response.encode(head.correlation_id, version, |records: &Records| records.len_bytes))
    };
    let by_id = version >= FIRST_TOPIC_ID_VERSION;
    let mut fetch = match client.sessions.begin(body, by_id, &shard.node.fetch_sessions) {
        Ok(fetch) => fetch,
        Err(error) => {
            return Ok(Reply { pieces: encode(Some(error), 0, Vec::new()), _files: None });
        }
    };
    // The frame is gone, and a long poll must not hold up other requests.
    drop(memory);

    let probes = fetch.partitions.iter().map(|(key, wanted)| {
        let probe = probe(shard, version, key, wanted)?;
        client.affinity.note(shard.owner(probe.log));
        // No other broker holds a copy.
        if is_from_follower { Err(ErrorCode::NotLeaderOrFollower) } else { Ok(probe) }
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

    let mut topics: Vec<FetchedTopic<Records>> = Vec::new();
    let is_incremental = fetch.is_incremental;
    for ((key, wanted), sighting) in fetch.partitions.iter_mut().zip(sightings) {
        let partition = describe(shard, version, key, isolation_level, sighting);
        if !wanted.note_reply(&partition) && is_incremental {
            continue;
        }
        match topics
            .last_mut()
            .filter(|last| last.id == key.topic_id && last.name == key.topic_name)
        {
            Some(last) => last.partitions.push(partition),
            None => topics.push(FetchedTopic {
                name: key.topic_name.clone(),
                id: key.topic_id,
                partitions: vec![partition],
            }),
        }
    }
    Ok(Reply { pieces: encode(None, client.sessions.finish(fetch), topics), _files: Some(files) })
}

fn probe(shard: &Shard, version: i16, key: &Key, wanted: &Wanted) -> Result<Probe, ErrorCode> {
    let topics = shard.topics.borrow();
    let topic = topics.find(version >= FIRST_TOPIC_ID_VERSION, &key.topic_name, key.topic_id)?;
    let route = shard.route(topic, key.index, wanted.current_leader_epoch)?;
    if version < FIRST_ZSTD_VERSION && topic.rules.codec == Some(Codec::Zstd) {
        return Err(ErrorCode::UnsupportedCompressionType);
    }
    Ok(Probe {
        log: route.log,
        leader_epoch: route.leader_epoch,
        offset: Offset(wanted.offset),
        last_fetched_epoch: wanted.last_fetched_epoch,
        max_bytes: wanted.max_bytes.max(0) as usize,
    })
}

fn describe(
    shard: &Shard,
    version: i16,
    key: &Key,
    isolation_level: i8,
    sighting: Result<Sighting, ErrorCode>,
) -> FetchedPartition<Records> {
    let mut partition = FetchedPartition {
        index: key.index,
        error_code: 0,
        high_watermark: -1,
        last_stable_offset: -1,
        log_start_offset: -1,
        diverging_epoch: None,
        current_leader: None,
        aborted: None,
        records: Records::default(),
    };
    match sighting {
        Ok(sighting) => {
            partition.high_watermark = sighting.marks.end.0;
            // With no transactions, all that is committed is stable.
            partition.last_stable_offset = sighting.marks.end.0;
            partition.log_start_offset = sighting.marks.start.0;
            partition.diverging_epoch = sighting.diverging.map(|(epoch, end)| (epoch, end.0));
            partition.aborted = (isolation_level == READ_COMMITTED).then(Vec::new);
            partition.records = sighting.records.unwrap_or_default();
        }
        Err(ErrorCode::KafkaStorageError) if version < FIRST_STORAGE_ERROR_VERSION => {
            partition.error_code = ErrorCode::NotLeaderOrFollower.code();
        }
        Err(error) => {
            partition.error_code = error.code();
            if error == ErrorCode::FencedLeaderEpoch && version >= FIRST_LEADER_HINT_VERSION {
                let topics = shard.topics.borrow();
                let topic = topics.find(true, &key.topic_name, key.topic_id).ok();
                let led = topic.and_then(|view| view.topic.partitions.get(key.index as usize));
                partition.current_leader = led.map(|led| (led.leader, led.leader_epoch));
            }
        }
    }
    partition
}

fn pieces(parts: Vec<Part<Records>>) -> Vec<Piece> {
    let mut pieces = Vec::with_capacity(parts.len());
    for part in parts {
        match part {
            Part::Bytes(bytes) => pieces.push(Piece::Memory(bytes)),
            Part::Records(records) => pieces.extend(records.pieces),
        }
    }
    pieces
}
