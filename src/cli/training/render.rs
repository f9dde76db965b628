//! What training leaves, as people read it.

use std::collections::BTreeMap;
use std::path::Path;

use corrobora::{RubricFate, RubricStep, ScoredRubric, Trained};

use crate::cli::render::{counted, inert};

pub fn trained(trained: &Trained) -> String {
    let located = |weights: &Path, config: &Path| {
        let config = config.to_string_lossy();
        let (weights, config) =
            (inert(&weights.to_string_lossy()), inert(&shlex::try_quote(&config).unwrap_or_default()));
        format!("Weights: {weights}\nTo use them: corrobora ask QUESTION --config {config}\n")
    };
    let score = trained.eval_score.map(|score| format!(" Held-out score: {score:.3}.")).unwrap_or_default();
    let best = trained.best.iter().filter(|best| best.step != trained.steps).map(|best| {
        format!(
            "\nThe best score was {:.3}, at step {}.\n{}",
            best.eval_score,
            best.step,
            located(&best.weights, &best.config)
        )
    });
    let releases = match &trained.releases[..] {
        [_, _, ..] => format!(
            " Its steps were made by releases {} of Corrobora.",
            inert(&trained.releases.join(" and "))
        ),
        _ => String::new(),
    };
    format!(
        "Trained for {}.{score}{releases}\n{}{}",
        counted(trained.steps, "step"),
        located(&trained.weights, &trained.config),
        String::from_iter(best)
    )
}

pub fn rubrics(steps: &[RubricStep]) -> String {
    let mut by_question = BTreeMap::<&str, Vec<&RubricStep>>::new();
    steps.iter().for_each(|step| by_question.entry(&step.question).or_default().push(step));
    let summary = |(question, steps): (&&str, &Vec<&RubricStep>)| {
        let count = |fate| steps.iter().flat_map(|step| &step.rubrics).filter(|it| it.fate == fate).count();
        format!(
            "{:>5}  {:>5}  {:>7}  {}\n",
            steps.len(),
            count(RubricFate::Added),
            count(RubricFate::Dropped),
            inert(question)
        )
    };
    match by_question.len() {
        0 => "No such question has been scored by rubrics.".into(),
        1 => format!("{}\n{}", inert(&steps[0].question), String::from_iter(steps.iter().map(step))),
        _ => {
            format!("Steps  Added  Dropped  Question\n{}", String::from_iter(by_question.iter().map(summary)))
        }
    }
}

fn step(step: &RubricStep) -> String {
    let line = |ScoredRubric { text, weight, fate, mean, deviation, .. }: &ScoredRubric| {
        format!(
            "  {:<10}  {weight:>+6.2}  {mean:.2}  {deviation:>9.2}  {}\n",
            format!("{fate:?}").to_lowercase(),
            inert(text)
        )
    };
    format!(
        "\nStep {:<7}  Weight  Mean  Deviation\n{}",
        step.step,
        String::from_iter(step.rubrics.iter().map(line))
    )
}
