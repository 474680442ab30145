use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn no_settings_give_a_usable_broker() {
    let config = config(&[]);
    assert_eq!(config.log_dirs, [std::env::current_dir().unwrap().join("klamm-data")]);
    assert_eq!((config.node_id, config.cluster_id, config.shard_cpus), (1, None, None));
    assert_eq!((config.shard_memory_bytes, config.journal_bytes), (256 << 20, None));
    assert_eq!((config.socket_send_buffer_bytes, config.socket_receive_buffer_bytes), (None, None));
}

#[test]
fn each_key_reaches_its_field() {
    let got = config(&[
        "broker.id=0",
        "broker.rack=row 2",
        "log.dir=/a, /b",
        "metadata.log.dir=/m",
        "shard.cpus=0-2, 6,6",
        "shard.memory.bytes=16777216",
        "journal.bytes=4294967296",
        "socket.request.max.bytes=2",
        "socket.send.buffer.bytes=3",
        "socket.receive.buffer.bytes=4",
        "socket.listen.backlog.size=5",
        "socket.stall.timeout.ms=6",
        "connections.max.idle.ms=7",
        "max.connections=8",
        "auto.create.topics.enable=FALSE",
        "num.partitions=9",
        "fetch.max.bytes=1024",
        "max.incremental.fetch.session.cache.slots=10",
        "producer.id.expiration.ms=11",
    ]);
    let expected = BrokerConfig {
        node_id: 0,
        rack: Some("row 2".into()),
        log_dirs: vec!["/a".into(), "/b".into()],
        metadata_log_dir: Some("/m".into()),
        shard_cpus: Some(vec![0, 1, 2, 6, 6]),
        shard_memory_bytes: 16 << 20,
        journal_bytes: Some(4 << 30),
        socket_request_max_bytes: 2,
        socket_send_buffer_bytes: Some(3),
        socket_receive_buffer_bytes: Some(4),
        socket_listen_backlog: 5,
        socket_stall_timeout: Duration::from_millis(6),
        connections_max_idle: Duration::from_millis(7),
        max_connections: 8,
        auto_create_topics: false,
        num_partitions: 9,
        fetch_max_bytes: 1024,
        fetch_session_slots: 10,
        producer_id_expiration_ms: 11,
        ..config(&[])
    };
    assert_eq!(got, expected);
}

#[test]
fn a_bad_value_names_the_key_the_value_its_source_and_what_is_allowed() {
    assert_eq!(
        try_load(&["num.partitions=three"]).unwrap_err().to_string(),
        "invalid num.partitions=\"three\" (from --override number 1): it must be a whole number \
         from 1 to 2147483647"
    );
    for (setting, allowed) in [
        ("delete.topic.enable=yes", "true or false"),
        ("shard.memory.bytes=16777215", "from 16777216"),
        ("journal.bytes=64M", "from 4194304 to 4294967296"),
        ("socket.send.buffer.bytes=0", "but not 0"),
        ("log.segment.bytes=1024", "from 1048576"),
        ("log.retention.hours=0", "but not 0"),
        ("compression.type=GZIP", "exactly one of: producer"),
        ("num.io.threads=many", "whole number"),
        ("cluster.id=production", "22 characters"),
        ("controller.quorum.voters=localhost:9093", "id@host:port"),
        ("shard.cpus=3-1", "such as 0-3,6"),
        ("shard.cpus=0-99999999999", "such as 0-3,6"),
        ("shard.cpus=0-1023,0", "at most 1024"),
        ("log.dirs=", "at least one directory"),
    ] {
        assert_refused(&[setting], allowed);
    }
    assert_refused(&["node.id=1", "broker.id=2"], "node.id is 1");
}

#[test]
fn an_unlimited_idle_time_can_be_added_to_the_clock() {
    for value in [-1, i64::MAX] {
        let idle = config(&[&format!("connections.max.idle.ms={value}")]).connections_max_idle;
        assert!(idle > Duration::from_secs(1 << 30) && u64::try_from(idle.as_nanos()).is_ok());
        assert!(Instant::now().checked_add(idle).is_some());
    }
}

#[test]
fn log_dirs_wins_over_log_dir_with_a_warning() {
    let loaded = loaded(&["log.dirs=/a", "log.dir=/b"]);
    assert_eq!(loaded.config.log_dirs, [PathBuf::from("/a")]);
    assert_one_line(&loaded.warnings, "log.dir (from --override number 2) is ignored");
}

#[test]
fn directories_that_overlap_are_refused_however_they_are_spelt() {
    let root = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(root.path(), root.path().join("link")).unwrap();
    let root = root.path().display();
    for other in ["a", "a/", "a/inner", "", "b/../a", "link/a"] {
        assert_refused(&[&format!("log.dirs={root}/a,{root}/{other}")], "the same directory");
    }
    assert_eq!(config(&[&format!("log.dirs={root}/a,{root}/ab")]).log_dirs.len(), 2);

    let log_dirs = format!("log.dirs={root}/a");
    assert_refused(&[&log_dirs, &format!("metadata.log.dir={root}/a/m")], "inside the other");
    let shared = config(&[&log_dirs, &format!("metadata.log.dir={root}/link/a")]);
    assert_eq!(shared.metadata_log_dir.as_ref(), shared.log_dirs.first());
}
