//! A real client's producer and consumer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaResult;
use rdkafka::message::{DeliveryResult, OwnedMessage};
use rdkafka::producer::{BaseRecord, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::{Broker, PATIENCE, Topic, records, wait_for, wait_until};

fn config(broker: &Broker, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address().to_string());
    // The defaults would add seconds to every restart.
    config.set("reconnect.backoff.ms", "10").set("reconnect.backoff.max.ms", "50");
    config.set("retry.backoff.ms", "10").set("retry.backoff.max.ms", "50");
    for (key, value) in settings {
        config.set(*key, *value);
    }
    config
}

#[derive(Clone, Default)]
struct Deliveries(Arc<Mutex<Vec<KafkaResult<OwnedMessage>>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let result = result.as_ref().map(|sent| sent.detach()).map_err(|(error, _)| error.clone());
        self.0.lock().unwrap().push(result);
    }
}

pub struct Producer {
    client: ThreadedProducer<Deliveries>,
    deliveries: Deliveries,
    sent_count: usize,
}

impl Producer {
    pub fn new(broker: &Broker, settings: &[(&str, &str)]) -> Self {
        let deliveries = Deliveries::default();
        let client = config(broker, settings).create_with_context(deliveries.clone()).unwrap();
        Self { client, deliveries, sent_count: 0 }
    }

    pub fn send(&mut self, record: BaseRecord<'_, [u8], [u8]>) {
        self.client.send(record).map_err(|(error, _)| error).unwrap();
        self.sent_count += 1;
    }

    pub fn send_numbered(&mut self, topic: &str, partition: i32, number: i64, value_bytes: usize) {
        let value = records::value(number, value_bytes);
        self.send(BaseRecord::to(topic).partition(partition).payload(&value));
    }

    /// Waits for what was sent since the last call, all of which must be delivered.
    pub fn flush(&mut self) -> Vec<OwnedMessage> {
        wait_until("the producer's deliveries", || self.waiting_count() == 0);
        self.sent_count = 0;
        let deliveries = std::mem::take(&mut *self.deliveries.0.lock().unwrap());
        deliveries.into_iter().collect::<Result<_, _>>().unwrap()
    }

    fn waiting_count(&self) -> usize {
        self.sent_count - self.deliveries.0.lock().unwrap().len()
    }
}

/// An idempotent producer that keeps a topic busy. Each partition's records count from 0.
pub struct Load {
    producer: Producer,
    topic: Topic,
    value_bytes: usize,
    next_number: i64,
}

impl Load {
    const BACKLOG_RECORDS: usize = 600;

    pub fn new(broker: &Broker, topic: &Topic, value_bytes: usize) -> Self {
        let settings = [("enable.idempotence", "true"), ("batch.num.messages", "20")];
        let producer = Producer::new(broker, &settings);
        Self { producer, topic: topic.clone(), value_bytes, next_number: 0 }
    }

    /// Returns once about `count` more records are acknowledged, with others still on their way.
    pub fn run_for(&mut self, count: usize) {
        let goal = self.producer.sent_count + count + Self::BACKLOG_RECORDS;
        while self.producer.sent_count < goal {
            wait_until("acknowledgements", || {
                self.producer.waiting_count() < Self::BACKLOG_RECORDS
            });
            for index in self.topic.partitions.clone() {
                let Self { producer, topic, value_bytes, next_number } = self;
                producer.send_numbered(&topic.name, index, *next_number, *value_bytes);
            }
            self.next_number += 1;
        }
    }

    /// Checks that every record is stored once, in order, at the offset that was acknowledged.
    pub fn finish(mut self, broker: &Broker) {
        // A retry of a batch that the broker no longer remembers would have no offset.
        for delivered in self.producer.flush() {
            assert_eq!(delivered.offset(), records::number_in(delivered.payload().unwrap()));
        }
        broker.connect().assert_each_partition_holds(&self.topic, 0..self.next_number);
    }
}

pub struct Consumer {
    pub client: BaseConsumer,
}

impl Consumer {
    /// Reads one partition from its beginning, and verifies checksums.
    pub fn new(broker: &Broker, topic: &str, partition: i32, settings: &[(&str, &str)]) -> Self {
        let mut config = config(broker, settings);
        // librdkafka wants a group's name even to be assigned partitions by hand.
        config.set("group.id", "unused").set("enable.auto.commit", "false");
        config.set("check.crcs", "true").set("auto.offset.reset", "error");
        let client: BaseConsumer = config.create().unwrap();
        client.fetch_metadata(Some(topic), PATIENCE).unwrap();
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
        client.assign(&assignment).unwrap();
        Self { client }
    }

    pub fn take(&self, count: usize) -> Vec<OwnedMessage> {
        let next = || self.client.poll(Duration::from_millis(100));
        (0..count).map(|_| wait_for("a record", next).unwrap().detach()).collect()
    }

    pub fn take_numbers(&self, count: usize) -> Vec<i64> {
        self.take(count).iter().map(|found| records::number_in(found.payload().unwrap())).collect()
    }
}
