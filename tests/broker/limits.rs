//! Greedy, deaf and slow clients get bounded memory and descriptors, and others are still served.

use std::io::{ErrorKind, Write};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use klamm_wire::batch::Codec;
use klamm_wire::messages::FetchRequest;

use crate::harness::records::{builder, numbers, numbers_in};
use crate::harness::{Broker, Connection, KIB, MIB, PATIENCE, SMALL_SEGMENTS, Topic, requests};

/// Opens forty connections that each announce 100 MB, and send 16 MiB of it if the broker reads on.
fn announce_huge_frames(broker: &Broker, write_timeout: Duration) -> Vec<Connection> {
    let start = [&100_000_000_i32.to_be_bytes()[..], &vec![0; 16 * MIB]].concat();
    let mut clients: Vec<_> = (0..40).map(|_| broker.connect()).collect();
    thread::scope(|scope| {
        for client in &mut clients {
            client.stream.set_write_timeout(Some(write_timeout)).unwrap();
            scope.spawn(|| client.stream.write_all(&start).is_ok());
        }
    });
    clients
}

#[test]
fn small_requests_pass_while_forty_huge_ones_are_announced() {
    let broker = Broker::started_with(&[("socket.stall.timeout.ms", "600000")]);
    let _hogs = announce_huge_frames(&broker, Duration::from_millis(500));
    for name in ["on-one-shard", "on-the-other"] {
        let mut client = broker.connect();
        let topic = client.create_topic(name, 1, &[]);
        client.fill(&topic, 0..1, 100);
        client.fill(&topic, 1..2, 1_000_000);
        client.assert_each_partition_holds(&topic, 0..2);
    }
    broker.assert_memory_stayed_under(256 * MIB);
}

#[test]
fn forty_huge_requests_that_stall_time_out_and_free_their_memory() {
    let mut broker = Broker::started_with(&[("socket.stall.timeout.ms", "100")]);
    announce_huge_frames(&broker, PATIENCE).iter_mut().for_each(Connection::assert_closed);
    broker.assert_memory_stayed_under(320 * MIB);
    broker.wait_for_log("socket.stall.timeout.ms");
    broker.connect().assert_served();
    broker.stop();
}

#[test]
fn a_request_larger_than_the_memory_budget_is_served() {
    let broker = Broker::started_with(&[("shard.memory.bytes", "16777216")]);
    let mut client = broker.connect();
    let topic = client.create_topic("events", 40, &[]);
    client.fill(&topic, 0..1, 1_000_000);
    client.assert_each_partition_holds(&topic, 0..1);
}

/// One partition with 12 MiB in 24 records.
fn topic_with_backlog(broker: &Broker, name: &str) -> Topic {
    let mut client = broker.connect();
    let topic = client.create_topic(name, 1, &[SMALL_SEGMENTS]);
    (0..24).for_each(|number| client.fill(&topic, number..number + 1, 500 * KIB));
    topic
}

#[test]
fn consumers_that_never_read_hold_bounded_memory() {
    let broker = Broker::started_with(&[("shard.memory.bytes", "16777216")]);
    let topic = topic_with_backlog(&broker, "events");
    let mut writer = broker.connect();
    let mut deaf_clients = Vec::new();
    // Each asks for the newest records, so no two replies could share their memory.
    for first in (24..24 + 60 * 8).step_by(8) {
        (first..first + 8).for_each(|number| writer.fill(&topic, number..number + 1, 500 * KIB));
        let mut deaf = broker.connect();
        for offset in [first, 0, first, 0] {
            deaf.send(&requests::fetch(&topic, [(0, offset)], 50 * MIB));
        }
        deaf_clients.push(deaf);
    }
    broker.connect().assert_each_partition_holds(&topic, 0..24 + 60 * 8);
    broker.assert_memory_stayed_under(160 * MIB);
}

#[test]
fn a_producer_that_never_reads_is_cut_off() {
    let broker = Broker::started_with(&[
        ("shard.memory.bytes", "16777216"),
        ("socket.stall.timeout.ms", "200"),
    ]);
    let topic = broker.connect().create_topic("events", 1, &[]);
    let mut deaf = broker.connect();
    // Each of these unknown partitions has a reply five times as long as its request.
    let request = deaf.encode(&requests::produce(&topic, (1..1000).map(|at| (at, Bytes::new()))));
    let error = (0..20_000).find_map(|_| deaf.stream.write_all(&request).err());
    let kind = error.expect("the broker took every request").kind();
    assert!(matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{kind}");
    broker.wait_for_log("has not read its replies");
    broker.connect().fill(&topic, 0..1, 8);
    broker.assert_memory_stayed_under(160 * MIB);
}

#[test]
fn a_slow_consumer_gets_its_whole_reply_even_if_the_topic_is_deleted_meanwhile() {
    let stall_timeout = Duration::from_millis(500);
    let mut broker = Broker::started_with(&[("socket.send.buffer.bytes", "65536")]);
    let on_disk = topic_with_backlog(&broker, "on-disk");
    broker.set("socket.stall.timeout.ms", &stall_timeout.as_millis().to_string());
    broker.restart();
    let in_memory = topic_with_backlog(&broker, "in-memory");

    let readers = [on_disk, in_memory].map(|topic| {
        let mut reader = broker.connect();
        let id = reader.send(&requests::fetch(&topic, [(0, 0)], 50 * MIB));
        reader.stream.peek(&mut [0]).unwrap();
        broker.connect().delete_topic(&topic);
        (reader, id)
    });
    // Being slow is what this client does, so here time itself has to pass.
    thread::sleep(3 * stall_timeout);
    for (mut reader, id) in readers {
        let records = Connection::records(reader.receive::<FetchRequest>(id)).remove(0).unwrap();
        let found = numbers_in(&records, 0);
        assert!(found.len() >= 2);
        assert_eq!(found, numbers(0..found.len() as i64));
    }
}

#[test]
fn few_descriptors_serve_many_partitions_while_extra_connections_wait() {
    let mut broker = Broker::stopped();
    broker.set_descriptor_limit(128);
    broker.start();
    let topic = broker.connect().create_topic("events", 200, &[]);
    broker.connect().fill(&topic, 0..4, 4 * KIB);
    broker.restart();

    let mut client = broker.connect();
    client.assert_served();
    let crowd: Vec<_> = (0..200).map(|_| broker.connect()).collect();
    broker.wait_for_log("ulimit -n");
    // Enough to need a checkpoint, and so every partition's files.
    (4..12).for_each(|number| client.fill(&topic, number..number + 1, 4 * KIB));
    let everything = requests::fetch(&topic, topic.partitions.clone().map(|at| (at, 0)), MIB);
    for result in Connection::records(client.call(&everything)) {
        numbers_in(&result.unwrap(), 0);
    }
    client.assert_each_partition_holds(&topic, 0..12);
    client.create_topic("another", 1, &[]);

    // Each one that leaves makes room for the next.
    crowd.into_iter().for_each(|mut waiting| waiting.assert_served());
    broker.crash_and_restart();
    broker.connect().assert_each_partition_holds(&topic, 0..12);
}

#[test]
fn batches_that_the_topic_stores_uncompressed_stay_within_the_budget() {
    let broker = Broker::started_with(&[("shard.memory.bytes", "16777216")]);
    let mut client = broker.connect();
    let topic = client.create_topic("plain", 2, &[("compression.type", "uncompressed")]);
    let tiny = builder(0..1, 1_000_000).finish(Codec::Zstd, None);
    let request = requests::produce(&topic, (0..300).map(|at| (at % 2, tiny.clone())));
    assert!(
        Connection::offsets(client.call(&request)).into_iter().eq((0..300).map(|at| Ok(at / 2)))
    );
    broker.assert_memory_stayed_under(160 * MIB);
}

#[test]
fn waiting_fetches_do_not_keep_the_cache_alive() {
    let broker = Broker::started_with(&[("shard.memory.bytes", "16777216")]);
    let mut writer = broker.connect();
    let mut waiters = Vec::new();
    for index in 0..60 {
        let topic = writer.create_topic(&format!("events-{index}"), 1, &[]);
        (0..4).for_each(|number| writer.fill(&topic, number..number + 1, 1_000_000));
        let mut waiter = broker.connect();
        waiter.send(&requests::waiting_for(40 * MIB, requests::fetch(&topic, [(0, 0)], 50 * MIB)));
        waiters.push(waiter);
    }
    broker.assert_memory_stayed_under(160 * MIB);
}

#[test]
fn a_name_far_longer_than_any_topics_ends_the_connection() {
    let broker = Broker::started();
    let mut client = broker.connect();
    let topic = Topic { name: "x".repeat(30_000), ..client.create_topic("events", 1, &[]) };
    client.send(&requests::end_offset(&topic, 0));
    client.assert_closed();
    broker.wait_for_log("a topic of 30000 bytes");
}
