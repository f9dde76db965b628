//! Groups of rollouts, which training asks for: several attempts at one question.

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::{ActorTask, Supervisor};
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::cited_answer::CitedAnswer;
use crate::outcome::Query;

// These are parts of step keys. Only this file writes them and reads them back.
const ROLLOUT_KEY: &str = "rollout";
const SHADOW_KEY: &str = "shadow";

pub type Attempt = Result<Rollout, RolloutError>;

/// A Navigator's episode from the shared first round to an answer, or a single agent's from the question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// The rollout's number in its group, counted from 1.
    pub number: usize,
    pub end: CitedAnswer,
    /// The answer from the graph as it was before verification, if verification sent any Searcher.
    pub shadow: Option<CitedAnswer>,
    pub queries: Vec<Query>,
    /// The number of tool calls, without those of the shared first round.
    pub tool_calls: u64,
}

/// Why a rollout, a grade or a batch of rubrics has no result.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum RolloutError {
    /// A model or a source did not answer. Later it may.
    #[error("{0}")]
    Unavailable(String),
    /// A model's address, name or key is wrong, or its quota is spent. This lasts until someone fixes it.
    #[error("{0}")]
    Misconfigured(String),
    /// A retry would fail in the same way.
    #[error("{0}")]
    Failed(String),
}

impl RolloutError {
    pub(crate) fn of_outage(scope: &Scope) -> Option<Self> {
        scope.diagnostics().outages.pop_first().map(Self::Unavailable)
    }

    /// Finds an outage or a failure of one of the `others`, neither of which the trained role is to be scored on.
    pub(crate) fn of_other_roles(scope: &Scope, others: &[Role]) -> Option<Self> {
        let theirs = scope.diagnostics().failed_roles.into_iter().find(|(role, _)| others.contains(role));
        Self::of_outage(scope).or(theirs.map(|(_, failure)| Self::Failed(failure)))
    }

    /// Whether waiting may help.
    pub fn is_outage(&self) -> bool {
        !matches!(self, Self::Failed(_))
    }

    /// Classifies the result of a task that returns its own faults as its value. Any other failure is an outage.
    pub(crate) fn of_task<T>(result: Result<Result<T, String>, Failure>) -> Result<T, Self> {
        match result {
            Ok(own) => own.map_err(Self::Failed),
            Err(Failure::Fatal(reason)) => Err(Self::Misconfigured(reason)),
            Err(failure) => Err(Self::Unavailable(failure.to_string())),
        }
    }

    /// Moves a task's own fault into its value, for [`of_task`](Self::of_task) to read.
    pub(crate) fn split_own_fault<T>(result: Result<T, Failure>) -> Result<Result<T, String>, Failure> {
        match result {
            Err(failure @ (Failure::Transient(_) | Failure::Fatal(_))) => Err(failure),
            result => Ok(result.map_err(|failure| failure.to_string())),
        }
    }
}

/// Runs `task` for each rollout number in parallel, each with its share of the budget.
pub(crate) async fn run_group<T: ActorTask>(
    supervisor: &Supervisor,
    scope: &Scope,
    size: usize,
    task: impl Fn(usize) -> T,
) -> Vec<Result<T::Output, Failure>> {
    let scopes = scope.split_budget(ROLLOUT_KEY, size, Cost::default());
    let rollouts = scopes.iter().zip(1..).map(|(child, number)| supervisor.run(child, task(number)));
    join_all(rollouts.collect::<Vec<_>>()).await
}

pub(crate) fn shadow_scope(rollout_scope: &Scope) -> Scope {
    rollout_scope.child(SHADOW_KEY)
}

/// Where in a group a step was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPosition {
    /// The step belongs to the shared first round.
    FirstRound,
    Rollout(usize),
    Shadow,
}

impl GroupPosition {
    /// Reads the place from a step's key, which is all that a model's request carries of it.
    pub fn of(key: &str) -> Self {
        let mut parts = key.split('/');
        match parts.next().and_then(|first| first.strip_prefix(ROLLOUT_KEY)?.parse().ok()) {
            None => Self::FirstRound,
            Some(_) if parts.next() == Some(SHADOW_KEY) => Self::Shadow,
            Some(number) => Self::Rollout(number),
        }
    }
}
