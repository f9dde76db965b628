//! Hands a scope from the coordinator to a worker, and merges the result back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Diagnostics, Models, Run, Scope, StepId, StepStore};
use crate::budget::{Cost, Price};
use crate::events::{Notice, Sink};
use crate::journal::{StepKind, StepRecord};
use crate::model::Role;
use crate::tokens::Contexts;
use crate::{Failure, Stop, lock};

/// What a worker needs to rebuild a scope. It uses the coordinator's prices and allowance, so that budgets hold.
#[derive(Serialize, Deserialize)]
pub struct RemoteScope {
    pub run_id: String,
    pub key: String,
    /// The roles whose models have a rate limit.
    pub rate_limited_roles: BTreeSet<Role>,
    pub(super) seed: u64,
    pub(super) contexts: Contexts,
    pub(super) reuses_steps: bool,
    /// The steps already recorded in this scope and its descendants.
    pub(super) recorded: BTreeSet<StepId>,
    pub(super) prices: BTreeMap<Role, Price>,
    allowance: Cost,
}

/// The result, cost and diagnostics of a worker's task.
#[derive(Serialize, Deserialize)]
pub struct TaskResult {
    pub result: Result<Value, Failure>,
    spent: Cost,
    diagnostics: Diagnostics,
}

/// The worker calls these methods.
impl Scope {
    pub fn on_worker(
        remote_scope: RemoteScope,
        step_store: Arc<dyn StepStore>,
        models: Models,
        notices: Sink<Notice>,
    ) -> Self {
        let key = remote_scope.key.clone();
        let allowance = remote_scope.allowance;
        Self { key, ..Self::root(Run::on_worker(remote_scope, step_store, models, notices), allowance) }
    }

    pub fn task_result(&self, result: Result<impl Serialize, Failure>) -> TaskResult {
        let result = result.map(|value| serde_json::json!(value));
        TaskResult { result, spent: self.spent(), diagnostics: self.diagnostics() }
    }
}

/// The coordinator calls these methods.
impl Scope {
    pub fn remote_scope(&self) -> RemoteScope {
        let run = &self.run;
        let recorded = lock(&run.recorded);
        let with_prefix = recorded.range((self.key.clone(), String::new())..);
        let with_prefix = with_prefix.take_while(|(key, _)| key.starts_with(&self.key));
        let rate_limited = run.bindings().filter(|(_, binding)| binding.endpoint.has_rate_limit());
        RemoteScope {
            run_id: run.id.clone(),
            key: self.key.clone(),
            rate_limited_roles: rate_limited.map(|(role, _)| role).collect(),
            seed: run.seed,
            contexts: run.contexts,
            reuses_steps: run.reuses_steps,
            recorded: with_prefix.filter(|(key, _)| self.contains_key(key)).cloned().collect(),
            prices: run.bindings().map(|(role, binding)| (role, binding.price)).collect(),
            allowance: self.remaining(),
        }
    }

    fn contains_key(&self, key: &str) -> bool {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with(['/', '#']);
        self.key.is_empty() || key.strip_prefix(&self.key).is_some_and(is_below)
    }

    pub async fn outcome_of(&self, step: &StepId) -> Result<(String, u64), Failure> {
        self.run.outcome(step).await
    }

    pub async fn reuse_step(&self, step: &StepId) -> Result<bool, Failure> {
        self.run.reuse_step(step.clone()).await
    }

    /// Journals a worker's step and returns its cost, or `None` for a duplicate. Calls must not overlap.
    pub async fn record_remote_step(&self, step: StepRecord) -> Result<Option<Cost>, Failure> {
        if !self.contains_key(&step.key) {
            return Err(self.run.abort(format!("the worker at {} sent step {}", self.key, step.key)));
        }
        if self.run.has_step(&step.id()) && self.run.outcome(&step.id()).await?.0 == step.outcome {
            return Ok(None);
        }
        let cost = Cost {
            tokens: step.prompt_tokens.saturating_add(step.completion_tokens),
            nanos: step.nanos,
            tool_calls: u64::from(step.kind == StepKind::Tool),
        };
        self.run.record(StepRecord { run_id: self.run.id.clone(), ..step }).await?;
        self.heartbeat.record_progress();
        Ok(Some(cost))
    }

    /// Retires all of the run's steps. They stay in the journal because they were paid for.
    pub async fn retire_steps(&self) -> Result<(), Failure> {
        self.run.step_store.retire().await.map_err(|error| self.run.abort(error))?;
        lock(&self.run.recorded).clear();
        Ok(())
    }

    pub async fn wait_for_rate_limit(&self, role: Role) {
        if let Some(binding) = self.run.binding(role) {
            binding.endpoint.wait_for_rate_limit().await;
        }
    }

    /// Resolves when the run is told to stop.
    pub async fn stopped(&self) -> Stop {
        *self.run.stop.wait().await
    }

    pub fn merge_task_result(
        &self,
        TaskResult { result, spent, diagnostics }: TaskResult,
    ) -> Result<Value, Failure> {
        self.merge(spent, diagnostics);
        result
    }
}
