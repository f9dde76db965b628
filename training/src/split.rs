//! A recipe's questions, parted into those for training and those for evaluation.

use std::collections::HashSet;
use std::path::Path;

use corrobora_agents::method::ResearchConfig;
use corrobora_eval::questions::{self, Needs, Question};
use corrobora_eval::scoring::squad;
use corrobora_runtime::events::Sink;

use crate::event::TrainingEvent;
use crate::held_out::HeldOut;
use crate::recipe::{Grading, Recipe, Score, Teacher};
use crate::{Error, digest};

/// With no file of them, one training question in so many is held out, up to a limit.
const HELD_OUT: usize = 10;
const MOST_HELD_OUT: usize = 200;

/// No question to train on shows one to evaluate on.
pub struct Split {
    pub train: Vec<Question>,
    pub eval: Vec<Question>,
    /// What a checkpoint knows the training questions by. It goes by SQuAD's fixed rules for equal texts, so that a
    /// better search for held-out questions never keeps a training from resuming.
    pub train_digest: String,
}

pub fn questions(
    recipe: &Recipe,
    method: &ResearchConfig,
    events: &Sink<TrainingEvent>,
) -> Result<Split, Error> {
    let (of_train, of_eval) = needs(recipe);
    let read = |file: Option<&Path>, needs| {
        file.map_or(Ok(Vec::new()), |file| questions::read(file, method, needs)).map_err(Error::Input)
    };
    let (mut train, mut eval) =
        (read(recipe.data.train.as_deref(), of_train)?, read(recipe.data.eval.as_deref(), of_eval)?);
    if eval.is_empty() {
        let spacing = HELD_OUT.max(train.len().div_ceil(MOST_HELD_OUT));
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
        events.send(TrainingEvent::Warning(format!(
            "{} of the training questions are held out for evaluation",
            before - train.len()
        )));
    }
    Ok(Split { train, eval, train_digest })
}

/// Of the file to train on, and of the one to evaluate on.
fn needs(recipe: &Recipe) -> (Needs, Needs) {
    let score = recipe.score();
    let of_eval = Needs {
        answers: matches!(score, Score::F1 | Score::ExactMatch),
        facts: score == Score::Facts,
        ..Needs::default()
    };
    let held_out = if recipe.data.eval.is_none() { of_eval } else { Needs::default() };
    let sft = || recipe.stages.iter().flat_map(|stage| &stage.sft);
    let gold_urls = sft().any(|sft| sft.teacher == Some(Teacher::Gold));
    let is_filtered = sft().any(|sft| sft.file.is_none() && sft.min_f1 > 0.0 && !sft.has_judge());
    let is_matched = recipe.grpo_stages().any(|grpo| grpo.reward != Grading::Rubrics);
    (
        Needs {
            answers: held_out.answers || gold_urls || is_matched,
            answers_or_rubrics: is_filtered,
            gold_urls,
            ..held_out
        },
        of_eval,
    )
}
