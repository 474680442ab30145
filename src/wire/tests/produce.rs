//! Decoding Produce requests.

use bytes::Bytes;
use klamm_wire::WireError;
use klamm_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_wire::messages::{self, TransactionalId};
use klamm_wire::produce::{ProducePartition, ProduceRequest, ProduceTopic};
use klamm_wire::protocol::StrBytes;
use klamm_wire::request::{self, MAX_ARRAY_ELEMENTS};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use uuid::Uuid;

use crate::support::*;

fn any_request() -> impl Strategy<Value = messages::ProduceRequest> {
    let tags = || btree_map(0..300, any_bytes(), 0..2);
    let partition =
        (any::<i32>(), option::of(any_bytes()), tags()).prop_map(|(index, records, tags)| {
            let partition = PartitionProduceData::default().with_index(index).with_records(records);
            partition.with_unknown_tagged_fields(tags)
        });
    let topic = (any_name(), any::<u128>(), vec(partition, 0..3), tags());
    let topic = topic.prop_map(|(name, id, partitions, tags)| {
        let topic = TopicProduceData::default().with_name(name.into());
        let topic = topic.with_topic_id(Uuid::from_u128(id)).with_partition_data(partitions);
        topic.with_unknown_tagged_fields(tags)
    });
    let fields = (option::of(any_name()), any::<i16>(), any::<i32>(), vec(topic, 0..3), tags());
    fields.prop_map(|(transactional_id, acks, timeout_ms, topics, tags)| {
        messages::ProduceRequest::default()
            .with_transactional_id(transactional_id.map(TransactionalId))
            .with_acks(acks)
            .with_timeout_ms(timeout_ms)
            .with_topic_data(topics)
            .with_unknown_tagged_fields(tags)
    })
}

fn oracle_decode(body: Bytes, version: i16) -> Result<ProduceRequest, WireError> {
    let request: messages::ProduceRequest = request::decode(body, version)?;
    let partition =
        |data: PartitionProduceData| ProducePartition { index: data.index, records: data.records };
    let topic = |data: TopicProduceData| ProduceTopic {
        name: data.name.0,
        id: data.topic_id,
        partitions: data.partition_data.into_iter().map(partition).collect(),
    };
    Ok(ProduceRequest {
        transactional_id: request.transactional_id.map(StrBytes::from),
        acks: request.acks,
        timeout_ms: request.timeout_ms,
        topics: request.topic_data.into_iter().map(topic).collect(),
    })
}

fn with_partitions(topics: usize, partitions: usize, records: Option<Bytes>) -> Bytes {
    let partition = PartitionProduceData::default().with_records(records);
    let topic = TopicProduceData::default().with_partition_data(vec![partition; partitions]);
    encoded(&messages::ProduceRequest::default().with_topic_data(vec![topic; topics]), 13)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_version_decodes_as_the_oracle_does(request in any_request(), after in any_bytes()) {
        for version in 3..=13 {
            let body = Bytes::from([encoded(&request, version), after.clone()].concat());
            let ours = ProduceRequest::decode(body.clone(), version)?;
            prop_assert_eq!(ours, oracle_decode(body, version)?);
        }
    }

    #[test]
    fn a_damaged_request_is_refused_or_read_as_the_oracle_does(
        request in any_request(),
        damage in Damage::any(),
    ) {
        for version in 3..=13 {
            let body = damage.apply(&encoded(&request, version));
            let theirs = oracle_decode(body.clone(), version);
            if let Ok(ours) = ProduceRequest::decode(body, version) {
                prop_assert_eq!(ours, theirs?);
            }
        }
    }
}

#[test]
fn one_partition_is_decoded_in_place_however_large() {
    let body = with_partitions(1, 1, Some(vec![1; 5 << 20].into()));
    let request = ProduceRequest::decode(body.clone(), 13).unwrap();
    assert!(!request.topics.spilled() && !request.topics[0].partitions.spilled());
    let records = request.topics[0].partitions[0].records.as_ref().unwrap();
    assert_eq!(records.len(), 5 << 20);
    assert!(body.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn the_limit_counts_the_partitions_of_all_topics_together() {
    let half = MAX_ARRAY_ELEMENTS / 2;
    assert!(ProduceRequest::decode(with_partitions(2, half, None), 13).is_ok());
    let too_many = ProduceRequest::decode(with_partitions(2, half + 1, None), 13);
    assert_eq!(too_many, Err(WireError::TooManyElements));
}

#[test]
fn versions_outside_3_to_13_are_refused() {
    let request = messages::ProduceRequest::default();
    assert!(ProduceRequest::decode(encoded(&request, 3), 2).is_err());
    assert!(ProduceRequest::decode(encoded(&request, 13), 14).is_err());
}
