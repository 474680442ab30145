use futures::future::join_all;

use super::disk::Crash;
use super::model::Status;
use super::node::{Node, Settings};
use super::simulation::Simulation;
use super::workload::Workload;
use super::{KIB, MIB, for_each_seed};
use crate::{LogId, StorageError};

const MIXED: Workload = Workload { log_count: 3, delete_chance: 0.0, ..Workload::BULK };

fn is_full<T>(result: &Result<T, StorageError>) -> bool {
    matches!(result, Err(StorageError::Full { .. }))
}

fn started(seed: u64, free_bytes: usize) -> Simulation {
    let tight = MIXED.tight_settings(seed);
    let simulation =
        Simulation::started(seed, Settings { memory_bytes: MIB, ticks: true, ..tight });
    simulation.node.disk.leave_free(free_bytes);
    simulation
}

/// Produces to every log until each is refused.
async fn fill(node: &Node) {
    let fill_log = async |index| {
        let id = node.log_named(&format!("topic-{index}"));
        loop {
            let result = node.produce(id, node.random(..node.pick(MIXED.max_batch_bytes))).await;
            if is_full(&result) {
                return;
            }
            result.unwrap();
        }
    };
    join_all((0..MIXED.log_count).map(fill_log)).await;
}

async fn read_everything(node: &Node) {
    for id in node.ids(Status::Live) {
        node.read_all(id).await.unwrap();
    }
}

async fn writes_resume(node: &Node, id: LogId) {
    for _ in 0..200 {
        let result = node.produce(id, 300 * KIB).await;
        if !is_full(&result) {
            return result.unwrap();
        }
        node.idle(1).await;
    }
    panic!("the disk has room, and writes are still refused");
}

#[test]
fn a_disk_that_klamm_fills_serves_reads_restarts_and_recovers_by_deletion() {
    for_each_seed(8, |seed| {
        let mut simulation = started(seed, 9 * MIB);
        simulation.run(fill);
        simulation.run(read_everything);
        if seed % 2 == 0 {
            for _ in 0..2 {
                simulation = simulation.node.restarted(simulation.node.any_crash());
            }
        }
        simulation.run(async |node| {
            for id in node.ids(Status::Live) {
                node.delete(id).await.unwrap();
            }
            writes_resume(node, node.log_named("topic-0")).await;
            node.close().await.unwrap();
        });
        simulation.node.restarted(Crash::PowerCut);
    });
}

#[test]
fn the_reserve_lets_klamm_start_however_often_a_stranger_fills_the_disk() {
    for_each_seed(8, |seed| {
        let settings = Settings { memory_bytes: 8 * MIB, ticks: true, ..Settings::PLAIN };
        let mut simulation = Simulation::started(seed, settings);
        simulation.run(async |node| {
            MIXED.run(node).await.unwrap();
            let id = node.log_named("topic-0");
            let accepted = node.append(id, node.next_batch(id, 600 * KIB)).unwrap();
            node.disk.leave_free(0);
            let answer = node.acknowledge(id, accepted).await;
            assert!(answer.is_ok() || is_full(&answer));
            node.idle(20).await;
            assert!(is_full(&node.produce(id, 1).await));
            read_everything(node).await;
        });
        for _ in 0..3 {
            simulation.node.disk.leave_free(0);
            let mut next = Simulation::after(&simulation.node, simulation.node.any_crash());
            next.run(Node::start).unwrap();
            next.run(async |node| node.audit().await);
            simulation = next;
        }
        simulation.run(async |node| {
            node.disk.leave_free(64 * MIB);
            writes_resume(node, node.log_named("topic-0")).await;
        });
    });
}

/// Takes all free space before each change to the disk, the released reserve included.
fn steal(node: &Node) {
    node.disk.leave_free(0);
}

#[test]
fn nothing_hangs_or_is_lost_when_a_stranger_takes_the_reserve_too() {
    for_each_seed(16, |seed| {
        let mut simulation = started(seed, 64 * MIB);
        simulation.run(async |node| MIXED.run(node).await).unwrap();
        simulation.run_watched(fill, steal);
        simulation.run_watched(read_everything, steal);
        simulation
            .run_watched(async |node| node.delete(node.log_named("topic-1")).await.unwrap(), steal);

        let mut copy = Simulation::after(&simulation.node, simulation.node.any_crash());
        assert!(is_full(&copy.run_watched(Node::start, steal)));
        copy.node.disk.leave_free(64 * MIB);
        copy.node.restarted(copy.node.any_crash());

        if seed % 2 == 0 {
            simulation.node.settings.ticks = false;
            assert!(is_full(&simulation.run_watched(Node::close, steal)));
            simulation.node.disk.leave_free(64 * MIB);
        } else {
            simulation.node.disk.leave_free(64 * MIB);
            simulation.run(async |node| writes_resume(node, node.log_named("topic-0")).await);
        }
        simulation.node.restarted(simulation.node.any_crash());
    });
}

#[test]
fn a_journal_that_cannot_be_recycled_keeps_room_for_deletions() {
    for_each_seed(60, |seed| {
        let settings = Settings { journal_bytes: 512 * KIB, ticks: false, ..Settings::PLAIN };
        let mut simulation = Simulation::started(seed, settings);
        let ids = ["a-0", "b-0", "c-0"].map(|name| simulation.node.log_named(name));
        simulation.run(async |node| {
            for _ in 0..node.random(1..100) {
                node.produce(node.pick(&ids), node.random(..9 * KIB)).await.unwrap();
            }
        });
        // So much is accepted at once that the commits are as large as they can be.
        for _ in 0..100 {
            let (node, id) = (&simulation.node, simulation.node.pick(&ids));
            node.append(id, node.next_batch(id, node.random(..12 * KIB))).unwrap();
        }
        let work = async |node: &Node| {
            node.idle(10).await;
            for id in ids {
                node.delete(id).await.unwrap();
            }
        };
        simulation.run_watched(work, steal);
    });
}
