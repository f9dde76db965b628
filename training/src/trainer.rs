//! Runs a recipe's stages in order. In each step the trainer:
//!
//! 1. takes a batch from the SFT dataset or from the GRPO pipeline;
//! 2. has the Learner update the weights;
//! 3. evaluates, if that is due, and records the step's metrics;
//! 4. saves a checkpoint, if one is due or the score is the best so far.

mod init;
mod resume;
mod save;

use std::sync::Arc;
use std::time::Instant;

use corrobora_eval::datasets::questions::Question;
use corrobora_runtime::model::Model;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span, instrument};

use crate::batch::Batch;
use crate::checkpoint::weights::Best;
use crate::checkpoint::{Position, TrainerState};
use crate::evaluation::Evaluation;
use crate::grpo::pipeline::Pipeline;
use crate::learner::{self, UpdateRequest};
use crate::metrics::{MetricsWriter, Scalars};
use crate::output::Output;
use crate::recipe::{Recipe, Sft, Stage};
use crate::reward::rubrics::RubricStep;
use crate::sft::{self, SftDataset};
use crate::training_context::{Runner, TrainingContext};
use crate::{Error, TrainingEvent, batch_indices, optimiser};
pub use resume::check;
pub use save::{TrainingResult, Weights};

/// Training fails once this many steps in a row are not finite.
const MAX_SKIPPED_STEPS: usize = 3;

/// `max_steps` caps the last stage. After a `stop` or a failure, what has been learned is saved.
pub async fn train(
    recipe: Recipe,
    context: TrainingContext,
    output: Output,
    max_steps: Option<usize>,
    stop: CancellationToken,
) -> Result<TrainingResult, Error> {
    let recipe = Arc::new(recipe);
    let mut trainer = Trainer::open(recipe.clone(), Arc::new(context), output, stop).await?;
    let ended = trainer.run_stages(max_steps).await;
    let saved = match ended {
        Ok(()) => Ok(()),
        Err(Halt::Failed(_)) if trainer.state.position.steps == 0 => Ok(()),
        Err(_) => trainer.save_checkpoint_and_weights().await,
    };
    let is_finished = Halt::none_if_stopped(ended)?.is_some();
    saved?;
    let mut eval_score = trainer.metrics.last("eval_score");
    if is_finished && trainer.state.position.steps == 0 {
        let scores = Halt::none_if_stopped(trainer.evaluate(&recipe.stages[0]).await)?;
        eval_score = scores.map(|scores| scores["eval_score"]);
    }
    Ok(trainer.into_result(eval_score, is_finished))
}

/// The reason that training ends early.
enum Halt {
    Stopped,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    fn none_if_stopped<T>(result: Result<T, Self>) -> Result<Option<T>, Error> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Self::Stopped) => Ok(None),
            Err(Self::Failed(error)) => Err(error),
        }
    }
}

struct Trainer {
    recipe: Arc<Recipe>,
    runner: Runner,
    output: Output,
    metrics: MetricsWriter,
    state: TrainerState,
    best: Option<Best>,
    next_checkpoint: Instant,
    stop: CancellationToken,
}

struct StepResult {
    state: TrainerState,
    scalars: Scalars,
    rubrics: Vec<RubricStep>,
    is_skipped: bool,
}

impl Trainer {
    /// A stop drops `work`, so it must leave no trace in the trainer's state.
    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Halt> {
        Ok(self.stop.run_until_cancelled(work).await.ok_or(Halt::Stopped)??)
    }

    async fn run_stages(&mut self, max_steps: Option<usize>) -> Result<(), Halt> {
        self.unless_stopped(self.preflight()).await?;
        let recipe = self.recipe.clone();
        for (index, stage) in recipe.stages.iter().enumerate().skip(self.state.position.stage) {
            let cap = max_steps.filter(|_| index + 1 == recipe.stages.len());
            if index > self.state.position.stage {
                if cap == Some(0) {
                    break;
                }
                let TrainerState { position, learner, buffers, .. } = &self.state;
                let position = Position { stage: index, stage_steps: 0, ..*position };
                self.state = TrainerState::at_stage_start(learner.adapter.clone(), position, buffers.clone());
            }
            let steps = stage.steps.get().min(cap.unwrap_or(usize::MAX));
            let span = info_span!("stage", stage = stage.name);
            Box::pin(self.run_stage(stage, steps)).instrument(span).await?;
            self.save_checkpoint_and_weights().await?;
        }
        Ok(())
    }

    async fn run_stage(&mut self, stage: &Stage, steps: usize) -> Result<(), Halt> {
        // The last step may have been stopped in its evaluation, or the stage may now end with it.
        if self.is_evaluation_due(steps) && self.metrics.last("eval_score").is_none() {
            let scores = self.evaluate(stage).await?;
            self.metrics.extend_last_row(&scores)?;
        }
        // The process may also have been killed before that step's weights were kept as the best.
        // Its stored score belongs to the best's evaluation, so it counts only if that has not changed.
        if self.best.as_ref().is_none_or(|best| best.eval_digest == self.eval_digest()) {
            self.save_if_best().await?;
        }

        let mut dataset = SftDataset::new();
        if let Some(config) = stage.sft.as_ref().filter(|_| self.state.position.stage_steps < steps) {
            dataset = self.unless_stopped(self.sft_dataset(stage, config)).await?;
        }
        let context = self.runner.context.clone();
        let mut skipped_in_a_row = 0;
        let mut pipeline = Pipeline::default();
        pipeline.fill(&self.runner, stage, steps, &self.state)?;
        while self.state.position.stage_steps < steps {
            let StepResult { state, mut scalars, rubrics, is_skipped } =
                self.unless_stopped(self.step(stage, &dataset, &mut pipeline)).await?;
            pipeline.fill(&self.runner, stage, steps, &state)?;
            let position = state.position;
            self.state = state;
            context.sources.tolerate_fatal_errors();
            // The step gets its row even if the evaluation fails or is stopped.
            let scores =
                if self.is_evaluation_due(steps) { self.evaluate(stage).await } else { Ok(Scalars::new()) };
            scalars.extend(scores.iter().flatten());
            self.metrics.add_row(&stage.name, &scalars, &rubrics)?;
            context.events.send(TrainingEvent::Trained {
                stage: stage.name.clone(),
                step: position.stage_steps as u64,
                steps: steps as u64,
                metrics: scalars.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            });
            scores?;

            skipped_in_a_row = if is_skipped { skipped_in_a_row + 1 } else { 0 };
            if is_skipped {
                let step = position.steps;
                context.warn(format!("step {step} was skipped: its loss or gradient is not finite"));
            }
            if skipped_in_a_row == MAX_SKIPPED_STEPS {
                return Err(Halt::Failed(Error::Failed(format!(
                    "the loss of stage `{}` was not finite {MAX_SKIPPED_STEPS} steps in a row; lower its learning_rate and resume",
                    stage.name
                ))));
            }
            if !self.save_if_best().await? && position.stage_steps < steps && self.is_checkpoint_due() {
                self.save(Vec::new()).await?;
            }
        }
        Ok(())
    }

    /// A stage that has begun keeps the examples that it began with.
    async fn sft_dataset(&self, stage: &Stage, config: &Sft) -> Result<SftDataset, Error> {
        let context = &self.runner.context;
        let file = self.output.sft_examples_file(&stage.name);
        if self.state.position.stage_steps == 0 || !file.exists() {
            let examples = sft::collect_examples(context, self.output.folder(), config, &self.state).await?;
            sft::write_examples(context, &file, &stage.name, examples, self.recipe.examples)?;
        }
        sft::load_dataset(context, &file, &stage.name, config).await
    }

    fn is_evaluation_due(&self, stage_length: usize) -> bool {
        let done = self.state.position.stage_steps;
        done > 0 && (done >= stage_length || self.recipe.eval.every.is_some_and(|every| done % every == 0))
    }

    #[instrument(skip_all, fields(step = self.state.position.steps + 1))]
    async fn step(
        &self,
        stage: &Stage,
        dataset: &SftDataset,
        pipeline: &mut Pipeline,
    ) -> Result<StepResult, Error> {
        let started = Instant::now();
        let context = &self.runner.context;
        let mut state = self.state.clone();
        let step = state.position.stage_steps;
        let (batches, mut scalars, rubrics, lag) = if let Some(config) = &stage.grpo {
            let mut sampled = pipeline.next().await?;
            sampled.metrics.insert("seconds_waiting", started.elapsed().as_secs_f64());
            sampled.metrics.insert("seconds_paused", context.pauses.take_time().as_secs_f64());
            state.update_buffers(sampled.buffers);
            state.recent_weights.insert(0, state.learner.adapter.clone());
            state.recent_weights.truncate(config.ahead);
            let reference = &state.reference;
            let batch =
                |episodes| Batch::Grpo { episodes, reference: reference.clone(), config: config.clone() };
            (sampled.episodes.into_iter().map(batch).collect(), sampled.metrics, sampled.rubrics, sampled.lag)
        } else {
            let size = stage.sft.as_ref().map_or(0, |sft| sft.batch);
            let indices = batch_indices(step, size, dataset.len(), context.method.seed, &stage.name);
            let batch = Batch::Sft(indices.into_iter().map(|at| dataset[at].clone()).collect());
            (vec![batch], Scalars::new(), Vec::new(), 0)
        };
        let update_started = Instant::now();
        let request =
            UpdateRequest { state: state.learner.clone(), batches, stage: stage.clone(), step, lag };
        let update = learner::supervised_update(&self.runner, request).await?;

        state.learner = update.state;
        state.position.stage_steps += 1;
        state.position.steps += 1;
        scalars.extend([
            ("step", state.position.steps as f64),
            ("loss", update.metrics.loss),
            ("grad_norm", update.grad_norm),
            ("learning_rate", optimiser::learning_rate(stage, step).into()),
            ("tokens", update.metrics.tokens as f64),
            ("seconds", started.elapsed().as_secs_f64()),
        ]);
        scalars.extend(update.is_skipped.then_some(("skipped", 1.0)));
        if stage.grpo.is_some() {
            scalars.insert("kl", update.metrics.kl);
            scalars.insert("clipped", update.metrics.clip_fraction);
            scalars.insert("mismatch", update.metrics.mismatch);
            scalars.insert("seconds_learning", update_started.elapsed().as_secs_f64());
        }
        Ok(StepResult { state, scalars, rubrics, is_skipped: update.is_skipped })
    }

    async fn evaluate(&mut self, stage: &Stage) -> Result<Scalars, Halt> {
        let started = Instant::now();
        let context = &self.runner.context;
        let trained: Arc<dyn Model> = Arc::new(context.policy_with(&self.state.learner.adapter)?);
        let frozen: Arc<dyn Model> = Arc::new(context.policy_with(&self.state.reference)?);
        let roles = context.trained_roles(stage);
        let model_for = |role| if roles.contains(&role) { trained.clone() } else { frozen.clone() };
        let evaluation = Evaluation {
            runner: &self.runner,
            models: context.bind_policy(model_for),
            questions: self.eval_questions(),
            metric: self.recipe.eval_metric(),
            buffers: &self.state.buffers,
        };
        let span = info_span!("evaluation", step = self.state.position.steps);
        let (mut scores, new_buffers) = self.unless_stopped(evaluation.run().instrument(span)).await?;
        self.state.update_buffers(new_buffers);
        scores.insert("seconds_evaluating", started.elapsed().as_secs_f64());
        Ok(scores)
    }

    fn eval_questions(&self) -> &[Question] {
        let all = &self.runner.context.eval;
        &all[..self.recipe.eval.limit.map_or(all.len(), |limit| all.len().min(limit.get()))]
    }
}
