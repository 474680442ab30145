//! What storage spends in memory and in writes.

use futures::future::join_all;
use klamm_wire::Offset;

use super::model::Status;
use super::node::{Node, Settings};
use super::simulation::Simulation;
use super::workload::Workload;
use super::{KIB, MIB, for_each_seed};
use crate::segment::FileKind;
use crate::{Limit, LogId};

fn is_over_budget(node: &Node) -> bool {
    node.stores.borrow().iter().any(|store| store.files.memory.is_overdrawn())
}

fn is_in_memory(node: &Node, id: LogId, offset: Offset) -> bool {
    node.log(id).read_from_memory(offset, Limit { max_bytes: 1, at_least_one: true }).is_some()
}

#[test]
fn bulk_data_is_written_about_once() {
    for_each_seed(2, |seed| {
        let mut simulation = Simulation::started(seed, Settings::PLAIN);
        simulation.run(async |node| {
            // The journal is filled with zeros meanwhile.
            node.idle(60).await;
            let before = node.disk.written_bytes();
            let produce = async |name| {
                for _ in 0..12 {
                    node.produce(node.log_named(name), 512 * KIB).await.unwrap();
                }
            };
            join_all(["a-0", "b-0"].map(produce)).await;
            node.close().await.unwrap();
            let written = node.disk.written_bytes() - before;
            assert!((12 * MIB..12 * MIB * 105 / 100).contains(&written), "{written} bytes");
        });
    });
}

#[test]
fn a_tiny_memory_budget_holds_and_reads_pass_from_disk_to_memory() {
    for_each_seed(4, |seed| {
        let workload = Workload { log_count: 4, rounds: 30, delete_chance: 0.0, ..Workload::SMALL };
        let settings = Settings { memory_bytes: 128 * KIB, ticks: false, ..Settings::PLAIN };
        Simulation::started(seed, settings).run(async |node| {
            for _ in 0..workload.rounds {
                Workload { rounds: 1, ..workload }.run(node).await.unwrap();
                node.idle(12).await;
                assert!(!is_over_budget(node));
            }
            let id = node.ids(Status::Live)[0];
            let end = node.modelled(id).end();
            let last = node.append(id, node.next_batch(id, 100)).unwrap();
            node.acknowledge(id, last).await.unwrap();
            assert!(!is_in_memory(node, id, Offset(0)) && is_in_memory(node, id, end));
            node.audit().await;
        });
    });
}

#[test]
fn a_small_backlog_does_not_pin_large_buffers() {
    for_each_seed(2, |seed| {
        let settings = Settings { memory_bytes: 4 * MIB, ticks: false, ..Settings::PLAIN };
        Simulation::started(seed, settings).run(async |node| {
            for index in 0..24 {
                let id = node.log_named(&format!("topic-{index}"));
                node.append(id, node.next_batch(id, 500 * KIB)).unwrap();
                // The second batch just misses the first one's write, and shares its last buffer.
                while node.files_of(id, FileKind::Batches).is_empty() {
                    node.disk.pause().await;
                }
                node.produce(id, 5 * KIB).await.unwrap();
            }
            node.idle(30).await;
            assert!(!is_over_budget(node));
        });
    });
}

#[test]
fn acknowledgements_wait_for_a_slow_disk_and_need_no_tick() {
    for_each_seed(4, |seed| {
        let settings = Settings { memory_bytes: 64 * KIB, ticks: false, ..Settings::PLAIN };
        let mut simulation = Simulation::started(seed, settings);
        simulation.run(async |node| {
            let id = node.log_named("topic-0");
            node.disk.slow_down("topic-0");
            for count in 1..=20 {
                node.produce(id, 40 * KIB).await.unwrap();
                let files = node.files_of(id, FileKind::Batches);
                let written =
                    files.first().map_or(0, |(_, path)| node.disk.contents(path).unwrap().len());
                let unwritten = (count * 40 * KIB).saturating_sub(written);
                assert!(unwritten <= settings.memory_bytes);
            }
        });
    });
}

#[test]
fn an_idle_store_writes_its_backlog_and_frees_its_memory() {
    Simulation::started(0, Settings::PLAIN).run(async |node| {
        let id = node.log_named("topic-0");
        node.produce(id, 50 * KIB).await.unwrap();
        assert!(is_in_memory(node, id, Offset(0)));
        node.idle(250).await;
        assert!(node.store(id).files.memory.available() >= MIB - 4 * KIB);
        let written = node.disk.written_bytes();
        node.idle(20).await;
        assert_eq!(node.disk.written_bytes(), written);
        node.audit().await;
    });
}
