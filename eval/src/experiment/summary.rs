//! Summarises trials: a row for each method, and paired differences between the rows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use corrobora_agents::outcome::{RoleUsage, Usage};
use corrobora_runtime::model::Role;
use serde::Serialize;

use super::Variant;
use super::scores::{METRICS, Scores};
use super::statistics::{Interval, bootstrap_interval, mean};
use super::trial::{Trial, TrialStatus};

/// These metrics score the answer itself. The first that is present becomes the headline.
const ACCURACY_METRICS: [&str; 4] = ["correct", "f1", "rubric", "exact_match"];

/// What an experiment found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The folder with `results.jsonl`, `summary.csv` and `report.html`.
    pub out: PathBuf,
    /// It is false if the experiment was stopped. Then only questions that every method answered are counted.
    pub is_finished: bool,
    /// How many questions were counted.
    pub questions: usize,
    /// The score that the charts show: `correct`, or else `f1`, or else `rubric`.
    pub headline: String,
    /// There is a result for each method, K and ablation that the folder has run, now or earlier.
    pub results: Vec<MethodResult>,
    /// The differences between methods at the same K, and between Argus and its ablations.
    pub differences: Vec<Difference>,
    /// All the tokens spent, including the Judge's. Shared steps are counted once.
    pub tokens: u64,
    /// The cost of those tokens, at the configured prices.
    pub cost: f64,
    /// The releases of Corrobora that made its runs. Runs of two releases may differ by more than their methods.
    pub releases: Vec<String>,
}

/// One variant's results. Each score is averaged over a question's seeds, and then over questions.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MethodResult {
    /// The variant that was run.
    #[serde(flatten)]
    pub variant: Variant,
    /// How many questions it answered. Variants that were run at different times may differ in this.
    pub questions: usize,
    /// The releases of Corrobora that made its runs.
    pub releases: Vec<String>,
    /// The number of runs, which is questions times seeds.
    pub runs: usize,
    /// How many runs gave no answer. They count as wrong.
    pub failed: usize,
    /// How many runs a budget or a failure cut short.
    pub partial: usize,
    /// How many runs resuming would retry: those that failed, met an outage, or lack the Judge's judgement.
    pub provisional: usize,
    /// The mean scores.
    #[serde(flatten)]
    pub scores: Scores,
    /// The confidence interval of each score, by the score's name.
    pub intervals: BTreeMap<String, Interval>,
    /// The mean costs of a run.
    pub costs: Costs,
}

/// The mean costs of a run. Each run is charged as if it had run alone, and not for the Judge.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// The prompt and completion tokens.
    pub tokens: f64,
    /// The tokens that the models did not report as cached.
    pub uncached_tokens: f64,
    /// The tokens of `navigator`, `searcher` and `reader`, and of `judge`, which the totals leave out.
    pub tokens_by_role: BTreeMap<String, f64>,
    /// The number of searches and visits.
    pub tool_calls: f64,
    /// The cost at the configured prices.
    pub cost: f64,
    /// The total time of a run's calls, including waits in a queue that all runs share.
    pub call_seconds: f64,
    /// The size of the Navigator's largest prompt.
    pub navigator_peak_tokens: f64,
    /// The Searchers' and Readers' tokens for each token of that prompt.
    pub compression: Option<f64>,
}

/// The paired difference between two methods' scores, question by question.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The variant that comes later in the table.
    pub of: Variant,
    /// The earlier variant, whose score is subtracted.
    pub against: Variant,
    /// The score's name.
    pub score: String,
    /// The mean difference, in points.
    pub mean: f64,
    /// The mean's confidence interval. It is absent for a single question.
    pub interval: Option<Interval>,
}

impl Comparison {
    /// Summarises `trials`. The `uncounted` trials add only to the total cost.
    pub(super) fn new(
        out: PathBuf,
        is_finished: bool,
        variants: &[Variant],
        trials: &[Trial],
        uncounted: &[Trial],
    ) -> Self {
        let trials_of = |variant| Vec::from_iter(trials.iter().filter(|it| it.variant == variant));
        let mut differences = Vec::new();
        for (index, &of) in variants.iter().enumerate() {
            for &against in variants[..index].iter().filter(|&&other| of.is_comparable_with(other)) {
                for score in ACCURACY_METRICS {
                    let baseline = mean_by_question(&trials_of(against), score);
                    let paired = mean_by_question(&trials_of(of), score).into_iter();
                    let deltas =
                        Vec::from_iter(paired.filter_map(|(number, it)| Some(it - baseline.get(&number)?)));
                    let Some(mean) = mean(deltas.iter().copied()) else { continue };
                    let interval = bootstrap_interval(&deltas);
                    differences.push(Difference { of, against, score: score.into(), mean, interval });
                }
            }
        }
        let is_scored = |name: &&str| trials.iter().any(|it| it.scores.get(name).is_some());
        let spent = trials.iter().chain(uncounted).map(Trial::spent);
        Self {
            questions: question_count(trials),
            headline: ACCURACY_METRICS.into_iter().find(is_scored).unwrap_or("f1").into(),
            results: variants.iter().map(|&variant| method_result(variant, &trials_of(variant))).collect(),
            tokens: spent.clone().map(|(tokens, _)| tokens).fold(0, u64::saturating_add),
            cost: spent.fold(0.0, |sum, (_, cost)| sum + cost),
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

/// Averages over each question's seeds. They are not independent, so the bootstrap resamples questions.
pub(crate) fn mean_by_question(trials: &[&Trial], score: &str) -> BTreeMap<usize, f64> {
    let mut scores = BTreeMap::<_, Vec<_>>::new();
    trials.iter().for_each(|it| scores.entry(it.number).or_default().extend(it.scores.get(score)));
    scores.into_iter().filter_map(|(number, seeds)| Some((number, mean(seeds)?))).collect()
}

fn method_result(variant: Variant, trials: &[&Trial]) -> MethodResult {
    let mut scores = Scores::default();
    let mut intervals = BTreeMap::new();
    for (name, _, field) in METRICS {
        let values = Vec::from_iter(mean_by_question(trials, name).into_values());
        intervals.extend(bootstrap_interval(&values).map(|interval| (name.to_owned(), interval)));
        *field(&mut scores) = mean(values);
    }
    let count = |condition: fn(&Trial) -> bool| trials.iter().filter(|it| condition(it)).count();
    MethodResult {
        questions: question_count(trials.iter().copied()),
        releases: releases(trials.iter().copied()),
        runs: trials.len(),
        failed: count(|it| it.status == TrialStatus::Failed),
        partial: count(|it| it.status == TrialStatus::Partial),
        provisional: count(|it| it.is_provisional),
        costs: mean_costs(trials),
        variant,
        scores,
        intervals,
    }
}

fn mean_costs(trials: &[&Trial]) -> Costs {
    let per_run =
        |value: &dyn Fn(&Usage) -> f64| mean(trials.iter().map(|it| value(&it.usage))).unwrap_or(0.0);
    let over_roles = |roles: &[Role], value: fn(&RoleUsage) -> f64| {
        per_run(&|usage| {
            roles.iter().filter_map(|it| usage.roles.get(it.name())).fold(0.0, |sum, it| sum + value(it))
        })
    };
    let count_tokens = |usage: &RoleUsage| usage.prompt_tokens as f64 + usage.completion_tokens as f64;
    let tokens = over_roles(&Role::RESEARCH, count_tokens);
    let search_tokens = over_roles(&[Role::Searcher, Role::Reader], count_tokens);
    let peak_tokens = per_run(&|usage| usage.navigator_peak_tokens as f64);
    let roles = Role::RESEARCH.into_iter().chain([Role::Judge]);
    Costs {
        tokens,
        uncached_tokens: tokens - over_roles(&Role::RESEARCH, |it| it.cached_tokens as f64),
        tokens_by_role: roles.map(|role| (role.name().into(), over_roles(&[role], count_tokens))).collect(),
        tool_calls: over_roles(&Role::RESEARCH, |it| it.tool_calls as f64),
        cost: over_roles(&Role::RESEARCH, |it| it.cost),
        call_seconds: over_roles(&Role::RESEARCH, |it| it.seconds),
        navigator_peak_tokens: peak_tokens,
        compression: (peak_tokens > 0.0 && search_tokens > 0.0).then(|| search_tokens / peak_tokens),
    }
}
