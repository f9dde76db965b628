//! The `eval` command: its exit code, and its results formatted for the terminal.

use console::{Alignment, measure_text_width, pad_str, style};
use corrobora::{Comparison, Estimate, Interval, MethodResult, Work};
use indicatif::HumanCount;

use super::context::Cli;
use super::error::CliError;
use super::render::{cost_note, path, pluralize, sanitize};

/// The terminal shows only these scores. The report has them all.
const SCORES: [&str; 9] = [
    "exact_match",
    "f1",
    "squad_exact_match",
    "squad_f1",
    "correct",
    "rubric",
    "citation_precision",
    "citation_recall",
    "gold_recall",
];

impl Cli {
    pub(super) async fn run_experiment(&self, work: Work<Comparison>) -> Result<(), CliError> {
        let comparison = self.watch(work).await?;
        self.print(&comparison, results)?;
        let hint = format!("the same command with --out {} takes it up again", comparison.out.display());
        if !comparison.is_finished {
            Err(CliError::interrupted(format!("stopped; {hint}")))
        } else if comparison.results.iter().all(|result| result.failed == result.runs) {
            Err(CliError::failed(format!("every run failed, and the report says why; {hint}")))
        } else {
            Ok(())
        }
    }
}

pub(super) fn estimate(estimate: &Estimate) -> String {
    let runs = format!("{} to make", pluralize(estimate.runs, "run"));
    let rescorings = format!("{} to score again", pluralize(estimate.rescorings, "stored answer"));
    let remaining = match (estimate.runs, estimate.rescorings) {
        (0, 0) => return "Every run has its result.".into(),
        (_, 0) => runs,
        (0, _) => rescorings,
        _ => format!("{runs} and {rescorings}"),
    };
    // Counts keep two significant digits, since the estimate is no more precise than that.
    let round = |count: u64| HumanCount(count - count % 10_u64.pow(count.max(1).ilog10().saturating_sub(1)));
    let cost =
        if estimate.cost > 0.0 { format!(", at a cost of {:.2}", estimate.cost) } else { String::new() };
    format!(
        "{remaining}: roughly {} model calls, {} searches and {} tokens{cost}.",
        round(estimate.model_calls),
        round(estimate.tool_calls),
        round(estimate.tokens)
    )
}

fn results(comparison: &Comparison) -> String {
    let mut text = score_table(comparison);
    let mut rows = vec![vec!["paired difference".into(), comparison.headline.clone()]];
    for difference in comparison.differences.iter().filter(|it| it.score == comparison.headline) {
        let mean = format!("{:+.1}{}", difference.mean, interval_note(difference.interval.as_ref()));
        rows.push(vec![format!("{} against {}", difference.of, difference.against), mean]);
    }
    if rows.len() > 1 {
        text += &format!("\n{}", table(&rows));
    }
    for warning in warnings(comparison) {
        text += &format!("\n{}\n", style(sanitize(&warning)).yellow());
    }
    let questions = pluralize(comparison.questions, "question");
    let cost = cost_note(comparison.cost);
    let report = path(&comparison.out.join("report.html"));
    format!("{text}\n{questions}, {} tokens{cost}. Report: {report}", HumanCount(comparison.tokens))
}

fn score_table(Comparison { results, headline, .. }: &Comparison) -> String {
    let score = |result: &MethodResult, name: &str| {
        result.scores.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    };
    let mut names = SCORES.to_vec();
    names.retain(|name| results.iter().any(|result| score(result, name).is_some()));
    let headings = [&["method"], &names[..], &["tokens", "failed"]].concat();
    let mut rows = vec![Vec::from_iter(headings.iter().map(|name| name.replace('_', " ")))];
    for result in results {
        let mut row = vec![result.variant.to_string()];
        for &name in &names {
            let interval = interval_note(result.intervals.get(name).filter(|_| name == headline));
            row.push(score(result, name).map_or("-".into(), |value| format!("{value:.1}{interval}")));
        }
        row.extend([HumanCount(result.costs.tokens.round() as u64).to_string(), result.failed.to_string()]);
        rows.push(row);
    }
    table(&rows)
}

fn warnings(Comparison { results, questions, releases, .. }: &Comparison) -> Vec<String> {
    let mut warnings = Vec::new();
    let provisional: usize = results.iter().map(|result| result.provisional).sum();
    if provisional > 0 {
        let runs = pluralize(provisional, "run");
        warnings.push(format!("{runs} failed, met an outage or went unjudged. Resuming tries them again."));
    }
    let incomplete = results.iter().filter(|result| result.questions < *questions);
    let counts =
        Vec::from_iter(incomplete.map(|it| format!("{} has {}", it.variant, it.questions))).join(", ");
    if !counts.is_empty() {
        warnings.push(format!(
            "Not every method has all {questions} questions: {counts}. Compare them by the paired differences."
        ));
    }
    if releases.len() > 1 {
        warnings.push(format!("These runs were made by releases {} of Corrobora.", releases.join(" and ")));
    }
    warnings
}

fn interval_note(interval: Option<&Interval>) -> String {
    interval.map(|it| format!(" ({:.1} to {:.1})", it.low, it.high)).unwrap_or_default()
}

/// Aligns the rows in columns. The first row is the header.
fn table(rows: &[Vec<String>]) -> String {
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        let mut cells = Vec::new();
        for (column, cell) in row.iter().enumerate() {
            let width = rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
            let alignment = if column == 0 { Alignment::Left } else { Alignment::Right };
            cells.push(pad_str(cell, width, alignment, None));
        }
        let line = style(cells.join("  "));
        text += &format!("{}\n", if index == 0 { line.bold() } else { line });
    }
    text
}
