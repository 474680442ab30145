//! Pipelined requests take effect, and are answered, in the order they were sent.

use std::io::Write;
use std::thread;

use klamm_wire::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::records::{batch, numbers, numbers_in};
use crate::harness::{Broker, Connection, KIB, MIB, requests};

const SHARDS: usize = 3;

enum Expected {
    Nothing,
    Stored { offset: i64 },
    EndOffset(i64),
    Record { offset: i64 },
}

/// Sends a request for each of `partitions` without waiting, in pieces that ignore the frames.
fn assert_pipeline_keeps_order(seed: u64, partitions: impl Iterator<Item = usize>) {
    let mut broker = Broker::stopped();
    broker.set_shards(SHARDS);
    broker.start();
    let mut client = broker.connect();
    let topic = client.create_topic("events", SHARDS as i32, &[]);

    let mut random = StdRng::seed_from_u64(seed);
    let mut ends = [0; SHARDS];
    let (mut bytes, mut expectations) = (Vec::new(), Vec::new());
    for partition in partitions {
        let (index, end) = (partition as i32, ends[partition]);
        let (frame, expected) = match random.random_range(0..40) {
            0 => (client.encode(&requests::end_offset(&topic, index)), Expected::EndOffset(end)),
            1 if end > 0 => {
                let fetch = requests::fetch(&topic, [(index, end - 1)], MIB);
                (client.encode(&fetch), Expected::Record { offset: end - 1 })
            }
            choice => {
                ends[partition] += 1;
                // A large batch takes a slower path, which later ones must not overtake.
                let value_bytes = if choice == 2 { 300 * KIB } else { 100 };
                let produce =
                    requests::produce(&topic, [(index, batch(end..end + 1, value_bytes))]);
                match choice {
                    3..8 => (client.encode(&produce.with_acks(0)), Expected::Nothing),
                    _ => (client.encode(&produce), Expected::Stored { offset: end }),
                }
            }
        };
        bytes.extend_from_slice(&frame);
        expectations.push(expected);
    }

    let mut stream = client.stream.try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || bytes.chunks(7919).for_each(|piece| stream.write_all(piece).unwrap()));
        // CreateTopics had the first correlation id.
        (2..).zip(expectations).for_each(|(id, expected)| check_reply(&mut client, id, expected));
    });
    for (index, end) in (0..).zip(ends) {
        assert_eq!(client.read_all(&topic, index), Ok(numbers(0..end)));
    }
}

fn check_reply(client: &mut Connection, id: i32, expected: Expected) {
    match expected {
        Expected::Nothing => {}
        Expected::Stored { offset } => {
            assert_eq!(Connection::offsets(client.receive::<ProduceRequest>(id)), [Ok(offset)]);
        }
        Expected::EndOffset(end) => {
            let response = client.receive::<ListOffsetsRequest>(id);
            assert_eq!(response.topics[0].partitions[0].offset, end);
        }
        Expected::Record { offset } => {
            let records = Connection::records(client.receive::<FetchRequest>(id)).remove(0);
            assert_eq!(numbers_in(&records.unwrap(), offset), [offset]);
        }
    }
}

#[test]
fn replies_from_several_shards_keep_the_order_of_their_requests() {
    assert_pipeline_keeps_order(1, (0..SHARDS).cycle().take(2000));
}

#[test]
fn a_connection_that_moves_between_shards_keeps_its_order() {
    // Each run is long enough to move the connection, with more requests already in its buffer.
    assert_pipeline_keeps_order(2, (0..3000).map(|request| request / 100 % SHARDS));
}

#[test]
fn a_fetch_session_moves_with_its_connection() {
    let broker = Broker::started();
    let mut client = broker.connect();
    let topic = client.create_topic("events", 2, &[]);
    let opening = requests::fetch(&topic, [(0, 0), (1, 0)], MIB).with_session_epoch(0);
    let session_id = client.call(&opening).session_id;
    for index in 0..2 {
        for number in 0..100 {
            client.produce(&topic, index, batch(number..number + 1, 8)).unwrap();
        }
        let next = FetchRequest::default().with_session_id(session_id);
        let found = Connection::records(client.call(&next.with_session_epoch(index + 1)));
        assert_eq!(found.len(), index as usize + 1);
        for bytes in found {
            assert_eq!(numbers_in(&bytes.unwrap(), 0), numbers(0..100));
        }
    }
}
