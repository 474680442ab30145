//! Damage is reported with its file and position, left as it is, and never served.

use std::fs;
use std::path::Path;

use klamm_wire::ErrorCode;

use crate::harness::files::{self, Snapshot, flip_bit};
use crate::harness::records::{batch, numbers, numbers_in, value};
use crate::harness::{Broker, KIB, SMALL_SEGMENTS, Topic, assert_mentions};

const BLOCK_BYTES: usize = 4096;

fn report(path: &Path, position: usize) -> String {
    format!("{path:?} is damaged at byte {position}")
}

/// `damage` gets the second of three segments and the position of its fourth batch, and returns the
/// position that the broker should report.
fn assert_segment_damage_is_contained(damage: impl FnOnce(&Path, usize) -> usize) {
    let mut broker = Broker::started();
    let topic = broker.connect().create_topic("events", 2, &[SMALL_SEGMENTS]);
    let mut client = broker.connect();
    (0..25).for_each(|number| client.fill(&topic, number..number + 1, 100 * KIB));
    broker.stop();
    let directory = broker.path("data/events-0");
    let segment = &files::segments(&directory)[1];
    let (intact, headers) = (fs::read(segment).unwrap(), files::headers_in(segment));
    let position = damage(segment, headers[..3].iter().map(|header| header.size_bytes).sum());
    let damaged = Snapshot::of(&directory);

    broker.start();
    let mut client = broker.connect();
    let mut offset = 0;
    while let Ok(bytes) = client.fetch(&topic, 0, offset) {
        let found = numbers_in(&bytes, offset);
        assert!(!found.is_empty(), "the log seems to end at offset {offset}");
        assert_eq!(found, numbers(offset..offset + found.len() as i64));
        offset += found.len() as i64;
    }
    assert!(offset <= headers[3].base_offset.0, "the damaged batch was served");
    broker.wait_for_log(&report(segment, position));
    assert_eq!(client.fetch(&topic, 0, offset), Err(ErrorCode::KafkaStorageError));
    assert_eq!(client.produce(&topic, 0, batch(25..26, 8)), Err(ErrorCode::KafkaStorageError));
    assert_eq!(client.produce(&topic, 1, batch(25..26, 8)), Ok(25));
    assert_eq!(client.read_all(&topic, 1), Ok(numbers(0..26)));
    broker.stop();
    assert_eq!(Snapshot::of(&directory), damaged);

    fs::write(segment, intact).unwrap();
    broker.start();
    assert_eq!(broker.connect().read_all(&topic, 0), Ok(numbers(0..25)));
}

#[test]
fn a_flipped_bit_in_a_record_takes_only_its_partition_offline() {
    assert_segment_damage_is_contained(|segment, batch_position| {
        flip_bit(segment, batch_position + 50 * KIB);
        batch_position
    });
}

#[test]
fn a_flipped_bit_in_an_offset_is_found_though_no_checksum_covers_it() {
    assert_segment_damage_is_contained(|segment, batch_position| {
        flip_bit(segment, batch_position + 7);
        batch_position
    });
}

#[test]
fn a_segment_that_was_cut_short_is_not_taken_for_a_shorter_log() {
    assert_segment_damage_is_contained(|segment, batch_position| {
        let file = fs::File::options().write(true).open(segment).unwrap();
        file.set_len(batch_position as u64).unwrap();
        batch_position
    });
}

#[test]
fn a_missing_segment_is_not_taken_for_a_gap() {
    assert_segment_damage_is_contained(|segment, _| {
        fs::remove_file(segment).unwrap();
        0
    });
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let mut broker = Broker::started();
    let mut client = broker.connect();
    let topic = client.create_topic("events", 1, &[SMALL_SEGMENTS]);
    (0..25).for_each(|number| client.fill(&topic, number..number + 1, 100 * KIB));
    broker.stop();
    let index = files::segments(&broker.path("data/events-0"))[0].with_extension("index");
    fs::write(&index, vec![1; fs::read(&index).unwrap().len()]).unwrap();

    broker.start();
    let mut client = broker.connect();
    for offset in (0..25).rev() {
        assert_eq!(numbers_in(&client.fetch(&topic, 0, offset).unwrap(), offset)[0], offset);
    }
}

/// A killed broker of one shard, whose journals hold a commit for each of five records.
fn killed_with_five_commits(directories: &[&str]) -> (Broker, Topic) {
    let mut broker = Broker::stopped();
    broker.set_shards(1);
    broker.set_directories(directories);
    // Every start writes to the metadata.
    broker.set("metadata.log.dir", "metadata");
    broker.start();
    let topic = broker.connect().create_topic("events", directories.len() as i32, &[]);
    (0..5).for_each(|number| broker.connect().fill(&topic, number..number + 1, 64));
    broker.kill();
    (broker, topic)
}

/// Damages the commit of the third record, and returns where that commit starts.
fn flip_bit_in_third_commit(journal: &Path) -> usize {
    let record = value(2, 64);
    let bytes = fs::read(journal).unwrap();
    let position = bytes.windows(record.len()).position(|window| window == record).unwrap();
    flip_bit(journal, position);
    position / BLOCK_BYTES * BLOCK_BYTES
}

/// `damage` gets the file whose name starts with `prefix`, and returns what should be reported.
fn assert_start_is_refused_until_restored(prefix: &str, damage: impl FnOnce(&Path) -> String) {
    let (mut broker, topic) = killed_with_five_commits(&["data"]);
    let path = files::list(&broker.path("data"), |name| name.starts_with(prefix)).remove(0);
    let intact = fs::read(&path).unwrap();
    let expected = damage(&path);
    let damaged = Snapshot::of(&broker.path("data"));
    assert_mentions(&broker.refused_start(), &[&expected, "from a copy"]);
    assert_eq!(Snapshot::of(&broker.path("data")), damaged);

    fs::write(&path, intact).unwrap();
    broker.start();
    broker.connect().assert_each_partition_holds(&topic, 0..5);
}

#[test]
fn a_damaged_commit_with_later_ones_is_not_taken_for_a_torn_end() {
    assert_start_is_refused_until_restored("klamm.journal", |journal| {
        report(journal, flip_bit_in_third_commit(journal))
    });
}

#[test]
fn a_wiped_journal_is_not_taken_for_an_empty_one() {
    assert_start_is_refused_until_restored("klamm.journal", |journal| {
        fs::write(journal, vec![0; fs::read(journal).unwrap().len()]).unwrap();
        report(journal, 0)
    });
}

#[test]
fn a_missing_journal_or_checkpoint_stops_the_start() {
    for prefix in ["klamm.journal", "klamm.checkpoint"] {
        assert_start_is_refused_until_restored(prefix, |path| {
            fs::remove_file(path).unwrap();
            report(path, 0)
        });
    }
}

#[test]
fn a_damaged_checkpoint_stops_the_start() {
    assert_start_is_refused_until_restored("klamm.checkpoint", |checkpoint| {
        flip_bit(checkpoint, 20);
        report(checkpoint, 0)
    });
}

#[test]
fn a_damaged_or_missing_manifest_stops_the_start() {
    assert_start_is_refused_until_restored("klamm.manifest", |manifest| {
        let text = fs::read_to_string(manifest).unwrap();
        fs::write(manifest, text.replace("shards=1", "shards=2")).unwrap();
        "manifest is damaged: the checksum is wrong".to_owned()
    });
    assert_start_is_refused_until_restored("klamm.manifest", |manifest| {
        fs::remove_file(manifest).unwrap();
        "no klamm.manifest".to_owned()
    });
}

#[test]
fn a_damaged_journal_takes_only_its_own_directory_offline() {
    let (mut broker, topic) = killed_with_five_commits(&["a", "b"]);
    let journal = broker.path("b/klamm.journal.0");
    let position = flip_bit_in_third_commit(&journal);
    let damaged = Snapshot::of(&broker.path("b"));
    broker.start();
    broker.wait_for_log(&report(&journal, position));
    let results = [0, 1].map(|index| broker.connect().read_all(&topic, index));
    assert!(results.contains(&Ok(numbers(0..5))), "{results:?}");
    assert!(results.contains(&Err(ErrorCode::KafkaStorageError)), "{results:?}");
    broker.stop();
    assert_eq!(Snapshot::of(&broker.path("b")), damaged);
}
