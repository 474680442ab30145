//! The phrases that the terminal and the page have in common.

use crate::Results;
use crate::compare::{Ratio, Verdict};
use crate::results::{Closed, Latency, PERCENTILES, Trial};
use crate::units::{count, cpus, micros, number, percent, size};

pub const FEW_SAMPLES: &str = "* Fewer than ten samples lie beyond this percentile.";

/// What happened, one labelled line each.
pub fn outcome(results: &Results) -> Vec<(&'static str, String)> {
    let rate = format!(
        "{} records/s, {} MiB/s, {} requests/s",
        number(results.records_per_second),
        number(results.mib_per_second),
        number(results.requests_per_second)
    );
    let check = match (results.lost, results.duplicated, results.reordered) {
        (Some(0), Some(0), Some(0)) => "none lost, duplicated or out of order".into(),
        (Some(lost), Some(duplicated), Some(reordered)) => {
            format!(
                "{} lost, {} duplicated, {} out of order",
                count(lost),
                count(duplicated),
                count(reordered)
            )
        }
        _ => "not checked".into(),
    };
    let records =
        format!("{} in {}; {check}", count(results.records), micros(1e6 * results.seconds));
    let mut lines = vec![("rate", rate), ("records", records), ("batches", batches(results))];
    if let Some(backlog) = &results.backlog {
        let (bytes, time) = (size(backlog.value_bytes), micros(1e6 * backlog.seconds));
        lines.push((
            "backlog",
            format!("{bytes} drained in {time}, at {} MiB/s", number(backlog.mib_per_second)),
        ));
    }
    if results.rounds.len() > 1 {
        let rates = results.rounds.iter().map(|round| round.records_per_second);
        let tails = results.rounds.iter().filter_map(|round| Some(round.produce_us?[1] as f64));
        let (rates, tails) = (range(rates, number), range(tails, micros));
        lines.push((
            "rounds",
            format!(
                "{}, with {rates} records/s and a produce p99 of {tails}",
                results.rounds.len()
            ),
        ));
    }
    lines
}

fn range(values: impl Iterator<Item = f64> + Clone, show: fn(f64) -> String) -> String {
    format!(
        "{} to {}",
        show(values.clone().fold(f64::MAX, f64::min)),
        show(values.fold(0.0, f64::max))
    )
}

fn batches(results: &Results) -> String {
    let batches = &results.batches;
    let mut causes: Vec<_> = batches
        .closed
        .iter()
        .map(|(cause, &times)| (times as f64 / batches.count as f64, cause))
        .collect();
    causes.retain(|(share, _)| *share >= 0.005);
    causes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let causes: Vec<_> = causes
        .into_iter()
        .map(|(share, cause)| {
            let cause = match cause {
                Closed::Full => "full",
                Closed::Linger => "lingered out",
                Closed::CarriedAlong => "carried along",
                Closed::BackPressure => "held back",
            };
            format!("{} {cause}", percent(share))
        })
        .collect();
    let (records, bytes) = (number(batches.mean_records), size(batches.mean_bytes as u64));
    let plural = if batches.mean_records == 1.0 { "" } else { "s" };
    format!("{records} record{plural} and {bytes} on average; {}", causes.join(", "))
}

pub fn broker(results: &Results) -> String {
    let broker = &results.broker;
    let others =
        if broker.count > 1 { format!(" ({} brokers)", broker.count) } else { String::new() };
    let place = broker.cpus.as_ref().map(|list| format!(" on CPU {}", cpus(list)));
    format!("{}{others}{}", broker.bootstrap, place.unwrap_or_default())
}

pub fn generator(results: &Results) -> String {
    let generator = &results.generator;
    let busy = generator.busy.map(|busy| format!(", {} busy", percent(busy)));
    let memory = generator.peak_resident_bytes.map(|bytes| format!(", {} of memory", size(bytes)));
    format!(
        "CPU {}{}{}",
        cpus(&generator.cpus),
        busy.unwrap_or_default(),
        memory.unwrap_or_default()
    )
}

pub fn latency_headings() -> impl Iterator<Item = &'static str> {
    PERCENTILES.into_iter().map(|(_, name, _)| name).chain(["max", "samples"])
}

/// The cells under [`latency_headings`], each with whether it has too few samples.
pub fn latency_cells(latency: &Latency) -> impl Iterator<Item = (String, bool)> {
    let show = |quantile| micros(latency.at(quantile).unwrap_or(0) as f64);
    let percentiles = PERCENTILES
        .map(|(quantile, ..)| (show(quantile), !latency.has_enough_samples_for(quantile)));
    percentiles.into_iter().chain([(show(1.0), false), (count(latency.count()), false)])
}

pub const TRIAL_HEADINGS: [&str; 4] = ["asked", "records/s", "produce p99", "passed"];

pub fn trial_cells(trial: &Trial) -> [String; 4] {
    [
        trial.target_per_second.map_or("maximum".into(), number),
        number(trial.records_per_second),
        trial.produce_p99_us.map(|us| micros(us as f64)).unwrap_or_default(),
        trial.target_per_second.map_or("", |_| if trial.has_passed { "yes" } else { "no" }).into(),
    ]
}

/// The metric, the two values, their ratio, its spread and the verdict.
pub fn ratio_cells(ratio: &Ratio) -> [String; 6] {
    let times =
        |ratio: f64| if ratio < 0.1 { format!("{ratio:.3}") } else { format!("{ratio:.2}") };
    let verdict = match ratio.verdict {
        Verdict::Better => "better",
        Verdict::Unclear => "no clear change",
        Verdict::Worse => "worse",
    };
    [
        ratio.metric.name.into(),
        ratio.metric.show(ratio.baseline),
        ratio.metric.show(ratio.value),
        format!("{}×", times(ratio.ratio)),
        format!("{} to {}", times(ratio.spread.0), times(ratio.spread.1)),
        verdict.into(),
    ]
}
