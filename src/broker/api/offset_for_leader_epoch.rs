use klamm_wire::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use klamm_wire::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use klamm_wire::{ErrorCode, Offset};

use super::Request;
use crate::partition::Partition;

pub async fn handle(
    request: &Request<'_>,
    body: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let shard = request.shard;
    let questions = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            let route =
                shard.route_by_name(&topic.topic, asked.partition, asked.current_leader_epoch)?;
            Ok((route.log, (asked.leader_epoch, route.leader_epoch)))
        })
    });
    let mut answers = shard.ask_owners(questions, end_of_epoch).await.into_iter();

    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let unknown = EpochEndOffset::default().with_partition(asked.partition);
            match answer {
                Err(error) => unknown.with_error_code(error.code()),
                Ok(None) => unknown,
                Ok(Some((epoch, end))) => unknown.with_leader_epoch(epoch).with_end_offset(end.0),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn end_of_epoch(
    partition: Partition,
    (wanted, current): (i32, i32),
) -> Result<Option<(i32, Offset)>, ErrorCode> {
    partition.watermarks()?;
    Ok(partition.log.end_of_epoch(wanted, current))
}
