//! A start that cannot be safe names the cause and the fix, and changes nothing on disk.

use std::fs;
use std::net::TcpListener;
use std::thread;

use nix::libc::{EPERM, SYS_io_uring_setup};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::files::Snapshot;
use crate::harness::{Broker, KIB, assert_mentions};

#[track_caller]
fn assert_refused(broker: &mut Broker, cause: &str, fix: &str) {
    let snapshot = |broker: &Broker| Snapshot::of(&broker.path("")).without(&broker.path("output"));
    let before = snapshot(broker);
    assert_mentions(&broker.refused_start(), &["error: ", cause, fix]);
    assert_eq!(snapshot(broker), before);
}

/// Killed, so that a start which went too far would have a journal to replay. It is also given a new
/// directory, which must not be created.
fn used_broker() -> Broker {
    let mut broker = Broker::started();
    let topic = broker.connect().create_topic("events", 2, &[]);
    broker.connect().fill(&topic, 0..10, KIB);
    broker.kill();
    broker.set_directories(&["new", "data"]);
    broker
}

#[test]
fn a_port_in_use_stops_the_start() {
    let mut broker = used_broker();
    let other = TcpListener::bind((broker.address().ip(), 0)).unwrap();
    broker.set_address(other.local_addr().unwrap());
    let cause = format!("{}: the port is in use", broker.address());
    assert_refused(&mut broker, &cause, "choose another port");
}

#[test]
fn the_port_of_another_broker_stops_the_start() {
    let (first, mut second) = (Broker::started(), Broker::stopped());
    second.set_address(first.address());
    assert_refused(&mut second, "the port is in use", "choose another port");
}

#[test]
fn the_directory_of_a_running_broker_stops_the_start() {
    let (mut first, mut second) = (Broker::started(), Broker::stopped());
    let topic = first.connect().create_topic("events", 2, &[]);
    first.connect().fill(&topic, 0..10, KIB);
    std::os::unix::fs::symlink(first.path("data"), second.path("shared")).unwrap();
    second.set_directories(&["new", "shared"]);
    assert_mentions(&second.refused_start(), &["another broker is using it", "Stop that broker"]);
    assert!(!second.path("new").exists());

    first.connect().fill(&topic, 10..20, KIB);
    first.crash_and_restart();
    first.connect().assert_each_partition_holds(&topic, 0..20);
}

#[test]
fn a_directory_of_kafkas_stops_the_start() {
    let mut broker = Broker::stopped();
    fs::create_dir_all(broker.path("data/events-0")).unwrap();
    fs::write(broker.path("data/meta.properties"), "version=1\nnode.id=1\n").unwrap();
    fs::write(broker.path("data/events-0/00000000000000000000.log"), "records").unwrap();
    assert_refused(&mut broker, "Apache Kafka's data", "Set log.dirs to an empty directory");
}

#[test]
fn a_newer_format_stops_the_start() {
    let mut broker = used_broker();
    let manifest = broker.path("data/klamm.manifest");
    let text = fs::read_to_string(&manifest).unwrap();
    fs::write(manifest, text.replace("format.version=", "format.version=9")).unwrap();
    assert_refused(&mut broker, "it has format version 9", "Run the newer Klamm");
}

#[test]
fn another_nodes_directory_stops_the_start() {
    let mut broker = used_broker();
    broker.set("node.id", "2");
    assert_refused(&mut broker, "belongs to node 1, not 2", "Set node.id=1");
}

#[test]
fn another_clusters_directory_stops_the_start() {
    let (mut broker, other) = (used_broker(), used_broker());
    fs::rename(other.path("data"), broker.path("foreign")).unwrap();
    broker.set_directories(&["data", "foreign"]);
    assert_refused(&mut broker, "belongs to cluster", "directories of one cluster only");
}

#[test]
fn missing_metadata_stops_the_start() {
    let mut broker = used_broker();
    fs::remove_dir_all(broker.path("data/klamm.metadata")).unwrap();
    assert_refused(&mut broker, "its metadata is not in", "metadata.log.dir");
}

#[test]
fn a_directory_in_memory_stops_the_start() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut broker = Broker::stopped();
    broker.set_directories(&["data", memory.path().join("klamm").to_str().unwrap()]);
    assert_refused(&mut broker, "no O_DIRECT", "ext4 or XFS");
    assert_eq!(fs::read_dir(memory.path()).unwrap().count(), 0);
}

#[test]
fn a_setting_that_promises_security_stops_the_start() {
    let mut broker = Broker::stopped();
    broker.set("listeners", &format!("SASL_SSL://{}", broker.address()));
    assert_refused(&mut broker, "SASL_SSL", "PLAINTEXT");
}

#[test]
fn no_io_uring_stops_the_start() {
    let mut broker = used_broker();
    let filter = SeccompFilter::new(
        [(SYS_io_uring_setup, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    // The filter stays with this one thread, and the processes that it starts.
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            assert_refused(&mut broker, "cannot start io_uring", "seccomp profile");
        });
    });
}
