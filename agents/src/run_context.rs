//! What every actor of one run is given.

use std::sync::Arc;

use corrobora_retrieval::sources::{SourceInfo, Sources};
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::Queue;
use corrobora_runtime::supervisor::Supervisor;
use serde::{Deserialize, Serialize};

use crate::config::ResearchConfig;
use crate::event::RunEvent;
use crate::pool::Pool;
use crate::prompts::{PromptBuilder, Task};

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
    pub fn prompt(&self, task: Task, context_tokens: usize, reply_tokens: usize) -> PromptBuilder<'_> {
        PromptBuilder::new(&self.config.prompts, task, context_tokens, reply_tokens)
    }

    /// Starts a prompt whose `question` slot holds the run's question.
    pub fn question_prompt(
        &self,
        task: Task,
        context_tokens: usize,
        reply_tokens: usize,
    ) -> PromptBuilder<'_> {
        self.prompt(task, context_tokens, reply_tokens).with("question", &self.question)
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
