//! Samples one group of rollouts, in the same way in this process and on a worker.

use std::sync::Arc;

use corrobora_agents::rollout::Attempt;
use corrobora_agents::task_context::TaskContext;
use corrobora_policy::{Policy, Sample};
use corrobora_runtime::Failure;
use corrobora_runtime::model::{Model, Role};
use serde::{Deserialize, Serialize};

use super::models::{CachedModel, RecordingModel};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GroupConfig {
    pub rollouts: usize,
    pub temperature: f32,
    pub trained_roles: Vec<Role>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct GroupRollouts {
    pub attempts: Vec<Attempt>,
    /// The indices are the trained role, the rollout and the call.
    pub calls: Vec<Vec<Vec<Sample>>>,
    /// How many steps went into the weights that sampled them.
    pub version: usize,
}

pub(super) struct GroupSampler {
    config: GroupConfig,
    version: usize,
    recorders: Vec<Arc<RecordingModel>>,
    frozen: Arc<CachedModel>,
}

impl GroupSampler {
    pub fn new(config: GroupConfig, version: usize, policy: &Policy, frozen: &Policy) -> Self {
        let recorder = |_| Arc::new(RecordingModel::new(policy.clone(), config.temperature));
        let recorders = config.trained_roles.iter().map(recorder).collect();
        Self { config, version, recorders, frozen: Arc::new(CachedModel::new(frozen.clone())) }
    }

    /// `role` must be one that the policy plays.
    pub fn model_for(&self, role: Role) -> Arc<dyn Model> {
        match self.config.trained_roles.iter().position(|&trained| trained == role) {
            Some(at) => self.recorders[at].clone(),
            None => self.frozen.clone(),
        }
    }

    pub async fn roll_out(&self, task: &TaskContext) -> Result<GroupRollouts, Failure> {
        Ok(self.attach_calls(Box::pin(task.roll_out(self.config.rollouts)).await?))
    }

    pub fn attach_calls(&self, attempts: Vec<Attempt>) -> GroupRollouts {
        let calls =
            self.recorders.iter().map(|it| (1..=attempts.len()).map(|number| it.take(number)).collect());
        GroupRollouts { calls: calls.collect(), attempts, version: self.version }
    }
}
