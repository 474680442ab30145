//! Waiting for records, finding them by time, and reading them from disk.

use klamm_wire::messages::FetchRequest;
use rdkafka::consumer::Consumer as _;
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::harness::records::{batch, numbers, numbers_in, value};
use crate::harness::{
    Broker, Connection, Consumer, KIB, MIB, PATIENCE, Producer, SMALL_SEGMENTS, requests,
};

#[test]
fn a_commit_wakes_a_waiting_consumer() {
    let broker = Broker::started();
    let mut writer = broker.connect();
    let topic = writer.create_topic("events", 2, &[]);
    // The wait outlasts the test's patience, so only a commit can end it.
    let settings = [("fetch.wait.max.ms", "200000"), ("socket.timeout.ms", "300000")];
    let consumers = [0, 1].map(|index| Consumer::new(&broker, "events", index, &settings));
    for number in 0..50 {
        writer.fill(&topic, number..number + 1, 100);
        for consumer in &consumers {
            assert_eq!(consumer.take_numbers(1), [number]);
        }
    }
}

#[test]
fn a_fetch_waits_for_its_minimum_across_shards() {
    let broker = Broker::started();
    let (mut reader, mut writer) = (broker.connect(), broker.connect());
    let topic = writer.create_topic("events", 4, &[]);
    let fetch = requests::fetch(&topic, (0..4).map(|index| (index, 0)), MIB);
    let id = reader.send(&requests::waiting_for(4 * KIB, fetch));
    for index in 0..4 {
        writer.produce(&topic, index, batch(0..1, KIB)).unwrap();
    }
    let found = Connection::records(reader.receive::<FetchRequest>(id));
    let found: Vec<_> = found.into_iter().map(|bytes| numbers_in(&bytes.unwrap(), 0)).collect();
    assert_eq!(found, [[0]; 4]);
}

#[test]
fn a_fetch_that_waits_in_vain_comes_back_empty() {
    let broker = Broker::started();
    let mut reader = broker.connect();
    let topic = reader.create_topic("events", 1, &[]);
    let fetch = requests::fetch(&topic, [(0, 0)], MIB).with_min_bytes(1).with_max_wait_ms(50);
    assert_eq!(Connection::records(reader.call(&fetch)), [Ok("".into())]);
}

#[test]
fn seeking_by_time_finds_the_first_record_at_or_after_it() {
    const COUNT: i64 = 3000;
    // Every tenth record is late, so time does not simply rise.
    let time_ms = |number: i64| 10_000 + 10 * number - if number % 10 == 9 { 500 } else { 0 };
    let mut broker = Broker::started();
    broker.connect().create_topic("events", 1, &[SMALL_SEGMENTS]);
    let mut producer = Producer::new(&broker, &[("batch.num.messages", "17")]);
    for number in 0..COUNT {
        let payload = value(number, KIB);
        producer.send(BaseRecord::to("events").payload(&payload[..]).timestamp(time_ms(number)));
    }
    producer.flush();
    drop(producer);

    for interrupt in [|_: &mut Broker| {}, Broker::crash_and_restart] {
        interrupt(&mut broker);
        let consumer = Consumer::new(&broker, "events", 0, &[("fetch.wait.max.ms", "10")]);
        assert_eq!(consumer.take_numbers(1), [0]);
        for target_ms in [1, 10_000, 10_001, 10_085, 20_170, 25_555, 39_980, 39_981] {
            let mut query = TopicPartitionList::new();
            query.add_partition_offset("events", 0, Offset::Offset(target_ms)).unwrap();
            let answer = consumer.client.offsets_for_times(query, PATIENCE).unwrap();
            let found = answer.elements()[0].offset();
            let expected = (0..COUNT).find(|&number| time_ms(number) >= target_ms);
            assert_eq!(found, expected.map_or(Offset::End, Offset::Offset), "at {target_ms}");
            if let Some(number) = expected {
                consumer.client.seek("events", 0, found, PATIENCE).unwrap();
                assert_eq!(consumer.take(1)[0].offset(), number);
            }
        }
    }
}

#[test]
fn a_backlog_is_read_from_disk_and_runs_on_into_new_records() {
    let mut broker = Broker::started();
    let mut writer = broker.connect();
    let topic = writer.create_topic("events", 1, &[("segment.bytes", "4194304")]);
    let mut end = 0;
    // Some batches go through the journal, and some straight to their segment.
    for count in [1, 3, 100, 20, 1, 200].repeat(4) {
        writer.fill(&topic, end..end + count, 5000);
        end += count;
    }
    broker.restart();
    broker.connect().fill(&topic, end..end + 10, 100);
    end += 10;
    // The second limit is smaller than most batches.
    for limit in ["1048576", "1000"] {
        let consumer = Consumer::new(&broker, "events", 0, &[("max.partition.fetch.bytes", limit)]);
        assert_eq!(consumer.take_numbers(end as usize), numbers(0..end));
    }
}

#[test]
fn small_partitions_on_disk_share_one_fetch() {
    let mut broker = Broker::started();
    let topic = broker.connect().create_topic("events", 20, &[]);
    broker.connect().fill(&topic, 0..9, KIB);
    broker.restart();
    let request = requests::fetch(&topic, (0..20).map(|index| (index, 0)), MIB);
    let replies = Connection::records(broker.connect().call(&request.with_max_bytes(MIB as i32)));
    let found: Vec<_> = replies.into_iter().map(|reply| numbers_in(&reply.unwrap(), 0)).collect();
    assert_eq!(found, vec![numbers(0..9); 20]);
}
