//! Compares runs with a baseline: ratios, their spread, and whether anything got worse.

use crate::Results;
use crate::results::{Figures, Interval};
use crate::units::{micros, number};

/// A run of one round is cut into this many parts to see how much it varies.
const PARTS: usize = 5;

pub struct Metric {
    pub name: &'static str,
    read: fn(&Figures) -> Option<f64>,
    is_rate: bool,
    /// The far tail varies too much between runs to fail a build.
    is_judged: bool,
}

const fn latency(name: &'static str, is_judged: bool, read: fn(&Figures) -> Option<f64>) -> Metric {
    Metric { name, read, is_rate: false, is_judged }
}

pub const METRICS: [Metric; 7] = [
    Metric {
        name: "records/s",
        read: |figures| Some(figures.records_per_second),
        is_rate: true,
        is_judged: true,
    },
    latency("produce p50", true, |figures| Some(figures.produce_us?[0] as f64)),
    latency("produce p99", true, |figures| Some(figures.produce_us?[1] as f64)),
    latency("produce p99.9", false, |figures| Some(figures.produce_us?[2] as f64)),
    latency("end to end p50", true, |figures| Some(figures.end_to_end_us?[0] as f64)),
    latency("end to end p99", true, |figures| Some(figures.end_to_end_us?[1] as f64)),
    latency("end to end p99.9", false, |figures| Some(figures.end_to_end_us?[2] as f64)),
];

impl Metric {
    pub fn show(&self, value: f64) -> String {
        if self.is_rate { number(value) } else { micros(value) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Better,
    /// The spread reaches into the tolerance.
    Unclear,
    Worse,
}

/// One metric of a run, over the baseline's.
pub struct Ratio {
    pub metric: &'static Metric,
    pub baseline: f64,
    pub value: f64,
    pub ratio: f64,
    /// The least and the greatest ratio of any part of the run to any part of the baseline.
    pub spread: (f64, f64),
    pub verdict: Verdict,
}

pub struct Comparison {
    pub ratios: Vec<Ratio>,
    pub warnings: Vec<String>,
    /// The run is unsound, or a judged metric is worse by more than the tolerance throughout.
    pub has_regressed: bool,
}

/// `tolerance` is a share, such as 0.1.
pub fn compare(baseline: &Results, run: &Results, tolerance: f64) -> Comparison {
    let (baseline_parts, run_parts) = (parts(baseline), parts(run));
    let ratios: Vec<_> = METRICS
        .iter()
        .filter_map(|metric| {
            let (before, before_least, before_most) = range(metric, baseline, &baseline_parts)?;
            let (after, after_least, after_most) = range(metric, run, &run_parts)?;
            let spread = (after_least / before_most, after_most / before_least);
            let (has_grown, has_shrunk) =
                (spread.0 > 1.0 + tolerance, spread.1 < 1.0 / (1.0 + tolerance));
            let verdict = match (has_grown || has_shrunk, has_grown == metric.is_rate) {
                (false, _) => Verdict::Unclear,
                (true, true) => Verdict::Better,
                (true, false) => Verdict::Worse,
            };
            Some(Ratio {
                metric,
                baseline: before,
                value: after,
                ratio: after / before,
                spread,
                verdict,
            })
        })
        .collect();
    let is_worse =
        ratios.iter().any(|ratio| ratio.metric.is_judged && ratio.verdict == Verdict::Worse);
    Comparison {
        ratios,
        warnings: warnings(baseline, run),
        has_regressed: is_worse || !run.is_sound(),
    }
}

/// The whole run's figure, then the least and the greatest among it and its parts.
fn range(metric: &Metric, results: &Results, parts: &[Figures]) -> Option<(f64, f64, f64)> {
    // A latency of 0 µs or a part without records must not divide by zero.
    let read = |figures: &Figures| (metric.read)(figures).map(|value| value.max(0.5));
    let whole = read(&Figures::new(results.seconds, &results.produce_us, &results.end_to_end_us))?;
    let values = parts.iter().filter_map(read);
    Some((whole, values.clone().fold(whole, f64::min), values.fold(whole, f64::max)))
}

fn parts(results: &Results) -> Vec<Figures> {
    if results.rounds.len() > 1 {
        return results.rounds.clone();
    }
    let measured: Vec<_> = results.timeline.iter().filter(|interval| !interval.is_warmup).collect();
    let merge = |part: &[&Interval]| {
        let mut all = part[0].clone();
        part[1..].iter().for_each(|interval| all.absorb(interval));
        Figures::new(all.seconds, &all.produce_us, &all.end_to_end_us)
    };
    measured.chunks(measured.len().div_ceil(PARTS).max(1)).map(merge).collect()
}

fn warnings(baseline: &Results, run: &Results) -> Vec<String> {
    let mut names: Vec<_> = baseline.workload.keys().chain(run.workload.keys()).collect();
    names.sort();
    names.dedup();
    // A search's result is its rate.
    let both_searched = !baseline.search.is_empty() && !run.search.is_empty();
    names.retain(|name| {
        !(["name", "rounds"].contains(&name.as_str()) || (both_searched && *name == "throughput"))
    });
    let differences: Vec<_> = names
        .into_iter()
        .filter_map(|name| {
            let [before, after] = [baseline, run]
                .map(|results| results.workload.get(name).map_or("unset", String::as_str));
            (before != after).then(|| format!("{name} {before} → {after}"))
        })
        .collect();
    let mut warnings = Vec::new();
    if !differences.is_empty() {
        warnings.push(format!("The workloads differ: {}.", differences.join(", ")));
    }
    let machine = |results: &Results| {
        (results.host.cpu_model.clone(), results.host.cpu_count, results.generator.cpus.len())
    };
    if machine(baseline) != machine(run) {
        warnings.push("The generator ran on different CPUs.".into());
    }
    if baseline.rounds.len() < 2 || run.rounds.len() < 2 {
        warnings.push(
            "The spread comes from parts of a single round, and reruns vary more. Use --rounds 3."
                .into(),
        );
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Ending, Latency};

    /// One round of a second for each latency.
    fn results(latencies_us: &[u64], records: u64) -> Results {
        let mut results = Results { seconds: latencies_us.len() as f64, ..Results::default() };
        for &latency_us in latencies_us {
            let mut round = Latency::default();
            round.record(latency_us, records);
            results.rounds.push(Figures::new(1.0, &round, &Latency::default()));
            results.produce_us.add(&round);
        }
        results
    }

    #[test]
    fn only_a_change_beyond_both_spread_and_tolerance_is_a_regression() {
        let baseline = results(&[100, 110, 120], 1000);
        let judge = |run| compare(&baseline, &run, 0.1);
        let slower = judge(results(&[200, 220, 240], 1000));
        assert_eq!((slower.ratios[1].ratio, slower.ratios[1].spread), (2.0, (200.0 / 120.0, 2.4)));
        assert!(slower.has_regressed && slower.warnings.is_empty());
        assert!(!judge(results(&[125, 220, 240], 1000)).has_regressed);
        assert!(judge(results(&[100, 110, 120], 800)).has_regressed);
        let faster = judge(results(&[50, 50, 50], 2000));
        assert!(faster.ratios.iter().all(|ratio| ratio.verdict == Verdict::Better));
    }

    #[test]
    fn a_failed_run_is_a_regression_and_other_settings_get_a_warning() {
        let baseline = results(&[100, 100], 1000);
        let mut run = baseline.clone();
        run.workload.insert("acks".into(), "1".into());
        run.end_early(Ending::Failed("cause".into()));
        let comparison = compare(&baseline, &run, 0.1);
        assert!(comparison.has_regressed);
        assert_eq!(comparison.warnings, ["The workloads differ: acks unset → 1."]);
    }
}
