//! Draws the curves as SVG. Each stage gets a panel for its loss, and one for its rewards and held-out scores.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::Curve;

const PANEL_SIZE: (u32, u32) = (520, 300);
const LINE_COLOUR: RGBColor = RGBColor(31, 103, 177);
const DOT_COLOUR: RGBColor = RGBColor(204, 85, 0);

type DrawResult<T> = Result<T, Box<dyn std::error::Error>>;

pub(super) fn draw(curves: &[Curve]) -> DrawResult<String> {
    let stages = Vec::from_iter(curves.chunk_by(|a, b| a.stage == b.stage));
    let mut svg = String::new();
    let count = stages.len().max(1);
    {
        let page = SVGBackend::with_string(&mut svg, (2 * PANEL_SIZE.0, count as u32 * PANEL_SIZE.1))
            .into_drawing_area();
        page.fill(&WHITE)?;
        for (curves, panels) in stages.into_iter().zip(page.split_evenly((count, 2)).chunks(2)) {
            let points = |metric| {
                curves.iter().find(|it| it.metric == metric).map(|it| it.points.clone()).unwrap_or_default()
            };
            let steps = || curves.iter().flat_map(|curve| &curve.points).map(|&(step, _)| step);
            let steps = steps().fold(f64::MAX, f64::min) - 1.0..steps().fold(0.0, f64::max);
            let stage = &curves[0].stage;
            let rewards = points("reward");
            draw_panel(&panels[0], &format!("{stage}: loss"), steps.clone(), points("loss"), Vec::new())?;
            let title =
                if rewards.is_empty() { "held-out score" } else { "reward (line), held-out score (dots)" };
            draw_panel(&panels[1], &format!("{stage}: {title}"), steps, rewards, points("eval_score"))?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw_panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    steps: std::ops::Range<f64>,
    line: Vec<(f64, f64)>,
    dots: Vec<(f64, f64)>,
) -> DrawResult<()> {
    let min_top = if dots.is_empty() { 1e-3 } else { 1.0 };
    let (bottom, top) =
        line.iter().fold((0.0, min_top), |(low, high), &(_, value)| (value.min(low), value.max(high)));
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 17))
        .margin(14)
        .x_label_area_size(36)
        .y_label_area_size(50)
        .build_cartesian_2d(steps, bottom..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_labels(6)
        .y_labels(6)
        .x_desc("step")
        .x_label_formatter(&|step| format!("{step}"))
        .draw()?;
    chart.draw_series(LineSeries::new(line, LINE_COLOUR.stroke_width(2)))?;
    chart.draw_series(dots.into_iter().map(|dot| Circle::new(dot, 4, DOT_COLOUR.filled())))?;
    Ok(())
}
