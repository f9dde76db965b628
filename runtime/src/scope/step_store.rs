//! Where a run's steps are kept: in a journal, or with the coordinator that has the journal.

use async_trait::async_trait;

use crate::journal::{Journal, StepRecord};
use crate::model::Role;

/// A step's key, and the hash of its request.
pub type StepId = (String, String);

#[async_trait]
pub trait StepStore: Send + Sync {
    /// With the money that it cost.
    async fn outcome(&self, step: &StepId) -> Result<(String, u64), String>;

    /// Returns once the step is committed.
    async fn record(&self, step: StepRecord) -> Result<(), String>;

    /// Copies the step from a lender, if one has it.
    async fn borrow(&self, step: &StepId) -> Result<bool, String>;

    /// Sets aside every step so far. Only the journal's own process does that.
    async fn retire(&self) -> Result<(), String> {
        Ok(())
    }

    /// Waits until a rate limit that is kept elsewhere lets this role's model be called.
    async fn turn(&self, _role: Role) {}
}

pub(super) struct Journalled {
    pub journal: Journal,
    pub run_id: String,
    pub reuse_from: Vec<String>,
}

#[async_trait]
impl StepStore for Journalled {
    async fn outcome(&self, (key, hash): &StepId) -> Result<(String, u64), String> {
        self.journal.outcome(&self.run_id, key, hash).await.map_err(|error| error.to_string())
    }

    async fn record(&self, step: StepRecord) -> Result<(), String> {
        self.journal.record(step).await.map_err(|error| error.to_string())
    }

    async fn borrow(&self, (key, hash): &StepId) -> Result<bool, String> {
        self.journal
            .borrow(&self.run_id, key, hash, &self.reuse_from)
            .await
            .map_err(|error| error.to_string())
    }

    async fn retire(&self) -> Result<(), String> {
        self.journal.retire_steps(&self.run_id).await.map_err(|error| error.to_string())
    }
}
