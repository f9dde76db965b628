//! Splits a recipe's questions into a training set and an evaluation set.

use std::collections::HashSet;
use std::path::Path;

use corrobora_agents::config::ResearchConfig;
use corrobora_eval::datasets::questions::{self, Question, RequiredFields};
use corrobora_eval::metrics::squad;
use corrobora_runtime::events::Sink;

use crate::held_out::HeldOut;
use crate::recipe::{EvalMetric, Recipe, RewardKind, Teacher};
use crate::{Error, TrainingEvent, digest};

/// With no evaluation file, one training question in this many is held out, up to a limit.
const HELD_OUT_ONE_IN: usize = 10;
const MAX_HELD_OUT: usize = 200;

/// No training question contains an evaluation question.
pub struct Split {
    pub train: Vec<Question>,
    pub eval: Vec<Question>,
    /// A checkpoint identifies the training questions by this. It uses SQuAD's fixed rules for equal texts, so that a
    /// better search for held-out questions never keeps a training from resuming.
    pub train_digest: String,
}

pub fn questions(
    recipe: &Recipe,
    method: &ResearchConfig,
    events: &Sink<TrainingEvent>,
) -> Result<Split, Error> {
    let (train_needs, eval_needs) = required_fields(recipe);
    let read = |file: Option<&Path>, needs| {
        file.map_or(Ok(Vec::new()), |file| questions::read(file, method, needs)).map_err(Error::Input)
    };
    let mut train = read(recipe.data.train.as_deref(), train_needs)?;
    let mut eval = read(recipe.data.eval.as_deref(), eval_needs)?;
    if eval.is_empty() {
        let spacing = HELD_OUT_ONE_IN.max(train.len().div_ceil(MAX_HELD_OUT));
        eval = train.iter().step_by(spacing).cloned().collect();
    }
    let before = train.len();
    let equal: HashSet<_> = eval.iter().map(|it| squad::words(&it.question)).collect();
    train.retain(|it| !equal.contains(&squad::words(&it.question)));
    let train_digest = digest(serde_json::json!(train));
    let held_out = HeldOut::new(&eval)?;
    train.retain(|it| !held_out.is_in(&it.question));
    if train.is_empty() {
        return Err(Error::Input(
            "no question is left to train on once those for evaluation are held out".into(),
        ));
    } else if train.len() < before {
        let warning =
            format!("{} of the training questions are held out for evaluation", before - train.len());
        events.send(TrainingEvent::Warning(warning));
    }
    Ok(Split { train, eval, train_digest })
}

/// Returns the fields that the training file must have, and those that the evaluation file must have.
fn required_fields(recipe: &Recipe) -> (RequiredFields, RequiredFields) {
    let metric = recipe.eval_metric();
    let eval_needs = RequiredFields {
        answers: matches!(metric, EvalMetric::F1 | EvalMetric::ExactMatch),
        facts: metric == EvalMetric::Facts,
        ..RequiredFields::default()
    };
    let held_out = if recipe.data.eval.is_none() { eval_needs } else { RequiredFields::default() };
    let sft = || recipe.stages.iter().flat_map(|stage| &stage.sft);
    let gold_urls = sft().any(|sft| sft.teacher == Some(Teacher::Gold));
    let is_filtered = sft().any(|sft| sft.file.is_none() && sft.min_f1 > 0.0 && !sft.has_judge());
    let is_matched = recipe.grpo_stages().any(|grpo| grpo.reward != RewardKind::Rubrics);
    let answers = held_out.answers || gold_urls || is_matched;
    (RequiredFields { answers, answers_or_rubrics: is_filtered, gold_urls, ..held_out }, eval_needs)
}
