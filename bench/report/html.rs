//! One page that needs no network and no scripts. maud escapes every name that goes into it.

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::facts;
use super::plots::{self, NARROW, WIDE, produce_at, produce_rate, spectrum_line, time_line};
use crate::Results;
use crate::compare::{Comparison, Verdict};
use crate::results::{Interval, Latency};
use crate::units::{count, micros, number, size};

const STYLE: &str = include_str!("page.css");

pub fn page(results: &Results) -> String {
    let subtitle = format!("{} · {}", facts::broker(results), when(results));
    document(
        &results.name,
        &subtitle,
        html! {
            (tiles(results))
            (findings("", results))
            section {
                h2 { "Latency" }
                p { "Each record's time runs from its planned send, so a stall counts against every record that it delayed." }
                (spectrum(results))
                (latency_table(results))
            }
            section { h2 { "Over time" } (over_time(results)) }
            @if !results.search.is_empty() { (search(results)) }
            section.columns {
                div {
                    h2 { "Run" }
                    (pairs(facts::outcome(results)))
                    h2 { "Host" }
                    (pairs(host(results)))
                }
                div { h2 { "Settings" } (pairs(results.workload.iter().map(|(name, value)| (name.as_str(), value.clone())))) }
            }
        },
    )
}

/// Overlays labelled runs. Each of `comparisons` sets one of the later runs against the first.
pub fn comparison_page(runs: &[(&str, &Results)], comparisons: &[Comparison]) -> String {
    let labels: Vec<_> = runs.iter().map(|(label, _)| *label).collect();
    let all: Vec<_> = runs.iter().map(|(_, results)| *results).collect();
    let numbered =
        || runs.iter().enumerate().map(|(colour, &(label, results))| (colour, label, results));
    let spectrum = |title, width, latency: fn(&Results) -> &Latency| {
        let lines = numbered()
            .map(|(colour, label, results)| spectrum_line(label, colour, false, latency(results)));
        plots::spectrum(title, width, lines.collect()).render()
    };
    let lines = |height: &dyn Fn(&Interval) -> Option<f64>| {
        numbered()
            .map(|(colour, label, results)| time_line(label, colour, false, results, height))
            .collect()
    };
    let settings: BTreeSet<_> = all.iter().flat_map(|results| results.workload.keys()).collect();
    document(
        &labels.join(" and "),
        "Ratios are to the first run.",
        html! {
            @for (label, comparison) in labels.iter().skip(1).zip(comparisons) { (ratios(labels[0], label, comparison)) }
            section {
                h2 { "Latency" }
                @if all.iter().any(|results| results.end_to_end_us.count() > 0) {
                    div.columns {
                        (spectrum("Produce", NARROW, |results| &results.produce_us))
                        (spectrum("End to end", NARROW, |results| &results.end_to_end_us))
                    }
                } @else { (spectrum("Produce", WIDE, |results| &results.produce_us)) }
            }
            section {
                h2 { "Over time" }
                (plots::latency_over_time("Produce p99", &all, lines(&produce_at(0.99))).render())
                (plots::rate_over_time(&all, lines(&produce_rate)).render())
            }
            @for (label, results) in runs { (findings(&format!("{label}: "), results)) }
            section {
                h2 { "Hosts and settings" }
                table.words {
                    tr { th {} @for label in &labels { th { (label) } } }
                    @for (row, (name, _)) in all.first().map(|first| host(first)).unwrap_or_default().iter().enumerate() {
                        tr { th { (name) } @for results in &all { td { (host(results)[row].1) } } }
                    }
                    @for name in settings {
                        @let values: Vec<_> = all.iter().map(|results| results.workload.get(name)).collect();
                        tr.differs[values.iter().any(|value| *value != values[0])] {
                            th { (name) }
                            @for value in &values { td { (value.map_or("", String::as_str)) } }
                        }
                    }
                }
            }
        },
    )
}

fn document(title: &str, subtitle: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " · klamm bench" }
                style { (PreEscaped(STYLE)) }
            }
            body { header { small { "klamm bench" } h1 { (title) } p { (subtitle) } } (body) }
        }
    };
    page.into_string()
}

fn when(results: &Results) -> String {
    let minute = results.started.get(..16).unwrap_or(&results.started);
    format!("{} UTC", minute.replace('T', " "))
}

fn tiles(results: &Results) -> Markup {
    let at = |latency: &Latency, quantile| latency.at(quantile).map(|us| micros(us as f64));
    let tiles = [
        ("records/s", Some(number(results.records_per_second))),
        ("MiB/s", Some(number(results.mib_per_second))),
        ("produce p50", at(&results.produce_us, 0.5)),
        ("produce p99", at(&results.produce_us, 0.99)),
        ("end to end p99", at(&results.end_to_end_us, 0.99)),
        ("records lost", results.lost.map(count)),
    ];
    html! { div.tiles { @for (label, value) in tiles { @if let Some(value) = value { div { strong { (value) } (label) } } } } }
}

fn findings(prefix: &str, results: &Results) -> Markup {
    html! {
        @for finding in &results.findings {
            p.finding.(finding.severity.name()) { b { (finding.severity.name()) } span { (prefix) (finding.message) } }
        }
    }
}

fn spectrum(results: &Results) -> Markup {
    let lines = vec![
        spectrum_line("produce", 0, false, &results.produce_us),
        spectrum_line("end to end", 1, false, &results.end_to_end_us),
        spectrum_line("round trip", 2, true, &results.round_trip_us),
    ];
    plots::spectrum("By percentile", WIDE, lines).render()
}

fn latency_table(results: &Results) -> Markup {
    let any_thin = results
        .latencies()
        .any(|(.., latency)| facts::latency_cells(latency).any(|(_, is_thin)| is_thin));
    html! {
        div.scrolls { table {
            tr { th {} @for heading in facts::latency_headings() { th { (heading) } } }
            @for (_, label, latency) in results.latencies() {
                tr.part[label.starts_with(' ')] {
                    th { (label.trim()) }
                    @for (text, is_thin) in facts::latency_cells(latency) { td.thin[is_thin] { (text) } }
                }
            }
        } }
        p.aside {
            "Schedule lag, batch wait and round trip add up to a record's produce time. A fetch counts as \
             service if records were ready when it was sent, and otherwise as a long poll, which includes the wait for them. "
            @if any_thin { (facts::FEW_SAMPLES) }
        }
    }
}

fn over_time(results: &Results) -> Markup {
    let end_to_end = |interval: &Interval| interval.end_to_end_us.at(0.99).map(|us| us as f64);
    let latencies = vec![
        time_line("produce p50", 2, false, results, produce_at(0.5)),
        time_line("produce p99", 0, false, results, produce_at(0.99)),
        time_line("produce max", 3, true, results, produce_at(1.0)),
        time_line("end to end p99", 1, false, results, end_to_end),
    ];
    let has_consumers = results.end_to_end_us.count() > 0;
    let consumed =
        |interval: &Interval| has_consumers.then(|| interval.consumed as f64 / interval.seconds);
    let rates = vec![
        time_line("acknowledged", 0, false, results, produce_rate),
        time_line("consumed", 1, true, results, consumed),
    ];
    html! {
        (plots::latency_over_time("Latency", &[results], latencies).render())
        (plots::rate_over_time(&[results], rates).render())
    }
}

fn search(results: &Results) -> Markup {
    html! {
        section {
            h2 { "Search" }
            table {
                tr { @for heading in facts::TRIAL_HEADINGS { th { (heading) } } }
                @for trial in &results.search { tr { @for cell in facts::trial_cells(trial) { td { (cell) } } } }
            }
        }
    }
}

fn ratios(baseline: &str, label: &str, comparison: &Comparison) -> Markup {
    html! {
        section {
            div.scrolls { table {
                tr { @for heading in ["", baseline, label, "ratio", "spread", ""] { th { (heading) } } }
                @for ratio in &comparison.ratios {
                    tr.better[ratio.verdict == Verdict::Better].worse[ratio.verdict == Verdict::Worse] {
                        @for cell in facts::ratio_cells(ratio) { td { (cell) } }
                    }
                }
            } }
            @for warning in &comparison.warnings { p.finding.warning { b { "warning" } span { (warning) } } }
        }
    }
}

fn host(results: &Results) -> Vec<(&'static str, String)> {
    let host = &results.host;
    let known = |text: &Option<String>| text.clone().unwrap_or_else(|| "unknown".into());
    vec![
        ("name", known(&host.name)),
        ("CPUs", format!("{} × {}", host.cpu_count, known(&host.cpu_model))),
        ("memory", known(&host.memory_bytes.map(size))),
        ("Linux", known(&host.kernel)),
        ("broker", facts::broker(results)),
        ("generator", facts::generator(results)),
        ("klamm", results.klamm_version.clone()),
        ("started", when(results)),
    ]
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { table.words { @for (name, value) in pairs { tr { th { (name) } td { (value) } } } } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::compare;
    use crate::results::Ending;

    #[test]
    fn names_stay_text() {
        let name = "<script>alert(1)</script>";
        let mut results = Results { name: name.into(), ..Results::default() };
        results.workload.insert("topic".into(), name.into());
        results.produce_us.record(100, 10);
        results.end_early(Ending::Failed(name.into()));
        let comparison = compare(&Results::default(), &results, 0.1);
        for page in
            [page(&results), comparison_page(&[(name, &results), (name, &results)], &[comparison])]
        {
            assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
        }
    }
}
