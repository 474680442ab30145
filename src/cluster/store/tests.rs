use std::collections::BTreeMap;

use futures::executor::block_on;
use openraft::impls::BasicNode;
use openraft::storage::{IOFlushed, RaftLogReader, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, Membership, StorageError};
use redb::ReadableTableMetadata;
use tempfile::TempDir;
use uuid::Uuid;

use super::*;
use crate::raft::{Entry, LogId, Types, Vote};
use crate::state_machine::StateMachine;
use crate::{Controller, NewTopic, Registration};

fn options(directory: &TempDir) -> ControllerOptions {
    ControllerOptions {
        directory: directory.path().to_owned(),
        node_id: 1,
        cluster_id: Uuid::max(),
    }
}

struct Builder;

impl StoreBuilder<Types, Store, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let store = Store::open(&options(&directory)).unwrap();
        Ok((directory, store.clone(), StateMachine::load(store).unwrap()))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}

#[test]
fn a_snapshot_replaces_the_log_and_restores_everything() {
    let directory = TempDir::new().unwrap();
    let controller = Controller::start(options(&directory)).unwrap();
    let directories = vec![Uuid::max()];
    let registration = Registration { id: 1, rack: None, endpoints: Vec::new(), directories };
    block_on(controller.register_broker(registration)).unwrap();
    block_on(controller.allocate_producer_ids()).unwrap();
    let (name, assignments, configs) = ("wide".to_owned(), Vec::new(), BTreeMap::new());
    let wide = NewTopic { name, partitions: 10_000, replication_factor: 1, assignments, configs };
    let snapshot_version = block_on(controller.create_topics(vec![wide], false)).version;
    block_on(controller.allocate_producer_ids()).unwrap();
    let mut expected = (*controller.subscribe().current()).clone();
    controller.shutdown();

    let store = Store::open(&options(&directory)).unwrap();
    let snapshot = store.read_snapshot().unwrap().unwrap();
    assert_eq!(snapshot.meta.last_log_id.unwrap().index, snapshot_version);
    assert_eq!(store.database.read(|tables| Ok(tables.log.len()?)).unwrap(), 1);
    drop(store);

    let restored = Controller::start(options(&directory)).unwrap().subscribe().current();
    expected.set_version(restored.version());
    assert!(*restored == expected);
}

#[test]
fn a_first_start_that_died_between_any_two_writes_is_finished() {
    let votes = [None, Some(Vote::new_committed(0, 1)), Some(Vote::new(1, 1))];
    for vote in votes.into_iter().chain([Some(Vote::new_committed(1, 1))]) {
        let directory = TempDir::new().unwrap();
        let mut store = Store::open(&options(&directory)).unwrap();
        let members = Membership::from(BTreeMap::from([(1, BasicNode::default())]));
        let log_id = LogId::new(Vote::new(0, 1).leader_id, 0);
        let first = Entry { log_id, payload: EntryPayload::Membership(members) };
        block_on(store.append([first], IOFlushed::noop())).unwrap();
        if let Some(vote) = vote {
            block_on(store.save_vote(&vote)).unwrap();
        }
        drop(store);
        let controller = Controller::start(options(&directory)).unwrap();
        assert_eq!(block_on(controller.allocate_producer_ids()), Ok(0..1_000));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let directory = TempDir::new().unwrap();
    drop(Store::open(&options(&directory)).unwrap());
    let newer = codec::encode(&(2_u32, "laid out otherwise")).unwrap();
    fs::write(directory.path().join(STORE).join(IDENTITY), newer).unwrap();
    for error in [check(&options(&directory)).err(), Store::open(&options(&directory)).err()] {
        assert!(
            matches!(error, Some(ControllerError::UnknownFormat { found: 2, .. })),
            "{error:?}"
        );
    }
}

#[test]
fn an_entry_damaged_before_redb_checksummed_it_stops_the_start() {
    let directory = TempDir::new().unwrap();
    Controller::start(options(&directory)).unwrap().shutdown();
    let mut store = Store::open(&options(&directory)).unwrap();
    let entry = block_on(store.try_get_log_entries(1..2)).unwrap().remove(0);
    let mut bytes = codec::encode(&entry).unwrap();
    bytes[0] ^= 2;
    store.database.write(|tables| Ok(tables.log.insert(1, &*bytes).map(drop)?)).unwrap();
    drop(store);
    let error = Controller::start(options(&directory)).err().unwrap().to_string();
    assert!(error.contains("checksum"), "{error}");
}

#[test]
fn the_file_keeps_its_room_and_regrows_with_zeros() {
    use redb::StorageBackend;
    use std::os::unix::fs::MetadataExt;

    let handle = tempfile::tempfile().unwrap();
    let file = RoomyFile::new(handle.try_clone().unwrap()).unwrap();
    file.make_room(0).unwrap();
    file.set_len(200_000).unwrap();
    file.write(0, &[1; 200_000]).unwrap();
    file.set_len(10).unwrap();
    assert!(handle.metadata().unwrap().blocks() * 512 >= 8 << 20);
    file.set_len(300_000).unwrap();
    let mut bytes = vec![2; 300_000];
    file.read(0, &mut bytes).unwrap();
    assert!(bytes[..10] == [1; 10] && bytes[10..].iter().all(|byte| *byte == 0));
}
