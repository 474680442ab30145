use std::path::Path;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};

use super::*;

fn parse(text: &str) -> Result<Workload, String> {
    Workload::parse(text, Path::new("dir/mine.yaml"), &mut Vec::new())
}

fn resolve(arguments: &[&str]) -> Result<Resolved, BenchError> {
    let matches =
        Flags::augment_args(Command::new("").no_binary_name(true)).get_matches_from(arguments);
    Flags::from_arg_matches(&matches).unwrap().resolve()
}

#[test]
fn every_named_workload_is_valid_and_reads_back_from_its_settings() {
    for (name, _) in NAMED {
        let workload = Workload::load(Path::new(name), &mut Vec::new()).unwrap();
        workload.check().unwrap();
        let lines = workload.settings().into_iter().map(|(key, value)| format!("{key}: {value}\n"));
        assert_eq!(parse(&lines.collect::<String>()).unwrap().settings(), workload.settings());
        assert_eq!(workload.name, *name);
    }
}

#[test]
fn every_setting_and_named_workload_is_documented() {
    let page = include_str!("../../docs/bench.md");
    for name in settings::all().map(|setting| setting.name).chain(NAMED.iter().map(|named| named.0))
    {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn flags_win_over_properties_which_win_over_the_workload() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}bootstrap.servers=a:1\r\nlinger.ms = 7 \r\nbatch.size:999\r\nclient.id=me";
    std::fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap();
    let flags =
        ["-w", "steady", "--producer.config", path, "--linger-ms", "0.5", "--throughput", "-1"];
    let Resolved { workload, bootstrap, notes } = resolve(&flags).unwrap();
    assert_eq!((workload.partitions, workload.batch_bytes, workload.throughput), (16, 999, None));
    assert_eq!(workload.linger, Duration::from_micros(500));
    assert_eq!(bootstrap.as_deref(), Some("a:1"));
    assert!(notes[0].contains("client.id"));
}

#[test]
fn an_openmessaging_file_runs_unchanged() {
    let text = "name: 2 topics / 8 partitions\ntopics: 2\npartitionsPerTopic: 8\nmessageSize: 100\n\
        keyDistributor: \"KEY_ROUND_ROBIN\"\npayloadFile: \"payload/absent.data\"\n\
        subscriptionsPerTopic: 3\nconsumerPerSubscription: 4\nproducersPerTopic: 5\n\
        producerRate: 0\nconsumerBacklogSizeGB: 0\ntestDurationMinutes: 15\n";
    let expected = Workload {
        name: "2 topics / 8 partitions".into(),
        topics: 2,
        partitions: 8,
        record_bytes: 100,
        keys: Keys::RoundRobin,
        key_count: 10_000,
        subscriptions: 3,
        consumers: 4,
        producers: 5,
        throughput: None,
        length: Length::Time(Duration::from_secs(900)),
        warmup: Some(Duration::from_secs(60)),
        ..Workload::default()
    };
    assert_eq!(parse(text), Ok(expected));
    let randomized =
        parse("useRandomizedPayloads: true\nrandomBytesRatio: 0.25\nsubscriptionsPerTopic: 0");
    assert_eq!(
        randomized.map(|workload| (workload.compressibility, workload.consumers)),
        Ok((0.75, 0))
    );
}

#[test]
fn a_payload_file_is_found_beside_the_workload_file() {
    assert_eq!(parse("payload-file: v.txt").unwrap().payload, Payload::Lines("dir/v.txt".into()));
}

#[test]
fn a_bad_file_gets_its_cause() {
    for (text, cause) in [
        ("througput: 5", "the nearest is \"throughput\""),
        ("duration: 10", "with its unit"),
        ("partitions: 1.5", "whole number"),
        ("duration: 1s\nnum-records: 5", "only one of"),
        ("acks: 1\nacks: 0", "line 2"),
        ("messageSize: 1\nproducerRates: 1", "the nearest is \"producerRate\""),
        ("topic:", "has no value"),
        ("# nothing", "no settings"),
    ] {
        let problem = parse(text).unwrap_err();
        assert!(problem.contains(cause), "{text}: {problem}");
    }
}

#[test]
fn idempotence_yields_to_other_settings_unless_it_was_asked_for() {
    assert!(!resolve(&["--acks", "1"]).unwrap().workload.is_idempotent());
    assert!(resolve(&["--acks", "1", "--idempotence", "true"]).is_err());
}

#[test]
fn a_field_out_of_range_is_caught_like_a_flag() {
    assert!(Workload { partitions: 0, ..Workload::default() }.check().is_err());
}
