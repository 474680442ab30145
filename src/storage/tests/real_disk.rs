//! Log directories and stores on the real filesystem.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;

use klamm_storage::directory::{self, LogDirectory, Problem};
use klamm_storage::{
    Disk, Limit, LogId, Manifest, Piece, RingDisk, RollPolicy, Store, StoreOptions,
};
use klamm_wire::Offset;
use klamm_wire::batch::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES};
use tempfile::TempDir;
use uuid::Uuid;

const MANIFEST: Manifest = Manifest {
    cluster_id: Uuid::from_u128(0x1234),
    node_id: 7,
    directory_id: Uuid::from_u128(0x5678),
    generation: 0,
    shard_count: 0,
};

fn empty() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn on_shard<F: Future<Output: Send> + 'static>(
    start: impl FnOnce() -> F + Send + 'static,
) -> F::Output {
    let cpu = klamm_runtime::host::allowed_cpus().unwrap()[0];
    klamm_runtime::run_on_new_shard("test", cpu, start).unwrap()
}

fn formatted() -> TempDir {
    let root = empty();
    let path = root.path().to_owned();
    on_shard(move || directory::format(Rc::new(RingDisk), path, MANIFEST)).unwrap();
    root
}

fn files(path: &Path) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let paths = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// A refusal must name the directory, and change nothing in it.
fn refusal(path: &Path) -> Problem {
    let before = files(path);
    let error = LogDirectory::inspect(path).err().expect("the directory was accepted");
    assert!(error.to_string().contains(path.to_str().unwrap()));
    assert_eq!(files(path), before);
    error.problem
}

#[test]
fn a_missing_directory_is_created_only_on_request_and_then_locked() {
    let root = empty();
    let path = root.path().join("deep/logs");
    let inspected = LogDirectory::inspect(&path).unwrap();
    assert!(inspected.manifest.is_none() && files(root.path()).is_empty());
    let created = inspected.create().unwrap();
    assert!(matches!(refusal(&path), Problem::InUse));
    drop(created);
    assert!(LogDirectory::inspect(&path).is_ok());
}

#[test]
fn a_formatted_directory_gives_its_manifest_back() {
    assert_eq!(LogDirectory::inspect(formatted().path()).unwrap().manifest, Some(MANIFEST));
}

#[test]
fn kafkas_directory_is_refused() {
    let root = empty();
    fs::write(root.path().join("meta.properties"), "version=1\n").unwrap();
    assert!(matches!(refusal(root.path()), Problem::KafkaData(name) if name == "meta.properties"));
}

#[test]
fn data_without_a_manifest_is_not_taken_for_a_new_directory() {
    for name in ["klamm.journal.0", "klamm.checkpoint.3.1"] {
        let root = empty();
        fs::write(root.path().join(name), "data").unwrap();
        assert!(matches!(refusal(root.path()), Problem::NoManifest));
    }
}

#[test]
fn a_crash_while_formatting_leaves_a_new_directory() {
    let root = empty();
    fs::write(root.path().join("klamm.manifest.new"), "format.ver").unwrap();
    assert!(LogDirectory::inspect(root.path()).unwrap().manifest.is_none());
}

#[test]
fn a_newer_format_is_refused() {
    let root = empty();
    fs::write(root.path().join("klamm.manifest"), "format.version=2\n").unwrap();
    assert!(refusal(root.path()).to_string().contains("format version 2"));
}

#[test]
fn a_manifest_with_any_digit_changed_or_cut_off_is_refused() {
    let root = formatted();
    let path = root.path().join("klamm.manifest");
    let text = fs::read(&path).unwrap();
    for position in (0..text.len()).filter(|&at| text[at].is_ascii_digit()) {
        let mut flipped = text.clone();
        flipped[position] ^= 1;
        for damaged in [&flipped, &text[..position]] {
            fs::write(&path, damaged).unwrap();
            assert!(refusal(root.path()).to_string().contains("klamm.manifest"));
        }
    }
}

#[test]
fn a_directory_in_memory_is_refused() {
    let root = tempfile::tempdir_in("/dev/shm").unwrap();
    assert!(matches!(refusal(root.path()), Problem::NoDirectIo));
}

#[test]
fn a_file_is_refused() {
    let root = empty();
    let path = root.path().join("file");
    fs::write(&path, "").unwrap();
    assert!(LogDirectory::inspect(&path).is_err_and(|it| matches!(it.problem, Problem::Io(_))));
}

#[test]
fn a_listing_passes_over_files_that_vanish_meanwhile() {
    let root = empty();
    let path = root.path().to_owned();
    let names = (0..3_000).map(|index| path.join(index.to_string())).collect::<Vec<_>>();
    names.iter().for_each(|name| fs::write(name, "").unwrap());
    let remover = std::thread::spawn(move || names.iter().try_for_each(fs::remove_file));
    on_shard(async move || while !RingDisk.list(&path).await.unwrap().is_empty() {});
    remover.join().unwrap().unwrap();
}

async fn start(root: &Path, journal_salt: u64) -> Rc<Store> {
    let manifest = LogDirectory::inspect(root).unwrap().manifest.unwrap();
    let generation = klamm_storage::recover(Rc::new(RingDisk), root.into(), manifest, 1).await;
    let options = StoreOptions {
        root: root.into(),
        generation: generation.unwrap(),
        shard: 0,
        shard_count: 1,
        journal_bytes: 4 << 20,
        journal_salt,
        memory_bytes: 256 << 10,
        max_open_files: 4,
    };
    Store::open(Rc::new(RingDisk), options).await.unwrap()
}

#[test]
fn records_pass_through_direct_writes_and_restarts() {
    let root = formatted();
    let path = root.path().to_owned();
    let policy = RollPolicy {
        segment_bytes: 1 << 20,
        segment_ms: i64::MAX,
        index_bytes: 1 << 20,
        index_interval_bytes: 4096,
    };
    on_shard(async move || {
        let mut sent = Vec::new();
        for life in 0..3 {
            let store = start(&path, life).await;
            let log = store.open_log(LogId(1), "topic-0".into());
            let work = async {
                for bytes in [10, 5_000, 700_000, 30_000] {
                    let mut builder = BatchBuilder::new();
                    builder.push(0, None, Some(&vec![life as u8; bytes]), &[]);
                    let batch = builder.finish(Codec::None, None);
                    let (header, body) =
                        (BatchHeader::parse(&batch).unwrap(), batch.slice(HEADER_BYTES..));
                    let appended = store.append(&log, header, &body, &policy, 0).unwrap();
                    store.committed(&log, appended).await.unwrap();
                    sent.push(body);
                }
                for (offset, body) in (0..).zip(&sent) {
                    let limit = Limit { max_bytes: 1, at_least_one: true };
                    let mut found = Vec::new();
                    for piece in store.read(&log, Offset(offset), limit).await.unwrap().pieces {
                        found.extend_from_slice(&match piece {
                            Piece::Memory(bytes) => bytes,
                            Piece::File { file, position, len } => {
                                file.read_at(position, len).await.unwrap()
                            }
                        });
                    }
                    assert!(found[HEADER_BYTES..] == **body);
                }
                store.close().await.unwrap();
            };
            futures::join!(futures::future::join_all(store.tasks()), work);
        }
    });
}
