//! The report: one self-contained HTML file. It has no script, and its template escapes every value.

mod chart;
pub mod summary_csv;

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::experiment::folder::SettingValues;
use crate::experiment::trial::{Trial, TrialStatus};
use crate::experiment::{Comparison, METRICS, MethodResult, mean_by_question};
use chart::{Chart, Point, XAxis};

/// Past this many runs, quotes are left to `results.jsonl`, so that a browser can still open the page.
const MAX_RUNS_WITH_QUOTES: usize = 3000;

pub fn render_html(
    title: &str,
    settings: &SettingValues,
    comparison: &Comparison,
    trials: &[Trial],
) -> Result<String, minijinja::Error> {
    let Comparison { results, headline, .. } = comparison;
    let metrics = METRICS.iter().filter(|(name, ..)| results.iter().any(|it| it.scores.get(name).is_some()));
    let heading = METRICS.iter().find(|(name, ..)| name == headline).map_or("", |(_, heading, _)| heading);
    let mut legend = Vec::from_iter(results.iter().map(|it| it.variant.series()));
    legend.dedup();
    let series = |it: &MethodResult| legend.iter().position(|name| *name == it.variant.series()).unwrap_or(0);
    let rows = Vec::from_iter(results.iter().map(|it| (it.variant.to_string(), series(it), it)));
    let differences = comparison.differences.iter().filter(|it| it.score == *headline);
    let questions = trials.chunk_by(|a, b| a.number == b.number);
    let context = json!({
        "title": title,
        "settings": settings,
        "comparison": comparison,
        "heading": heading,
        "metrics": Vec::from_iter(metrics.map(|(name, heading, _)| (name, heading))),
        "rows": rows,
        "differences": Vec::from_iter(differences.map(|it| (it.of.to_string(), it.against.to_string(), it))),
        "legend": legend,
        "charts": charts(&rows, headline, heading),
        "questions": Vec::from_iter(questions.map(|runs| question_context(runs, comparison))),
        "shows_quotes": trials.len() <= MAX_RUNS_WITH_QUOTES,
    });

    let mut environment = Environment::new();
    environment.add_filter("fixed", format_number);
    environment.add_test("web", |url: &str| url.starts_with("https://") || url.starts_with("http://"));
    environment.add_template("report.html", include_str!("report/report.html"))?;
    environment.get_template("report.html")?.render(Serde(&context))
}

/// Each row holds a result's label, the index of its series, and the result.
fn charts(rows: &[(String, usize, &MethodResult)], headline: &str, heading: &str) -> Vec<Chart> {
    let [mut score_by_k, mut score_by_tokens, mut peak_by_k] = <[Vec<Point>; 3]>::default();
    for &(ref label, series, MethodResult { variant, scores, intervals, costs, .. }) in rows {
        let k = variant.method.has_k().then_some(variant.k as f64);
        if let Some(y) = scores.get(headline) {
            let point = Point { series, label, x: k, y, interval: intervals.get(headline).copied() };
            score_by_k.push(point);
            score_by_tokens.push(Point { x: Some(costs.tokens.max(1.0)), ..point });
        }
        if costs.navigator_peak_tokens > 0.0 {
            peak_by_k.push(Point { series, label, x: k, y: costs.navigator_peak_tokens, interval: None });
        }
    }
    let charts = [
        Chart::new(format!("{heading} against K"), XAxis::Searchers, &score_by_k),
        Chart::new(format!("{heading} against tokens"), XAxis::Tokens, &score_by_tokens),
        Chart::new("The Navigator's largest prompt against K".into(), XAxis::Searchers, &peak_by_k),
    ];
    charts.into_iter().flatten().collect()
}

fn question_context(runs: &[Trial], comparison: &Comparison) -> Value {
    let cells = comparison.results.iter().map(|result| {
        let runs = Vec::from_iter(runs.iter().filter(|run| run.variant == result.variant));
        let has_failed = runs.iter().any(|run| run.status == TrialStatus::Failed);
        let score = mean_by_question(&runs, &comparison.headline).into_values().next();
        json!({"score": score, "has_failed": has_failed, "run_id": runs.first().map(|run| &run.run_id)})
    });
    let labelled = Vec::from_iter(runs.iter().map(|run| (run.variant.to_string(), run)));
    json!({"cells": Vec::from_iter(cells), "first": runs[0], "runs": labelled})
}

/// Writes a number with thousands separators, and a missing one as a dash.
fn format_number(value: Option<f64>, places: usize) -> String {
    let Some(value) = value else { return "–".into() };
    let mut text = format!("{:.places$}", value.abs());
    let whole_digits = text.find('.').unwrap_or(text.len());
    (1..whole_digits).rev().skip(2).step_by(3).for_each(|index| text.insert(index, ','));
    if value < 0.0 && text.contains(|c| matches!(c, '1'..='9')) { format!("−{text}") } else { text }
}
