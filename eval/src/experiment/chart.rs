//! The geometry of the report's charts: a logarithmic x, and a linear y that takes in zero.

use serde::Serialize;

use super::Interval;

const WIDTH: [f64; 2] = [62.0, 400.0];
const HEIGHT: [f64; 2] = [236.0, 14.0];
const MOST_TICKS: usize = 7;

pub(super) struct Point {
    /// Its series' place in the legend.
    pub series: usize,
    pub label: String,
    /// A series with no x is a level line.
    pub x: Option<f64>,
    pub y: f64,
    pub interval: Option<Interval>,
}

#[derive(Serialize)]
pub(super) struct Chart {
    title: String,
    x_label: &'static str,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    /// Each with its series, and its points as SVG lists them.
    lines: Vec<(usize, String)>,
    marks: Vec<Mark>,
}

#[derive(Serialize)]
struct Mark {
    series: usize,
    label: String,
    at: [f64; 2],
    whisker: Option<[f64; 2]>,
}

/// `is_exact` puts the ticks at the points' own x. `None` if no point has one.
pub(super) fn chart(title: String, x_label: &'static str, is_exact: bool, points: &[Point]) -> Option<Chart> {
    let mut xs = Vec::from_iter(points.iter().filter_map(|point| point.x));
    xs.sort_by(f64::total_cmp);
    xs.dedup();
    let (least, most) = (xs.first()? / 1.3, xs.last()? * 1.3);
    if !is_exact {
        let round = (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
        xs = Some(Vec::from_iter(round.filter(|x| (least..=most).contains(x))))
            .filter(|it| !it.is_empty())
            .unwrap_or(xs);
    }
    let ys = points.iter().flat_map(|point| point.interval.map_or([point.y; 2], |it| [it.low, it.high]));
    let (low, high) = ys.fold((0.0, 1.0), |(low, high): (f64, f64), y| (low.min(y), high.max(y)));
    let magnitude = 10_f64.powf(((high - low) / 5.0).log10().floor());
    let step =
        [1.0, 2.0, 5.0, 10.0].into_iter().map(|it| it * magnitude).find(|step| (high - low) / step <= 5.0)?;
    let (first, last) = ((low / step).floor(), (high / step).ceil());

    let between = |[from, to]: [f64; 2], share: f64| ((from + (to - from) * share) * 10.0).round() / 10.0;
    let across = |x: f64| between(WIDTH, (x / least).ln() / (most / least).ln());
    let up = |y: f64| between(HEIGHT, (y / step - first) / (last - first));
    // So that intervals at one K do not hide each other.
    let beside = |point: &Point| {
        point.x.map_or(WIDTH[0] + 6.0, across) + if is_exact { 3.0 * point.series as f64 - 6.0 } else { 0.0 }
    };
    let line = |series: &[Point]| {
        let ends = |point: &Point| point.x.map_or(WIDTH.to_vec(), |_| vec![beside(point)]);
        let pairs =
            series.iter().flat_map(|point| ends(point).into_iter().map(|x| format!("{x},{} ", up(point.y))));
        (series[0].series, pairs.collect())
    };
    let mark = |point: &Point| Mark {
        series: point.series,
        label: format!("{}: {:.1}", point.label, point.y),
        at: [beside(point), up(point.y)],
        whisker: point.interval.map(|it| [up(it.low), up(it.high)]),
    };
    Some(Chart {
        x_ticks: xs.iter().step_by(xs.len().div_ceil(MOST_TICKS)).map(|&x| (across(x), brief(x))).collect(),
        y_ticks: (first as i64..=last as i64).map(|at| at as f64 * step).map(|y| (up(y), brief(y))).collect(),
        lines: points.chunk_by(|a, b| a.series == b.series).map(line).collect(),
        marks: points.iter().map(mark).collect(),
        title,
        x_label,
    })
}

fn brief(value: f64) -> String {
    let (unit, letter) =
        [(1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| value >= *unit).unwrap_or((1.0, ""));
    format!("{}{letter}", (value / unit * 10.0).round() / 10.0)
}
