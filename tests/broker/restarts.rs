//! However the broker ends, every acknowledged record is there once when it is back.

use crate::harness::{Broker, KIB, Load, MIB, SMALL_SEGMENTS, assert_mentions, requests};

fn interrupt_under_load(partitions: i32, value_bytes: usize, interrupt: impl Fn(&mut Broker)) {
    let mut broker = Broker::started();
    let topic = broker.connect().create_topic("events", partitions, &[SMALL_SEGMENTS]);
    let mut load = Load::new(&broker, &topic, value_bytes);
    for count in [100, 700, 300, 1000] {
        load.run_for(count);
        interrupt(&mut broker);
    }
    load.finish(&broker);
}

#[test]
fn a_kill_amid_small_batches_loses_and_repeats_nothing() {
    interrupt_under_load(20, 2 * KIB, Broker::crash_and_restart);
}

#[test]
fn a_kill_amid_large_batches_loses_and_repeats_nothing() {
    interrupt_under_load(1, 16 * KIB, Broker::crash_and_restart);
}

#[test]
fn sigterm_under_load_loses_and_repeats_nothing() {
    interrupt_under_load(5, 4 * KIB, Broker::restart);
}

#[test]
fn sigterm_does_not_wait_for_idle_or_waiting_clients() {
    let mut broker = Broker::started();
    let (mut idle, mut waiting) = (broker.connect(), broker.connect());
    let topic = idle.create_topic("events", 1, &[]);
    waiting.send(&requests::waiting_for(1, requests::fetch(&topic, [(0, 0)], MIB)));
    idle.assert_served();
    broker.stop();
    assert_mentions(&broker.log(), &["stopped cleanly"]);
    idle.assert_closed();
}

#[test]
fn another_number_of_shards_loses_nothing() {
    let mut broker = Broker::started_with(&[("log.dirs", "a,b")]);
    let topic = broker.connect().create_topic("events", 7, &[SMALL_SEGMENTS]);
    let mut load = Load::new(&broker, &topic, 2 * KIB);
    for (shards, is_clean) in [(5, false), (1, false), (3, true), (2, true), (4, false)] {
        load.run_for(300);
        broker.set_shards(shards);
        if is_clean { broker.restart() } else { broker.crash_and_restart() }
    }
    load.finish(&broker);
}
