//! The geometry of the report's charts: a logarithmic x axis, and a linear y axis that includes zero.

use serde::Serialize;

use crate::experiment::Interval;

/// The plot area's edges, in the SVG coordinates of `report.html`.
const X_RANGE: [f64; 2] = [62.0, 400.0];
const Y_RANGE: [f64; 2] = [236.0, 14.0];
const MAX_X_TICKS: usize = 7;

/// The template shows a variant's serialised name as the axis label.
#[derive(PartialEq, Serialize)]
pub(super) enum XAxis {
    #[serde(rename = "Searchers (K)")]
    Searchers,
    #[serde(rename = "Tokens a question")]
    Tokens,
}

#[derive(Clone, Copy)]
pub(super) struct Point<'a> {
    /// The index of the point's series in the legend.
    pub series: usize,
    pub label: &'a str,
    /// A point with no x is drawn as a horizontal line.
    pub x: Option<f64>,
    pub y: f64,
    pub interval: Option<Interval>,
}

#[derive(Serialize)]
pub(super) struct Chart {
    title: String,
    x_axis: XAxis,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    /// Each line has its series and its SVG `points` attribute.
    lines: Vec<(usize, String)>,
    markers: Vec<Marker>,
}

#[derive(Serialize)]
struct Marker {
    series: usize,
    label: String,
    at: [f64; 2],
    whisker: Option<[f64; 2]>,
}

impl Chart {
    /// Returns `None` if no point has an x.
    pub fn new(title: String, x_axis: XAxis, points: &[Point]) -> Option<Self> {
        let mut x_ticks = Vec::from_iter(points.iter().filter_map(|point| point.x));
        x_ticks.sort_by(f64::total_cmp);
        x_ticks.dedup();
        let x_min = x_ticks.first()? / 1.3;
        let x_max = x_ticks.last()? * 1.3;
        let round = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
        let round = Vec::from_iter(round.filter(|x| (x_min..=x_max).contains(x)));
        if x_axis == XAxis::Tokens && !round.is_empty() {
            x_ticks = round;
        }
        let ys = points.iter().flat_map(|point| point.interval.map_or([point.y; 2], |it| [it.low, it.high]));
        let y_min = ys.clone().fold(0.0, f64::min);
        let y_max = ys.fold(1.0, f64::max);
        let magnitude = 10_f64.powf(((y_max - y_min) / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|digit| digit * magnitude);
        let step = steps.into_iter().find(|step| (y_max - y_min) / step <= 5.0)?;
        let first_tick = (y_min / step).floor();
        let last_tick = (y_max / step).ceil();

        let lerp = |[from, to]: [f64; 2], share: f64| ((from + (to - from) * share) * 10.0).round() / 10.0;
        let svg_x = |x: f64| lerp(X_RANGE, (x / x_min).ln() / (x_max / x_min).ln());
        let svg_y = |y: f64| lerp(Y_RANGE, (y / step - first_tick) / (last_tick - first_tick));
        // Each series is shifted a little, so that intervals at one K do not hide each other.
        let shifted_x = |point: &Point| {
            let shift = if x_axis == XAxis::Searchers { 3.0 * point.series as f64 - 6.0 } else { 0.0 };
            point.x.map_or(X_RANGE[0] + 6.0, svg_x) + shift
        };
        let vertices = |point: &Point| match (point.x, svg_y(point.y)) {
            (Some(_), y) => format!("{},{y} ", shifted_x(point)),
            (None, y) => format!("{},{y} {},{y} ", X_RANGE[0], X_RANGE[1]),
        };
        let marker = |point: &Point| Marker {
            series: point.series,
            label: format!("{}: {:.1}", point.label, point.y),
            at: [shifted_x(point), svg_y(point.y)],
            whisker: point.interval.map(|it| [svg_y(it.low), svg_y(it.high)]),
        };
        let x_ticks = x_ticks.iter().step_by(x_ticks.len().div_ceil(MAX_X_TICKS));
        let y_ticks = (first_tick as i64..=last_tick as i64).map(|tick| tick as f64 * step);
        let series = points.chunk_by(|a, b| a.series == b.series);
        Some(Self {
            x_ticks: x_ticks.map(|&x| (svg_x(x), tick_label(x))).collect(),
            y_ticks: y_ticks.map(|y| (svg_y(y), tick_label(y))).collect(),
            lines: series.map(|points| (points[0].series, points.iter().map(vertices).collect())).collect(),
            markers: points.iter().map(marker).collect(),
            title,
            x_axis,
        })
    }
}

fn tick_label(value: f64) -> String {
    let units = [(1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|(unit, _)| value >= *unit).unwrap_or((1.0, ""));
    format!("{}{suffix}", (value / unit * 10.0).round() / 10.0)
}
