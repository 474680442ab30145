use std::collections::HashSet;

use klamm_storage::Found;
use klamm_wire::ErrorCode;
use klamm_wire::batch::NO_TIMESTAMP;
use klamm_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_wire::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use klamm_wire::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::{Request, check_isolation_level, repeated};
use crate::partition::{Partition, error_code};
use crate::topics::NO_EPOCH;

const FIRST_EPOCH_VERSION: i16 = 4;

#[derive(Clone, Copy)]
enum Wanted {
    AtOrAfter(i64),
    Latest,
    Earliest,
    NewestTimestamp,
    /// An offset in tiered storage, which Klamm does not have.
    Tiered,
}

impl Wanted {
    /// Negative timestamps have special meanings, each from some version on.
    fn parse(timestamp: i64, version: i16) -> Result<Self, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::AtOrAfter(timestamp)),
            (-1, _) => Ok(Self::Latest),
            (-2, _) | (-4, 8..) => Ok(Self::Earliest),
            (-3, 7..) => Ok(Self::NewestTimestamp),
            (-5, 9..) | (-6, 11..) => Ok(Self::Tiered),
            _ => Err(ErrorCode::UnsupportedVersion),
        }
    }
}

pub async fn handle(request: &Request<'_>, body: ListOffsetsRequest) -> ListOffsetsResponse {
    let (shard, version) = (request.shard, request.head.version);
    let all = || {
        body.topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |asked| (topic, asked)))
    };
    let duplicates = repeated(all().map(|(topic, asked)| (&topic.name, asked.partition_index)));
    let question = |(topic, asked): (&ListOffsetsTopic, &ListOffsetsPartition)| {
        check_isolation_level(body.isolation_level)?;
        if duplicates.contains(&(&topic.name, asked.partition_index)) {
            return Err(ErrorCode::InvalidRequest);
        }
        let wanted = Wanted::parse(asked.timestamp, version)?;
        let route =
            shard.route_by_name(&topic.name, asked.partition_index, asked.current_leader_epoch)?;
        Ok((route.log, (wanted, route.leader_epoch)))
    };
    let mut answers = shard.ask_owners(all().map(question), look_up).await.into_iter();

    let mut answered = HashSet::new();
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers);
        let once =
            partitions.filter(|(asked, _)| answered.insert((&topic.name, asked.partition_index)));
        let partitions = once.map(|(asked, answer)| {
            let nothing =
                ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match answer {
                Err(error) => nothing.with_error_code(error.code()),
                Ok(None) => nothing,
                Ok(Some(found)) => nothing
                    .with_offset(found.offset.0)
                    .with_timestamp(found.timestamp)
                    .with_leader_epoch(if version >= FIRST_EPOCH_VERSION {
                        found.leader_epoch
                    } else {
                        NO_EPOCH
                    }),
            }
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn look_up(
    partition: Partition,
    (wanted, current_epoch): (Wanted, i32),
) -> Result<Option<Found>, ErrorCode> {
    let marks = partition.watermarks()?;
    let edge =
        |offset, leader_epoch| Ok(Some(Found { offset, timestamp: NO_TIMESTAMP, leader_epoch }));
    let timestamp = match wanted {
        Wanted::Latest => return edge(marks.end, current_epoch),
        Wanted::Earliest => {
            return edge(marks.start, partition.log.epoch_at(marks.start).unwrap_or(current_epoch));
        }
        Wanted::Tiered => None,
        Wanted::NewestTimestamp => partition.log.max_timestamp(),
        Wanted::AtOrAfter(timestamp) => Some(timestamp),
    };
    let Some(timestamp) = timestamp else { return Ok(None) };
    partition.store.find_by_time(&partition.log, timestamp).await.map_err(error_code)
}
