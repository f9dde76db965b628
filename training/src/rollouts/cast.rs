//! One group's rollouts with their samples, made alike in this process and on a worker.

use std::sync::Arc;

use corrobora_agents::rollout::Attempt;
use corrobora_agents::task_context::TaskContext;
use corrobora_policy::{Policy, Sample};
use corrobora_runtime::Failure;
use corrobora_runtime::model::{Model, Role};
use serde::{Deserialize, Serialize};

use super::models::{Memo, Recorder};

/// How a group is sampled.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Direction {
    pub rollouts: usize,
    pub temperature: f32,
    /// The roles that train.
    pub pupils: Vec<Role>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RolledOut {
    pub attempts: Vec<Attempt>,
    /// For each role that trains, and each rollout, its calls.
    pub calls: Vec<Vec<Vec<Sample>>>,
    /// How many steps went into the weights that made them.
    pub version: usize,
}

pub(super) struct Cast {
    direction: Direction,
    version: usize,
    recorders: Vec<Arc<Recorder>>,
    fixed: Arc<Memo>,
}

impl Cast {
    pub fn new(direction: Direction, version: usize, pupil: &Policy, fixed: &Policy) -> Self {
        let recorder = |_| Arc::new(Recorder::new(pupil.clone(), direction.temperature));
        let recorders = direction.pupils.iter().map(recorder).collect();
        Self { direction, version, recorders, fixed: Arc::new(Memo::new(fixed.clone())) }
    }

    /// For a role that the policy plays.
    pub fn model_of(&self, role: Role) -> Arc<dyn Model> {
        match self.direction.pupils.iter().position(|&pupil| pupil == role) {
            Some(at) => self.recorders[at].clone(),
            None => self.fixed.clone(),
        }
    }

    pub async fn roll_out(&self, task_context: &TaskContext) -> Result<RolledOut, Failure> {
        Ok(self.with_calls(Box::pin(task_context.roll_out(self.direction.rollouts)).await?))
    }

    pub fn with_calls(&self, attempts: Vec<Attempt>) -> RolledOut {
        let calls_of =
            |recorder: &Arc<Recorder>| (1..=attempts.len()).map(|number| recorder.take(number)).collect();
        RolledOut { calls: self.recorders.iter().map(calls_of).collect(), attempts, version: self.version }
    }
}
