//! The settings that decide how a question is researched.

mod stored;

use std::sync::Arc;

use corrobora_retrieval::sources::SourceInfo;
use corrobora_runtime::model::Role;
use corrobora_runtime::tokens;
use serde::{Deserialize, Serialize};

use crate::graph::{Graph, GraphBuilder};
use crate::outcome::Outcome;
use crate::prompts::{DEFAULT_CONTEXT_TOKENS, Prompts};

/// The largest `k` that a run may have.
pub const MAX_SEARCHERS: usize = 4096;
/// The smallest context that leaves a prompt room for evidence.
const MIN_CONTEXT_TOKENS: usize = 512;
/// The context must be this many times as long as the question.
const CONTEXT_PER_QUESTION_TOKEN: usize = 6;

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
    pub context_tokens: usize,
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
        Self {
            approach: Approach::default(),
            k: 2,
            rounds: 1,
            seed: 0,
            context_tokens: DEFAULT_CONTEXT_TOKENS,
            report: false,
            tool_calls_per_searcher: 4,
            results_per_search: 5,
            follow_names: true,
            view: ViewMode::default(),
            without_readers: false,
            check_citations: false,
            prompts: Prompts::default(),
            sources: Vec::new(),
            earlier: None,
        }
    }
}

impl ResearchConfig {
    /// The role that writes the answer.
    pub fn writer_role(&self) -> Role {
        match self.approach {
            Approach::Argus | Approach::Rag | Approach::Aggregate => Role::Navigator,
            Approach::Searcher | Approach::Vote => Role::Searcher,
        }
    }

    /// Says what the user must change before this question can be researched this way.
    pub fn check(&self, question: &str) -> Result<(), String> {
        let question_tokens = tokens::estimate(question);
        let needed = question_tokens * CONTEXT_PER_QUESTION_TOKEN;
        let Self { k, context_tokens, .. } = *self;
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
        } else if needed > context_tokens {
            Err(format!(
                "the question takes about {question_tokens} tokens; shorten it, or raise the setting `context_tokens` to {needed}"
            ))
        } else {
            Ok(())
        }
    }
}
