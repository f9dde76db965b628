//! What all the scopes of one run share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tokio::sync::SetOnce;

use super::step_store::Journalled;
use super::{RemoteScope, StepId, StepStore};
use crate::budget::Price;
use crate::endpoint::Endpoint;
use crate::events::{Notice, Sink};
use crate::journal::{Journal, JournalError, StepRecord};
use crate::model::{Model, Role};
use crate::{Failure, Stop, lock};

/// A role's model, and the way to it.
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
    /// `None` replays: nothing is called and nothing is written.
    pub models: Option<Models>,
    /// Runs on the same models and sources, whose finished steps this one need not repeat.
    pub reuse_from: Vec<String>,
    pub seed: u64,
    pub context_tokens: usize,
    pub notices: Sink<Notice>,
}

pub struct Run {
    pub(super) step_store: Arc<dyn StepStore>,
    pub(super) id: String,
    models: Option<Models>,
    pub(super) has_lenders: bool,
    /// On a worker.
    is_posted: bool,
    pub(super) seed: u64,
    pub(super) context_tokens: usize,
    pub(super) notices: Sink<Notice>,
    /// So that a new step costs no read.
    pub(super) recorded: Mutex<BTreeSet<StepId>>,
    pub(super) stop: SetOnce<Stop>,
    fatal: SetOnce<String>,
}

impl Run {
    pub async fn open(setup: RunSetup) -> Result<Arc<Self>, JournalError> {
        let RunSetup { journal, run_id, models, reuse_from, seed, context_tokens, notices } = setup;
        Ok(Arc::new(Self {
            recorded: Mutex::new(journal.step_keys(&run_id).await?.into_iter().collect()),
            id: run_id.clone(),
            is_posted: false,
            has_lenders: !reuse_from.is_empty(),
            step_store: Arc::new(Journalled { journal, run_id, reuse_from }),
            models,
            seed,
            context_tokens,
            notices,
            stop: SetOnce::new(),
            fatal: SetOnce::new(),
        }))
    }

    pub(super) fn posted(
        remote_scope: RemoteScope,
        step_store: Arc<dyn StepStore>,
        mut models: Models,
        notices: Sink<Notice>,
    ) -> Arc<Self> {
        let RemoteScope { run_id, seed, context_tokens, has_lenders, recorded, prices, .. } = remote_scope;
        models
            .iter_mut()
            .for_each(|(role, binding)| binding.price = prices.get(role).copied().unwrap_or_default());
        Arc::new(Self {
            recorded: Mutex::new(recorded),
            id: run_id,
            is_posted: true,
            has_lenders,
            step_store,
            models: Some(models),
            seed,
            context_tokens,
            notices,
            stop: SetOnce::new(),
            fatal: SetOnce::new(),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Cuts short the steps in flight and refuses new ones, except those that write the answer.
    pub fn wind_down(&self, reason: Stop) {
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

    /// A worker whose model is down gives its whole task up, since another worker's may not be.
    pub(super) fn abandonment(&self) -> Option<Failure> {
        let silence = self.bindings().find_map(|(_, binding)| binding.endpoint.silence());
        silence.filter(|_| self.is_posted).map(|reason| self.abort(reason))
    }

    pub(super) fn has(&self, step: &StepId) -> bool {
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

    /// Whether the run now has the step.
    pub(super) async fn borrow(&self, step: StepId) -> Result<bool, Failure> {
        let is_had =
            self.has(&step) || self.step_store.borrow(&step).await.map_err(|error| self.abort(error))?;
        if is_had {
            lock(&self.recorded).insert(step);
        }
        Ok(is_had)
    }
}
