use super::disk::Crash;
use super::model::Status;
use super::node::{Node, Settings};
use super::simulation::Simulation;
use super::workload::Workload;
use super::{KIB, MIB, for_each_seed};
use crate::{StorageError, layout};

/// What a crash at this moment would leave, to be started with any number of shards.
fn crashed(node: &Node, crash: Crash) -> Simulation {
    let mut copy = Simulation::after(node, crash);
    copy.node.settings.shard_count = copy.node.random(1..=3);
    copy
}

fn survives_crash(node: &Node) {
    crashed(node, node.any_crash()).run(Node::start_and_audit);
}

fn survives_some_crashes(share: f64) -> impl Fn(&Node) {
    move |node| {
        if node.chance(share) {
            survives_crash(node);
        }
    }
}

fn crash_at_every_change(seed: u64, workload: Workload) {
    let life = async |node: &Node| {
        node.start().await?;
        workload.run(node).await?;
        node.close().await
    };
    Simulation::new(seed, workload.tight_settings(seed)).run_watched(life, survives_crash).unwrap();
}

/// Runs `work`, and returns what a crash at a random moment of it would leave.
fn crash_during(simulation: &mut Simulation, work: impl AsyncFnOnce(&Node)) -> Simulation {
    let (mut chosen, mut count) = (None, 0);
    simulation.run_watched(work, |node| {
        count += 1;
        if node.random(0..count) == 0 {
            chosen = Some(crashed(node, node.pick(&[Crash::PowerCut, Crash::Kill])));
        }
    });
    chosen.unwrap()
}

#[test]
fn small_batches_survive_a_crash_at_every_change_to_the_disk() {
    for_each_seed(8, |seed| crash_at_every_change(seed, Workload::SMALL));
}

#[test]
fn bulk_batches_survive_a_crash_at_every_change_to_the_disk() {
    for_each_seed(4, |seed| crash_at_every_change(seed, Workload::BULK));
}

#[test]
fn the_first_start_survives_a_crash_at_every_change_to_the_disk() {
    for_each_seed(24, |seed| {
        let settings = Settings { shard_count: 2, journal_bytes: 256 * KIB, ..Settings::PLAIN };
        Simulation::new(seed, settings).run_watched(Node::start, survives_crash).unwrap();
    });
}

#[test]
fn a_start_survives_a_crash_at_every_change_to_the_disk() {
    for_each_seed(20, |seed| {
        let workload = if seed % 5 == 4 { Workload::BULK } else { Workload::SMALL };
        let mut first = Simulation::started(seed, workload.tight_settings(seed));
        let mut second = crash_during(&mut first, async |node| workload.run(node).await.unwrap());
        second.run_watched(Node::start, survives_crash).unwrap();
    });
}

#[test]
fn a_start_does_not_build_on_a_commit_that_a_killed_process_left_unflushed() {
    for_each_seed(6, |seed| {
        let settings = Settings { journal_bytes: 256 * KIB, ..Settings::PLAIN };
        let work = async |node: &Node| node.produce(node.log_named("topic-0"), 9 * KIB).await;
        let kill_and_cut = |node: &Node| {
            Simulation::after(node, Crash::Kill).run_watched(Node::start, survives_crash).unwrap();
        };
        Simulation::started(seed, settings).run_watched(work, kill_and_cut).unwrap();
    });
}

#[test]
fn records_survive_crash_after_crash_with_changing_shard_counts() {
    for_each_seed(24, |seed| {
        let workload = if seed % 5 == 4 { Workload::BULK } else { Workload::SMALL };
        let workload = Workload { rounds: workload.rounds / 3, ..workload };
        let mut simulation = Simulation::new(seed, workload.tight_settings(seed));
        for _ in 0..8 {
            simulation = crash_during(&mut simulation, async |node| {
                node.start_and_audit().await;
                if node.chance(0.7) {
                    workload.run(node).await.unwrap();
                }
            });
        }
        simulation.run(Node::start_and_audit);
    });
}

#[test]
fn many_logs_survive_crashes() {
    for_each_seed(4, |seed| {
        let workload = Workload { log_count: 80, rounds: 3, ..Workload::SMALL };
        let mut simulation = Simulation::started(seed, workload.tight_settings(seed));
        let work = async |node: &Node| workload.run(node).await.unwrap();
        simulation.run_watched(work, survives_some_crashes(0.002));
        survives_crash(&simulation.node);
    });
}

#[test]
fn a_journal_that_fills_up_waits_for_its_checkpoint() {
    for_each_seed(8, |seed| {
        let workload = match seed % 4 {
            0 => Workload { log_count: 8, max_batch_bytes: &[90 * KIB], ..Workload::SMALL },
            _ => Workload { rounds: 40, ..Workload::SMALL },
        };
        let tight = workload.tight_settings(seed);
        let journal_bytes = if seed % 4 == 0 { 4 * MIB } else { tight.journal_bytes };
        let settings = Settings { shard_count: 1, journal_bytes, ..tight };
        let mut simulation = Simulation::started(seed, settings);
        simulation.node.disk.slow_down(layout::CHECKPOINT_PREFIX);
        let work = async |node: &Node| workload.run(node).await.unwrap();
        simulation.run_watched(work, survives_some_crashes(0.03));
        survives_crash(&simulation.node);
    });
}

#[test]
fn a_name_passes_from_log_to_log_and_shard_to_shard() {
    for_each_seed(4, |seed| {
        let workload = Workload { log_count: 2, delete_chance: 0.5, ..Workload::SMALL };
        let tight = workload.tight_settings(seed);
        let settings = Settings { shard_count: 3, memory_bytes: 8 * KIB, ..tight };
        let work = async |node: &Node| workload.run(node).await.unwrap();
        let mut simulation = Simulation::started(seed, settings);
        simulation.run_watched(work, survives_crash);

        let mut restarted = simulation.node.restarted(Crash::PowerCut);
        restarted.run(async |node| node.idle(40).await);
        let paths = restarted.node.disk.paths();
        assert!(!paths.iter().any(|path| path.to_str().unwrap().contains(layout::DELETED_PREFIX)));
    });
}

#[test]
fn a_clean_close_keeps_all_that_was_accepted_and_needs_no_journal() {
    for_each_seed(16, |seed| {
        let workload = if seed % 4 == 3 { Workload::BULK } else { Workload::SMALL };
        let mut simulation = Simulation::started(seed, workload.tight_settings(seed));
        simulation.run(async |node| {
            workload.run(node).await.unwrap();
            let ids = node.ids(Status::Live);
            for &id in &ids {
                node.append(id, node.next_batch(id, node.pick(workload.max_batch_bytes))).unwrap();
            }
            node.close().await.unwrap();
            assert!(matches!(node.produce(ids[0], 1).await, Err(StorageError::Closed)));
            node.disk.take_away(format!("/{}", layout::journal(0)).as_ref(), None);
        });
        crashed(&simulation.node, Crash::PowerCut).run(Node::start_and_audit);
    });
}

#[test]
fn a_seed_repeats_its_run() {
    let files = || {
        let mut simulation = Simulation::started(1, Workload::SMALL.tight_settings(1));
        simulation.run(async |node| Workload::SMALL.run(node).await).unwrap();
        let disk = &simulation.node.disk;
        disk.paths().into_iter().map(|path| (disk.contents(&path), path)).collect::<Vec<_>>()
    };
    assert!(files() == files());
}
