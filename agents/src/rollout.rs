//! What training asks of a swarm: a group of attempts at one question.

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use serde::{Deserialize, Serialize};

use crate::graph::Graph;
use crate::method::Approach;
use crate::outcome::{Answer, Query};
use crate::swarm::Inquiry;
use crate::venue::Venue;
use crate::{lone, navigator};

pub(crate) const PLACE: &str = "rollout";
pub(crate) const SHADOW: &str = "shadow";

pub type Attempt = Result<Rollout, Lapse>;

/// A Navigator's way from the fixed trace to an answer, or a lone Searcher's from the question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// Counts from 1.
    pub number: usize,
    pub end: Synthesis,
    /// From the graph as it was before verification, if that sent any Searcher.
    pub shadow: Option<Synthesis>,
    pub queries: Vec<Query>,
    /// Without those of the fixed trace.
    pub tool_calls: u64,
}

pub(crate) struct Findings {
    pub end: Synthesis,
    pub queries: Vec<Query>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Synthesis {
    pub answer: Answer,
    pub graph: Graph,
    /// The model's own sentences. There are none if it wrote no answer.
    pub statements: Vec<Statement>,
    /// How many different things it cited that the graph lacks.
    pub invented_citations: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// Without its citations.
    pub text: String,
    /// Positions in the graph's evidence.
    pub evidence: Vec<usize>,
}

/// Why something has no result.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Lapse {
    /// A model or a source did not answer. Later it may.
    #[error("{0}")]
    Outage(String),
    /// A model's address, name or key is wrong, or its quota is spent. It lasts until someone sees to it.
    #[error("{0}")]
    Refusal(String),
    /// It would go the same way again.
    #[error("{0}")]
    Fault(String),
}

impl Lapse {
    pub(crate) fn of_outage(scope: &Scope) -> Option<Self> {
        scope.notes().outages.pop_first().map(Self::Outage)
    }

    /// A role is not to be judged by an outage, nor by the failures of `others`.
    pub(crate) fn of_others(scope: &Scope, others: &[Role]) -> Option<Self> {
        let theirs = scope.notes().failed_roles.into_iter().find(|(role, _)| others.contains(role));
        Self::of_outage(scope).or(theirs.map(|(_, failure)| Self::Fault(failure)))
    }

    /// Whether waiting may help.
    pub fn is_outage(&self) -> bool {
        !matches!(self, Self::Fault(_))
    }

    /// For the result of a helper's job, which gives its own faults as its value. What else fails it is an outage.
    pub(crate) fn of_job<T>(result: Result<Result<T, String>, Failure>) -> Result<T, Self> {
        match result {
            Ok(own) => own.map_err(Self::Fault),
            Err(Failure::Fatal(reason)) => Err(Self::Refusal(reason)),
            Err(failure) => Err(Self::Outage(failure.to_string())),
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

impl Inquiry {
    /// Each rollout adds a run's budget to the group's.
    pub fn for_group_of(self, size: usize) -> Self {
        let mut budget = Cost::default();
        (0..size).for_each(|_| budget += self.budget);
        Self { budget, ..self }
    }
}

impl Venue {
    /// Navigators share the plan and the first round's Searchers, which run once.
    pub async fn roll_out(&self, size: usize) -> Result<Vec<Attempt>, Failure> {
        let Self { case, scope } = self;
        let attempts = match case.method.approach {
            Approach::Argus => navigator::roll_out(case, scope, size).await,
            Approach::Searcher => lone::roll_out(case, scope, size).await,
            approach => return Err(Failure::Fatal(format!("the method `{approach}` has no rollouts"))),
        };
        let unless_fatal = |attempt| match attempt {
            Ok(attempt) => Ok(attempt),
            Err(fatal @ Failure::Fatal(_)) => Err(fatal),
            Err(failure) => Ok(Err(Lapse::Fault(failure.to_string()))),
        };
        attempts.into_iter().map(unless_fatal).collect()
    }
}
