//! One HTML file that needs nothing else. It has no script, and its template escapes every value.

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::json;

use super::chart::{Point, chart};
use super::folder::SettingValues;
use super::scores::MEASURES;
use super::summary::by_question;
use super::trial::{Trial, TrialStatus};
use super::{Comparison, MethodResult};

/// Past this many runs, quotes are left to `results.jsonl`, so that a browser can still open the page.
const MOST_RUNS_QUOTED: usize = 3000;

pub(super) fn page(
    title: &str,
    terms: &SettingValues,
    comparison: &Comparison,
    trials: &[Trial],
) -> Result<String, minijinja::Error> {
    let Comparison { results, headline, .. } = comparison;
    let measures =
        MEASURES.iter().filter(|(name, ..)| results.iter().any(|it| it.scores.get(name).is_some()));
    let heading = MEASURES.iter().find(|(name, ..)| name == headline).map_or("", |(_, heading, _)| heading);
    let mut legend = Vec::from_iter(results.iter().map(|it| it.variant.series()));
    legend.dedup();
    let series = |it: &MethodResult| legend.iter().position(|name| *name == it.variant.series()).unwrap_or(0);
    let point = |it: &MethodResult, x, y, interval| Point {
        series: series(it),
        label: it.variant.to_string(),
        x,
        y,
        interval,
    };
    let size = |it: &MethodResult| it.variant.method.has_k().then_some(it.variant.k as f64);
    let scored = |x: fn(&MethodResult) -> Option<f64>| {
        let point =
            |it| Some(point(it, x(it), it.scores.get(headline)?, it.intervals.get(headline).copied()));
        Vec::from_iter(results.iter().filter_map(point))
    };
    let peaks = results.iter().filter(|it| it.costs.navigator_peak_tokens > 0.0);
    let peaks = Vec::from_iter(peaks.map(|it| point(it, size(it), it.costs.navigator_peak_tokens, None)));
    let charts = [
        chart(format!("{heading} against K"), "Searchers (K)", true, &scored(size)),
        chart(
            format!("{heading} against tokens"),
            "Tokens a question",
            false,
            &scored(|it| Some(it.costs.tokens.max(1.0))),
        ),
        chart("The Navigator's largest prompt against K".into(), "Searchers (K)", true, &peaks),
    ];

    let question = |runs: &[Trial]| {
        let cell = |it: &MethodResult| {
            let own = Vec::from_iter(runs.iter().filter(|run| run.variant == it.variant));
            let has_failed = own.iter().any(|run| run.status == TrialStatus::Failed);
            let score = by_question(&own, headline).into_values().next();
            json!({"score": score, "has_failed": has_failed, "run_id": own.first().map(|run| &run.run_id)})
        };
        let labelled = Vec::from_iter(runs.iter().map(|run| (run.variant.to_string(), run)));
        json!({"cells": Vec::from_iter(results.iter().map(cell)), "first": runs[0], "runs": labelled})
    };
    let differences = comparison.differences.iter().filter(|it| it.score == *headline);
    let context = json!({
        "title": title,
        "terms": terms,
        "comparison": comparison,
        "heading": heading,
        "measures": Vec::from_iter(measures.map(|(name, heading, _)| (name, heading))),
        "rows": Vec::from_iter(results.iter().map(|it| (it.variant.to_string(), series(it), it))),
        "differences": Vec::from_iter(differences.map(|it| (it.of.to_string(), it.against.to_string(), it))),
        "legend": legend,
        "charts": Vec::from_iter(charts.into_iter().flatten()),
        "questions": Vec::from_iter(trials.chunk_by(|a, b| a.number == b.number).map(question)),
        "shows_quotes": trials.len() <= MOST_RUNS_QUOTED,
    });

    let mut environment = Environment::new();
    environment.add_filter("fixed", |value: Option<f64>, places: usize| {
        value.map_or("–".into(), |it| grouped(it, places))
    });
    environment.add_test("web", |url: &str| url.starts_with("https://") || url.starts_with("http://"));
    environment.add_template("report.html", include_str!("report.html"))?;
    environment.get_template("report.html")?.render(Serde(&context))
}

fn grouped(value: f64, places: usize) -> String {
    let mut text = format!("{:.places$}", value.abs());
    let whole = text.find('.').unwrap_or(text.len());
    (1..whole).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    if value < 0.0 && text.contains(|c| matches!(c, '1'..='9')) { format!("−{text}") } else { text }
}
