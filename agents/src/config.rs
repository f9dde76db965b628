//! The settings that decide how a question is researched.

mod stored;

use std::path::Path;
use std::sync::Arc;

use corrobora_retrieval::sources::SourceInfo;
use corrobora_runtime::model::Role;
use serde::{Deserialize, Serialize};

use crate::graph::{Graph, GraphBuilder};
use crate::outcome::Outcome;
use crate::profile::{Profile, Roles};
use crate::prompts::{PROFILE_FILE, Prompts};

/// The largest `k` that a run may have.
pub const MAX_SEARCHERS: usize = 4096;
/// The smallest context that leaves a prompt room for evidence.
const MIN_CONTEXT_TOKENS: usize = 512;
/// The context must be this many times as long as the question, and as the instructions.
pub(crate) const CONTEXT_PER_QUESTION_TOKEN: usize = 6;

/// Who researches a question and writes its answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approach {
    /// A Navigator, with a swarm of Searchers.
    #[default]
    Argus,
    /// One Searcher alone, for whom `k` and `rounds` mean nothing.
    Searcher,
    /// One search and one answer from its passages, with no Searcher or Reader.
    Rag,
    /// The short answer that most of `k` single agents give.
    Vote,
    /// The Navigator's model answers from the traces of `k` Searchers, with no claims or verification.
    Aggregate,
}

impl Approach {
    /// Whether it uses a number of Searchers.
    pub fn has_k(self) -> bool {
        !matches!(self, Self::Searcher | Self::Rag)
    }
}

impl std::fmt::Display for Approach {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// How much of the graph's structure the answer is written from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViewMode {
    #[default]
    Full,
    /// Arcs are shown without signs, and a claim only as settled or open.
    Bare,
    /// Quotes and claims are shown in the order found, with no structure.
    Text,
}

/// What a follow-up starts from. It is a copy, so that the earlier run may be deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct ParentRun {
    pub run_id: String,
    pub(crate) question: String,
    pub(crate) answer: String,
    pub graph: Graph,
    /// Whether its arcs stand as they are. Otherwise each is checked again.
    pub is_checked: bool,
}

impl ParentRun {
    pub fn with_arcs_checked(self, is_checked: bool) -> Self {
        Self { is_checked, ..self }
    }

    /// Takes this run's graph with some quotes removed. Sources with no quote left are dropped, and so are claims that
    /// rested on them alone. The rest are renumbered.
    pub fn with_fewer_quotes(&self, graph: &Graph) -> Self {
        let graph = GraphBuilder::from(graph).without_unquoted().to_graph();
        Self { graph, is_checked: false, ..self.clone() }
    }
}

impl From<Outcome> for ParentRun {
    fn from(Outcome { run_id, question, answer, graph, queries, follows, .. }: Outcome) -> Self {
        // The first Searcher of a follow-up was sent with its question as restated.
        let restated = follows.and(queries.into_iter().next()).map(|query| query.text);
        let answer = if answer.short.is_empty() { answer.text } else { answer.short };
        Self { run_id, question: restated.unwrap_or(question), answer, graph, is_checked: true }
    }
}

/// Everything that shapes a run's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "stored::StoredConfig", from = "stored::StoredConfig")]
pub struct ResearchConfig {
    pub approach: Approach,
    /// The number of Searchers in the first round.
    pub k: usize,
    /// The most rounds of verification after it.
    pub rounds: usize,
    pub seed: u64,
    pub roles: Roles,
    /// The day on which the run began, as `2024-03-09`. Training has none.
    pub today: Option<String>,
    /// What the user asks of the research and the answer, such as an audience or sources to prefer. It may be empty.
    pub instructions: String,
    /// The language of the answer. If it is empty, that is the question's.
    pub language: String,
    /// Whether to write a report with sections, and not only a short answer.
    pub report: bool,
    pub tool_calls_per_searcher: usize,
    pub results_per_search: usize,
    /// In a corpus, Searchers go on to the documents that their queries and quotes name.
    pub follow_names: bool,
    pub view: ViewMode,
    /// Searchers see their results whole, or as much of them as fits.
    pub without_readers: bool,
    pub check_citations: bool,
    pub prompts: Prompts,
    /// The run's sources, in their order.
    pub sources: Vec<SourceInfo>,
    pub earlier: Option<Arc<ParentRun>>,
}

impl Default for ResearchConfig {
    fn default() -> Self {
        Self::for_roles(Roles::all(Profile::Small, Profile::Small.limits().default_context))
    }
}

impl ResearchConfig {
    /// Returns the defaults and built-in prompts that suit these roles' profiles.
    pub fn for_roles(roles: Roles) -> Self {
        let is_small = |role| roles[role].profile == Profile::Small;
        Self {
            approach: Approach::default(),
            k: 2,
            rounds: 1,
            seed: 0,
            roles,
            today: None,
            instructions: String::new(),
            language: String::new(),
            report: false,
            tool_calls_per_searcher: if is_small(Role::Searcher) { 4 } else { 10 },
            results_per_search: if is_small(Role::Searcher) { 5 } else { 10 },
            follow_names: is_small(Role::Searcher) && is_small(Role::Reader),
            view: ViewMode::default(),
            without_readers: false,
            check_citations: false,
            prompts: Prompts::built_in(&roles),
            sources: Vec::new(),
            earlier: None,
        }
    }

    /// The role that writes the answer.
    pub fn writer_role(&self) -> Role {
        match self.approach {
            Approach::Argus | Approach::Rag | Approach::Aggregate => Role::Navigator,
            Approach::Searcher | Approach::Vote => Role::Searcher,
        }
    }

    /// Says what the user must change before this question can be researched this way.
    pub fn check(&self, question: &str) -> Result<(), String> {
        let k = self.k;
        let contexts = Role::ALL.map(|role| self.roles[role].context.tokens);
        let context_tokens = contexts.into_iter().min().unwrap_or_default();
        if !question.contains(char::is_alphanumeric) {
            Err("the question is empty; write it in quotes, as in: corrobora ask \"Who built the mill?\""
                .into())
        } else if !(1..=MAX_SEARCHERS).contains(&k) {
            Err(format!("the setting `k` is {k}; give a number of Searchers from 1 to {MAX_SEARCHERS}"))
        } else if context_tokens < MIN_CONTEXT_TOKENS {
            Err(format!(
                "the setting `context_tokens` is {context_tokens}; give at least {MIN_CONTEXT_TOKENS}"
            ))
        } else if self.tool_calls_per_searcher == 0 || self.results_per_search == 0 {
            Err("tool_calls_per_searcher and results_per_search must be at least 1".into())
        } else if self.earlier.is_some() && self.approach != Approach::Argus {
            Err(format!("a follow-up needs the method argus, and not {}", self.approach))
        } else {
            self.check_length("the question takes", question)?;
            self.check_length("the instructions take", &format!("{} {}", self.instructions, self.language))
        }
    }

    fn check_length(&self, subject: &str, text: &str) -> Result<(), String> {
        for role in [Role::Navigator, Role::Searcher] {
            let context = self.roles[role].context;
            let tokens = context.rates.estimate(text);
            let needed = tokens * CONTEXT_PER_QUESTION_TOKEN;
            if needed > context.tokens {
                return Err(format!(
                    "{subject} about {tokens} tokens; shorten that, or raise the setting `context_tokens` to {needed}"
                ));
            }
        }
        Ok(())
    }

    /// Writes these roles' prompts for the weights that are trained with them, and notes their profile.
    pub fn save_prompts(&self, folder: &Path, roles: &[Role]) -> std::io::Result<()> {
        self.prompts.save(folder, roles)?;
        std::fs::write(folder.join(PROFILE_FILE), self.roles[self.writer_role()].profile.to_string())
    }
}
