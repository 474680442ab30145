//! Workload files of the OpenMessaging Benchmark.

use std::collections::BTreeMap;
use std::path::Path;

use super::settings::{choose, fraction, unknown};
use super::{Payload, Workload};
use crate::units::parse_number;

/// Each key, with our setting and the unit to append. Those without a setting are read apart.
const KEYS: [(&str, &str, &str); 17] = [
    ("name", "name", ""),
    ("topics", "topics", ""),
    ("partitionsPerTopic", "partitions", ""),
    ("messageSize", "record-size", ""),
    ("producersPerTopic", "producers", ""),
    ("consumerPerSubscription", "consumers", ""),
    ("consumerBacklogSizeGB", "backlog", "GiB"),
    ("testDurationMinutes", "duration", "m"),
    ("warmupDurationMinutes", "warmup", "m"),
    ("subscriptionsPerTopic", "", ""),
    ("producerRate", "", ""),
    ("keyDistributor", "", ""),
    ("payloadFile", "", ""),
    ("useRandomizedPayloads", "", ""),
    ("randomBytesRatio", "", ""),
    ("randomizedPayloadPoolSize", "", ""),
    ("backlogDrainRatio", "", ""),
];
const DISTRIBUTORS: &[(&str, &str)] =
    &[("NO_KEY", "none"), ("KEY_ROUND_ROBIN", "round-robin"), ("RANDOM_NANO", "uniform")];
const DEFAULT_WARMUP: &str = "1m";
const KEY_COUNT: u32 = 10_000;

/// Whether only an OpenMessaging file has this key.
pub fn is_telltale(key: &str) -> bool {
    KEYS.iter().any(|&(theirs, ours, _)| theirs == key && ours != key)
}

pub fn apply(
    workload: &mut Workload,
    entries: &BTreeMap<String, Option<String>>,
    directory: &Path,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    let get = |key: &str| entries.get(key).and_then(Option::as_deref);
    workload.set("warmup", DEFAULT_WARMUP)?;
    workload.key_count = KEY_COUNT;
    for key in entries.keys() {
        let Some(&(_, ours, unit)) = KEYS.iter().find(|(theirs, ..)| theirs == key) else {
            return Err(unknown(key, KEYS.iter().map(|(theirs, ..)| *theirs)));
        };
        if let Some(value) = get(key) {
            let applied = match ours {
                "" => apply_apart(workload, key, value),
                _ => workload.set(ours, &format!("{value}{unit}")),
            };
            applied.map_err(|problem| format!("at {key}, {problem}"))?;
        }
    }
    if get("useRandomizedPayloads").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        let random_share = fraction(get("randomBytesRatio").unwrap_or("0"), 0.0..=1.0)
            .map_err(|problem| format!("at randomBytesRatio, {problem}"))?;
        workload.compressibility = 1.0 - random_share;
    } else if let Some(file) = get("payloadFile") {
        // Their files name it from the root of their repository, which holds `workloads/`.
        let places =
            [Path::new(file).into(), directory.join(file), directory.join("..").join(file)];
        match places.into_iter().find(|path| path.is_file()) {
            Some(path) => workload.payload = Payload::Whole(path),
            None => notes.push(format!("there is no payloadFile {file:?}, so values are random")),
        }
    }
    if workload.backlog_bytes > 0 {
        notes.push(
            "the backlog gets a topic of its own, and the run ends when it is drained".into(),
        );
    }
    Ok(())
}

fn apply_apart(workload: &mut Workload, key: &str, value: &str) -> Result<(), String> {
    let is_zero = parse_number(value) == Ok(0.0);
    match key {
        "producerRate" => workload.set("throughput", if is_zero { "-1" } else { value }),
        // Keys come in alphabetical order, so this follows consumerPerSubscription.
        "subscriptionsPerTopic" if is_zero => workload.set("consumers", "0"),
        "subscriptionsPerTopic" => workload.set("subscriptions", value),
        "keyDistributor" => workload.set("keys", choose(value, DISTRIBUTORS)?),
        "useRandomizedPayloads" => choose(value, &[("true", ()), ("false", ())]),
        _ => Ok(()),
    }
}
