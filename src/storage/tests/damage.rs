//! Durable data that changes behind storage's back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use klamm_runtime::BLOCK_BYTES;
use klamm_wire::Offset;
use klamm_wire::batch::HEADER_BYTES;

use super::disk::{Crash, ROOT};
use super::model::Status;
use super::node::{Node, Settings};
use super::simulation::Simulation;
use super::workload::Workload;
use super::{KIB, for_each_seed};
use crate::segment::FileKind;
use crate::{Damage, Limit, LogId, RollPolicy, StorageError, layout};

const WORKLOAD: Workload =
    Workload { log_count: 2, rounds: 20, delete_chance: 0.0, ..Workload::SMALL };
const SETTINGS: Settings = Settings {
    journal_bytes: 256 * KIB,
    policy: RollPolicy {
        segment_bytes: 40 * KIB as u64,
        index_interval_bytes: KIB as u64,
        ..Settings::PLAIN.policy
    },
    ..Settings::PLAIN
};

#[derive(Clone, Copy)]
enum Harm {
    Flip,
    Truncate,
    Remove,
}

const HARMS: [Harm; 3] = [Harm::Flip, Harm::Truncate, Harm::Remove];

/// Returns the first byte that is no longer what it was.
fn inflict(node: &Node, harm: Harm, path: &Path, position: usize) -> u64 {
    match harm {
        Harm::Flip => node.disk.flip(path, position, 1 << node.random(0..8)),
        Harm::Truncate => node.disk.truncate(path, position),
        Harm::Remove => node.disk.take_away(path, None),
    }
    if let Harm::Remove = harm { 0 } else { position as u64 }
}

fn closed_after_workload(seed: u64) -> Simulation {
    let mut simulation = Simulation::started(seed, SETTINGS);
    simulation.run(async |node| WORKLOAD.run(node).await.and(node.close().await)).unwrap();
    simulation
}

fn files_under(node: &Node, directory: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = node.disk.paths().into_iter().filter(|path| path.starts_with(directory));
    paths.map(|path| (path.clone(), node.disk.contents(&path))).collect()
}

fn damage_of(result: Result<(), StorageError>) -> Damage {
    match result {
        Err(StorageError::Damaged(damage)) => damage,
        other => panic!("the damage went unreported: {other:?}"),
    }
}

fn refused_start(mut simulation: Simulation, path: &Path) -> Damage {
    let before = files_under(&simulation.node, ROOT.as_ref());
    let damage = damage_of(simulation.run(Node::start));
    assert_eq!(Path::new(&damage.path), path);
    assert!(files_under(&simulation.node, ROOT.as_ref()) == before, "the start changed a file");
    damage
}

/// The log must go offline alone, and keep its files through a crash and a close.
fn offline_log(mut simulation: Simulation, id: LogId) -> (Damage, Simulation) {
    let directory = Path::new(ROOT).join(&simulation.node.modelled(id).name);
    let before = files_under(&simulation.node, &directory);
    let serve = async |node: &Node| {
        node.start().await.unwrap();
        let damage = damage_of(node.read_all(id).await);
        damage_of(node.produce(id, 1).await);
        for other in node.ids(Status::Live).into_iter().filter(|&other| other != id) {
            node.produce(other, 9 * KIB).await.unwrap();
            node.audit_log(other).await.unwrap();
        }
        damage
    };
    simulation.run(serve);
    simulation = Simulation::after(&simulation.node, Crash::PowerCut);
    let damage = simulation.run(serve);
    simulation.run(Node::close).unwrap();
    assert!(files_under(&simulation.node, &directory) == before, "a damaged log was changed");
    (damage, simulation)
}

#[test]
fn a_damaged_journal_stops_the_start_even_in_its_last_records() {
    for_each_seed(8, |seed| {
        let mut simulation = Simulation::started(seed, SETTINGS);
        let path = Path::new(ROOT).join(layout::journal(0));
        // Too few for a checkpoint. Each takes one block, after the empty commit that comes first.
        let commit_count = simulation.node.random(1..12);
        simulation.node.settings.ticks = false;
        simulation.run(async |node| {
            for _ in 0..commit_count {
                node.produce(node.log_named("topic-0"), KIB).await.unwrap();
            }
            node.idle(40).await;
        });
        for (commit, harm) in (0..=commit_count).flat_map(|at| HARMS.map(|harm| (at, harm))) {
            let copy = Simulation::after(&simulation.node, Crash::PowerCut);
            let within =
                copy.node.random(..if commit == 0 { 24 } else { copy.node.pick(&[24, KIB]) });
            let first_bad = inflict(&copy.node, harm, &path, commit * BLOCK_BYTES + within);
            let position = refused_start(copy, &path).position;
            assert!((position..position + BLOCK_BYTES as u64).contains(&first_bad));
        }
    });
}

#[test]
fn a_damaged_checkpoint_stops_the_start() {
    for_each_seed(6, |seed| {
        let simulation = closed_after_workload(seed);
        let path = Path::new(ROOT).join(layout::checkpoint(1, 0));
        let bytes = simulation.node.disk.contents(&path).unwrap();
        let len = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        for harm in HARMS.repeat(8) {
            let copy = Simulation::after(&simulation.node, Crash::PowerCut);
            let position = copy.node.random(..copy.node.pick(&[64, len]));
            let first_bad = inflict(&copy.node, harm, &path, position);
            assert!(refused_start(copy, &path).position <= first_bad);
        }
    });
}

#[test]
fn a_damaged_segment_takes_only_its_log_offline_and_is_never_served() {
    for_each_seed(6, |seed| {
        let simulation = closed_after_workload(seed);
        for harm in [Harm::Flip; 9].into_iter().chain(HARMS.repeat(2)) {
            let copy = Simulation::after(&simulation.node, Crash::PowerCut);
            let node = &copy.node;
            let id = node.pick(&node.ids(Status::Live));
            let (_, path) = node.pick(&node.files_of(id, FileKind::Batches));
            let len = node.disk.contents(&path).unwrap().len();
            // Often in the header, part of which the checksum does not cover.
            let position = node.random(..node.pick(&[17, HEADER_BYTES, len]));
            let first_bad = inflict(node, harm, &path, position);
            let (damage, _) = offline_log(copy, id);
            assert_eq!(Path::new(&damage.path), path);
            assert!((damage.position..damage.position + 13 * KIB as u64).contains(&first_bad));
        }
    });
}

#[test]
fn a_log_whose_files_are_missing_is_offline_until_they_are_back() {
    for_each_seed(12, |seed| {
        let mut simulation = Simulation::new(seed, SETTINGS);
        for _ in 0..2 {
            // The second time leaves records that only the journal has.
            simulation = simulation.node.restarted(Crash::Kill);
            simulation.run(async |node| WORKLOAD.run(node).await).unwrap();
        }
        let copy = Simulation::after(&simulation.node, Crash::PowerCut);
        let id = copy.node.log_named("topic-0");
        let directory = Path::new(ROOT).join("topic-0");
        let path = match seed % 3 {
            0 => directory.clone(),
            1 => directory.join(layout::marker(id)),
            _ => directory.join(layout::segment_file(Offset(0), FileKind::Batches)),
        };
        let aside = path.with_file_name("aside");
        copy.node.disk.take_away(&path, Some(&aside));
        let (damage, closed) = offline_log(copy, id);
        assert!(Path::new(&damage.path).starts_with(&path));
        closed.node.disk.take_away(&aside, Some(&path));
        closed.node.restarted(Crash::PowerCut);
    });
}

/// Looks up every record by its offset and by its time.
async fn look_up_everything(node: &Node, id: LogId) {
    let (log, batches) = (node.log(id), node.modelled(id).batches.clone());
    for batch in batches.iter().rev() {
        let limit = Limit { max_bytes: 0, at_least_one: true };
        node.read(&log, batch.header.last_offset(), limit).await.unwrap();
        node.find_by_time(&log, batch.header.max_timestamp.max(0)).await.unwrap();
    }
}

#[test]
fn a_damaged_index_never_gives_a_wrong_answer_and_a_lost_one_is_rebuilt() {
    for_each_seed(4, |seed| {
        let simulation = closed_after_workload(seed);
        let kinds = [FileKind::OffsetIndex, FileKind::TimeIndex];
        let harms = [Harm::Flip; 3].into_iter().chain(HARMS);
        for (harm, kind) in harms.flat_map(|harm| kinds.map(|kind| (harm, kind))) {
            let mut copy = Simulation::after(&simulation.node, Crash::PowerCut);
            let node = &copy.node;
            let id = node.pick(&node.ids(Status::Live));
            let (_, path) = node.files_of(id, kind).remove(0);
            let len = node.disk.contents(&path).unwrap().len();
            let position = node.random(..len);
            inflict(node, harm, &path, position);
            copy.run(async |node| {
                node.start().await.unwrap();
                futures::join!(look_up_everything(node, id), look_up_everything(node, id));
                node.close().await.unwrap();
            });
            if let Harm::Remove = harm {
                assert!(copy.node.disk.contents(&path).is_some_and(|bytes| !bytes.is_empty()));
            }
            copy.node.restarted(Crash::PowerCut);
        }
    });
}

#[test]
fn a_time_entry_that_points_past_its_segment_hides_no_record() {
    let mut copy = Simulation::after(&closed_after_workload(0).node, Crash::PowerCut);
    let id = copy.node.log_named("topic-0");
    let (_, path) = copy.node.files_of(id, FileKind::TimeIndex).remove(0);
    // The last byte of the first entry's offset.
    copy.node.disk.flip(&path, 11, 64);
    copy.run(async |node| {
        node.start().await.unwrap();
        let log = node.log(id);
        for timestamp in 0..400 {
            node.find_by_time(&log, timestamp).await.unwrap();
        }
    });
}

#[test]
fn indexes_of_many_blocks_are_searched_and_rebuilt_under_load() {
    for_each_seed(2, |seed| {
        let policy = RollPolicy { index_interval_bytes: 0, ..Settings::PLAIN.policy };
        let settings = Settings { policy, memory_bytes: 64 * KIB, ..Settings::PLAIN };
        let workload = Workload { log_count: 1, rounds: 450, max_batch_bytes: &[50], ..WORKLOAD };
        let mut simulation = Simulation::started(seed, settings);
        simulation.run(async |node| workload.run(node).await).unwrap();
        simulation = simulation.node.restarted(Crash::PowerCut);

        let mut copy = Simulation::after(&simulation.node, Crash::PowerCut);
        let id = copy.node.log_named("topic-0");
        copy.node.disk.take_away(&copy.node.files_of(id, FileKind::OffsetIndex)[0].1, None);
        let work = async |node: &Node| {
            node.start().await.unwrap();
            Workload { rounds: 30, ..workload }.run(node).await.unwrap();
        };
        copy.run(work);
        copy.node.restarted(Crash::PowerCut);
    });
}

#[test]
fn a_strangers_directory_is_set_aside_untouched() {
    let mut simulation = Simulation::after(&closed_after_workload(0).node, Crash::PowerCut);
    simulation.node.disk.take_away("/topic-0".as_ref(), Some("/new-0".as_ref()));
    let contents = |node: &Node, directory: &str| -> Vec<_> {
        files_under(node, directory.as_ref()).into_values().collect()
    };
    let before = contents(&simulation.node, "/new-0");
    simulation.run(async |node| {
        node.start().await.unwrap();
        let id = node.log_named("new-0");
        node.produce(id, 10 * KIB).await.unwrap();
        node.close().await.unwrap();
        assert!(contents(node, &format!("/{}", layout::stray(id, &[]))) == before);
    });
}
