//! Takes a recipe through its stages, a step at a time.

mod keeping;
mod opening;
mod terms;

use std::sync::Arc;
use std::time::Instant;

use corrobora_eval::questions::Question;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::Model;
use tokio_util::sync::CancellationToken;

use crate::evaluation::Evaluation;
use crate::event::TrainingEvent;
use crate::learner::{Assignment, Learned, Learner};
use crate::objective::{Batch, Measures};
use crate::output::Output;
use crate::output::checkpoint::{Position, State};
use crate::output::metrics::{Metrics, Numbers};
use crate::output::weights::Best;
use crate::pipeline::Pipeline;
use crate::recipe::{Recipe, Sft, Stage};
use crate::rubrics::{Buffers, RubricStep};
use crate::teaching::Course;
use crate::training_context::TrainingContext;
use crate::{Error, batch_of, optimiser, teaching};
pub use keeping::{TrainingResult, Weights};
pub use terms::check;

/// So many steps in a row that are not finite end the training.
const MOST_SKIPPED: usize = 3;

/// `most_steps` caps the last stage. After a `stop` or a failure, what has been learned is saved.
pub async fn train(
    recipe: Recipe,
    training_context: TrainingContext,
    output: Output,
    most_steps: Option<usize>,
    stop: CancellationToken,
) -> Result<TrainingResult, Error> {
    let mut trainer = Trainer::open(Arc::new(recipe), Arc::new(training_context), output, stop).await?;
    let ended = trainer.stages(most_steps).await;
    let saved = match ended {
        Ok(Some(())) => Ok(()),
        Err(_) if trainer.state.position.steps == 0 => Ok(()),
        _ => trainer.save(true).await,
    };
    let is_finished = ended?.is_some();
    saved?;
    let mut eval_score = trainer.metrics.last("eval_score");
    if is_finished && trainer.state.position.steps == 0 {
        let recipe = trainer.recipe.clone();
        eval_score = trainer.evaluate(&recipe.stages[0]).await?.map(|scores| scores["eval_score"]);
    }
    Ok(trainer.ending(eval_score, is_finished))
}

struct Trainer {
    recipe: Arc<Recipe>,
    training_context: Arc<TrainingContext>,
    output: Output,
    journal: Journal,
    metrics: Metrics,
    learner: Learner,
    state: State,
    best: Option<Best>,
    next_checkpoint: Instant,
    stop: CancellationToken,
}

struct Step {
    state: State,
    numbers: Numbers,
    rubrics: Vec<RubricStep>,
    is_skipped: bool,
}

/// Methods that give `None` were stopped. Only work that leaves no trace in the state is cut short.
impl Trainer {
    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        self.stop.run_until_cancelled(work).await.transpose()
    }

    /// A stage that has begun keeps the lessons that it began with.
    async fn course(&self, stage: &Stage, sft: &Sft) -> Result<Course, Error> {
        if self.state.position.stage_steps == 0 || !self.output.lessons(&stage.name).exists() {
            teaching::gather(
                &self.training_context,
                &self.output,
                &stage.name,
                sft,
                &self.state,
                self.recipe.examples,
            )
            .await?;
        }
        teaching::course(&self.training_context, &self.output, &stage.name, sft).await
    }

    async fn stages(&mut self, most_steps: Option<usize>) -> Result<Option<()>, Error> {
        let Some(()) = self.unless_stopped(self.try_out()).await? else { return Ok(None) };
        let recipe = self.recipe.clone();
        for (index, stage) in recipe.stages.iter().enumerate().skip(self.state.position.stage) {
            let cap = most_steps.filter(|_| index + 1 == recipe.stages.len());
            if index > self.state.position.stage {
                if cap == Some(0) {
                    break;
                }
                let position = Position { stage: index, stage_steps: 0, ..self.state.position };
                self.state =
                    State::starting(self.state.pupil.adapter.clone(), position, self.state.buffers.clone());
            }
            let steps = stage.steps.get().min(cap.unwrap_or(usize::MAX));
            let Some(()) = self.stage(stage, steps).await? else { return Ok(None) };
            self.save(true).await?;
        }
        Ok(Some(()))
    }

    async fn stage(&mut self, stage: &Stage, steps: usize) -> Result<Option<()>, Error> {
        // The last step may have been stopped in its evaluation, or the stage may now end with it.
        if self.is_evaluated(steps) && self.metrics.last("eval_score").is_none() {
            let Some(scores) = self.evaluate(stage).await? else { return Ok(None) };
            self.metrics.complete(&scores)?;
        }
        // It may also have been killed before its weights were kept. Its score is under the best's measure.
        if self.best.as_ref().is_none_or(|best| best.measure == self.measure()) {
            self.keep_if_best().await?;
        }

        let (mut course, mut pipeline, mut skipped) = (Vec::new(), Pipeline::default(), 0);
        if let Some(sft) = stage.sft.as_ref().filter(|_| self.state.position.stage_steps < steps) {
            let Some(gathered) = self.unless_stopped(self.course(stage, sft)).await? else { return Ok(None) };
            course = gathered;
        }
        pipeline.fill(&self.training_context, &self.journal, stage, steps, &self.state)?;
        while self.state.position.stage_steps < steps {
            let Some(step) = self.unless_stopped(self.step(stage, &course, &mut pipeline)).await? else {
                return Ok(None);
            };
            let Step { state, mut numbers, rubrics, is_skipped } = step;
            pipeline.fill(&self.training_context, &self.journal, stage, steps, &state)?;
            self.state = state;
            self.training_context.sources.tolerate_refusals();
            // The step has its row whatever comes of the evaluation.
            let scores =
                if self.is_evaluated(steps) { self.evaluate(stage).await } else { Ok(Some(Numbers::new())) };
            numbers.extend(scores.iter().flatten().flatten());
            self.metrics.add(&stage.name, &numbers, &rubrics)?;
            let Position { stage_steps, steps: all_steps, .. } = self.state.position;
            let numbers = numbers.into_iter().map(|(name, number)| (name.to_owned(), number)).collect();
            self.training_context.events.send(TrainingEvent::Trained {
                stage: stage.name.clone(),
                step: stage_steps as u64,
                steps: steps as u64,
                metrics: numbers,
            });
            let Some(_) = scores? else { return Ok(None) };

            skipped = if is_skipped { skipped + 1 } else { 0 };
            if is_skipped {
                self.training_context.events.send(TrainingEvent::Warning(format!(
                    "step {all_steps} was skipped: its loss or gradient is not finite"
                )));
            }
            if skipped == MOST_SKIPPED {
                return Err(Error::Failed(format!(
                    "the loss of stage `{}` was not finite {MOST_SKIPPED} steps in a row; lower its learning_rate and resume",
                    stage.name
                )));
            }
            if !self.keep_if_best().await? && stage_steps < steps && self.is_checkpoint_due() {
                self.save(false).await?;
            }
        }
        Ok(Some(()))
    }

    /// Whether the step that was made last is one to evaluate.
    fn is_evaluated(&self, steps: usize) -> bool {
        let done = self.state.position.stage_steps;
        done > 0 && (done >= steps || self.recipe.eval.every.is_some_and(|every| done % every == 0))
    }

    async fn step(&self, stage: &Stage, course: &Course, pipeline: &mut Pipeline) -> Result<Step, Error> {
        let (started, mut state) = (Instant::now(), self.state.clone());
        let (step, mut numbers, mut rubrics) = (state.position.stage_steps, Numbers::new(), Vec::new());
        let mut lag = 0;
        let batches = if let Some(settings) = &stage.grpo {
            let sampled = pipeline.next().await?;
            (numbers, rubrics, lag) = (sampled.metrics, sampled.rubrics, sampled.lag);
            numbers.insert("seconds_waiting", started.elapsed().as_secs_f64());
            numbers.insert("seconds_paused", self.training_context.pauses.take_time().as_secs_f64());
            state.remember(sampled.buffers);
            state.earlier.insert(0, state.pupil.adapter.clone());
            state.earlier.truncate(settings.ahead);
            let batch = |episodes| Batch::Episodes {
                episodes,
                reference: state.reference.clone(),
                settings: settings.clone(),
            };
            sampled.episodes.into_iter().map(batch).collect()
        } else {
            let size = stage.sft.as_ref().map_or(0, |sft| sft.batch);
            let chosen = batch_of(step, size, course.len(), self.training_context.method.seed, &stage.name);
            vec![Batch::Lessons(chosen.into_iter().map(|at| course[at].clone()).collect())]
        };
        let (learning, assignment) = (
            Instant::now(),
            Assignment { pupil: state.pupil.clone(), batches, stage: stage.clone(), step, lag },
        );
        let Learned {
            pupil,
            measures: Measures { loss, kl, clipped, mismatch, tokens },
            gradient_norm,
            is_skipped,
        } = self.learner.learn(assignment).await?;

        (state.pupil, state.position.stage_steps, state.position.steps) =
            (pupil, step + 1, state.position.steps + 1);
        numbers.extend([
            ("step", state.position.steps as f64),
            ("loss", loss),
            ("grad_norm", gradient_norm),
            ("learning_rate", optimiser::learning_rate(stage, step).into()),
            ("tokens", tokens as f64),
            ("seconds", started.elapsed().as_secs_f64()),
        ]);
        numbers.extend(is_skipped.then_some(("skipped", 1.0)));
        if stage.grpo.is_some() {
            let seconds = learning.elapsed().as_secs_f64();
            numbers.extend([
                ("kl", kl),
                ("clipped", clipped),
                ("mismatch", mismatch),
                ("seconds_learning", seconds),
            ]);
        }
        Ok(Step { state, numbers, rubrics, is_skipped })
    }

    async fn evaluate(&mut self, stage: &Stage) -> Result<Option<Numbers>, Error> {
        let (started, training_context, State { pupil, reference, buffers, .. }) =
            (Instant::now(), &*self.training_context, &self.state);
        let (new, old) = (
            Arc::new(training_context.version(&pupil.adapter)?),
            Arc::new(training_context.version(reference)?),
        );
        let pupils = training_context.pupils(stage);
        let models = training_context
            .cast(|role| if pupils.contains(&role) { new.clone() as Arc<dyn Model> } else { old.clone() });
        let evaluation = Evaluation {
            training_context,
            journal: &self.journal,
            models,
            questions: self.held_out(),
            score: self.recipe.score(),
            buffers,
        };
        let Some((mut scores, grounded)) = self.unless_stopped(evaluation.run()).await? else {
            return Ok(None);
        };
        self.state.remember(grounded);
        scores.insert("seconds_evaluating", started.elapsed().as_secs_f64());
        Ok(Some(scores))
    }

    fn held_out(&self) -> &[Question] {
        let all = &self.training_context.eval;
        &all[..self.recipe.eval.limit.map_or(all.len(), |limit| all.len().min(limit.get()))]
    }
}

impl State {
    fn remember(&mut self, changed: Buffers) {
        if !changed.is_empty() {
            Arc::make_mut(&mut self.buffers).extend(changed);
        }
    }
}
