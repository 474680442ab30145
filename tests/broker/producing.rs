//! What a producer sends is what is stored, and what a consumer gets.

use klamm_wire::ErrorCode;
use klamm_wire::batch::Codec;
use rdkafka::consumer::Consumer as _;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Timestamp};

use crate::harness::records::{batches, idempotent_batch, now_ms, numbers};
use crate::harness::{Broker, Consumer, KIB, PATIENCE, Producer, Topic, wait_until};

fn send_hundred(broker: &Broker, topic: &str, settings: &[(&str, &str)]) -> Vec<i64> {
    let mut producer = Producer::new(broker, settings);
    (0..100).for_each(|number| producer.send_numbered(topic, 0, number, KIB));
    producer.flush().iter().map(Message::offset).collect()
}

fn assert_stored_as(broker: &Broker, topic: &Topic, codec: Codec) {
    let stored = broker.connect().fetch(topic, 0, 0).unwrap();
    let mut codecs: Vec<_> = batches(&stored).map(|(header, _)| header.codec().unwrap()).collect();
    codecs.dedup();
    assert_eq!(codecs, [codec]);
    assert_eq!(Consumer::new(broker, &topic.name, 0, &[]).take_numbers(100), numbers(0..100));
}

#[test]
fn each_codec_is_stored_as_it_was_sent() {
    let mut broker = Broker::started();
    let topics = Codec::ALL.map(|codec| {
        let topic = broker.connect().create_topic(codec.name(), 1, &[]);
        send_hundred(&broker, &topic.name, &[("compression.type", codec.name())]);
        assert_stored_as(&broker, &topic, codec);
        (topic, codec)
    });
    broker.crash_and_restart();
    for (topic, codec) in topics {
        assert_stored_as(&broker, &topic, codec);
    }
}

#[test]
fn a_topic_with_its_own_codec_recompresses() {
    let broker = Broker::started();
    for (stored, sent) in Codec::ALL.into_iter().zip(["zstd", "none", "gzip", "snappy", "lz4"]) {
        let name = if stored == Codec::None { "uncompressed" } else { stored.name() };
        let topic = broker.connect().create_topic(name, 1, &[("compression.type", name)]);
        send_hundred(&broker, name, &[("compression.type", sent)]);
        assert_stored_as(&broker, &topic, stored);
    }
}

#[test]
fn keys_values_and_headers_keep_null_apart_from_empty() {
    let broker = Broker::started();
    let choices: [Option<&[u8]>; 3] = [None, Some(b""), Some(b"\x00\xffbytes")];
    let pairs: Vec<_> = choices.iter().flat_map(|&key| choices.map(|value| (key, value))).collect();
    let headers = choices.map(|value| Header { key: "repeated", value });
    let mut producer = Producer::new(&broker, &[]);
    for &(key, payload) in &pairs {
        let all = headers.iter().cloned().fold(OwnedHeaders::new(), OwnedHeaders::insert);
        producer.send(BaseRecord { key, payload, ..BaseRecord::to("auto-created").headers(all) });
    }
    producer.flush();

    let found = Consumer::new(&broker, "auto-created", 0, &[]).take(pairs.len());
    assert_eq!(found.iter().map(|one| (one.key(), one.payload())).collect::<Vec<_>>(), pairs);
    for record in found {
        assert_eq!(record.headers().unwrap().iter().collect::<Vec<_>>(), headers);
    }
}

#[test]
fn a_record_has_the_producers_time_or_the_brokers_as_its_topic_says() {
    let broker = Broker::started();
    broker.connect().create_topic("created", 1, &[]);
    broker.connect().create_topic("appended", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let mut producer = Producer::new(&broker, &[]);
    let mut round_trip = |topic| {
        producer.send(BaseRecord::to(topic).timestamp(1234));
        let acknowledged = producer.flush()[0].timestamp();
        assert_eq!(Consumer::new(&broker, topic, 0, &[]).take(1)[0].timestamp(), acknowledged);
        acknowledged
    };
    assert_eq!(round_trip("created"), Timestamp::CreateTime(1234));

    let before_ms = now_ms();
    let Timestamp::LogAppendTime(appended_ms) = round_trip("appended") else {
        panic!("the record kept the producer's time");
    };
    assert!((before_ms..=now_ms()).contains(&appended_ms));
}

#[test]
fn records_arrive_in_order_with_every_kind_of_acks() {
    let broker = Broker::started();
    for acks in ["0", "1", "all"] {
        let topic = broker.connect().create_topic(acks, 1, &[]);
        let mut producer = Producer::new(&broker, &[("acks", acks), ("batch.num.messages", "3")]);
        (0..100).for_each(|number| producer.send_numbered(acks, 0, number, 100));
        let offsets: Vec<_> = producer.flush().iter().map(Message::offset).collect();
        if acks == "0" {
            wait_until("the records", || broker.connect().end_offset(&topic, 0) == Ok(100));
        } else {
            assert_eq!(offsets, numbers(0..100));
        }
        let consumer = Consumer::new(&broker, acks, 0, &[]);
        assert_eq!(consumer.client.fetch_watermarks(acks, 0, PATIENCE), Ok((0, 100)));
        assert_eq!(consumer.take_numbers(100), numbers(0..100));
    }
}

#[test]
fn an_idempotent_producers_batches_carry_its_id_and_sequences() {
    let broker = Broker::started();
    let topic = broker.connect().create_topic("events", 1, &[]);
    let settings = [("enable.idempotence", "true"), ("batch.num.messages", "7")];
    assert_eq!(send_hundred(&broker, "events", &settings), numbers(0..100));
    for (header, _) in batches(&broker.connect().fetch(&topic, 0, 0).unwrap()) {
        assert!(header.producer_id >= 0);
        assert_eq!(i64::from(header.base_sequence), header.base_offset.0);
    }
}

#[test]
fn the_last_five_batches_are_recognised_as_retries_even_after_a_restart() {
    let mut broker = Broker::started();
    let topic = broker.connect().create_topic("events", 1, &[]);
    let id = broker.connect().new_producer_id();
    let send = |broker: &Broker, first| {
        broker.connect().produce(&topic, 0, idempotent_batch(id, first..first + 2))
    };
    assert_eq!(send(&broker, 2), Err(ErrorCode::OutOfOrderSequenceNumber));
    for interrupt in [Broker::crash_and_restart, Broker::restart, |_: &mut Broker| {}] {
        for first in [0, 2, 4, 6, 8, 0, 8] {
            assert_eq!(send(&broker, first), Ok(first));
        }
        assert_eq!(send(&broker, 11), Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_ne!(broker.connect().new_producer_id(), id);
        broker.connect().assert_each_partition_holds(&topic, 0..10);
        interrupt(&mut broker);
    }
}
