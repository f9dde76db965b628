//! A place in a run that a worker takes over, as each end sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Diagnostics, Models, Run, Scope, StepId, StepStore};
use crate::budget::{Cost, Price};
use crate::events::{Notice, Sink};
use crate::journal::{StepKind, StepRecord};
use crate::model::Role;
use crate::{Failure, Stop, lock};

/// All that a worker needs of a scope. Prices and the allowance are the coordinator's, so budgets hold.
#[derive(Serialize, Deserialize)]
pub struct RemoteScope {
    pub run_id: String,
    pub key: String,
    /// The roles whose models have a rate limit.
    pub paced: BTreeSet<Role>,
    pub(super) seed: u64,
    pub(super) context_tokens: usize,
    pub(super) has_lenders: bool,
    /// The steps that stand at this place and below.
    pub(super) recorded: BTreeSet<StepId>,
    pub(super) prices: BTreeMap<Role, Price>,
    allowance: Cost,
}

/// What came of it.
#[derive(Serialize, Deserialize)]
pub struct TaskResult {
    pub result: Result<Value, Failure>,
    spent: Cost,
    notes: Diagnostics,
}

/// The worker's end.
impl Scope {
    pub fn posted(
        remote_scope: RemoteScope,
        step_store: Arc<dyn StepStore>,
        models: Models,
        notices: Sink<Notice>,
    ) -> Self {
        let (key, allowance) = (remote_scope.key.clone(), remote_scope.allowance);
        Self { key, ..Self::root(Run::posted(remote_scope, step_store, models, notices), allowance) }
    }

    pub fn report(&self, result: Result<impl Serialize, Failure>) -> TaskResult {
        let result = result.map(|value| serde_json::json!(value));
        TaskResult { result, spent: self.spent(), notes: self.diagnostics() }
    }
}

/// The coordinator's end.
impl Scope {
    pub fn remote_scope(&self) -> RemoteScope {
        let run = &self.run;
        let recorded = lock(&run.recorded);
        let near = recorded.range((self.key.clone(), String::new())..);
        let near = near.take_while(|(key, _)| key.starts_with(&self.key));
        RemoteScope {
            run_id: run.id.clone(),
            key: self.key.clone(),
            paced: run
                .bindings()
                .filter(|(_, binding)| binding.endpoint.has_rate())
                .map(|(role, _)| role)
                .collect(),
            seed: run.seed,
            context_tokens: run.context_tokens,
            has_lenders: run.has_lenders,
            recorded: near.filter(|(key, _)| self.holds(key)).cloned().collect(),
            prices: run.bindings().map(|(role, binding)| (role, binding.price)).collect(),
            allowance: self.remaining(),
        }
    }

    fn holds(&self, key: &str) -> bool {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with(['/', '#']);
        self.key.is_empty() || key.strip_prefix(&self.key).is_some_and(is_below)
    }

    pub async fn outcome_of(&self, step: &StepId) -> Result<(String, u64), Failure> {
        self.run.outcome(step).await
    }

    pub async fn lend(&self, step: &StepId) -> Result<bool, Failure> {
        self.run.borrow(step.clone()).await
    }

    /// Journals a worker's step and gives its cost, or `None` if it had been sent before. Calls must not overlap.
    pub async fn accept(&self, step: StepRecord) -> Result<Option<Cost>, Failure> {
        if !self.holds(&step.key) {
            return Err(self.run.abort(format!("the worker at {} sent step {}", self.key, step.key)));
        }
        if self.run.has(&step.id()) && self.run.outcome(&step.id()).await?.0 == step.outcome {
            return Ok(None);
        }
        let cost = Cost {
            tokens: step.prompt_tokens.saturating_add(step.completion_tokens),
            nanos: step.nanos,
            tool_calls: u64::from(step.kind == StepKind::Tool),
        };
        self.run.record(StepRecord { run_id: self.run.id.clone(), ..step }).await?;
        self.pulse.progress();
        Ok(Some(cost))
    }

    /// The run's steps so far no longer stand. They stay in the journal, since they were paid for.
    pub async fn start_afresh(&self) -> Result<(), Failure> {
        self.run.step_store.retire().await.map_err(|error| self.run.abort(error))?;
        lock(&self.run.recorded).clear();
        Ok(())
    }

    pub async fn turn_of(&self, role: Role) {
        if let Some(binding) = self.run.binding(role) {
            binding.endpoint.wait_for_turn().await;
        }
    }

    /// Resolves when the run winds down.
    pub async fn stopped(&self) -> Stop {
        *self.run.stop.wait().await
    }

    pub fn settle(&self, TaskResult { result, spent, notes }: TaskResult) -> Result<Value, Failure> {
        self.take_on(spent, notes);
        result
    }
}
