//! The state that all the scopes of one run share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tokio::sync::SetOnce;

use super::step_store::JournalStepStore;
use super::{RemoteScope, StepId, StepStore};
use crate::budget::Price;
use crate::endpoint::Endpoint;
use crate::events::{Notice, Sink};
use crate::journal::{Journal, JournalError, StepRecord};
use crate::model::{Model, Role};
use crate::tokens::Contexts;
use crate::{Failure, Stop, lock};

/// A role's model, with its endpoint and price.
#[derive(Clone)]
pub struct ModelBinding {
    pub model: Arc<dyn Model>,
    pub endpoint: Arc<Endpoint>,
    pub price: Price,
}

pub type Models = BTreeMap<Role, ModelBinding>;

pub struct RunSetup {
    pub journal: Journal,
    pub run_id: String,
    /// With `None` the run is a replay, which calls nothing and writes nothing.
    pub models: Option<Models>,
    /// Runs with the same models and sources, whose finished steps this run may reuse.
    pub reuse_from: Vec<String>,
    pub seed: u64,
    pub contexts: Contexts,
    pub notices: Sink<Notice>,
}

pub struct Run {
    pub(super) step_store: Arc<dyn StepStore>,
    pub(super) id: String,
    models: Option<Models>,
    pub(super) reuses_steps: bool,
    is_on_worker: bool,
    pub(super) seed: u64,
    pub(super) contexts: Contexts,
    pub(super) notices: Sink<Notice>,
    /// The recorded steps are listed in memory, so that a new step needs no journal read.
    pub(super) recorded: Mutex<BTreeSet<StepId>>,
    pub(super) stop: SetOnce<Stop>,
    fatal: SetOnce<String>,
}

impl Run {
    pub async fn open(setup: RunSetup) -> Result<Arc<Self>, JournalError> {
        let RunSetup { journal, run_id, models, reuse_from, seed, contexts, notices } = setup;
        Ok(Arc::new(Self {
            recorded: Mutex::new(journal.step_keys(&run_id).await?.into_iter().collect()),
            id: run_id.clone(),
            is_on_worker: false,
            reuses_steps: !reuse_from.is_empty(),
            step_store: Arc::new(JournalStepStore { journal, run_id, reuse_from }),
            models,
            seed,
            contexts,
            notices,
            stop: SetOnce::new(),
            fatal: SetOnce::new(),
        }))
    }

    pub(super) fn on_worker(
        remote_scope: RemoteScope,
        step_store: Arc<dyn StepStore>,
        mut models: Models,
        notices: Sink<Notice>,
    ) -> Arc<Self> {
        let RemoteScope { run_id, seed, contexts, reuses_steps, recorded, prices, .. } = remote_scope;
        for (role, binding) in &mut models {
            binding.price = prices.get(role).copied().unwrap_or_default();
        }
        Arc::new(Self {
            recorded: Mutex::new(recorded),
            id: run_id,
            is_on_worker: true,
            reuses_steps,
            step_store,
            models: Some(models),
            seed,
            contexts,
            notices,
            stop: SetOnce::new(),
            fatal: SetOnce::new(),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Cancels the steps in flight and refuses new ones, except those that write the answer.
    pub fn request_stop(&self, reason: Stop) {
        let _ = self.stop.set(reason);
    }

    /// Resolves when any step meets a failure that no actor can work around.
    pub async fn aborted(&self) -> Failure {
        Failure::Fatal(self.fatal.wait().await.clone())
    }

    pub(super) fn abort(&self, reason: impl ToString) -> Failure {
        let reason = reason.to_string();
        let _ = self.fatal.set(reason.clone());
        Failure::Fatal(reason)
    }

    pub(super) fn is_replay(&self) -> bool {
        self.models.is_none()
    }

    pub(super) fn binding(&self, role: Role) -> Option<&ModelBinding> {
        self.models.as_ref()?.get(&role)
    }

    pub(super) fn bindings(&self) -> impl Iterator<Item = (Role, &ModelBinding)> {
        self.models.iter().flatten().map(|(&role, binding)| (role, binding))
    }

    /// A worker whose model is down aborts its whole task, because another worker's model may be up.
    pub(super) fn abort_if_worker_model_is_down(&self) -> Option<Failure> {
        let outage = self.bindings().find_map(|(_, binding)| binding.endpoint.outage());
        outage.filter(|_| self.is_on_worker).map(|reason| self.abort(reason))
    }

    pub(super) fn has_step(&self, step: &StepId) -> bool {
        lock(&self.recorded).contains(step)
    }

    pub(super) async fn outcome(&self, step: &StepId) -> Result<(String, u64), Failure> {
        self.step_store.outcome(step).await.map_err(|error| self.abort(error))
    }

    pub(super) async fn record(&self, step: StepRecord) -> Result<(), Failure> {
        let id = step.id();
        self.step_store.record(step).await.map_err(|error| self.abort(error))?;
        lock(&self.recorded).insert(id);
        Ok(())
    }

    /// Copies the step from another run if needed, and returns whether this run now has it.
    pub(super) async fn reuse_step(&self, step: StepId) -> Result<bool, Failure> {
        let is_recorded = self.has_step(&step)
            || self.step_store.reuse_step(&step).await.map_err(|error| self.abort(error))?;
        if is_recorded {
            lock(&self.recorded).insert(step);
        }
        Ok(is_recorded)
    }
}
