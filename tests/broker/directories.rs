//! Several log directories, and what happens when one is not there.

use std::fs;

use klamm_wire::ErrorCode;

use crate::harness::records::{batch, numbers};
use crate::harness::{Broker, Consumer, KIB, Topic, files, wait_until};

fn six_partitions_in_three_directories() -> (Broker, Topic) {
    let broker = Broker::started_with(&[("log.dirs", "a,b,c")]);
    let topic = broker.connect().create_topic("events", 6, &[]);
    broker.connect().fill(&topic, 0..20, KIB);
    (broker, topic)
}

fn partitions_in(broker: &Broker, directory: &str) -> Vec<i32> {
    let exists = |index: &i32| broker.path(&format!("{directory}/events-{index}")).exists();
    (0..6).filter(exists).collect()
}

#[test]
fn partitions_are_spread_evenly_and_found_in_any_order_of_directories() {
    let (mut broker, topic) = six_partitions_in_three_directories();
    broker.set_directories(&["c", "new", "a", "b"]);
    broker.crash_and_restart();
    broker.connect().fill(&topic, 20..40, KIB);
    broker.stop();
    let counts = ["a", "b", "c", "new"].map(|name| partitions_in(&broker, name).len());
    assert_eq!(counts, [2, 2, 2, 0]);

    fs::rename(broker.path("b"), broker.path("moved")).unwrap();
    broker.set_directories(&["moved", "c", "a"]);
    broker.start();
    broker.connect().assert_each_partition_holds(&topic, 0..40);
    assert_eq!(Consumer::new(&broker, "events", 5, &[]).take_numbers(40), numbers(0..40));
}

fn assert_offline_until_it_returns(directories_meanwhile: &[&str]) {
    let (mut broker, topic) = six_partitions_in_three_directories();
    broker.restart();
    // These are only in the journals.
    broker.connect().fill(&topic, 20..21, 100);
    broker.kill();
    let offline = partitions_in(&broker, "b");
    fs::rename(broker.path("b"), broker.path("unmounted")).unwrap();
    broker.set_directories(directories_meanwhile);
    broker.start();
    broker.wait_for_log("2 partitions are offline");

    let mut client = broker.connect();
    let described = client.describe("events").unwrap();
    for partition in described.partitions {
        let index = partition.partition_index;
        if offline.contains(&index) {
            assert_eq!((*partition.leader_id, partition.offline_replicas.len()), (-1, 1));
            let refusal = Some(ErrorCode::KafkaStorageError);
            assert_eq!(client.fetch(&topic, index, 0).err(), refusal);
            assert_eq!(client.end_offset(&topic, index).err(), refusal);
            assert_eq!(client.produce(&topic, index, batch(0..1, 8)).err(), refusal);
        } else {
            assert_eq!(client.read_all(&topic, index), Ok(numbers(0..21)));
        }
    }
    broker.stop();

    if broker.path("b").exists() {
        assert!(files::list(&broker.path("b"), |name| name.starts_with("events")).is_empty());
        fs::remove_dir_all(broker.path("b")).unwrap();
    }
    fs::rename(broker.path("unmounted"), broker.path("b")).unwrap();
    broker.set_directories(&["a", "b", "c"]);
    broker.start();
    broker.connect().fill(&topic, 21..30, KIB);
    broker.connect().assert_each_partition_holds(&topic, 0..30);
}

#[test]
fn the_partitions_of_an_unlisted_directory_are_offline_until_it_returns() {
    assert_offline_until_it_returns(&["a", "c"]);
}

#[test]
fn the_partitions_of_an_unmounted_directory_are_offline_until_it_returns() {
    assert_offline_until_it_returns(&["a", "b", "c"]);
}

#[test]
fn a_topic_deleted_while_its_directory_was_away_does_not_come_back() {
    let (mut broker, old) = six_partitions_in_three_directories();
    broker.set_directories(&["a", "c"]);
    broker.restart();
    broker.connect().delete_topic(&old);
    let new = broker.connect().create_topic("events", 6, &[]);
    broker.connect().fill(&new, 0..10, KIB);

    broker.set_directories(&["a", "b", "c"]);
    broker.restart();
    broker.connect().assert_each_partition_holds(&new, 0..10);
    wait_until("the old data to go", || partitions_in(&broker, "b").is_empty());
}

#[test]
fn new_partitions_avoid_an_empty_mount_point() {
    let (mut broker, _) = six_partitions_in_three_directories();
    broker.stop();
    fs::rename(broker.path("b"), broker.path("unmounted")).unwrap();
    fs::create_dir(broker.path("b")).unwrap();
    broker.start();
    broker.wait_for_log("is empty and stays unused");
    let topic = broker.connect().create_topic("new", 6, &[]);
    broker.connect().fill(&topic, 0..10, KIB);
    broker.stop();
    assert_eq!(fs::read_dir(broker.path("b")).unwrap().count(), 0);
}

#[test]
fn a_directory_that_vanishes_goes_offline_and_gets_no_new_partitions() {
    let (broker, _) = six_partitions_in_three_directories();
    fs::rename(broker.path("b"), broker.path("gone")).unwrap();
    broker.wait_for_log("is offline");
    let mut client = broker.connect();
    // The controller learns of it through a new registration, which raises the epochs.
    wait_until("the new epoch", || {
        client.describe("events").unwrap().partitions[0].leader_epoch > 0
    });
    let topic = client.create_topic("new", 6, &[]);
    client.fill(&topic, 0..10, KIB);
}
