//! What training asks of a swarm: a group of attempts at one question.

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use serde::{Deserialize, Serialize};

use crate::cited_answer::CitedAnswer;
use crate::outcome::Query;

pub(crate) const PLACE: &str = "rollout";
pub(crate) const SHADOW: &str = "shadow";

pub type Attempt = Result<Rollout, RolloutError>;

/// A Navigator's way from the fixed trace to an answer, or a lone Searcher's from the question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// Counts from 1.
    pub number: usize,
    pub end: CitedAnswer,
    /// From the graph as it was before verification, if that sent any Searcher.
    pub shadow: Option<CitedAnswer>,
    pub queries: Vec<Query>,
    /// Without those of the fixed trace.
    pub tool_calls: u64,
}

/// Why something has no result.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum RolloutError {
    /// A model or a source did not answer. Later it may.
    #[error("{0}")]
    Unavailable(String),
    /// A model's address, name or key is wrong, or its quota is spent. It lasts until someone sees to it.
    #[error("{0}")]
    Misconfigured(String),
    /// It would go the same way again.
    #[error("{0}")]
    Failed(String),
}

impl RolloutError {
    pub(crate) fn of_outage(scope: &Scope) -> Option<Self> {
        scope.diagnostics().outages.pop_first().map(Self::Unavailable)
    }

    /// A role is not to be judged by an outage, nor by the failures of `others`.
    pub(crate) fn of_others(scope: &Scope, others: &[Role]) -> Option<Self> {
        let theirs = scope.diagnostics().failed_roles.into_iter().find(|(role, _)| others.contains(role));
        Self::of_outage(scope).or(theirs.map(|(_, failure)| Self::Failed(failure)))
    }

    /// Whether waiting may help.
    pub fn is_outage(&self) -> bool {
        !matches!(self, Self::Failed(_))
    }

    /// For the result of a helper's job, which gives its own faults as its value. What else fails it is an outage.
    pub(crate) fn of_job<T>(result: Result<Result<T, String>, Failure>) -> Result<T, Self> {
        match result {
            Ok(own) => own.map_err(Self::Failed),
            Err(Failure::Fatal(reason)) => Err(Self::Misconfigured(reason)),
            Err(failure) => Err(Self::Unavailable(failure.to_string())),
        }
    }

    /// The other half of [`of_job`](Self::of_job).
    pub(crate) fn own_fault<T>(result: Result<T, Failure>) -> Result<Result<T, String>, Failure> {
        match result {
            Err(failure @ (Failure::Transient(_) | Failure::Fatal(_))) => Err(failure),
            result => Ok(result.map_err(|failure| failure.to_string())),
        }
    }
}

/// Where in a group a step was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Before the rollouts part.
    Opening,
    Rollout(usize),
    Shadow,
}

impl Place {
    pub fn of(key: &str) -> Self {
        let mut parts = key.split('/');
        match parts.next().and_then(|first| first.strip_prefix(PLACE)?.parse().ok()) {
            None => Self::Opening,
            Some(_) if parts.next() == Some(SHADOW) => Self::Shadow,
            Some(number) => Self::Rollout(number),
        }
    }
}
