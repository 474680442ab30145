//! The controller through its public interface, on an executor other than its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use futures::executor::block_on;
use futures::future::join_all;
use kafka_protocol::ResponseError;
use klamm_cluster::{
    Controller, ControllerError, ControllerOptions, Endpoint, NewTopic, Registration, TopicRef,
};
use tempfile::TempDir;
use uuid::Uuid;

const FILES: [&str; 2] = ["raft/identity", "raft/log.redb"];

fn options(directory: &Path) -> ControllerOptions {
    ControllerOptions { directory: directory.to_owned(), node_id: 1, cluster_id: Uuid::max() }
}

fn start(directory: &Path) -> Controller {
    let controller = Controller::start(options(directory)).unwrap();
    let endpoint = Endpoint { listener: "PLAINTEXT".into(), host: "localhost".into(), port: 9092 };
    let registration = Registration {
        id: 1,
        rack: Some("r".into()),
        endpoints: vec![endpoint],
        directories: vec![Uuid::from_u128(100)],
    };
    let version = block_on(controller.register_broker(registration)).unwrap();
    assert_eq!(controller.subscribe().current().version(), version);
    controller
}

fn topic(name: &str) -> NewTopic {
    NewTopic {
        name: name.to_owned(),
        partitions: 2,
        replication_factor: 1,
        assignments: Vec::new(),
        configs: BTreeMap::from([("retention.ms".to_owned(), "1".to_owned())]),
    }
}

/// Taken from an idle controller, this is what kill -9 would leave.
fn read_files(directory: &Path) -> [Vec<u8>; 2] {
    FILES.map(|name| fs::read(directory.join(name)).unwrap())
}

fn directory_with(files: &[Vec<u8>; 2]) -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::create_dir(directory.path().join("raft")).unwrap();
    for (name, bytes) in FILES.iter().zip(files) {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    directory
}

/// A store's files after a kill and after a clean stop. Its last change created "last".
fn killed_and_stopped() -> [[Vec<u8>; 2]; 2] {
    let directory = TempDir::new().unwrap();
    let controller = start(directory.path());
    block_on(controller.create_topics(vec![topic("gone")], false));
    block_on(controller.delete_topics(vec![TopicRef::Name("gone".into())]));
    block_on(controller.allocate_producer_ids()).unwrap();
    block_on(controller.create_topics(vec![topic("last")], false));
    let killed = read_files(directory.path());
    controller.shutdown();
    [killed, read_files(directory.path())]
}

#[test]
fn whatever_was_answered_survives_a_kill_and_a_stop() {
    for files in killed_and_stopped() {
        let directory = directory_with(&files);
        let controller = start(directory.path());
        let metadata = controller.subscribe().current();
        assert_eq!(metadata.topics().len(), 1);
        let last = metadata.topic("last").unwrap();
        assert_eq!(last.configs, topic("last").configs);
        assert_eq!(last.partitions[0].leader_epoch, 1);
        assert_eq!(metadata.broker(1).unwrap().next_log_id, 4);
        assert_eq!(block_on(controller.allocate_producer_ids()), Ok(1_000..2_000));
    }
}

#[test]
fn a_flipped_bit_is_reported_or_harmless() {
    for files in killed_and_stopped() {
        // The header's flags and both commit slots, then each page in use.
        let flags = (0..3).map(|bit| (9, bit));
        let header = (0..320).step_by(20).map(|position| (position, 0));
        let pages = (4_096..files[1].len()).step_by(4_096).filter(|start| files[1][*start] != 0);
        let mut reported = 0;
        for (position, bit) in flags.chain(header).chain(pages.map(|start| (start + 5, 0))) {
            let mut damaged = files.clone();
            damaged[1][position] ^= 1 << bit;
            let directory = directory_with(&damaged);
            match Controller::start(options(directory.path())) {
                Ok(controller) => {
                    let metadata = controller.subscribe().current();
                    assert!(metadata.topic("last").is_some(), "byte {position}, bit {bit}");
                }
                Err(ControllerError::Damaged { .. }) => {
                    assert!(read_files(directory.path()) == damaged, "byte {position} rewritten");
                    assert!(Controller::check(&options(directory.path())).is_err());
                    reported += 1;
                }
                Err(error) => panic!("byte {position}, bit {bit}: {error}"),
            }
        }
        assert!(reported > 0);
    }
}

#[test]
fn a_missing_or_shortened_file_is_damage() {
    let [killed, _] = killed_and_stopped();
    for (name, bytes) in FILES.iter().zip(&killed) {
        for kept_bytes in [None, Some(0), Some(bytes.len() / 8)] {
            let directory = directory_with(&killed);
            let path = directory.path().join(name);
            match kept_bytes {
                Some(count) => fs::write(&path, &bytes[..count]).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            let error = Controller::start(options(directory.path())).err();
            assert!(
                matches!(&error, Some(ControllerError::Damaged { path: named, .. }) if *named == path),
                "{name} cut to {kept_bytes:?}: {error:?}"
            );
        }
    }
}

#[test]
fn other_ids_are_refused_and_change_nothing() {
    let [killed, _] = killed_and_stopped();
    let directory = directory_with(&killed);
    let ours = options(directory.path());
    for (theirs, expected) in [
        (ControllerOptions { node_id: 2, ..ours.clone() }, "belongs to node 1, not 2"),
        (ControllerOptions { node_id: -1, ..ours.clone() }, "is negative"),
        (ControllerOptions { cluster_id: Uuid::nil(), ..ours.clone() }, "belongs to cluster"),
    ] {
        assert!(Controller::check(&theirs).unwrap_err().to_string().contains(expected));
        assert!(Controller::start(theirs).err().unwrap().to_string().contains(expected));
    }
    Controller::check(&ours).unwrap();
    assert!(read_files(directory.path()) == killed);
}

#[test]
fn a_store_exists_only_once_it_is_complete() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("a/b");
    Controller::check(&options(&directory)).unwrap();
    assert!(!parent.path().join("a").exists());
    start(&directory).shutdown();
    assert!(Controller::exists(&directory));

    fs::rename(directory.join("raft"), directory.join("raft.new")).unwrap();
    fs::write(directory.join("raft.new/log.redb"), "torn").unwrap();
    assert!(!Controller::exists(&directory));
    start(&directory).shutdown();
}

#[test]
fn a_directory_serves_one_controller_at_a_time() {
    let directory = TempDir::new().unwrap();
    let first = start(directory.path());
    let second = Controller::start(options(directory.path()));
    assert!(matches!(second, Err(ControllerError::InUse { .. })));
    drop(first);
    start(directory.path());
}

#[test]
fn a_call_that_changes_nothing_writes_nothing() {
    let directory = TempDir::new().unwrap();
    let controller = start(directory.path());
    let before = read_files(directory.path());
    assert!(block_on(controller.create_topics(vec![topic("t")], true)).results[0].is_ok());
    assert!(block_on(controller.create_topics(vec![topic("/")], false)).results[0].is_err());
    let unknown = vec![TopicRef::Name("t".into())];
    assert!(block_on(controller.delete_topics(unknown)).results[0].is_err());
    let configs = BTreeMap::from([("k".to_owned(), "v".repeat(16 << 20))]);
    let huge = block_on(controller.create_topics(vec![NewTopic { configs, ..topic("t") }], false));
    assert_eq!(huge.results[0].as_ref().unwrap_err().code, ResponseError::PolicyViolation);
    assert!(read_files(directory.path()) == before);
}

#[test]
fn more_callers_than_the_queue_holds_get_distinct_blocks() {
    let directory = TempDir::new().unwrap();
    let controller = start(directory.path());
    let blocks = block_on(join_all((0..100).map(|_| controller.allocate_producer_ids())));
    let mut starts: Vec<_> = blocks.into_iter().map(|block| block.unwrap().start).collect();
    starts.sort_unstable();
    assert!(starts.into_iter().eq((0..100_000).step_by(1_000)));
}

#[test]
fn a_watch_sees_each_call_as_one_version_and_ends_at_shutdown() {
    let directory = TempDir::new().unwrap();
    let controller = start(directory.path());
    let mut watch = controller.subscribe();
    let old = watch.current();
    let outcome = block_on(controller.create_topics(vec![topic("a"), topic("b")], false));
    let new = block_on(watch.changed()).unwrap();
    assert_eq!((new.version(), outcome.version), (old.version() + 1, old.version() + 1));
    assert_eq!(new.changes_since(&old).updated.len(), 2);

    controller.clone().shutdown();
    assert!(block_on(watch.changed()).is_none());
    let refusal = block_on(controller.allocate_producer_ids()).unwrap_err();
    assert_eq!(refusal.code, ResponseError::NotController);
}
