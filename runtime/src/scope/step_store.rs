//! Stores a run's steps, in a local journal or through the coordinator that owns the journal.

use async_trait::async_trait;

use crate::journal::{Journal, StepId, StepRecord};
use crate::model::Role;

#[async_trait]
pub trait StepStore: Send + Sync {
    /// Returns the step's outcome and its cost in nanos.
    async fn outcome(&self, step: &StepId) -> Result<(String, u64), String>;

    /// Returns once the step is committed.
    async fn record(&self, step: StepRecord) -> Result<(), String>;

    /// Copies the step from a run that this one reuses, and returns whether any had it.
    async fn reuse_step(&self, step: &StepId) -> Result<bool, String>;

    /// Retires every step so far. Only the process that owns the journal does this.
    async fn retire(&self) -> Result<(), String> {
        Ok(())
    }

    /// Waits until the coordinator's rate limit allows a call to this role's model.
    async fn wait_for_rate_limit(&self, _role: Role) {}
}

pub(super) struct JournalStepStore {
    pub journal: Journal,
    pub run_id: String,
    pub reuse_from: Vec<String>,
}

#[async_trait]
impl StepStore for JournalStepStore {
    async fn outcome(&self, step: &StepId) -> Result<(String, u64), String> {
        self.journal.outcome(&self.run_id, step).await.map_err(|error| error.to_string())
    }

    async fn record(&self, step: StepRecord) -> Result<(), String> {
        self.journal.record(step).await.map_err(|error| error.to_string())
    }

    async fn reuse_step(&self, step: &StepId) -> Result<bool, String> {
        self.journal.reuse_step(&self.run_id, step, &self.reuse_from).await.map_err(|error| error.to_string())
    }

    async fn retire(&self) -> Result<(), String> {
        self.journal.retire_steps(&self.run_id).await.map_err(|error| error.to_string())
    }
}
