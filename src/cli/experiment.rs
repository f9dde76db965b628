//! `eval`: how it ends, and its results as people read them.

use console::{Alignment, measure_text_width, pad_str, style};
use corrobora::{Comparison, Estimate, Interval, MethodResult, Work};
use indicatif::HumanCount;

use super::render::{counted, inert};
use super::{Exit, FAILED, INTERRUPTED, Terminal};

/// The rest are in the report.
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

impl Terminal {
    pub(super) async fn compare(&self, work: Work<Comparison>) -> Result<(), Exit> {
        let comparison = self.follow(work).await?;
        self.print(&comparison, results)?;
        let again = format!("the same command with --out {} takes it up again", comparison.out.display());
        if !comparison.is_finished {
            Err(Exit::resumable(INTERRUPTED, format!("stopped; {again}"), None))
        } else if comparison.results.iter().all(|it| it.failed == it.runs) {
            Err(Exit::resumable(FAILED, format!("every run failed, and the report says why; {again}"), None))
        } else {
            Ok(())
        }
    }
}

pub(super) fn estimate(estimate: &Estimate) -> String {
    // More digits would claim too much.
    let rough = |count: u64| HumanCount(count - count % 10_u64.pow(count.max(1).ilog10().saturating_sub(1)));
    let cost =
        if estimate.cost > 0.0 { format!(", at a cost of {:.2}", estimate.cost) } else { String::new() };
    let parts = [(estimate.runs, "run", "to make"), (estimate.rescorings, "stored answer", "to score again")];
    let left = Vec::from_iter(parts.into_iter().filter(|(count, ..)| *count > 0));
    if left.is_empty() {
        return "Every run has its result.".into();
    }
    let left = Vec::from_iter(
        left.into_iter().map(|(count, noun, task)| format!("{} {task}", counted(count, noun))),
    );
    format!(
        "{}: roughly {} model calls, {} searches and {} tokens{cost}.",
        left.join(" and "),
        rough(estimate.model_calls),
        rough(estimate.tool_calls),
        rough(estimate.tokens)
    )
}

fn results(comparison: &Comparison) -> String {
    let Comparison { results, headline, .. } = comparison;
    let score = |it: &MethodResult, name| it.scores.iter().find(|score| score.0 == name).map(|score| score.1);
    let scores =
        Vec::from_iter(SCORES.into_iter().filter(|name| results.iter().any(|it| score(it, *name).is_some())));
    let row = |it: &MethodResult| {
        let cell = |name: &&'static str| {
            let interval = it.intervals.get(*name).filter(|_| name == headline);
            score(it, *name).map_or("-".into(), |value| format!("{value:.1}{}", within(interval)))
        };
        let costs = [HumanCount(it.costs.tokens.round() as u64).to_string(), it.failed.to_string()];
        [it.variant.to_string()].into_iter().chain(scores.iter().map(cell)).chain(costs).collect()
    };
    let names =
        ["method"].iter().chain(&scores).chain(&["tokens", "failed"]).map(|name| name.replace('_', " "));
    let mut text = table([names.collect()].into_iter().chain(results.iter().map(row)).collect());

    let differences = comparison.differences.iter().filter(|it| it.score == *headline);
    let differences = Vec::from_iter(differences.map(|it| {
        vec![
            format!("{} against {}", it.of, it.against),
            format!("{:+.1}{}", it.mean, within(it.interval.as_ref())),
        ]
    }));
    if !differences.is_empty() {
        text += &format!(
            "\n{}",
            table([vec![vec!["paired difference".into(), headline.clone()]], differences].concat())
        );
    }
    let provisional: usize = results.iter().map(|it| it.provisional).sum();
    if provisional > 0 {
        let warning = format!(
            "{} failed, met an outage or went unjudged. Resuming tries them again.",
            counted(provisional, "run")
        );
        text += &format!("\n{}\n", style(warning).yellow());
    }
    let fewer = results.iter().filter(|it| it.questions < comparison.questions);
    let fewer = Vec::from_iter(fewer.map(|it| format!("{} has {}", it.variant, it.questions)));
    if !fewer.is_empty() {
        let warning = format!(
            "Not every method has all {} questions: {}. Compare them by the paired differences.",
            comparison.questions,
            fewer.join(", ")
        );
        text += &format!("\n{}\n", style(warning).yellow());
    }
    if comparison.releases.len() > 1 {
        let warning =
            format!("These runs were made by releases {} of Corrobora.", comparison.releases.join(" and "));
        text += &format!("\n{}\n", style(inert(&warning)).yellow());
    }
    let cost = if comparison.cost > 0.0 { format!(", cost {:.4}", comparison.cost) } else { String::new() };
    let report = inert(&comparison.out.join("report.html").to_string_lossy());
    format!(
        "{text}\n{}, {} tokens{cost}. Report: {report}",
        counted(comparison.questions, "question"),
        HumanCount(comparison.tokens)
    )
}

fn within(interval: Option<&Interval>) -> String {
    interval.map(|it| format!(" ({:.1} to {:.1})", it.low, it.high)).unwrap_or_default()
}

/// The first row is the header.
fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let line = |(at, row): (usize, &Vec<String>)| {
        let side = |column| if column == 0 { Alignment::Left } else { Alignment::Right };
        let cells =
            row.iter().enumerate().map(|(column, cell)| pad_str(cell, width(column), side(column), None));
        let line = Vec::from_iter(cells).join("  ");
        if at == 0 { format!("{}\n", style(line).bold()) } else { line + "\n" }
    };
    rows.iter().enumerate().map(line).collect()
}
