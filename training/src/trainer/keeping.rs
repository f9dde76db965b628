//! What a training leaves behind: checkpoints, weights, and the best of them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use corrobora_eval::scoring;
use corrobora_runtime::model::Role;
use serde_json::json;

use super::{Trainer, terms};
use crate::event::TrainingEvent;
use crate::output::weights::{self, BEST, Best};
use crate::output::{metrics, shelf};
use crate::recipe::Score;
use crate::{Error, blocking, digest};

/// Checkpoints are this far apart, or further if they would take over a twentieth of the time.
pub(super) const CHECKPOINT_SPACING: Duration = Duration::from_secs(30);
/// A score on a smaller share of the held-out questions is not trusted to choose the best.
const LEAST_SCORED: f64 = 0.5;

pub struct TrainingResult {
    pub last: Weights,
    pub best: Option<Weights>,
    pub is_whole: bool,
    pub is_finished: bool,
    /// Those that made its steps.
    pub releases: Vec<String>,
}

pub struct Weights {
    pub folder: PathBuf,
    pub steps: usize,
    pub eval_score: Option<f64>,
    /// The roles that were evaluated with them.
    pub pupils: Vec<Role>,
    /// What the policy's other roles had: an earlier stage's weights, or with none those that training started from.
    pub fixed: Option<PathBuf>,
}

impl Trainer {
    pub(super) fn is_checkpoint_due(&self) -> bool {
        match self.recipe.keep.every {
            Some(every) => self.state.position.steps % every == 0,
            None => Instant::now() > self.next_checkpoint,
        }
    }

    pub(super) async fn save(&mut self, with_weights: bool) -> Result<(), Error> {
        let (started, training_context, output, state) =
            (Instant::now(), self.training_context.clone(), self.output.clone(), self.state.clone());
        let (position, keep, best) =
            (state.position, self.recipe.keep.checkpoints, self.best.as_ref().map(|best| best.step));
        let begun = position.stage + usize::from(position.stage_steps > 0);
        let mut terms = terms::of_recipe(&self.recipe, training_context.method.seed, begun);
        terms.extend(terms::of_workshop(&training_context));
        let folders =
            [output.stage(&self.recipe.stages[position.stage].name), output.weights(&state.reference)];
        self.metrics.sync()?;
        blocking(move || {
            state.save(
                &shelf::path(output.folder(), position.steps),
                terms,
                &training_context,
                output.releases(position.steps),
            )?;
            shelf::prune(output.folder(), keep, best)?;
            for folder in folders.iter().filter(|_| with_weights) {
                weights::export(&training_context, &state.pupil.adapter, output.folder(), folder, None)?;
            }
            metrics::plot(output.folder())
        })
        .await?;
        self.training_context.events.send(TrainingEvent::Checkpointed { step: position.steps as u64 });
        self.journal.keep_newest_runs(self.training_context.kept_runs).await?;
        self.next_checkpoint = Instant::now() + CHECKPOINT_SPACING.max(20 * started.elapsed());
        Ok(())
    }

    pub(super) fn measure(&self) -> String {
        let score = self.recipe.score();
        let judge = self.training_context.graders.get(&Role::Judge).filter(|_| score == Score::Rubrics);
        let mut measure =
            vec![json!(score), json!(self.held_out()), json!(judge.map(|judge| judge.binding.model.name()))];
        if score != Score::Rubrics {
            measure.push(scoring::RULES_VERSION.into());
        }
        digest(measure.into())
    }

    /// Whether the last step has the best held-out score so far, and so now has a checkpoint.
    pub(super) async fn keep_if_best(&mut self) -> Result<bool, Error> {
        let position = self.state.position;
        let counts = position.stage_steps > 0 && self.metrics.last("eval_scored") >= Some(LEAST_SCORED);
        let Some(eval_score) = self.metrics.last("eval_score").filter(|_| counts) else { return Ok(false) };
        let measure = self.measure();
        if let Some(former) = self.best.take_if(|best| best.measure != measure) {
            let place = former.set_aside(self.output.folder())?;
            self.training_context.events.send(TrainingEvent::Warning(format!(
                "the evaluation has changed; the best by the old one is now in {}",
                place.display()
            )));
        } else if self.best.as_ref().is_some_and(|best| best.eval_score >= eval_score) {
            return Ok(false);
        }
        self.save(false).await?;
        let best = Best {
            step: position.steps,
            stage: self.recipe.stages[position.stage].name.clone(),
            eval_score,
            measure,
        };
        let (training_context, adapter, out) = (
            self.training_context.clone(),
            self.state.pupil.adapter.clone(),
            self.output.folder().to_owned(),
        );
        self.best = Some(
            blocking(move || {
                weights::export(&training_context, &adapter, &out, &out.join(BEST), Some(&best))
                    .map(|()| best)
            })
            .await?,
        );
        Ok(true)
    }

    pub(super) fn ending(self, eval_score: Option<f64>, is_finished: bool) -> TrainingResult {
        let Self { recipe, training_context, output, state, best, .. } = self;
        let weights = |folder, stage: usize, steps, eval_score| Weights {
            folder,
            steps,
            eval_score,
            pupils: training_context.pupils(&recipe.stages[stage]),
            fixed: stage.checked_sub(1).map(|earlier| output.stage(&recipe.stages[earlier].name)),
        };
        let of_best = |best: Best| {
            let stage = recipe.stages.iter().position(|stage| stage.name == best.stage)?;
            Some(weights(output.folder().join(BEST), stage, best.step, Some(best.eval_score)))
        };
        TrainingResult {
            last: weights(
                output.weights(&state.reference),
                state.position.stage,
                state.position.steps,
                eval_score,
            ),
            best: best.and_then(of_best),
            is_whole: state.reference.is_whole(),
            releases: output.releases(state.position.steps),
            is_finished,
        }
    }
}
