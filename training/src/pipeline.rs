//! Keeps a GRPO stage's next steps sampling while the Learner works.
//!
//! Step n is always sampled with the weights from `ahead` steps before it, and reads a question's rubrics
//! as the last step before it left them. So nothing depends on which task is faster.

use std::collections::VecDeque;
use std::sync::Arc;

use corrobora_eval::questions::Question;
use corrobora_runtime::journal::Journal;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::output::checkpoint::State;
use crate::recipe::{Grading, Stage};
use crate::rollouts::{Sampled, Sampling};
use crate::rubrics::{self, Buffer, Buffers};
use crate::training_context::TrainingContext;

/// Dropping it ends the steps in flight.
#[derive(Default)]
pub(crate) struct Pipeline(VecDeque<Flight>);

struct Flight {
    promise: Arc<Promise>,
    task: AbortOnDropHandle<Result<Sampled, Error>>,
}

/// The buffers that a step in flight will change.
struct Promise {
    keys: Vec<String>,
    buffers: SetOnce<Buffers>,
}

/// The buffers as one step is to find them.
pub(crate) struct Ledger {
    settled: Arc<Buffers>,
    /// Oldest first.
    promised: Vec<Arc<Promise>>,
}

impl Ledger {
    pub async fn buffer(&self, question: &Question) -> Buffer {
        let key = rubrics::key(question);
        for promise in self.promised.iter().rev().filter(|promise| promise.keys.contains(&key)) {
            if let Some(buffer) = promise.buffers.wait().await.get(&key) {
                return Buffer::clone(buffer);
            }
        }
        self.settled.get(&key).map(|buffer| Buffer::clone(buffer)).unwrap_or_default()
    }
}

impl Pipeline {
    /// Starts each step that `state` allows, of the stage's first `steps`. An SFT stage has none.
    pub fn fill(
        &mut self,
        training_context: &Arc<TrainingContext>,
        journal: &Journal,
        stage: &Stage,
        steps: usize,
        state: &State,
    ) -> Result<(), Error> {
        let (Some(settings), done) = (&stage.grpo, state.position.stage_steps) else { return Ok(()) };
        for step in done + self.0.len()..steps.min(done + settings.ahead + 1) {
            let age = (done + settings.ahead - step).min(state.earlier.len());
            let weights = age.checked_sub(1).map_or(&state.pupil.adapter, |at| &state.earlier[at]);
            let promised = self.0.iter().map(|flight| flight.promise.clone()).collect();
            let sampling = Sampling {
                training_context: training_context.clone(),
                journal: journal.clone(),
                stage: stage.clone(),
                settings: settings.clone(),
                step,
                earlier_steps: state.position.steps - done,
                version: state.position.steps - age,
                pupil: training_context.version(weights)?,
                fixed: training_context.version(&state.reference)?,
                ledger: Ledger { settled: state.buffers.clone(), promised },
            };
            let questions = sampling.questions(0).into_iter().filter(|_| settings.reward == Grading::Rubrics);
            let keys = questions.map(|at| rubrics::key(&training_context.train[at])).collect();
            let promise = Arc::new(Promise { keys, buffers: SetOnce::new() });
            let kept = promise.clone();
            let task = tokio::spawn(async move {
                let sampled = Box::pin(sampling.sample()).await?;
                let _set_only_here = kept.buffers.set(sampled.buffers.clone());
                Ok(sampled)
            });
            self.0.push_back(Flight { promise, task: AbortOnDropHandle::new(task) });
        }
        Ok(())
    }

    /// The oldest step in flight.
    pub async fn next(&mut self) -> Result<Sampled, Error> {
        let flight = self.0.pop_front().expect("it was filled");
        flight.task.await.map_err(|error| Error::Failed(format!("sampling crashed: {error}")))?
    }
}
