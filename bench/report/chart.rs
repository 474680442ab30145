//! Line charts as inline SVG, coloured by the page's style sheet.

use std::fmt::Write;

use maud::{Markup, html};

const HEIGHT: f64 = 300.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = 28.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 26.0;
const COLOURS: usize = 6;

pub struct Chart {
    pub title: String,
    pub width: f64,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
    pub bands: Vec<Band>,
}

pub struct Axis {
    is_logarithmic: bool,
    start: f64,
    end: f64,
    ticks: Vec<f64>,
    label: fn(f64) -> String,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    pub is_dashed: bool,
    /// The line breaks where a point has no height.
    pub points: Vec<(f64, Option<f64>)>,
}

/// A stretch of the x axis to shade. `kind` is its class in the style sheet and its legend.
pub struct Band {
    pub kind: &'static str,
    pub start: f64,
    pub end: f64,
}

impl Axis {
    /// From zero to `most`. With `round_up`, on to the next tick.
    pub fn linear(most: f64, round_up: bool, label: fn(f64) -> String) -> Self {
        let most = most.clamp(1e-3, 1e15);
        let power = 10_f64.powf((most / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * power)
            .find(|step| most / step <= 6.0)
            .unwrap_or(10.0 * power);
        let end = if round_up { (most / step).ceil() * step } else { most };
        let ticks = (0..=(end / step + 1e-9) as u32).map(|index| f64::from(index) * step).collect();
        Self { is_logarithmic: false, start: 0.0, end, ticks, label }
    }

    /// Covers `least` to `most` with ticks at each of `factors` times a power of ten.
    pub fn logarithmic(least: f64, most: f64, factors: &[f64], label: fn(f64) -> String) -> Self {
        let all: Vec<_> = (0..20)
            .flat_map(|power| factors.iter().map(move |factor| factor * 10_f64.powi(power)))
            .collect();
        let first = all.partition_point(|&tick| tick <= least).clamp(1, all.len() - 1) - 1;
        let last = all.partition_point(|&tick| tick < most).clamp(first + 1, all.len() - 1);
        Self {
            is_logarithmic: true,
            start: all[first],
            end: all[last],
            ticks: all[first..=last].into(),
            label,
        }
    }

    /// Where `value` lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        ((scale(value) - scale(self.start)) / (scale(self.end) - scale(self.start))).clamp(0.0, 1.0)
    }
}

impl Chart {
    pub fn render(&self) -> Markup {
        let mut kinds: Vec<_> = self.bands.iter().map(|band| band.kind).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let (right, bottom) = (self.width - RIGHT, HEIGHT - BOTTOM);
        html! {
            figure {
                figcaption {
                    h3 { (self.title) }
                    @for line in &self.lines { span { i class=(line.class()) {} (line.name) } }
                    @for kind in kinds { span { b class=(kind) {} (kind) } }
                }
                svg viewBox={ "0 0 " (self.width) " " (HEIGHT) } role="img" aria-label=(self.title) {
                    @for band in &self.bands {
                        @let start = self.across(band.start);
                        rect class=(band.kind) x=(start) y=(TOP) width=((self.across(band.end) - start).round().max(1.0)) height=(bottom - TOP) {}
                    }
                    @for &tick in &self.y.ticks {
                        line.grid x1=(LEFT) x2=(right) y1=(self.down(tick)) y2=(self.down(tick)) {}
                        text x=(LEFT - 8.0) y=(self.down(tick) + 4.0) text-anchor="end" { ((self.y.label)(tick)) }
                    }
                    @for &tick in &self.x.ticks {
                        line.grid x1=(self.across(tick)) x2=(self.across(tick)) y1=(TOP) y2=(bottom) {}
                        text x=(self.across(tick)) y=(bottom + 18.0) text-anchor="middle" { ((self.x.label)(tick)) }
                    }
                    @for line in self.lines.iter().rev() {
                        path class=(line.class()) d=(self.path(line)) { title { (line.name) } }
                    }
                }
            }
        }
    }

    fn across(&self, x: f64) -> f64 {
        tenths(LEFT + self.x.share(x) * (self.width - LEFT - RIGHT))
    }

    fn down(&self, y: f64) -> f64 {
        tenths(HEIGHT - BOTTOM - self.y.share(y) * (HEIGHT - TOP - BOTTOM))
    }

    fn path(&self, line: &Line) -> String {
        let mut path = String::new();
        let mut is_drawing = false;
        for &(x, y) in &line.points {
            if let Some(y) = y {
                let (x, y) = (self.across(x), self.down(y));
                // A stroke of no length shows a lone point as a dot.
                let _ =
                    if is_drawing { write!(path, "L{x} {y}") } else { write!(path, "M{x} {y}h0") };
            }
            is_drawing = y.is_some();
        }
        path
    }
}

impl Line {
    fn class(&self) -> String {
        format!("c{}{}", self.colour % COLOURS, if self.is_dashed { " dashed" } else { "" })
    }
}

fn tenths(value: f64) -> f64 {
    (10.0 * value).round() / 10.0
}
