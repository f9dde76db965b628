//! Formats the results of training for the terminal.

use std::collections::BTreeMap;
use std::path::Path;

use corrobora::{RubricFate, RubricStep, ScoredRubric, Trained};

use crate::cli::render::{path, pluralize, sanitize};

pub fn trained(trained: &Trained) -> String {
    let mut text = format!("Trained for {}.", pluralize(trained.steps, "step"));
    if let Some(score) = trained.eval_score {
        text += &format!(" Held-out score: {score:.3}.");
    }
    if trained.releases.len() > 1 {
        let releases = sanitize(&trained.releases.join(" and "));
        text += &format!(" Its steps were made by releases {releases} of Corrobora.");
    }
    text += &weights_and_usage(&trained.weights, &trained.config);
    if let Some(best) = trained.best.as_ref().filter(|best| best.step != trained.steps) {
        text += &format!("\nThe best score was {:.3}, at step {}.", best.eval_score, best.step);
        text += &weights_and_usage(&best.weights, &best.config);
    }
    text
}

fn weights_and_usage(weights: &Path, config: &Path) -> String {
    let config = sanitize(&shlex::try_quote(&config.to_string_lossy()).unwrap_or_default());
    format!("\nWeights: {}\nTo use them: corrobora ask QUESTION --config {config}\n", path(weights))
}

/// Shows every step if the steps are all of one question, and otherwise a row for each question.
pub fn rubrics(steps: &[RubricStep]) -> String {
    let mut by_question = BTreeMap::<&str, Vec<&RubricStep>>::new();
    for step in steps {
        by_question.entry(&step.question).or_default().push(step);
    }
    match by_question.len() {
        0 => return "No such question has been scored by rubrics.".into(),
        1 => return rubric_history(steps),
        _ => {}
    }
    let mut text = String::from("Steps  Added  Dropped  Question\n");
    for (question, steps) in by_question {
        let rubrics = || steps.iter().flat_map(|step| &step.rubrics);
        let added = rubrics().filter(|rubric| rubric.fate == RubricFate::Added).count();
        let dropped = rubrics().filter(|rubric| rubric.fate == RubricFate::Dropped).count();
        text += &format!("{:>5}  {added:>5}  {dropped:>7}  {}\n", steps.len(), sanitize(question));
    }
    text
}

fn rubric_history(steps: &[RubricStep]) -> String {
    let mut history = sanitize(&steps[0].question) + "\n";
    for step in steps {
        history += &format!("\nStep {:<7}  Weight  Mean  Deviation\n", step.step);
        for ScoredRubric { text, weight, fate, mean, deviation, .. } in &step.rubrics {
            let fate = format!("{fate:?}").to_lowercase();
            history +=
                &format!("  {fate:<10}  {weight:>+6.2}  {mean:.2}  {deviation:>9.2}  {}\n", sanitize(text));
        }
    }
    history
}
