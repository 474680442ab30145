//! A topic that is deleted and created again has nothing of its former life.

use std::sync::RwLock;
use std::thread;

use futures::executor::block_on;
use klamm_wire::ErrorCode;
use klamm_wire::messages::FetchRequest;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};

use crate::harness::records::{batch, idempotent_batch, numbers, numbers_in};
use crate::harness::{
    Broker, Connection, Consumer, KIB, MIB, Producer, SMALL_SEGMENTS, Topic, files, requests,
    wait_until,
};

#[test]
fn a_client_can_delete_a_topic_and_start_it_again_from_offset_zero() {
    let broker = Broker::started();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address().to_string());
    let (admin, options) = (config.create::<AdminClient<_>>().unwrap(), AdminOptions::new());
    let done = Ok(vec![Ok("events".to_owned())]);
    for first in [0, 100, 200] {
        let topic = NewTopic::new("events", 2, TopicReplication::Fixed(1));
        assert_eq!(block_on(admin.create_topics([&topic], &options)), done);
        let mut producer = Producer::new(&broker, &[("enable.idempotence", "true")]);
        (first..first + 50).for_each(|number| producer.send_numbered("events", 1, number, KIB));
        producer.flush();
        let found = Consumer::new(&broker, "events", 1, &[]).take_numbers(50);
        assert_eq!(found, numbers(first..first + 50));
        drop(producer);
        assert_eq!(block_on(admin.delete_topics(&["events"], &options)), done);
    }
}

#[test]
fn deletion_frees_the_files_and_forgets_the_id_and_the_producers() {
    let mut broker = Broker::started();
    let old = broker.connect().create_topic("events", 1, &[]);
    let producer_id = broker.connect().new_producer_id();
    broker.connect().produce(&old, 0, idempotent_batch(producer_id, 0..100)).unwrap();
    broker.restart();
    let is_leftover = |name: &str| name.starts_with("events") || name.contains("deleted");
    assert_eq!(files::list(&broker.path("data"), is_leftover).len(), 1);

    let mut client = broker.connect();
    client.delete_topic(&old);
    wait_until("the files to go", || files::list(&broker.path("data"), is_leftover).is_empty());
    let new = client.create_topic("events", 1, &[]);
    assert_eq!(client.fetch(&old, 0, 0), Err(ErrorCode::UnknownTopicId));
    assert_eq!(client.produce(&old, 0, batch(0..1, 8)), Err(ErrorCode::UnknownTopicId));
    assert_eq!(
        client.produce(&new, 0, idempotent_batch(producer_id, 100..101)),
        Err(ErrorCode::OutOfOrderSequenceNumber)
    );
    assert_eq!(client.end_offset(&new, 0), Ok(0));
}

#[test]
fn deletion_ends_a_waiting_fetch() {
    let broker = Broker::started();
    let (mut admin, mut reader) = (broker.connect(), broker.connect());
    let topic = admin.create_topic("events", 1, &[]);
    let id = reader.send(&requests::waiting_for(1, requests::fetch(&topic, [(0, 0)], MIB)));
    admin.assert_served();
    admin.delete_topic(&topic);
    assert_means_deleted(Connection::records(reader.receive::<FetchRequest>(id))[0].clone().err());
}

#[track_caller]
fn assert_means_deleted(error: Option<ErrorCode>) {
    use ErrorCode::{NotLeaderOrFollower, UnknownTopicId};
    assert!(matches!(error, Some(NotLeaderOrFollower | UnknownTopicId)), "{error:?}");
}

#[test]
fn lives_of_a_topic_never_mix_while_clients_produce_and_fetch() {
    let mut broker = Broker::started();
    let mut admin = broker.connect();
    let create = |admin: &mut Connection| admin.create_topic("events", 3, &[SMALL_SEGMENTS]);
    // Every record holds the number of the life that it was sent to.
    let current = RwLock::new((0, create(&mut admin)));
    let life_now = || -> (i64, Topic) { current.read().unwrap().clone() };
    thread::scope(|scope| {
        let deleter = scope.spawn(|| {
            for life in 1..=12 {
                let (_, topic) = life_now();
                let is_busy = |offset| offset >= life % 4 * 3;
                wait_until("records", || admin.end_offset(&topic, 2).is_ok_and(is_busy));
                admin.delete_topic(&topic);
                let topic = create(&mut admin);
                *current.write().unwrap() = (life, topic);
            }
        });
        let (mut writer, mut reader) = (broker.connect(), broker.connect());
        while !deleter.is_finished() {
            let (life, topic) = life_now();
            let batches = (0..).zip([100, 20 * KIB, 300 * KIB]);
            let batches = batches.map(|(index, bytes)| (index, batch(life..life + 1, bytes)));
            let fetch_id = reader.send(&requests::fetch(&topic, [(0, 0), (1, 0), (2, 0)], MIB));
            for result in Connection::offsets(writer.call(&requests::produce(&topic, batches))) {
                result.err().into_iter().for_each(|error| assert_means_deleted(Some(error)));
            }
            for result in Connection::records(reader.receive::<FetchRequest>(fetch_id)) {
                match result {
                    Ok(bytes) => assert!(numbers_in(&bytes, 0).iter().all(|&found| found == life)),
                    Err(error) => assert_means_deleted(Some(error)),
                }
            }
        }
    });
    let (life, topic) = life_now();
    admin.produce(&topic, 2, batch(life..life + 1, 8)).unwrap();
    let before = admin.read_all(&topic, 2).unwrap();
    assert!(before.iter().all(|&found| found == life));
    broker.crash_and_restart();
    assert_eq!(broker.connect().read_all(&topic, 2), Ok(before));
}

#[test]
fn a_kill_neither_revives_a_deleted_topic_nor_removes_its_successor() {
    let mut broker = Broker::started();
    for life in 1..=4 {
        let mut client = broker.connect();
        let old = client.create_topic("events", 3, &[]);
        client.fill(&old, 0..300, KIB);
        client.delete_topic(&old);
        let new = client.create_topic("events", 3, &[]);
        client.fill(&new, 0..life, 3 * KIB);
        broker.set_shards(life as usize);
        broker.crash_and_restart();

        let mut client = broker.connect();
        client.assert_each_partition_holds(&new, 0..life);
        client.delete_topic(&new);
        broker.crash_and_restart();
        let gone = broker.connect().describe("events");
        assert_eq!(gone.err(), Some(ErrorCode::UnknownTopicOrPartition));
    }
}
