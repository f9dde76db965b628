//! Decides when to save checkpoints, the latest weights and the best weights.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use corrobora_eval::metrics::RULES_VERSION;
use corrobora_runtime::model::Role;
use serde_json::json;

use super::{Trainer, resume};
use crate::checkpoint::folder;
use crate::checkpoint::weights::{self, BEST, Best};
use crate::recipe::EvalMetric;
use crate::{Error, TrainingEvent, blocking, digest, metrics};

/// Checkpoints are this far apart, or further if they would take over a twentieth of the time.
pub(super) const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
/// A score on a smaller share of the held-out questions is not trusted to choose the best weights.
const MIN_SCORED_SHARE: f64 = 0.5;

pub struct TrainingResult {
    pub last: Weights,
    pub best: Option<Weights>,
    /// The weights are a full fine-tune, and not a LoRA adapter.
    pub is_full_fine_tune: bool,
    pub is_finished: bool,
    /// The releases that made its steps.
    pub releases: Vec<String>,
}

pub struct Weights {
    pub folder: PathBuf,
    pub steps: usize,
    pub eval_score: Option<f64>,
    /// The roles that were evaluated with these weights.
    pub trained_roles: Vec<Role>,
    /// The earlier stage's weights that the policy's other roles had. `None` stands for the starting weights.
    pub fixed: Option<PathBuf>,
}

impl Trainer {
    pub(super) fn is_checkpoint_due(&self) -> bool {
        match self.recipe.keep.every {
            Some(every) => self.state.position.steps % every == 0,
            None => Instant::now() > self.next_checkpoint,
        }
    }

    pub(super) async fn save_checkpoint_and_weights(&mut self) -> Result<(), Error> {
        let stage_folder = self.output.stage_folder(&self.recipe.stages[self.state.position.stage].name);
        self.save(vec![stage_folder, self.output.weights_folder(&self.state.reference)]).await
    }

    /// Saves a checkpoint, and exports the weights to each of `exports`.
    #[tracing::instrument(name = "checkpoint", skip_all, fields(step = self.state.position.steps))]
    pub(super) async fn save(&mut self, exports: Vec<PathBuf>) -> Result<(), Error> {
        let started = Instant::now();
        let context = self.runner.context.clone();
        let output = self.output.clone();
        let state = self.state.clone();
        let steps = state.position.steps;
        let keep = self.recipe.keep.checkpoints;
        let best_step = self.best.as_ref().map(|best| best.step);
        let stages_begun = state.position.stage + usize::from(state.position.stage_steps > 0);
        let mut settings = resume::recipe_settings(&self.recipe, context.method.seed, stages_begun);
        settings.extend(resume::context_settings(&context));
        self.metrics.sync()?;
        blocking(move || {
            state.save(&folder::path(output.folder(), steps), settings, &context, output.releases(steps))?;
            folder::prune(output.folder(), keep, best_step)?;
            for target in &exports {
                weights::export(&context, &state.learner.adapter, output.folder(), target, None)?;
            }
            metrics::write_plot(output.folder())
        })
        .await?;
        self.runner.context.events.send(TrainingEvent::Checkpointed { step: steps as u64 });
        self.runner.prune_journal().await?;
        self.next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL.max(20 * started.elapsed());
        Ok(())
    }

    /// Two held-out scores can be compared only if this digest was the same for both.
    pub(super) fn eval_digest(&self) -> String {
        let metric = self.recipe.eval_metric();
        let judge = self.runner.context.graders.get(&Role::Judge).filter(|_| metric == EvalMetric::Rubrics);
        let judge_model = judge.map(|judge| judge.binding.model.name());
        let mut parts = vec![json!(metric), json!(self.eval_questions()), json!(judge_model)];
        if metric != EvalMetric::Rubrics {
            parts.push(RULES_VERSION.into());
        }
        digest(parts.into())
    }

    /// Returns whether the last step has the best held-out score so far, and so now has a checkpoint.
    pub(super) async fn save_if_best(&mut self) -> Result<bool, Error> {
        let position = self.state.position;
        let counts = position.stage_steps > 0 && self.metrics.last("eval_scored") >= Some(MIN_SCORED_SHARE);
        let Some(eval_score) = self.metrics.last("eval_score").filter(|_| counts) else { return Ok(false) };
        let eval_digest = self.eval_digest();
        let context = self.runner.context.clone();
        let out = self.output.folder().to_owned();
        if let Some(former) = self.best.take_if(|best| best.eval_digest != eval_digest) {
            let moved_to = former.set_aside(&out)?.display().to_string();
            context.warn(format!("the evaluation has changed; the best by the old one is now in {moved_to}"));
        } else if self.best.as_ref().is_some_and(|best| best.eval_score >= eval_score) {
            return Ok(false);
        }
        self.save(Vec::new()).await?;
        let stage = self.recipe.stages[position.stage].name.clone();
        let best = Best { step: position.steps, stage, eval_score, eval_digest };
        let adapter = self.state.learner.adapter.clone();
        let export =
            move || weights::export(&context, &adapter, &out, &out.join(BEST), Some(&best)).map(|()| best);
        self.best = Some(blocking(export).await?);
        Ok(true)
    }

    pub(super) fn into_result(self, eval_score: Option<f64>, is_finished: bool) -> TrainingResult {
        let Self { recipe, runner, output, state, best, .. } = self;
        let weights = |folder, stage: usize, steps, eval_score| Weights {
            folder,
            steps,
            eval_score,
            trained_roles: runner.context.trained_roles(&recipe.stages[stage]),
            fixed: stage.checked_sub(1).map(|earlier| output.stage_folder(&recipe.stages[earlier].name)),
        };
        let best = best.and_then(|best| {
            let stage = recipe.stages.iter().position(|stage| stage.name == best.stage)?;
            Some(weights(output.folder().join(BEST), stage, best.step, Some(best.eval_score)))
        });
        let steps = state.position.steps;
        let last = weights(output.weights_folder(&state.reference), state.position.stage, steps, eval_score);
        let is_full_fine_tune = state.reference.is_full_fine_tune();
        TrainingResult { last, best, is_full_fine_tune, is_finished, releases: output.releases(steps) }
    }
}
