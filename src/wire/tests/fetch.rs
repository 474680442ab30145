//! Encoding Fetch responses.

use bytes::Bytes;
use klamm_wire::fetch::{FetchResponse, FetchedPartition, FetchedTopic, Part};
use klamm_wire::messages::{self, fetch_response as oracle};
use klamm_wire::request::encode_response;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use uuid::Uuid;

use crate::support::*;

prop_compose! {
    fn any_partition()(
        (index, error_code) in any::<(i32, i16)>(),
        (high_watermark, last_stable_offset, log_start_offset) in any::<(i64, i64, i64)>(),
        diverging_epoch in option::of((0..i32::MAX, any::<i64>())),
        current_leader in option::of((0..i32::MAX, any::<i32>())),
        aborted in option::of(vec(any::<(i64, i64)>(), 0..3)),
        records in any_bytes(),
    ) -> FetchedPartition<Bytes> {
        FetchedPartition {
            index, error_code, high_watermark, last_stable_offset, log_start_offset,
            diverging_epoch, current_leader, aborted, records,
        }
    }
}

fn any_response() -> impl Strategy<Value = FetchResponse<Bytes>> {
    let topic = (any_name(), any::<u128>(), vec(any_partition(), 0..4)).prop_map(
        |(name, id, partitions)| FetchedTopic { name, id: Uuid::from_u128(id), partitions },
    );
    let endpoint = (any::<(i32, i32)>(), any_name()).prop_map(|((id, port), host)| {
        oracle::NodeEndpoint::default().with_node_id(id.into()).with_host(host).with_port(port)
    });
    (any::<(i16, i32)>(), vec(topic, 0..4), vec(endpoint, 0..3)).prop_map(
        |((error_code, session_id), topics, node_endpoints)| FetchResponse {
            error_code,
            session_id,
            topics,
            node_endpoints,
        },
    )
}

fn oracle_partition(partition: FetchedPartition<Bytes>) -> oracle::PartitionData {
    let aborted = |(producer_id, first_offset): (i64, i64)| {
        let transaction = oracle::AbortedTransaction::default();
        transaction.with_producer_id(producer_id.into()).with_first_offset(first_offset)
    };
    let (id, epoch) = partition.current_leader.unwrap_or((-1, -1));
    let (last_epoch, end) = partition.diverging_epoch.unwrap_or((-1, -1));
    let diverging = oracle::EpochEndOffset::default().with_epoch(last_epoch).with_end_offset(end);
    let leader = oracle::LeaderIdAndEpoch::default();
    oracle::PartitionData::default()
        .with_partition_index(partition.index)
        .with_error_code(partition.error_code)
        .with_high_watermark(partition.high_watermark)
        .with_last_stable_offset(partition.last_stable_offset)
        .with_log_start_offset(partition.log_start_offset)
        .with_diverging_epoch(diverging)
        .with_current_leader(leader.with_leader_id(id.into()).with_leader_epoch(epoch))
        .with_aborted_transactions(
            partition.aborted.map(|all| all.into_iter().map(aborted).collect()),
        )
        .with_records(Some(partition.records))
}

fn oracle_response(response: FetchResponse<Bytes>, version: i16) -> messages::FetchResponse {
    let topic = |topic: FetchedTopic<Bytes>| {
        oracle::FetchableTopicResponse::default()
            .with_topic(topic.name.into())
            .with_topic_id(topic.id)
            .with_partitions(topic.partitions.into_iter().map(oracle_partition).collect())
    };
    messages::FetchResponse::default()
        .with_error_code(response.error_code)
        .with_session_id(if version >= 7 { response.session_id } else { 0 })
        .with_node_endpoints(if version >= 16 { response.node_endpoints } else { Vec::new() })
        .with_responses(response.topics.into_iter().map(topic).collect())
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_version_has_the_oracles_bytes_in_parts_that_are_not_empty(
        response in any_response(),
        correlation_id: i32,
    ) {
        for version in 4..=18 {
            let mut frame = Vec::new();
            for part in response.clone().encode(correlation_id, version, Bytes::len) {
                let (Part::Bytes(bytes) | Part::Records(bytes)) = part;
                prop_assert!(!bytes.is_empty());
                frame.extend(bytes);
            }
            let expected = oracle_response(response.clone(), version);
            prop_assert_eq!(frame, encode_response(correlation_id, version, &expected)?);
        }
    }
}
