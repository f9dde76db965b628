//! A [`ResearchConfig`] as journals and checkpoints hold it. These names are part of those formats, so they stay when
//! the working type changes. A new field needs a default that gives older work the behaviour that it had.

use std::collections::BTreeMap;
use std::sync::Arc;

use corrobora_retrieval::sources::SourceInfo;
use corrobora_runtime::model::Role;
use corrobora_runtime::tokens::{Context, TokenRates};
use serde::{Deserialize, Serialize};

use super::{Approach, ParentRun, ResearchConfig, ViewMode};
use crate::graph::Graph;
use crate::profile::{Profile, RoleConfig, Roles};
use crate::prompts::Prompts;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredConfig {
    method: Approach,
    k: usize,
    rounds: usize,
    seed: u64,
    /// A role that `roles` leaves out has this context, the small profile and the base token count.
    context_tokens: usize,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    roles: BTreeMap<Role, StoredRole>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    today: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    instructions: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    language: String,
    report: bool,
    tool_calls_per_searcher: usize,
    results_per_search: usize,
    follow_names: bool,
    view: ViewMode,
    without_readers: bool,
    check_citations: bool,
    /// Each prompt has the format of a prompt file.
    prompts: Prompts,
    sources: Vec<StoredSource>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier: Option<StoredParent>,
}

#[derive(Serialize, Deserialize)]
struct StoredRole {
    profile: Profile,
    context_tokens: usize,
    token_rates: TokenRates,
}

#[derive(Serialize, Deserialize)]
struct StoredSource {
    name: String,
    description: String,
    knows_names: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredParent {
    run_id: String,
    question: String,
    answer: String,
    /// The graph has the format of a result's JSON.
    graph: Graph,
    #[serde(default)]
    is_checked: bool,
}

impl From<ResearchConfig> for StoredConfig {
    fn from(config: ResearchConfig) -> Self {
        let source =
            |SourceInfo { name, description, knows_names }| StoredSource { name, description, knows_names };
        let parent = |ParentRun { run_id, question, answer, graph, is_checked }| StoredParent {
            run_id,
            question,
            answer,
            graph,
            is_checked,
        };
        let context_tokens = config.roles[Role::Navigator].context.tokens;
        let mut roles = BTreeMap::new();
        for role in Role::ALL {
            let RoleConfig { profile, context } = config.roles[role];
            if config.roles[role] != RoleConfig::new(Profile::Small, context_tokens) {
                roles.insert(
                    role,
                    StoredRole { profile, context_tokens: context.tokens, token_rates: context.rates },
                );
            }
        }
        Self {
            method: config.approach,
            k: config.k,
            rounds: config.rounds,
            seed: config.seed,
            context_tokens,
            roles,
            today: config.today,
            instructions: config.instructions,
            language: config.language,
            report: config.report,
            tool_calls_per_searcher: config.tool_calls_per_searcher,
            results_per_search: config.results_per_search,
            follow_names: config.follow_names,
            view: config.view,
            without_readers: config.without_readers,
            check_citations: config.check_citations,
            prompts: config.prompts,
            sources: config.sources.into_iter().map(source).collect(),
            earlier: config.earlier.map(Arc::unwrap_or_clone).map(parent),
        }
    }
}

impl From<StoredConfig> for ResearchConfig {
    fn from(stored: StoredConfig) -> Self {
        let source =
            |StoredSource { name, description, knows_names }| SourceInfo { name, description, knows_names };
        let parent = |StoredParent { run_id, question, answer, graph, is_checked }| ParentRun {
            run_id,
            question,
            answer,
            graph,
            is_checked,
        };
        let mut roles = Roles::all(Profile::Small, stored.context_tokens);
        for (role, StoredRole { profile, context_tokens, token_rates }) in stored.roles {
            roles[role] =
                RoleConfig { profile, context: Context { tokens: context_tokens, rates: token_rates } };
        }
        Self {
            approach: stored.method,
            k: stored.k,
            rounds: stored.rounds,
            seed: stored.seed,
            roles,
            today: stored.today,
            instructions: stored.instructions,
            language: stored.language,
            report: stored.report,
            tool_calls_per_searcher: stored.tool_calls_per_searcher,
            results_per_search: stored.results_per_search,
            follow_names: stored.follow_names,
            view: stored.view,
            without_readers: stored.without_readers,
            check_citations: stored.check_citations,
            prompts: stored.prompts,
            sources: stored.sources.into_iter().map(source).collect(),
            earlier: stored.earlier.map(parent).map(Arc::new),
        }
    }
}
