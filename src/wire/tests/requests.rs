//! Request headers, bounded decoding and response frames.

use std::fmt::Debug;

use bytes::{Buf, Bytes};
use klamm_wire::WireError;
use klamm_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_wire::messages::sync_group_request::SyncGroupRequestAssignment;
use klamm_wire::messages::*;
use klamm_wire::protocol::{Decodable, Encodable, HeaderVersion, Message};
use klamm_wire::request::*;
use proptest::option;
use proptest::prelude::*;

use crate::support::*;

fn fetch_of(topics: usize, partitions: usize) -> FetchRequest {
    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default(); partitions]);
    FetchRequest::default().with_topics(vec![topic; topics])
}

/// Whatever still decodes after `damage` must be a message that can be written and read again.
fn check_damaged<R>(request: &R, damage: &Damage)
where
    R: Message + Encodable + Decodable + PartialEq + Debug,
{
    for version in R::VERSIONS.min..=R::VERSIONS.max {
        if let Ok(read) = decode::<R>(damage.apply(&encoded(request, version)), version) {
            assert_eq!(decode(encoded(&read, version), version), Ok(read));
        }
    }
}

fn check_frame<R: Message + Default + Encodable + HeaderVersion>() {
    for version in R::VERSIONS.min..=R::VERSIONS.max {
        let mut frame = encode_response(77, version, &R::default()).unwrap();
        assert_eq!(frame.get_i32() as usize, frame.len());
        let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        assert_eq!((header.correlation_id, frame), (77, encoded(&R::default(), version)));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_header_leaves_its_body_and_is_refused_when_cut(
        api in proptest::sample::select(ApiKey::iter().collect::<Vec<_>>()),
        version in 0..20_i16,
        correlation_id: i32,
        client_id in option::of(any_name()),
        tags in proptest::collection::btree_map(0..300, any_bytes(), 0..2),
        damage in Damage::any(),
    ) {
        let header = RequestHeader::default()
            .with_request_api_key(api as i16)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(client_id.clone())
            .with_unknown_tagged_fields(tags);
        let header = encoded(&header, api.request_header_version(version));
        let mut frame = Bytes::from([&header[..], b"body"].concat());
        prop_assert_eq!(RequestHead::peek_key(&frame), Some(api as i16));
        let expected = RequestHead { api_key: api as i16, version, correlation_id, client_id };
        prop_assert_eq!(RequestHead::parse(&mut frame)?, expected);
        prop_assert_eq!(frame, "body");

        let mut damaged = damage.apply(&header);
        let only_cut = damaged.len() < header.len() && header.starts_with(&damaged);
        prop_assert!(RequestHead::parse(&mut damaged).is_err() || !only_cut);
    }

    #[test]
    fn a_damaged_body_is_refused_or_well_formed(damage in Damage::any()) {
        check_damaged(&fetch_of(2, 2), &damage);
        check_damaged(&MetadataRequest::default().with_topics(Some(vec![<_>::default(); 3])), &damage);
        check_damaged(&CreateTopicsRequest::default().with_topics(vec![<_>::default(); 2]), &damage);
        check_damaged(&ListOffsetsRequest::default().with_topics(vec![<_>::default(); 2]), &damage);
        check_damaged(&InitProducerIdRequest::default(), &damage);
        check_damaged(&ApiVersionsRequest::default(), &damage);
    }
}

#[test]
fn a_too_new_api_versions_has_a_header() {
    let mut frame = Bytes::from_static(b"\0\x12\x7f\xff\0\0\0\x05\xff\xff\0body");
    let head = RequestHead::parse(&mut frame).unwrap();
    assert_eq!((head.version, head.correlation_id, frame), (i16::MAX, 5, "body".into()));
}

#[test]
fn a_client_id_need_not_be_utf_8() {
    let mut frame = Bytes::from_static(b"\0\x03\0\0\0\0\0\x05\0\x04caf\xe9");
    assert_eq!(RequestHead::parse(&mut frame).unwrap().client_id, Some("caf\u{fffd}".into()));
}

#[test]
fn an_unknown_api_is_named() {
    let mut frame = Bytes::from_static(b"\x7f\0\0\0\0\0\0\x05\0\0");
    assert_eq!(RequestHead::parse(&mut frame), Err(WireError::UnknownApi(0x7f00)));
    assert_eq!(RequestHead::peek_key(&[0]), None);
}

#[test]
fn a_fetch_of_100_000_partitions_passes_however_they_are_spread() {
    for (topics, partitions, version) in [(1, 100_000, 18), (100_000, 1, 12)] {
        let request = fetch_of(topics, partitions);
        assert!(decode(encoded(&request, version), version) == Ok(request));
    }
}

#[test]
fn a_large_byte_string_passes_and_bytes_after_the_body_are_ignored() {
    let member = SyncGroupRequestAssignment::default().with_assignment(vec![1; 5 << 20].into());
    let request = SyncGroupRequest::default().with_assignments(vec![member]);
    let body = [&encoded(&request, 5)[..], b"more"].concat();
    assert!(decode(body.into(), 5) == Ok(request));
}

#[test]
fn an_array_may_reach_the_limit_but_not_pass_it() {
    let topic_count = |claimed: usize, present: usize| {
        let body = [&(claimed as i32).to_be_bytes()[..], &vec![0; 2 * present]].concat();
        decode::<MetadataRequest>(body.into(), 1).map(|request| request.topics.unwrap().len())
    };
    let limit = MAX_ARRAY_ELEMENTS;
    assert_eq!(topic_count(limit, limit), Ok(limit));
    assert_eq!(topic_count(limit + 1, limit + 1), Err(WireError::TooManyElements));
    assert!(matches!(topic_count(i32::MAX as usize, 1), Err(WireError::Malformed(_))));
}

#[test]
fn many_short_arrays_and_many_tags_run_out_of_fields() {
    let body = encoded(&fetch_of(1000, MAX_FIELDS / 7000 + 1), 18);
    assert_eq!(decode::<FetchRequest>(body, 18).err(), Some(WireError::TooManyElements));
    let endless_tags = [&b"\0\x12\0\x03\0\0\0\x05\0\0\xff\xff\xff\x7f"[..], &vec![0; MAX_FIELDS]];
    let head = RequestHead::parse(&mut endless_tags.concat().into());
    assert_eq!(head, Err(WireError::TooManyElements));
}

#[test]
fn a_response_has_its_length_and_the_header_of_its_version() {
    check_frame::<ApiVersionsResponse>();
    check_frame::<MetadataResponse>();
    check_frame::<ProduceResponse>();
    let unsupported = encode_response(1, 99, &ProduceResponse::default());
    assert!(matches!(unsupported, Err(WireError::Encode { version: 99, .. })));
}
