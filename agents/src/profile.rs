//! Profiles, which fit a role's prompts, limits and repairs to the strength of its model.

use corrobora_runtime::model::Role;
use corrobora_runtime::tokens::{Context, Contexts, TokenRates};
use serde::{Deserialize, Serialize};

/// How much a role's model is asked to do, and how far it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Profile {
    /// For a model of under about 3B parameters: short replies, few-shot examples, and rules that repair its decisions.
    Small,
    /// For a model that can reason: limits that grow with the text, and no rule that overrides a decision.
    Large,
}

impl std::fmt::Display for Profile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl Profile {
    #[doc(hidden)]
    pub fn limits(self) -> &'static Limits {
        match self {
            Self::Small => &SMALL,
            Self::Large => &LARGE,
        }
    }

    /// Whether rules correct the model's usual mistakes. `docs/method.md` lists them.
    pub(crate) fn has_repairs(self) -> bool {
        self == Self::Small
    }
}

/// The most that a role's prompts show and its replies hold. A reply is also limited to a quarter of the context.
pub struct Limits {
    /// The context, unless a setting or the model's window decides it.
    pub default_context: usize,
    /// The largest context that is taken from the model's window.
    pub max_default_context: usize,
    /// The most that one call holds when text is split between calls, as it is in reading and observing. Replies are
    /// limited for each call, so a fuller call would let less evidence through.
    pub(crate) max_batch_context: usize,
    /// The context that budgets set aside for a call whose size is not known yet.
    pub(crate) budgeted_context: usize,
    pub(crate) thought_characters: usize,
    pub(crate) thought_tokens: usize,
    pub(crate) query_characters: usize,
    pub(crate) tokens_per_query: usize,
    pub(crate) queries_per_plan: usize,
    /// The reply budget of a Searcher's turn.
    pub(crate) turn_tokens: usize,
    /// How many results that gave no quote a Searcher is offered to visit.
    pub(crate) visit_candidates: usize,
    pub(crate) title_tokens: usize,
    pub(crate) claim_characters: usize,
    pub(crate) sources_per_claim: usize,
    /// How many of the sources that were cited for a claim, and of those that share most words with it, a round checks.
    pub(crate) checked_sources: (usize, usize),
    /// A round may name as many gaps as there are Searchers, but within this range.
    pub(crate) gaps: (usize, usize),
    /// How many of the latest queries verification sees.
    pub(crate) recent_queries: usize,
    /// The most sources, and the most claims, in a view. Their ids become enums in a schema, and servers limit those.
    pub(crate) view_ids: usize,
    /// The most ids in one list: those on one side of a claim, or those that a sentence or a Searcher's answer cites.
    pub(crate) ids_per_list: usize,
    /// An answer may have a sentence for each quote, but within this range.
    pub(crate) answer_sentences: (usize, usize),
    pub(crate) section_sentences: (usize, usize),
    pub(crate) sections: usize,
    pub(crate) sentence_characters: usize,
    pub(crate) short_answer_characters: usize,
}

const SMALL: Limits = Limits {
    default_context: 4096,
    max_default_context: 4096,
    max_batch_context: 4096,
    budgeted_context: usize::MAX,
    thought_characters: 300,
    thought_tokens: 100,
    query_characters: 200,
    tokens_per_query: 64,
    queries_per_plan: 8,
    turn_tokens: 300,
    visit_candidates: 3,
    title_tokens: 24,
    claim_characters: 300,
    sources_per_claim: 3,
    checked_sources: (8, 4),
    gaps: (2, 8),
    recent_queries: 8,
    view_ids: 120,
    ids_per_list: 4,
    answer_sentences: (3, 3),
    section_sentences: (8, 8),
    sections: 6,
    sentence_characters: 400,
    short_answer_characters: 120,
};

const LARGE: Limits = Limits {
    default_context: 32_768,
    max_default_context: 131_072,
    max_batch_context: 16_384,
    budgeted_context: 4096,
    thought_characters: 1900,
    thought_tokens: 600,
    query_characters: 600,
    tokens_per_query: 160,
    queries_per_plan: 32,
    turn_tokens: 1000,
    visit_candidates: 20,
    title_tokens: 64,
    claim_characters: 1000,
    sources_per_claim: 12,
    checked_sources: (24, 8),
    gaps: (8, 32),
    recent_queries: 128,
    view_ids: 400,
    ids_per_list: 16,
    answer_sentences: (8, 60),
    section_sentences: (8, 40),
    sections: 12,
    sentence_characters: 1200,
    short_answer_characters: 1000,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoleConfig {
    pub profile: Profile,
    pub context: Context,
}

impl RoleConfig {
    pub fn new(profile: Profile, context_tokens: usize) -> Self {
        Self { profile, context: Context { tokens: context_tokens, rates: TokenRates::default() } }
    }

    /// The tokens that a budget sets aside for one call whose prompt is not written yet.
    pub(crate) fn budgeted_tokens(self) -> usize {
        self.context.tokens.min(self.profile.limits().budgeted_context)
    }
}

/// The config of every role, indexed by [`Role`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Roles([RoleConfig; Role::ALL.len()]);

impl Roles {
    pub fn all(profile: Profile, context_tokens: usize) -> Self {
        Self([RoleConfig::new(profile, context_tokens); _])
    }

    pub(crate) fn contexts(self) -> Contexts {
        self.0.map(|role| role.context)
    }
}

impl std::ops::Index<Role> for Roles {
    type Output = RoleConfig;

    fn index(&self, role: Role) -> &RoleConfig {
        &self.0[role as usize]
    }
}

impl std::ops::IndexMut<Role> for Roles {
    fn index_mut(&mut self, role: Role) -> &mut RoleConfig {
        &mut self.0[role as usize]
    }
}
