//! Mutated requests of every API and version cannot harm the broker.
//!
//! `KLAMM_FUZZ_SEED=7 cargo test --test broker fuzz` tries other mutations.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::Shutdown;

use klamm_wire::batch::{BatchHeader, Codec, HEADER_BYTES};
use klamm_wire::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use klamm_wire::messages::{
    ApiKey, ApiVersionsRequest, DeleteTopicsRequest, FindCoordinatorRequest, InitProducerIdRequest,
    OffsetForLeaderEpochRequest,
};
use klamm_wire::protocol::Request;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::records::{batches, builder};
use crate::harness::requests::{self, text, topic_name};
use crate::harness::{Broker, KIB, MIB, Topic, frame};

const MUTATIONS_PER_VERSION: usize = 80;
const MUTATED_BATCHES: usize = 2000;
/// The length prefix, the API key and the version.
const KEPT_BYTES: usize = 8;
/// The edges of fixed-width numbers and of varints.
const EDGES: [&[u8]; 10] = [
    b"\0",
    b"\xff",
    b"\x7f\xff",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\x80\0\0\0",
    b"\xff\xff\xff\xff\x0f",
    b"\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\x80\0\0\0\0\0\0\0",
];

fn seeded() -> StdRng {
    let seed = std::env::var("KLAMM_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("KLAMM_FUZZ_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

fn mutate(random: &mut StdRng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.random_range(1..=3) {
        let at = random.random_range(0..=bytes.len());
        let edge = EDGES.choose(random).unwrap().iter().copied();
        match random.random_range(0..10) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, edge)),
            2..5 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = random.random()),
            _ => bytes.iter_mut().skip(at).zip(edge).for_each(|(byte, new)| *byte = new),
        }
    }
    bytes
}

/// A valid frame for each API key and version.
#[derive(Default)]
struct Samples(Vec<(i16, i16, Vec<u8>)>);

impl Samples {
    fn add<R: Request>(&mut self, build: impl Fn(i16) -> R) {
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            self.0.push((R::KEY, version, frame(1, version, &build(version))));
        }
    }

    fn of_every_api(topic: &Topic) -> Self {
        let mut samples = Self::default();
        let batch = builder(0..2, 8).finish(Codec::None, None);
        samples.add(|_| requests::produce(topic, [(0, batch.clone()), (1, batch.clone())]));
        samples.add(|version| {
            let fetch = requests::fetch(topic, [(0, 0), (1, 1)], KIB);
            if version >= 7 { fetch.with_session_epoch(0) } else { fetch }
        });
        samples.add(|_| requests::end_offset(topic, 1));
        samples.add(|_| requests::metadata(&topic.name));
        samples.add(|version| match version {
            ..4 => FindCoordinatorRequest::default().with_key(text("group")),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text("group")]),
        });
        samples.add(|_| {
            ApiVersionsRequest::default()
                .with_client_software_name(text("test"))
                .with_client_software_version(text("1"))
        });
        samples.add(|version| {
            requests::create_topic(&format!("new-{version}"), 1, &[("segment.ms", "1000")])
        });
        samples.add(|version| match version {
            ..6 => DeleteTopicsRequest::default()
                .with_topic_names(vec![topic_name(&format!("new-{version}"))]),
            _ => requests::delete_topic("new-6"),
        });
        samples.add(|_| InitProducerIdRequest::default().with_transactional_id(None));
        samples.add(|_| {
            let wanted = OffsetForLeaderTopic::default()
                .with_topic(topic_name(&topic.name))
                .with_partitions(vec![OffsetForLeaderPartition::default()]);
            OffsetForLeaderEpochRequest::default().with_topics(vec![wanted])
        });
        samples
    }
}

/// Every API key and version that the broker says it serves.
fn advertised(broker: &Broker) -> BTreeSet<(i16, i16)> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1"));
    let apis = broker.connect().call(&request).api_keys;
    let versions = apis.into_iter().flat_map(|api| {
        (api.min_version..=api.max_version).map(move |version| (api.api_key, version))
    });
    // Produce is advertised from v0, and served from v3.
    versions.filter(|&(key, version)| key != ApiKey::Produce as i16 || version >= 3).collect()
}

/// Sends a frame on a connection of its own, and says whether it was answered.
fn is_answered(broker: &Broker, frame: &[u8]) -> bool {
    let mut client = broker.connect();
    client.stream.write_all(frame).unwrap();
    // This also ends a fetch that was mutated into a long wait.
    let _ = client.stream.shutdown(Shutdown::Write);
    client.next_frame().is_some()
}

#[test]
fn mutated_requests_of_every_api_and_version_leave_the_broker_serving() {
    let mut random = seeded();
    let mut broker = Broker::started();
    let target = broker.connect().create_topic("target", 2, &[]);
    let bystander = broker.connect().create_topic("innocent-bystander", 2, &[]);
    broker.connect().fill(&bystander, 0..10, KIB);
    let Samples(samples) = Samples::of_every_api(&target);
    let covered: BTreeSet<_> = samples.iter().map(|&(key, version, _)| (key, version)).collect();
    assert_eq!(covered, advertised(&broker), "every API and version needs a sample");

    for (key, version, valid) in samples {
        println!("API {key} v{version}");
        assert!(is_answered(&broker, &valid));
        for _ in 0..MUTATIONS_PER_VERSION {
            let rest = mutate(&mut random, &valid[KEPT_BYTES..]);
            let length = (KEPT_BYTES - 4 + rest.len()) as i32;
            is_answered(&broker, &[&length.to_be_bytes(), &valid[4..KEPT_BYTES], &rest].concat());
        }
    }
    broker.connect().fill(&bystander, 10..20, KIB);
    broker.assert_memory_stayed_under(512 * MIB);
    broker.crash_and_restart();
    broker.connect().assert_each_partition_holds(&bystander, 0..20);
}

#[test]
fn a_mutated_batch_with_a_right_checksum_is_refused_or_stays_readable() {
    let mut random = seeded();
    let mut broker = Broker::started();
    let mut client = broker.connect();
    let topic = client.create_topic("target", 1, &[]);
    let originals = Codec::ALL.map(|codec| builder(0..3, 24).finish(codec, None));
    let mut accepted_offsets = Vec::new();
    for original in originals.iter().cycle().take(MUTATED_BATCHES) {
        let mut bytes = mutate(&mut random, original);
        if let Ok(mut header) = BatchHeader::parse(&bytes) {
            header.seal(&bytes[HEADER_BYTES..]);
            bytes[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        }
        accepted_offsets.extend(client.produce(&topic, 0, bytes.into()));
    }
    // A batch that was mutated into a retry has its original's offset.
    accepted_offsets.sort_unstable();
    accepted_offsets.dedup();
    assert!((1..MUTATED_BATCHES).contains(&accepted_offsets.len()));

    broker.crash_and_restart();
    let mut client = broker.connect();
    let (mut stored_offsets, mut end) = (Vec::new(), 0);
    while end < client.end_offset(&topic, 0).unwrap() {
        for (header, _) in batches(&client.fetch(&topic, 0, end).unwrap()) {
            assert_eq!(header.base_offset.0, end);
            stored_offsets.push(end);
            end = header.next_offset().0;
        }
    }
    assert_eq!(stored_offsets, accepted_offsets);
}
