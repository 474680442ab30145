//! Reports for a terminal.

use std::iter::once;

use super::facts;
use crate::Results;
use crate::compare::Comparison;
use crate::results::{Finding, Latency, Severity, Trial};
use crate::units::{count, micros};

const MAX_BARS: usize = 14;
const BAR_WIDTH: f64 = 40.0;
/// The edges of the histogram's buckets within one power of ten, finest first.
const BUCKET_STEPS: [&[u64]; 4] =
    [&[10, 12, 15, 20, 25, 30, 40, 50, 60, 80], &[10, 15, 20, 30, 50, 70], &[10, 20, 50], &[10]];

/// The figures, a percentile table, a histogram and the findings.
pub fn report(results: &Results) -> String {
    let mut facts = vec![
        ("workload", results.name.clone()),
        ("broker", facts::broker(results)),
        ("generator", facts::generator(results)),
    ];
    facts.extend(facts::outcome(results));
    let facts = facts.into_iter().map(|(label, text)| format!("{label:<11}{text}")).collect();
    let bars = once("produce latency".into()).chain(histogram(&results.produce_us)).collect();
    let findings = results.findings.iter().flat_map(|found| finding("", found)).collect();
    paragraphs([facts, latency_table(results), bars, findings])
}

/// One line for a step of a search.
pub fn trial(trial: &Trial) -> String {
    let [asked, achieved, p99, passed] = facts::trial_cells(trial);
    let verdict = match passed.as_str() {
        "" => "",
        _ if trial.has_passed => ", passed",
        _ => ", failed",
    };
    format!("asked for {asked:>10}: {achieved:>10} records/s, p99 {p99}{verdict}")
}

/// Each run is given with its label.
pub fn comparison(
    baseline: (&str, &Results),
    run: (&str, &Results),
    comparison: &Comparison,
) -> String {
    let headings = ["", baseline.0, run.0, "ratio", "spread", ""].map(String::from).to_vec();
    let rows = comparison.ratios.iter().map(|ratio| facts::ratio_cells(ratio).to_vec());
    let mut remarks: Vec<_> =
        comparison.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    for (label, results) in [baseline, run] {
        let grave = results.findings.iter().filter(|finding| finding.severity != Severity::Note);
        remarks.extend(grave.flat_map(|found| finding(&format!("{label}: "), found)));
    }
    paragraphs([table(once(headings).chain(rows).collect()), remarks])
}

fn finding(prefix: &str, finding: &Finding) -> Vec<String> {
    let text = format!("{}: {prefix}{}", finding.severity.name(), finding.message);
    text.lines().map(String::from).collect()
}

/// Names come from files, and must not steer the terminal.
fn paragraphs<const N: usize>(paragraphs: [Vec<String>; N]) -> String {
    let line = |line: &String| line.trim_end().replace(char::is_control, "\u{fffd}") + "\n";
    let filled = paragraphs.iter().filter(|lines| !lines.is_empty());
    filled.map(|lines| lines.iter().map(line).collect::<String>()).collect::<Vec<_>>().join("\n")
}

fn latency_table(results: &Results) -> Vec<String> {
    let headings =
        once(String::new()).chain(facts::latency_headings().map(|name| format!("{name} ")));
    let rows = results.latencies().map(|(_, label, latency)| {
        let cells = facts::latency_cells(latency)
            .map(|(text, is_thin)| text + if is_thin { "*" } else { " " });
        once(label.to_owned()).chain(cells).collect()
    });
    let mut lines = table(once(headings.collect()).chain(rows).collect());
    if lines.iter().any(|line| line.contains('*')) {
        lines.push(facts::FEW_SAMPLES.into());
    }
    lines
}

/// The first column is set to the left, and the others to the right.
fn table(rows: Vec<Vec<String>>) -> Vec<String> {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(column)),
            _ => format!("{cell:>0$}", width(column) + 2),
        });
        cells.collect()
    };
    rows.iter().map(line).collect()
}

fn histogram(latency: &Latency) -> Vec<String> {
    let (Some(least), Some(most)) = (latency.at(0.0), latency.at(1.0)) else { return Vec::new() };
    let mut choices = BUCKET_STEPS.iter().map(|steps| edges(steps, least, most));
    let edges = choices.find(|edges| edges.len() <= MAX_BARS).unwrap_or_else(|| vec![most]);
    let mut counts = vec![0; edges.len()];
    for recorded in latency.histogram().iter_recorded() {
        let bucket = edges.partition_point(|&edge| edge < recorded.value_iterated_to());
        counts[bucket.min(edges.len() - 1)] += recorded.count_at_value();
    }
    let tallest = counts.iter().copied().max().unwrap_or(1) as f64;
    let mut so_far = 0;
    let line = |(edge, samples): (u64, u64)| {
        so_far += samples;
        let eighths = (8.0 * BAR_WIDTH * samples as f64 / tallest).ceil() as usize;
        let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        let share = (1e5 * so_far as f64 / latency.count() as f64).floor() / 1e3;
        format!("  ≤ {:>7}  {bar:<40} {:>11} {share:>8.3}%", micros(edge as f64), count(samples))
    };
    edges.into_iter().zip(counts).map(line).collect()
}

/// The upper edges of the buckets that cover `least` to `most`.
fn edges(steps: &[u64], least: u64, most: u64) -> Vec<u64> {
    let all = (0..15).flat_map(|power| steps.iter().map(move |step| step * 10_u64.pow(power)));
    let mut edges: Vec<_> = all.filter(|&edge| edge >= least).collect();
    edges.truncate(edges.partition_point(|&edge| edge < most) + 1);
    edges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_histogram_holds_every_sample_however_wide_the_range() {
        for (least_us, most_us) in [(0, 0), (95, 130), (40, 3_000_000), (1, 1 << 43)] {
            let mut latency = Latency::default();
            latency.record(least_us, 999);
            latency.record(most_us, 1);
            let lines = histogram(&latency);
            assert!(
                lines.len() <= MAX_BARS && lines[lines.len() - 1].ends_with("100.000%"),
                "{lines:#?}"
            );
        }
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let results = Results { name: "a\x1b[2J\nb".into(), ..Results::default() };
        assert!(report(&results).starts_with("workload   a\u{fffd}[2J\u{fffd}b\n"));
    }
}
