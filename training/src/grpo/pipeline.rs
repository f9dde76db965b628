//! Asynchronous RL with bounded staleness: a stage's next steps are sampled while the Learner works.
//!
//! Step n is always sampled with the weights from `ahead` steps before it, and reads a question's rubrics
//! as the last step before it left them. So nothing depends on which task is faster.

use std::collections::VecDeque;
use std::sync::Arc;

use corrobora_eval::datasets::questions::Question;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{SampledStep, StepSampler};
use crate::Error;
use crate::checkpoint::TrainerState;
use crate::recipe::{RewardKind, Stage};
use crate::reward::rubrics::{self, RubricBuffer, RubricBuffers};
use crate::training_context::Runner;

/// Dropping the pipeline aborts the steps in flight.
#[derive(Default)]
pub(crate) struct Pipeline(VecDeque<InFlightStep>);

struct InFlightStep {
    rubrics: Arc<PendingRubrics>,
    task: AbortOnDropHandle<Result<SampledStep, Error>>,
}

/// The buffers that a step in flight will change.
struct PendingRubrics {
    keys: Vec<String>,
    buffers: SetOnce<RubricBuffers>,
}

/// The buffers as one step must see them.
pub(super) struct RubricView {
    committed: Arc<RubricBuffers>,
    /// The oldest step comes first.
    pending: Vec<Arc<PendingRubrics>>,
}

impl RubricView {
    pub async fn buffer(&self, question: &Question) -> RubricBuffer {
        let key = rubrics::buffer_key(question);
        for pending in self.pending.iter().rev().filter(|pending| pending.keys.contains(&key)) {
            if let Some(buffer) = pending.buffers.wait().await.get(&key) {
                return RubricBuffer::clone(buffer);
            }
        }
        rubrics::buffer_or_default(&self.committed, question)
    }
}

impl Pipeline {
    /// Starts each of the stage's first `steps` whose weights `state` already has. An SFT stage starts none.
    pub fn fill(
        &mut self,
        runner: &Runner,
        stage: &Stage,
        steps: usize,
        state: &TrainerState,
    ) -> Result<(), Error> {
        let Some(config) = &stage.grpo else { return Ok(()) };
        let done = state.position.stage_steps;
        for step in done + self.0.len()..steps.min(done + config.ahead + 1) {
            let age = (done + config.ahead - step).min(state.recent_weights.len());
            let weights = if age == 0 { &state.learner.adapter } else { &state.recent_weights[age - 1] };
            let pending = self.0.iter().map(|in_flight| in_flight.rubrics.clone()).collect();
            let sampler = StepSampler {
                runner: runner.clone(),
                stage: stage.clone(),
                config: config.clone(),
                step,
                earlier_steps: state.position.steps - done,
                version: state.position.steps - age,
                policy: runner.context.policy_with(weights)?,
                frozen: runner.context.policy_with(&state.reference)?,
                rubrics: RubricView { committed: state.buffers.clone(), pending },
            };
            let questions =
                if config.reward == RewardKind::Rubrics { sampler.question_indices(0) } else { vec![] };
            let keys = questions.iter().map(|&at| rubrics::buffer_key(&runner.context.train[at])).collect();
            let rubrics = Arc::new(PendingRubrics { keys, buffers: SetOnce::new() });
            let published = rubrics.clone();
            let sample = async move {
                let sampled = Box::pin(sampler.sample()).await?;
                let _set_only_here = published.buffers.set(sampled.buffers.clone());
                Ok(sampled)
            };
            let task = AbortOnDropHandle::new(tokio::spawn(sample.in_current_span()));
            self.0.push_back(InFlightStep { rubrics, task });
        }
        Ok(())
    }

    /// Waits for the oldest step in flight.
    pub async fn next(&mut self) -> Result<SampledStep, Error> {
        let oldest = self.0.pop_front().expect("the pipeline was filled");
        oldest.task.await.map_err(|error| Error::Failed(format!("sampling crashed: {error}")))?
    }
}
