//! `klamm bench` against the real broker. No assertion depends on how fast the machine is.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use klamm_bench::results::{Ending, Kind};
use klamm_bench::workload::NAMED;
use klamm_bench::{Event, LocalBroker, Phase, Results, Setup, Workload};
use klamm_client::{Client, LogEdge, NewTopic, Options};
use klamm_wire::messages::ApiKey;
use klamm_wire::request::RequestHead;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const KLAMM: &str = env!("CARGO_BIN_EXE_klamm");
const DISK: &str = env!("CARGO_TARGET_TMPDIR");
const PATIENCE: Duration = Duration::from_secs(60);

fn cpus() -> Vec<usize> {
    klamm_runtime::host::allowed_cpus().unwrap().into_iter().take(2).collect()
}

fn start_broker(overrides: &[String]) -> (LocalBroker, Setup) {
    let broker =
        LocalBroker::start(KLAMM.as_ref(), DISK.as_ref(), &cpus()[..1], overrides).unwrap();
    let setup = broker.setup(cpus());
    (broker, setup)
}

/// Applies `name=value` settings with spaces between them.
fn changed(mut workload: Workload, settings: &str) -> Workload {
    for (name, value) in settings.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        workload.set(name, value).unwrap();
    }
    workload
}

fn workload(settings: &str) -> Workload {
    changed(Workload::default(), settings)
}

fn run(setup: &Setup, settings: &str) -> Results {
    klamm_bench::run(&workload(settings), setup, |_| {}).unwrap()
}

fn faults(results: &Results) -> [u64; 3] {
    [results.lost, results.duplicated, results.reordered].map(Option::unwrap)
}

fn signal(process_id: u32, signal: Signal) {
    kill(Pid::from_raw(process_id as i32), signal).unwrap();
}

/// A broker that goes on when this is dropped.
struct Frozen(u32);

impl Drop for Frozen {
    fn drop(&mut self) {
        signal(self.0, Signal::SIGCONT);
    }
}

fn freeze(broker: &LocalBroker) -> Frozen {
    let process_id = broker.process_id();
    signal(process_id, Signal::SIGSTOP);
    let state = format!("/proc/{process_id}/status");
    wait_until(|| fs::read_to_string(&state).unwrap().contains("T (stopped)"));
    Frozen(process_id)
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        sleep(Duration::from_millis(10));
    }
}

fn ask<T: Send + 'static>(
    setup: &Setup,
    question: impl AsyncFnOnce(&mut Client) -> T + Send + 'static,
) -> T {
    let (bootstrap, options) =
        (setup.bootstrap.clone(), Options { client_id: "test", timeout: PATIENCE });
    let asking =
        async move || question(&mut Client::connect(bootstrap, options).await.unwrap()).await;
    klamm_runtime::run_on_new_shard("test", cpus()[0], move || async { asking().await }).unwrap()
}

/// The records in a topic, if it exists.
fn stored(setup: &Setup, topic: &'static str) -> Option<i64> {
    ask(setup, async move |client| {
        client.topic(topic).await.ok()?;
        Some(client.offsets(topic, LogEdge::End).await.ok()?.1.iter().map(|end| end.0).sum())
    })
}

fn bench(directory: &Path, arguments: &str) -> Child {
    let mut command = Command::new(KLAMM);
    command.current_dir(directory).arg("bench").args(arguments.split_whitespace());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The exit status, and all that was printed.
fn finish(child: Child) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn a_frozen_broker_shows_in_the_tail_at_its_true_size() {
    let (broker, setup) = start_broker(&[]);
    // With room for one record, the generator itself is blocked: where other tools stop counting.
    for buffer in ["32MiB", "1"] {
        let settings =
            format!("throughput=200 num-records=800 record-size=100 buffer-memory={buffer}");
        let started = Instant::now();
        let mut thaw = None;
        let results = klamm_bench::run(&workload(&settings), &setup, |event| {
            if thaw.is_none() && matches!(event, Event::Progress(_)) {
                let frozen = freeze(&broker);
                thaw = Some(thread::spawn(move || {
                    sleep(Duration::from_secs(1));
                    drop(frozen);
                }));
            }
        });
        let results = results.unwrap();
        assert_eq!((results.records, faults(&results)), (800, [0; 3]));
        for latency in [&results.produce_us, &results.end_to_end_us] {
            // One record was due in every 5 ms of the second, and each waited for the rest of it.
            for stalled_ms in [250, 500, 750, 980] {
                let stalled = latency.histogram().count_between(1000 * stalled_ms, u64::MAX);
                assert!(stalled >= (1000 - stalled_ms) / 5 - 2, "{stalled} over {stalled_ms} ms");
            }
            assert!(latency.at(0.99).unwrap() >= 940_000);
            assert!(u128::from(latency.at(1.0).unwrap()) <= started.elapsed().as_micros());
        }
        let mean = |latency: &klamm_bench::results::Latency| latency.histogram().mean();
        let parts = [&results.schedule_lag_us, &results.batch_wait_us, &results.round_trip_us];
        assert!(
            (parts.map(mean).iter().sum::<f64>() / mean(&results.produce_us) - 1.0).abs() < 0.01
        );
    }
}

#[test]
fn every_named_workload_runs_and_reads_back_all_it_sent() {
    let (_broker, setup) = start_broker(&[]);
    for (name, _) in NAMED {
        let mut workload = Workload::load(name.as_ref(), &mut Vec::new()).unwrap();
        workload.partitions = workload.partitions.min(40);
        workload.producers = workload.producers.min(10);
        let has_backlog = workload.backlog_bytes > 0;
        let shortened = if has_backlog {
            "backlog=20MiB warmup=0 throughput=1000"
        } else {
            "num-records=800 warmup=0"
        };
        let results =
            klamm_bench::run(&changed(workload.clone(), shortened), &setup, |_| {}).unwrap();
        assert_eq!((&results.ending, faults(&results)), (&Ending::Complete, [0; 3]), "{name}");
        match results.backlog {
            Some(backlog) => assert_eq!(backlog.value_bytes, 20 << 20),
            None => assert_eq!((results.records, has_backlog), (800, false), "{name}"),
        }
        let readers = workload.subscriptions * workload.consumers.min(1);
        assert_eq!(results.end_to_end_us.count(), results.records * readers as u64, "{name}");
        if let Some(group) = workload.records_per_request {
            let requests = (results.requests_per_second * results.seconds).round();
            assert_eq!((requests as usize, results.batches.count), (800 / group, 800), "{name}");
        }
    }
}

#[test]
fn every_kind_of_record_and_acknowledgement_is_checked() {
    let (_broker, setup) = start_broker(&[]);
    for settings in [
        "acks=0 keys=zipf arrivals=poisson compression=gzip consumers=0",
        "acks=1 keys=round-robin arrivals=burst compression=snappy compressibility=0.5",
        "record-size=0 linger-ms=0.5 topics=3 producers=2 consumers=9",
    ] {
        let results = run(&setup, &format!("num-records=500 rounds=2 {settings}"));
        assert_eq!(
            (results.records, results.rounds.len(), faults(&results)),
            (1000, 2, [0; 3]),
            "{settings}"
        );
    }
}

#[test]
fn precompressed_batches_are_accepted_and_checked_when_they_come_round_again() {
    let (_broker, setup) = start_broker(&[]);
    let settings = "precompress=true compression=lz4 consumers=0 producers=2 throughput=-1";
    let results = run(&setup, &format!("{settings} num-records=5000"));
    assert_eq!((results.records, faults(&results), results.errors.len()), (5000, [0; 3], 0));
}

#[test]
fn the_maximum_rate_stops_at_the_data_limit() {
    let (_broker, setup) = start_broker(&[]);
    let results = run(&setup, "throughput=-1 duration=10m data-limit=8MiB max-request-size=64KiB");
    assert_eq!((&results.ending, faults(&results)), (&Ending::DataLimit, [0; 3]));
    assert!((8 << 20..9 << 20).contains(&results.wire_bytes), "{}", results.wire_bytes);
}

#[test]
fn the_maximum_rate_counts_what_the_warm_up_left_in_the_buffer() {
    let (broker, setup) = start_broker(&[]);
    let settings = "throughput=-1 warmup=1s num-records=1 records-per-request=1 max-in-flight=5";
    let mut frozen = None;
    let results = klamm_bench::run(&workload(settings), &setup, |event| match event {
        Event::Phase(Phase::WarmingUp) => frozen = Some(freeze(&broker)),
        Event::Phase(Phase::Measuring) => frozen = None,
        _ => {}
    });
    // Five records wait out the warm-up in flight, and one more is made after it.
    let results = results.unwrap();
    let requests = (results.requests_per_second * results.seconds).round();
    assert_eq!((results.records, requests, results.value_bytes), (6, 6.0, 6 << 10));
    assert_eq!(results.end_to_end_us.count(), 6);
}

#[test]
fn a_search_for_an_impossible_p99_says_so() {
    let (_broker, setup) = start_broker(&[]);
    let results = run(
        &setup,
        "max-p99=1us duration=300ms warmup=0 data-limit=64MiB records-per-request=1 max-in-flight=1",
    );
    assert!(results.has(Kind::GoalMissed) && results.search.iter().all(|trial| !trial.has_passed));
}

#[test]
fn a_refused_batch_ends_the_run_with_the_brokers_reason() {
    let (_broker, setup) = start_broker(&[]);
    let error = klamm_bench::run(&workload("record-size=2MiB num-records=3"), &setup, |_| {});
    assert!(error.unwrap_err().to_string().contains("MESSAGE_TOO_LARGE"));
}

#[test]
fn a_broker_that_dies_leaves_the_results_so_far_and_its_errors() {
    let (broker, setup) = start_broker(&[]);
    let mut left_behind = 0;
    let results = klamm_bench::run(
        &workload("throughput=200 duration=10m warmup=0 timeout=5s"),
        &setup,
        |event| match event {
            Event::Progress(progress) if progress.records_per_second > 0.0 => {
                signal(broker.process_id(), Signal::SIGKILL)
            }
            Event::LeftBehind { .. } => left_behind += 1,
            _ => {}
        },
    );
    let results = results.unwrap();
    assert!(!results.is_sound() && results.records > 0 && results.errors["CONNECTION_FAILED"] > 0);
    assert_eq!((results.lost, left_behind), (None, 1));
}

#[test]
fn a_stall_that_ends_the_run_is_reported_with_its_age_and_what_was_not_sent() {
    let (broker, setup) = start_broker(&[]);
    let mut frozen = None;
    let mut stalled_since = None;
    let settings = "throughput=200 duration=10m warmup=0 buffer-memory=1";
    let results = klamm_bench::run(&workload(settings), &setup, |event| match event {
        Event::Progress(progress)
            if stalled_since.is_none() && progress.records_per_second > 0.0 =>
        {
            frozen = Some(freeze(&broker));
            stalled_since = Some(Instant::now());
        }
        Event::Progress(_) if stalled_since.is_some_and(|since| since.elapsed().as_secs() >= 1) => {
            setup.interrupt.store(true, SeqCst)
        }
        Event::Phase(Phase::Checking) => frozen = None,
        _ => {}
    });
    let results = results.unwrap();
    assert!(results.unsent >= 190 && results.oldest_outstanding_us >= Some(990_000));
    let finding = results.findings.iter().find(|finding| finding.kind == Kind::Outstanding);
    let unsent = klamm_bench::units::count(results.unsent);
    assert!(finding.unwrap().message.contains(&format!("{unsent} planned but unsent")));
}

#[test]
fn a_drain_without_progress_times_out() {
    let (_broker, setup) = start_relayed_broker(Fault::SwallowFetches);
    let results =
        run(&setup, "backlog=1MiB throughput=100 warmup=0 consumers=0 verify=false timeout=3s");
    assert_eq!(
        results.ending,
        Ending::Failed("the backlog's consumers got no record for 3s".into())
    );
}

#[test]
fn a_very_quick_drain_keeps_its_result() {
    let (_broker, setup) = start_broker(&[]);
    let results = run(&setup, "backlog=1KiB throughput=1 warmup=100ms");
    assert_eq!(results.backlog.unwrap().value_bytes, 1024);
}

/// What a relay does to the tenth Produce request, or to every Fetch.
#[derive(Clone, Copy)]
enum Fault {
    Swallow,
    SwallowFetches,
    /// The broker gets it, and the producer loses its connection instead of the reply.
    HangUp,
}

fn start_relayed_broker(fault: Fault) -> (LocalBroker, Setup) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let advertised = format!("advertised.listeners=PLAINTEXT://{}", listener.local_addr().unwrap());
    let (broker, setup) = start_broker(&[advertised]);
    let (address, produced) = (setup.bootstrap[0].clone(), Arc::new(AtomicUsize::new(0)));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(broker) = TcpStream::connect(&address) else { return };
            let (mut replies, mut back) =
                (broker.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut replies, &mut back));
            let produced = produced.clone();
            thread::spawn(move || relay_requests(client, broker, fault, &produced));
        }
    });
    (broker, setup)
}

fn run_through_relay(fault: Fault, settings: &str) -> Results {
    let (_broker, setup) = start_relayed_broker(fault);
    run(
        &setup,
        &format!("num-records=50 throughput=100 records-per-request=1 max-in-flight=1 {settings}"),
    )
}

fn relay_requests(
    mut client: TcpStream,
    mut broker: TcpStream,
    fault: Fault,
    produced: &AtomicUsize,
) -> std::io::Result<()> {
    loop {
        let mut length = [0; 4];
        client.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        client.read_exact(&mut frame)?;
        let is = |key: ApiKey| RequestHead::peek_key(&frame) == Some(key as i16);
        let is_tenth = is(ApiKey::Produce) && produced.fetch_add(1, SeqCst) == 9;
        match fault {
            Fault::Swallow if is_tenth => continue,
            Fault::SwallowFetches if is(ApiKey::Fetch) => continue,
            Fault::HangUp if is_tenth => client.shutdown(Shutdown::Both)?,
            _ => {}
        }
        broker.write_all(&[&length, &frame[..]].concat())?;
    }
}

#[test]
fn a_lost_record_is_found() {
    let results = run_through_relay(Fault::Swallow, "acks=0");
    assert_eq!((faults(&results), results.is_sound()), ([1, 0, 0], false));
}

#[test]
fn a_retry_is_counted_and_duplicates_a_record_only_without_idempotence() {
    for (idempotence, duplicated) in [(true, 0), (false, 1)] {
        let results = run_through_relay(Fault::HangUp, &format!("idempotence={idempotence}"));
        assert_eq!((results.records, faults(&results)), (50, [0, duplicated, 0]));
        assert_eq!(results.errors["CONNECTION_LOST"], 1);
    }
}

#[test]
fn a_users_topic_is_kept_and_its_other_records_are_left_out() {
    let (_broker, setup) = start_broker(&[]);
    let topic = NewTopic {
        name: "mine".into(),
        partitions: Some(3),
        replication_factor: None,
        configs: Default::default(),
    };
    ask(&setup, async move |client| client.create_topic(&topic).await.unwrap());
    let settings = "topic=mine num-records=300";
    let results = klamm_bench::run(&workload(settings), &setup, |event| {
        if matches!(event, Event::Phase(Phase::Measuring)) {
            run(&setup, settings);
        }
    });
    let results = results.unwrap();
    assert_eq!(
        (results.partitions, results.end_to_end_us.count(), faults(&results)),
        (3, 300, [0; 3])
    );
    assert_eq!(stored(&setup, "mine"), Some(600));
}

#[test]
fn a_pause_is_noticed_and_ctrl_c_prints_the_results_and_deletes_the_topic() {
    let (_broker, setup) = start_broker(&[]);
    let directory = tempfile::tempdir_in(DISK).unwrap();
    let flags = "--topic new --throughput 200 --duration 10m --warmup 0 --json out.json";
    let child =
        bench(directory.path(), &format!("{flags} --bootstrap-server {}", setup.bootstrap[0]));
    // A pause that begins while the watcher is running looks like a wait for its CPU, so try some.
    for records in [100, 200, 300] {
        wait_until(|| stored(&setup, "new") > Some(records));
        signal(child.id(), Signal::SIGSTOP);
        sleep(Duration::from_millis(200));
        signal(child.id(), Signal::SIGCONT);
    }
    wait_until(|| stored(&setup, "new") > Some(500));
    signal(child.id(), Signal::SIGINT);
    let (status, printed) = finish(child);
    assert!(
        printed.contains("p99.9") && printed.contains("interrupted") && printed.contains("paused"),
        "{printed}"
    );
    assert_eq!((status, stored(&setup, "new")), (Some(130), None));
    assert!(
        Results::read(&directory.path().join("out.json")).unwrap().pauses.longest_us >= 100_000
    );
}

#[test]
fn it_starts_its_own_broker_writes_every_file_and_leaves_nothing_else() {
    let directory = tempfile::tempdir_in(DISK).unwrap();
    let path = directory.path();
    let outputs = "--json a.json --html a.html --hgrm a.hgrm --hlog a.hlog";
    let (status, printed) =
        finish(bench(path, &format!("--data-dir . --num-records 1k --throughput 2k {outputs}")));
    assert_eq!(status, Some(0), "{printed}");
    assert!(printed.contains("none lost") && printed.contains('█'), "{printed}");
    assert!(
        fs::read_dir(path).unwrap().all(|entry| entry
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .starts_with("a."))
    );
    let read = |name| fs::read_to_string(path.join(name)).unwrap();
    let json: serde_json::Value = serde_json::from_str(&read("a.json")).unwrap();
    assert_eq!((json["records"].as_u64(), json["lost"].as_u64()), (Some(1000), Some(0)));
    assert!(json["records_per_second"].as_f64() > Some(0.0));
    for latency in ["produce_us", "end_to_end_us"] {
        assert!(
            ["p50", "p99", "p99_9", "max"]
                .map(|name| json[latency][name].as_u64().unwrap())
                .is_sorted()
        );
    }
    assert!(read("a.html").contains("<svg") && read("a.hlog").contains("Tag=end_to_end,"));
    assert!(
        read("a.hgrm").contains("1.000000000000       1000\n")
            && read("a.end_to_end.hgrm").contains("#[Max")
    );

    let mut slower = Results::read(&path.join("a.json")).unwrap();
    let interrupted = Results { ending: Ending::Interrupted, ..slower.clone() };
    fs::write(path.join("i.json"), interrupted.to_json()).unwrap();
    slower.seconds *= 1e6;
    slower.timeline.clear();
    fs::write(path.join("b.json"), slower.to_json()).unwrap();
    for (files, expected) in [
        ("a.json a.json --html c.html", 0),
        ("a.json b.json", 1),
        ("a.json a.html", 2),
        ("a.json i.json", 2),
        ("i.json a.json", 2),
    ] {
        let (status, printed) = finish(bench(path, &format!("compare {files}")));
        assert_eq!(status, Some(expected), "{printed}");
    }
}

#[test]
fn its_broker_does_not_outlive_it() {
    let directory = tempfile::tempdir_in(DISK).unwrap();
    let mut child = bench(directory.path(), "--data-dir . --throughput 1 --duration 10m");
    let is_inside = |process: &PathBuf| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.parent() == Some(directory.path()))
    };
    let has_broker = || {
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
            .any(|process| is_inside(&process))
    };
    wait_until(has_broker);
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until(|| !has_broker());
}

#[test]
fn bad_input_gets_its_cause() {
    let directory = tempfile::tempdir_in(DISK).unwrap();
    // Bound and never listening, so that no other test can take the port.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let unreachable = format!("--bootstrap-server {}", holder.local_addr().unwrap());
    for (arguments, cause) in [
        (unreachable.as_str(), "Connection refused"),
        ("--record-size big", "--record-size cannot be \"big\""),
        ("--workload absent.yaml", "neither a file nor one of ping"),
        ("--json absent/out.json", "cannot write \"absent/out.json\""),
        ("--json x --html ./x", "two outputs would go to"),
        ("--duration 1e15s", "no exponent"),
        ("--data-dir /dev/shm", "on a real disk"),
        ("--data-dir . --throughput 1000M --duration 99d", "of disk"),
        ("--data-dir . --cpus 4000", "cannot run on CPU 4000"),
        ("--data-dir . --override num.partitions=many", "num.partitions"),
        ("--data-dir . --topic a/b", "INVALID_TOPIC"),
    ] {
        let (status, printed) = finish(bench(directory.path(), arguments));
        assert!(status == Some(1) && printed.contains(cause), "{arguments}: {printed}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}
