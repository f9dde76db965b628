//! What every actor of one run is given.

use std::sync::Arc;

use corrobora_retrieval::sources::{SourceInfo, Sources};
use corrobora_runtime::events::Sink;
use corrobora_runtime::model::Role;
use corrobora_runtime::queue::Queue;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::Supervisor;
use corrobora_runtime::tokens::Context;
use serde::{Deserialize, Serialize};

use crate::config::{CONTEXT_PER_QUESTION_TOKEN, ResearchConfig};
use crate::event::RunEvent;
use crate::pool::Pool;
use crate::profile::{Profile, RoleConfig};
use crate::prompts::{PromptBuilder, Task};
use crate::room::Room;
use crate::text::one_line;

const MIN_AFFORDABLE_CONTEXT: usize = 2048;

#[derive(Clone)]
pub(crate) struct RunContext {
    pub question: String,
    pub config: ResearchConfig,
    /// A replay has no sources.
    pub sources: Arc<Sources>,
    /// The queue that Searchers are submitted to.
    pub queue: Arc<dyn Queue>,
    pub supervisor: Supervisor,
    pub readers: Pool,
    pub events: Sink<RunEvent>,
}

impl RunContext {
    pub fn profile(&self, role: Role) -> Profile {
        self.config.roles[role].profile
    }

    pub fn prompt(&self, task: Task, context: Context, reply_tokens: usize) -> PromptBuilder<'_> {
        PromptBuilder::new(&self.config, task, context, reply_tokens)
    }

    /// Starts a prompt whose `question` slot holds the run's question.
    pub fn question_prompt(&self, task: Task, context: Context, reply_tokens: usize) -> PromptBuilder<'_> {
        self.prompt(task, context, reply_tokens).with("question", &self.question)
    }

    /// The least context that holds the user's question and instructions as the run's check allows them.
    pub fn least_context(&self, role: Role) -> usize {
        let rates = self.config.roles[role].context.rates;
        CONTEXT_PER_QUESTION_TOKEN
            * rates.estimate(&self.question).max(rates.estimate(&self.config.instructions))
    }

    /// Cuts a large context to the tokens that the scope has left, since a call that might pass its budget is refused.
    /// Money is not counted, because a replay has no prices.
    pub fn affordable(&self, scope: &Scope, role: Role, context: Context) -> Context {
        let left = usize::try_from(scope.remaining().tokens).unwrap_or(usize::MAX);
        match self.profile(role) {
            Profile::Small => context,
            Profile::Large => context.at_most(left.max(MIN_AFFORDABLE_CONTEXT).max(self.least_context(role))),
        }
    }

    /// Returns the role's whole context, for text that is chosen before its prompt is written.
    pub fn room(&self, role: Role) -> Room {
        let RoleConfig { profile, context } = self.config.roles[role];
        Room { tokens: context.tokens, rates: context.rates, profile }
    }

    /// Returns a part of the work together with the run's question, which tells a large model what else matters.
    pub fn with_question(&self, role: Role, part: &str) -> String {
        if self.profile(role) == Profile::Small || one_line(&self.question) == part {
            return part.to_owned();
        }
        format!("{part}\nThis serves the research question: {}", self.question)
    }

    /// Returns the sources that a Searcher chooses among. There are none if the run has only one.
    pub fn source_choices(&self) -> &[SourceInfo] {
        if self.config.sources.len() > 1 { &self.config.sources } else { &[] }
    }

    pub fn source_count(&self) -> usize {
        self.config.sources.len().max(1)
    }

    /// A source is named only if there is a choice of sources.
    pub fn source_name(&self, source: usize) -> Option<&str> {
        self.source_choices().get(source).map(|info| &*info.name)
    }

    pub fn task_spec(&self) -> TaskSpec {
        // No task sees an earlier run's graph.
        let config = ResearchConfig { earlier: None, ..self.config.clone() };
        TaskSpec { question: self.question.clone(), config }
    }
}

/// What a worker needs to know of a run to do one of its tasks.
#[derive(Serialize, Deserialize)]
pub struct TaskSpec {
    pub(crate) question: String,
    pub(crate) config: ResearchConfig,
}
