//! From the runs to a row for each method, and the differences between those.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use corrobora_agents::outcome::RoleUsage;
use corrobora_runtime::model::Role;
use serde::Serialize;

use super::Variant;
use super::scores::{MEASURES, Scores};
use super::statistics::{Interval, interval, mean};
use super::trial::{Trial, TrialStatus};

/// The scores of the answer itself, best first.
const ACCURACIES: [&str; 4] = ["correct", "f1", "rubric", "exact_match"];

/// What an experiment found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The folder with `results.jsonl`, `summary.csv` and `report.html`.
    pub out: PathBuf,
    /// False if it was stopped. Then its methods count only on the questions that all of them have answered.
    pub is_finished: bool,
    /// How many were counted.
    pub questions: usize,
    /// The score that the charts show: `correct`, or else `f1`, or else `rubric`.
    pub headline: String,
    /// One for each method, K and ablation that the folder has run, in this call or an earlier one.
    pub results: Vec<MethodResult>,
    /// Between methods at the same K, and between Argus and its ablations.
    pub differences: Vec<Difference>,
    /// All that was spent, with shared steps counted once and the Judge included.
    pub tokens: u64,
    /// The same in money.
    pub cost: f64,
    /// The releases of Corrobora that made its runs. Runs of two releases may differ by more than their methods.
    pub releases: Vec<String>,
}

/// Means over questions, of each question's mean over seeds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MethodResult {
    /// What was run.
    #[serde(flatten)]
    pub variant: Variant,
    /// How many it has answered. An earlier call may have run it on more or fewer than the others.
    pub questions: usize,
    /// The releases of Corrobora that made its runs.
    pub releases: Vec<String>,
    /// Questions times seeds.
    pub runs: usize,
    /// Runs with no answer. They count as wrong.
    pub failed: usize,
    /// Runs that a budget or a failure cut short.
    pub partial: usize,
    /// Runs that resuming would take up again: those that failed, met an outage, or lack the Judge's ruling.
    pub provisional: usize,
    /// How well it did.
    #[serde(flatten)]
    pub scores: Scores,
    /// By each score's name.
    pub intervals: BTreeMap<String, Interval>,
    /// What a run took.
    pub costs: Costs,
}

/// Means over runs. Each is charged as if it had run alone, and not for the Judge.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// Of prompts and completions.
    pub tokens: f64,
    /// Without those that the models said they had cached.
    pub uncached_tokens: f64,
    /// For `navigator`, `searcher` and `reader`, and apart from the totals for `judge`.
    pub tokens_by_role: BTreeMap<String, f64>,
    /// Searches and visits.
    pub tool_calls: f64,
    /// Money, at the configured prices.
    pub cost: f64,
    /// The sum of its calls' times, with their waits in a queue that all runs share.
    pub call_seconds: f64,
    /// The Navigator's largest prompt.
    pub navigator_peak_tokens: f64,
    /// The Searchers' and Readers' tokens for each token of that prompt.
    pub compression: Option<f64>,
}

/// One method's score less another's, question by question.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The later in the table.
    pub of: Variant,
    /// The earlier.
    pub against: Variant,
    /// The score's name.
    pub score: String,
    /// In points.
    pub mean: f64,
    /// Absent for a single question.
    pub interval: Option<Interval>,
}

impl Comparison {
    /// `trials` are counted, and the `others` have only their cost added.
    pub(super) fn of(
        out: PathBuf,
        is_finished: bool,
        variants: &[Variant],
        trials: &[Trial],
        others: &[Trial],
    ) -> Self {
        let groups: Vec<Vec<&Trial>> = variants
            .iter()
            .map(|variant| trials.iter().filter(|it| it.variant == *variant).collect())
            .collect();
        let mut differences = Vec::new();
        for (at, &of) in variants.iter().enumerate() {
            let others =
                variants[..at].iter().zip(&groups).filter(|(other, _)| of.is_comparable_with(**other));
            for (&against, theirs) in others {
                differences.extend(ACCURACIES.into_iter().filter_map(|score| {
                    let (ours, theirs) = (by_question(&groups[at], score), by_question(theirs, score));
                    let gaps = Vec::from_iter(
                        ours.iter().filter_map(|(number, ours)| Some(ours - theirs.get(number)?)),
                    );
                    let (mean, interval) = (mean(gaps.iter().copied())?, interval(&gaps));
                    Some(Difference { of, against, score: score.into(), mean, interval })
                }));
            }
        }
        let is_scored = |name: &&str| trials.iter().any(|it| it.scores.get(name).is_some());
        let spent = || trials.iter().chain(others).map(Trial::spent);
        Self {
            questions: question_count(trials),
            headline: ACCURACIES.into_iter().find(is_scored).unwrap_or("f1").into(),
            results: variants.iter().zip(&groups).map(|(&variant, trials)| result(variant, trials)).collect(),
            tokens: spent().map(|(tokens, _)| tokens).fold(0, u64::saturating_add),
            cost: spent().fold(0.0, |sum, (_, cost)| sum + cost),
            releases: releases(trials),
            out,
            is_finished,
            differences,
        }
    }
}

fn question_count<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> usize {
    BTreeSet::from_iter(trials.into_iter().map(|it| it.number)).len()
}

fn releases<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(trials.into_iter().map(|it| it.release.clone())))
}

/// Seeds of one question are not independent, so it is questions that are resampled.
pub(super) fn by_question(trials: &[&Trial], score: &str) -> BTreeMap<usize, f64> {
    let mut scores = BTreeMap::<_, Vec<_>>::new();
    trials.iter().for_each(|it| scores.entry(it.number).or_default().extend(it.scores.get(score)));
    scores.into_iter().filter_map(|(number, seeds)| Some((number, mean(seeds)?))).collect()
}

fn result(variant: Variant, trials: &[&Trial]) -> MethodResult {
    let (mut scores, mut intervals) = (Scores::default(), BTreeMap::new());
    for (name, _, field) in MEASURES {
        let values = Vec::from_iter(by_question(trials, name).into_values());
        intervals.extend(interval(&values).map(|interval| (name.to_owned(), interval)));
        *field(&mut scores) = mean(values);
    }
    let count = |is_so: fn(&Trial) -> bool| trials.iter().filter(|it| is_so(it)).count();
    MethodResult {
        questions: question_count(trials.iter().copied()),
        releases: releases(trials.iter().copied()),
        runs: trials.len(),
        failed: count(|it| it.status == TrialStatus::Failed),
        partial: count(|it| it.status == TrialStatus::Partial),
        provisional: count(|it| it.is_provisional),
        costs: costs(trials),
        variant,
        scores,
        intervals,
    }
}

fn costs(trials: &[&Trial]) -> Costs {
    let per_run = |of: &dyn Fn(&Trial) -> f64| mean(trials.iter().map(|it| of(it))).unwrap_or(0.0);
    let of_roles = |roles: &[Role], of: fn(&RoleUsage) -> f64| {
        per_run(&|it| {
            roles.iter().filter_map(|role| it.usage.roles.get(role.name())).fold(0.0, |sum, it| sum + of(it))
        })
    };
    let tokens = |usage: &RoleUsage| usage.prompt_tokens as f64 + usage.completion_tokens as f64;
    let (peak, searching) = (
        per_run(&|it| it.usage.navigator_peak_tokens as f64),
        of_roles(&[Role::Searcher, Role::Reader], tokens),
    );
    let by_role = Role::RESEARCH
        .into_iter()
        .chain([Role::Judge])
        .map(|role| (role.name().into(), of_roles(&[role], tokens)));
    Costs {
        tokens: of_roles(&Role::RESEARCH, tokens),
        uncached_tokens: of_roles(&Role::RESEARCH, tokens)
            - of_roles(&Role::RESEARCH, |it| it.cached_tokens as f64),
        tokens_by_role: by_role.collect(),
        tool_calls: of_roles(&Role::RESEARCH, |it| it.tool_calls as f64),
        cost: of_roles(&Role::RESEARCH, |it| it.cost),
        call_seconds: of_roles(&Role::RESEARCH, |it| it.seconds),
        navigator_peak_tokens: peak,
        compression: (peak > 0.0 && searching > 0.0).then(|| searching / peak),
    }
}
