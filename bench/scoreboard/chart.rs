//! Klamm's lead over Kafka as an SVG, one bar for each target, on a logarithmic scale.

use maud::{Markup, html};

use crate::figures::{Server, Spread, rounded};
use crate::report::{ScoredLine, ScoredRow};
use crate::rows::Target;
use crate::verdict::Verdict;

const WIDTH: f64 = 880.0;
const PLOT_LEFT: f64 = 330.0;
const PLOT_RIGHT: f64 = 790.0;
const PLOT_TOP: f64 = 84.0;
const LINE_HEIGHT: f64 = 22.0;
const INK: &str = "#1f2328";
const GRID: &str = "#d8dee4";
const MET: &str = "#2f6fb7";
const MET_AT_FLOOR: &str = "#8fb8e6";
const NOT_MET: &str = "#e08a2e";

/// The powers of ten at the plot's edges.
struct Scale {
    low: i32,
    high: i32,
}

impl Scale {
    fn x(&self, lead: f64) -> f64 {
        let share = (lead.log10() - f64::from(self.low)) / f64::from(self.high - self.low);
        (PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)).round()
    }
}

pub fn svg(rows: &[ScoredRow]) -> String {
    let judged = rows.iter().flat_map(|row| &row.lines).filter(|line| line.verdict.is_some());
    let bars: Vec<_> =
        judged.filter_map(|line| Some((line, line.lead.filter(|lead| lead.min > 0.0)?))).collect();
    let extremes = bars.iter().flat_map(|(_, lead)| [lead.min.log10(), lead.max.log10()]);
    let scale = Scale {
        low: extremes.clone().fold(-1.0, f64::min).floor() as i32,
        high: extremes.fold(2.0, f64::max).ceil() as i32,
    };
    let bottom = PLOT_TOP + LINE_HEIGHT * bars.len() as f64;
    let height = bottom + 16.0;
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height)
            viewBox={ "0 0 " (WIDTH) " " (height) } font-family="sans-serif" font-size="12" fill=(INK) {
            rect width="100%" height="100%" fill="white" {}
            text x="16" y="26" font-size="16" font-weight="bold" {
                "How many times better Klamm is than Kafka"
            }
            (legend())
            @for power in scale.low..=scale.high {
                @let lead = 10_f64.powi(power);
                (vertical(scale.x(lead), PLOT_TOP - 4.0, bottom, if power == 0 { INK } else { GRID }, 1))
                text x=(scale.x(lead)) y=(PLOT_TOP - 10.0) text-anchor="middle" { (lead) "×" }
            }
            @for (index, (line, lead)) in bars.iter().enumerate() {
                (bar(line, *lead, PLOT_TOP + LINE_HEIGHT * (index as f64 + 0.5), &scale))
            }
        }
    };
    chart.into_string() + "\n"
}

fn legend() -> Markup {
    html! {
        @for (x, colour, label) in [(16, MET, "met"), (76, MET_AT_FLOOR, "met at the floor"), (206, NOT_MET, "not met")] {
            rect x=(x) y="39" width="12" height="12" fill=(colour) {}
            text x=(x + 17) y="49" { (label) }
        }
        (vertical(300.0, 37.0, 53.0, INK, 3))
        text x="308" y="49" { "target" }
        line x1="366" x2="386" y1="45" y2="45" stroke=(INK) {}
        text x="392" y="49" { "range of the rounds" }
    }
}

fn bar(scored: &ScoredLine, lead: Spread, y: f64, scale: &Scale) -> Markup {
    let line = scored.line;
    let colour = match scored.verdict {
        Some(Verdict::Met) => MET,
        Some(Verdict::MetAtFloor) => MET_AT_FLOOR,
        _ => NOT_MET,
    };
    let (even, end) = (scale.x(1.0), scale.x(lead.median));
    html! {
        text x="16" y=(y + 4.0) font-weight="bold" { (line.case.name) }
        text x=(PLOT_LEFT - 8.0) y=(y + 4.0) text-anchor="end" {
            (line.metric.label())
            @if line.peer() != Server::Kafka { ", over " (line.peer().name()) }
        }
        rect x=(even.min(end)) y=(y - 7.0) width=((end - even).abs()) height="14" fill=(colour) {}
        line x1=(scale.x(lead.min)) x2=(scale.x(lead.max)) y1=(y) y2=(y) stroke=(INK) {}
        @if let Some(Target::Lead(ratio, _)) = line.target {
            (vertical(scale.x(ratio), y - 9.0, y + 9.0, INK, 3))
        }
        text x=(WIDTH - 16.0) y=(y + 4.0) text-anchor="end" { (rounded(lead.median)) "×" }
    }
}

fn vertical(x: f64, top: f64, bottom: f64, colour: &str, width: u8) -> Markup {
    html! { line x1=(x) x2=(x) y1=(top) y2=(bottom) stroke=(colour) stroke-width=(width) {} }
}
