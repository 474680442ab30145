//! What the page's charts show.

use super::chart::{Axis, Band, Chart, Line};
use crate::Results;
use crate::results::{Interval, Latency};

pub const WIDE: f64 = 1000.0;
pub const NARROW: f64 = 490.0;
const POINTS_PER_NINE: f64 = 40.0;

/// A percentile's line: x is one over the share of samples beyond it.
pub fn spectrum_line(name: &str, colour: usize, is_dashed: bool, latency: &Latency) -> Line {
    let count = latency.count() as f64;
    let odds = (0..)
        .map(|step| 10_f64.powf(f64::from(step) / POINTS_PER_NINE))
        .take_while(|&odds| odds < count);
    let points =
        odds.map(|odds| (odds, latency.at(1.0 - 1.0 / odds))).chain([(count, latency.at(1.0))]);
    let points =
        points.map(|(odds, value_us)| (odds, value_us.map(|value_us| value_us as f64))).collect();
    Line { name: name.into(), colour, is_dashed, points }
}

pub fn spectrum(title: &str, width: f64, mut lines: Vec<Line>) -> Chart {
    lines.retain(|line| line.points.iter().any(|(_, y)| y.is_some()));
    let percentile = |odds: f64| {
        let nines = odds.log10().round() as usize;
        format!("{:.*}%", nines.saturating_sub(2), 100.0 - 100.0 / odds)
    };
    let x = Axis::logarithmic(1.0, most(&lines, |point| Some(point.0)), &[1.0], percentile);
    Chart { title: title.into(), width, x, y: latency_axis(&lines), lines, bands: Vec::new() }
}

pub fn time_line(
    name: &str,
    colour: usize,
    is_dashed: bool,
    results: &Results,
    height: impl Fn(&Interval) -> Option<f64>,
) -> Line {
    let point =
        |interval: &Interval| (interval.start_seconds + interval.seconds / 2.0, height(interval));
    Line {
        name: name.into(),
        colour,
        is_dashed,
        points: results.timeline.iter().map(point).collect(),
    }
}

pub fn produce_at(quantile: f64) -> impl Fn(&Interval) -> Option<f64> {
    move |interval| interval.produce_us.at(quantile).map(|us| us as f64)
}

pub fn produce_rate(interval: &Interval) -> Option<f64> {
    Some(interval.produce_us.count() as f64 / interval.seconds)
}

pub fn latency_over_time(title: &str, runs: &[&Results], lines: Vec<Line>) -> Chart {
    over_time(title, runs, latency_axis(&lines), lines)
}

pub fn rate_over_time(runs: &[&Results], lines: Vec<Line>) -> Chart {
    let y = Axis::linear(1.05 * most(&lines, |point| point.1), true, |rate| match rate {
        ..1e3 => short(rate, ""),
        ..1e6 => short(rate / 1e3, "k"),
        _ => short(rate / 1e6, "M"),
    });
    over_time("Records per second", runs, y, lines)
}

fn over_time(title: &str, runs: &[&Results], y: Axis, mut lines: Vec<Line>) -> Chart {
    lines.retain(|line| line.points.iter().any(|(_, y)| y.is_some()));
    let end = |interval: &Interval| interval.start_seconds + interval.seconds;
    let seconds =
        runs.iter().filter_map(|results| results.timeline.last()).map(end).fold(0.0, f64::max);
    let kind = |interval: &Interval| match interval {
        Interval { errors: 1.., .. } => Some("errors"),
        Interval { is_warmup: true, .. } => Some("warm-up"),
        Interval { paused_us: 1.., .. } => Some("pause"),
        _ => None,
    };
    // Shading would not say which of several runs it belongs to.
    let intervals = if let [only] = runs { &only.timeline[..] } else { &[] };
    let bands = intervals.chunk_by(|a, b| kind(a) == kind(b)).filter_map(|alike| {
        Some(Band {
            kind: kind(&alike[0])?,
            start: alike[0].start_seconds,
            end: end(alike.last()?),
        })
    });
    let x = Axis::linear(seconds, false, |seconds| short(seconds, " s"));
    Chart { title: title.into(), width: WIDE, x, y, lines, bands: bands.collect() }
}

fn latency_axis(lines: &[Line]) -> Axis {
    let heights = lines.iter().flat_map(|line| &line.points).filter_map(|point| point.1);
    let (least, most) = (heights.fold(f64::MAX, f64::min).max(1.0), most(lines, |point| point.1));
    let factors: &[f64] = if most / least > 1000.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    Axis::logarithmic(least, most, factors, |us| match us {
        ..1e3 => short(us, " µs"),
        ..1e6 => short(us / 1e3, " ms"),
        _ => short(us / 1e6, " s"),
    })
}

fn most(lines: &[Line], coordinate: fn(&(f64, Option<f64>)) -> Option<f64>) -> f64 {
    lines.iter().flat_map(|line| &line.points).filter_map(coordinate).fold(1.0, f64::max)
}

/// A round number without trailing zeros.
fn short(value: f64, unit: &str) -> String {
    format!("{}{unit}", (value * 1e4).round() / 1e4)
}
