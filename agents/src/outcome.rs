//! The result of a run. It is stored as JSON and printed as JSON: new fields need a default.

use std::collections::BTreeMap;

use corrobora_runtime::budget::NANOS_PER_UNIT;
use corrobora_runtime::journal::RoleTotals;
use corrobora_runtime::model::Role;
use serde::{Deserialize, Serialize};

use crate::graph::{Graph, evidence_ids};
use crate::profile::Profile;

/// An answer, with everything that stands behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Outcome {
    /// The run's id in the journal.
    pub run_id: String,
    /// Whether all the work was done.
    pub status: Status,
    /// The question as it was asked.
    pub question: String,
    /// The run whose graph this one started from, if it is a follow-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// The best answer that the evidence gave.
    pub answer: Answer,
    /// The evidence and the claims.
    pub graph: Graph,
    /// The query of each Searcher.
    pub queries: Vec<Query>,
    /// What the run spent.
    pub usage: Usage,
    /// The profile and the context of each role: `navigator`, `searcher` and `reader`, and `judge` if it checked citations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, RoleProfile>,
    /// The reasons why the outcome is partial. There are none if it is complete.
    pub shortfalls: Vec<String>,
    /// All that the user should know, starting with the shortfalls.
    pub warnings: Vec<String>,
    /// The `file:` URLs of the corpus's folders and files that the evidence lies in. Exports give paths from these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub corpus: Vec<String>,
    /// Whether the question comes from a benchmark that is published only in encrypted form. Such a run is not exported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
}

/// What one role's prompts were fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RoleProfile {
    /// The profile that the settings named, or else that the model was given.
    pub profile: Profile,
    /// The most tokens that a request could take, with its reply.
    pub context_tokens: usize,
}

/// Whether a run did all its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The run did all its work.
    Complete,
    /// A budget, a stop or a failure left some work undone. Resuming the run does the rest.
    Partial,
}

/// What the Navigator concluded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Answer {
    /// Sentences with citations such as `[E1]`. A report also has `## ` headings.
    pub text: String,
    /// The answer in a few words. It is empty if there is none.
    pub short: String,
    /// The ids of the evidence that the text cites, in order of first use.
    pub citations: Vec<String>,
    /// Each of the model's sentences with the Judge's finding, if citations were checked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckedSentence>,
    /// Whether there was evidence but the model wrote no answer from it. The text then only points to that evidence.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwritten: bool,
}

/// A sentence of an answer, tested against the quotes that it cites.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CheckedSentence {
    /// The sentence without its citations.
    pub text: String,
    /// The ids of the evidence that it cites.
    pub citations: Vec<String>,
    /// What the Judge found.
    pub support: Support,
}

/// How far quotes support a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Support {
    /// The quotes state all of the sentence.
    Supported,
    /// The quotes state some of it.
    Partly,
    /// The quotes are on its subject, but do not state it.
    Unsupported,
    /// The quotes are on another subject.
    Unrelated,
    /// The sentence cites nothing, and needs a source.
    Uncited,
    /// The sentence cites nothing, and needs nothing.
    Unneeded,
    /// The Judge gave no grade.
    Unchecked,
}

/// The query that one Searcher was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Query {
    /// The round, counted from 1. Rounds after the first are for verification.
    pub round: usize,
    /// What the Searcher was asked.
    pub text: String,
    /// The gap that it aims at, after the first round.
    pub gap: Option<Gap>,
    /// The ids of the evidence that its Searcher brought back.
    #[serde(default)]
    pub evidence: Vec<String>,
}

impl Query {
    pub(crate) fn new(round: usize, text: &str, gap: Option<Gap>) -> Self {
        Self { round, text: crate::text::one_line(text), gap, evidence: Vec::new() }
    }

    pub(crate) fn answered_by(self, evidence: &[usize]) -> Self {
        Self { evidence: evidence_ids(evidence.iter().copied()), ..self }
    }
}

/// A weak place in the graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Gap {
    /// What is wrong.
    pub kind: GapKind,
    /// The id of the claim in doubt, if the gap is about one.
    pub claim: Option<String>,
}

/// The ways in which a graph can fall short of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapKind {
    /// A claim needs an independent source.
    Unverified,
    /// Sources disagree on a claim, and an authority must decide.
    Contradicted,
    /// No claim addresses a part of the question.
    Missing,
}

/// What a run spent, over all its resumptions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    /// The number of replies received.
    pub model_calls: u64,
    /// The number of searches and visits.
    pub tool_calls: u64,
    /// The prompt tokens, as the models counted them.
    pub prompt_tokens: u64,
    /// The prompt tokens that the models reported as cached.
    #[serde(default)]
    pub cached_tokens: u64,
    /// The completion tokens, as the models counted them.
    pub completion_tokens: u64,
    /// The tokens of the Navigator's largest prompt.
    pub navigator_peak_tokens: u64,
    /// The cost in money, at the configured prices.
    pub cost: f64,
    /// The usage of each role: `navigator`, `searcher`, `reader` and `judge`.
    pub roles: BTreeMap<String, RoleUsage>,
}

/// What one role spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RoleUsage {
    /// The number of replies received.
    pub model_calls: u64,
    /// The number of searches and visits.
    pub tool_calls: u64,
    /// The prompt tokens, as the model counted them.
    pub prompt_tokens: u64,
    /// The prompt tokens that the model reported as cached.
    #[serde(default)]
    pub cached_tokens: u64,
    /// The completion tokens, as the model counted them.
    pub completion_tokens: u64,
    /// The cost in money, at the configured prices.
    pub cost: f64,
    /// The sum of its calls' times, waits included. Calls overlap, so it may exceed the run's time.
    pub seconds: f64,
}

pub fn usage_of(totals: &[RoleTotals]) -> Usage {
    let sum = |count: fn(&RoleTotals) -> u64| totals.iter().map(count).fold(0, u64::saturating_add);
    let of_role = |role: &RoleTotals| RoleUsage {
        model_calls: role.model_calls,
        tool_calls: role.tool_calls,
        prompt_tokens: role.prompt_tokens,
        cached_tokens: role.cached_tokens,
        completion_tokens: role.completion_tokens,
        cost: role.nanos as f64 / NANOS_PER_UNIT,
        seconds: role.elapsed.as_secs_f64(),
    };
    let navigator = totals.iter().find(|role| role.role == Role::Navigator.name());
    Usage {
        model_calls: sum(|role| role.model_calls),
        tool_calls: sum(|role| role.tool_calls),
        prompt_tokens: sum(|role| role.prompt_tokens),
        cached_tokens: sum(|role| role.cached_tokens),
        completion_tokens: sum(|role| role.completion_tokens),
        navigator_peak_tokens: navigator.map_or(0, |role| role.peak_prompt_tokens),
        cost: sum(|role| role.nanos) as f64 / NANOS_PER_UNIT,
        roles: totals.iter().map(|role| (role.role.clone(), of_role(role))).collect(),
    }
}
