//! The figures as text: a table for the terminal and the docs, and the hardware.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use klamm_bench::results::Kind;
use serde::Serialize;

use crate::figures::{Metric, Server, Spread, Trial, Trials, rounded};
use crate::machine::Machine;
use crate::rows::{Line, Row, Target};
use crate::verdict::{Verdict, judge};

const HEADINGS: [&str; 9] =
    ["Row", "Measure", "Klamm", "Kafka", "Kafka-flush", "Floor", "Lead", "Target", "Verdict"];

#[derive(Serialize)]
pub struct ScoredRow {
    name: &'static str,
    verdict: Option<Verdict>,
    pub lines: Vec<ScoredLine>,
}

#[derive(Serialize)]
pub struct ScoredLine {
    #[serde(skip)]
    pub line: Line,
    case: &'static str,
    metric: Metric,
    /// In the order of [`Server::ALL`].
    #[serde(serialize_with = "by_server")]
    figures: [Option<Spread>; 4],
    pub lead: Option<Spread>,
    target: Option<String>,
    pub verdict: Option<Verdict>,
}

fn by_server<S: serde::Serializer>(
    figures: &[Option<Spread>; 4],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(Server::ALL.iter().zip(figures))
}

pub fn score(row: &Row, trials: &Trials) -> ScoredRow {
    let score_line = |&line: &Line| {
        let (case, metric) = (line.case.name, line.metric);
        let figure = |server| {
            let stand_in = metric.floor_latency().filter(|_| server == Server::Floor);
            trials.spread((case, server), stand_in.unwrap_or(metric))
        };
        ScoredLine {
            line,
            case,
            metric,
            figures: Server::ALL.map(figure),
            lead: trials.lead((case, Server::Klamm), (case, line.peer()), metric),
            target: line.target.map(|target| describe(target, metric)),
            verdict: judge(&line, trials),
        }
    };
    let lines: Vec<_> = row.lines.iter().map(score_line).collect();
    ScoredRow { name: row.name, verdict: lines.iter().filter_map(|line| line.verdict).max(), lines }
}

fn describe(target: Target, metric: Metric) -> String {
    match target {
        Target::Floor => "the floor".into(),
        Target::Lead(ratio, Server::Kafka) => format!("{ratio}×"),
        Target::Lead(ratio, peer) => format!("{ratio}× {}", peer.name()),
        Target::Within(factor, case) => format!("≤ {factor} × {}", case.name),
        Target::Bound(bound) => {
            let digits = if bound >= 1e4 { rounded(bound) } else { bound.to_string() };
            format!("{} {digits}", if metric.is_better_higher() { "≥" } else { "≤" })
        }
    }
}

/// Markdown, with the columns lined up for a terminal.
pub fn table(rows: &[ScoredRow]) -> String {
    let mut cells = vec![HEADINGS.map(String::from)];
    for line in rows.iter().flat_map(|row| &row.lines) {
        let [klamm, kafka, flush, floor] = line.figures.map(|figure| with_range(figure, ""));
        cells.push([
            line.case.into(),
            line.metric.label().into(),
            klamm,
            kafka,
            flush,
            floor,
            with_range(line.lead, "×"),
            line.target.clone().unwrap_or_default(),
            line.verdict.map(Verdict::label).unwrap_or_default().into(),
        ]);
    }
    let widths: [usize; 9] = std::array::from_fn(|column| {
        cells.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    cells.insert(1, widths.map(|width| "-".repeat(width)));
    let mut text = String::new();
    for line in cells {
        for (cell, width) in line.iter().zip(widths) {
            let _ = write!(text, "| {cell:width$} ");
        }
        text.push_str("|\n");
    }
    text
}

fn with_range(spread: Option<Spread>, unit: &str) -> String {
    let Some(spread) = spread else { return String::new() };
    let [median, min, max] = [spread.median, spread.min, spread.max].map(rounded);
    if min == max { format!("{median}{unit}") } else { format!("{median}{unit} ({min}–{max})") }
}

/// Each verdict with its rows, the trials that failed, and the generator's warnings.
pub fn summary(rows: &[ScoredRow], trials: &Trials) -> String {
    let mut text = String::new();
    for verdict in std::collections::BTreeSet::from_iter(rows.iter().filter_map(|row| row.verdict))
    {
        let names: Vec<_> =
            rows.iter().filter(|row| row.verdict == Some(verdict)).map(|row| row.name).collect();
        let _ = writeln!(text, "- **{}:** {}", verdict.label(), names.join(", "));
    }
    for trial in trials.0.iter().filter(|trial| trial.failure.is_some()) {
        let Trial { case, server, round, .. } = trial;
        let _ = writeln!(text, "- {case} failed on {} in round {round}", server.name());
    }
    text + &warnings(rows, trials)
}

/// A line for each case and server that had any, with the number of rounds for each kind.
fn warnings(rows: &[ScoredRow], trials: &Trials) -> String {
    let mut rounds = BTreeMap::<_, BTreeMap<Kind, usize>>::new();
    for trial in &trials.0 {
        let mut lines = rows.iter().flat_map(|row| &row.lines);
        let series = (lines.position(|line| line.case == trial.case), trial.case, trial.server);
        for warning in &trial.warnings {
            *rounds.entry(series).or_default().entry(warning.kind).or_default() += 1;
        }
    }
    let mut text = String::new();
    if !rounds.is_empty() {
        text.push_str("\nThe generator's warnings, with the number of rounds that had each:\n\n");
    }
    for ((_, case, server), kinds) in rounds {
        let kinds = kinds.iter().map(|(kind, count)| {
            format!("`{}` {count}", serde_json::json!(kind).as_str().unwrap_or_default())
        });
        let _ =
            writeln!(text, "- {case} on {}: {}", server.name(), Vec::from_iter(kinds).join(", "));
    }
    text
}

pub fn hardware(machine: &Machine) -> String {
    let Machine { processor, cpu_count, kernel, filesystem, cpus, limits, .. } = machine;
    let latency_cpus = if machine.latency_shares_a_cpu { "on one CPU" } else { "on a CPU each" };
    let mut facts = vec![
        ("Processor", format!("{processor}, {cpu_count} CPUs")),
        ("Memory", format!("{:.0} GiB", machine.memory_gib)),
        ("System", format!("Linux {kernel}, {filesystem}")),
        (
            "CPUs used",
            format!("{}, which takes the disk's interrupt, and {}", cpus.disk, cpus.other),
        ),
        (
            "Durable 4 KiB write",
            format!(
                "p50 {} ms, p99 {} ms",
                rounded(limits.write_p50_ms),
                rounded(limits.write_p99_ms)
            ),
        ),
        (
            "O_DIRECT",
            format!(
                "writes {} MiB/s, reads {} MiB/s",
                rounded(limits.write_mib_per_s),
                rounded(limits.read_mib_per_s)
            ),
        ),
        (
            "Pauses",
            format!(
                "{:.1}% of the time; latency ran with broker and generator {latency_cpus}",
                limits.paused_percent
            ),
        ),
    ];
    facts.extend(machine.java_version.clone().map(|version| ("Kafka's JDK", version)));
    let lines = facts.iter().map(|(name, value)| format!("| {name} | {value} |\n"));
    format!("| Machine | |\n|---|---|\n{}", String::from_iter(lines))
}

/// Replaces what lies between `<!-- name -->` and `<!-- /name -->`.
pub fn replace_section(page: &str, name: &str, content: &str) -> Result<String> {
    let (open, close) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let missing = || format!("the page must have the lines {} and {close}", open.trim_end());
    let (before, rest) = page.split_once(&open).with_context(missing)?;
    let (_, after) = rest.split_once(&close).with_context(missing)?;
    Ok(format!("{before}{open}{content}{close}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    #[test]
    fn a_row_is_as_bad_as_its_worst_line_and_is_shown_as_it_is() {
        let trials = Trials::default()
            .with(("ping", Server::Klamm), Metric::ProduceP50Ms, &[0.2, 0.1, 0.4])
            .with(("ping", Server::Kafka), Metric::ProduceP50Ms, &[0.1; 3])
            .with(("ping", Server::Floor), Metric::ProduceP50Ms, &[0.2; 3])
            .with(("ping", Server::Klamm), Metric::ProduceP99Ms, &[3.0; 3])
            .with(("ping", Server::Floor), Metric::ProduceP99Ms, &[1.0; 3]);
        let rows = [score(&ROWS[0], &trials)];
        let table = table(&rows);
        let cells: Vec<_> = table.lines().nth(2).unwrap().split('|').map(str::trim).collect();
        let figures = ["0.200 (0.100–0.400)", "0.100", "", "0.200", "0.500× (0.250–1.00)"];
        assert_eq!(cells[3..8], figures);
        assert_eq!(cells[9], "met at the floor");
        assert_eq!(summary(&rows, &trials), "- **short:** ping\n");
    }

    #[test]
    fn warnings_are_listed_by_row_and_server_with_their_rounds() {
        use klamm_bench::results::{Finding, Severity};
        let found = |kind| Finding { kind, severity: Severity::Warning, message: String::new() };
        let mut trials =
            Trials::default().with(("ping", Server::Kafka), Metric::ProduceP50Ms, &[0.1; 3]);
        trials.0[0].warnings = vec![found(Kind::Pauses)];
        trials.0[2].warnings = vec![found(Kind::RateMissed), found(Kind::Pauses)];
        let text = summary(&[score(&ROWS[0], &trials)], &trials);
        assert!(text.ends_with("\n- ping on Kafka: `rate_missed` 1, `pauses` 2\n"), "{text}");
    }

    #[test]
    fn only_the_marked_section_is_replaced() {
        let page = "a\n<!-- x -->\nold\n<!-- /x -->\nb\n";
        let replaced = replace_section(page, "x", "new\n").unwrap();
        assert_eq!(replaced, "a\n<!-- x -->\nnew\n<!-- /x -->\nb\n");
        assert!(replace_section(page, "y", "new\n").is_err());
    }
}
