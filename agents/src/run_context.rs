//! What every actor of one run is given.

use std::sync::Arc;

use corrobora_retrieval::sources::{SourceInfo, Sources};
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::Queue;
use corrobora_runtime::supervisor::Supervisor;
use serde::{Deserialize, Serialize};

use crate::event::RunEvent;
use crate::method::ResearchConfig;
use crate::pool::Pool;
use crate::prompts::{PromptBuilder, Task};

#[derive(Clone)]
pub(crate) struct RunContext {
    pub question: String,
    pub method: ResearchConfig,
    /// A replay's are empty.
    pub sources: Arc<Sources>,
    /// Where Searchers work.
    pub queue: Arc<dyn Queue>,
    pub supervisor: Supervisor,
    pub readers: Pool,
    pub events: Sink<RunEvent>,
}

impl RunContext {
    pub fn prompt_builder(
        &self,
        task: Task,
        context_tokens: usize,
        reply_tokens: usize,
    ) -> PromptBuilder<'_> {
        self.method.prompts.prompt_builder(task, context_tokens, reply_tokens)
    }

    /// The sources that a Searcher chooses among: none, if the run has only one.
    pub fn choices(&self) -> &[SourceInfo] {
        if self.method.sources.len() > 1 { &self.method.sources } else { &[] }
    }
}

/// What every task of a run is told.
#[derive(Serialize, Deserialize)]
pub struct TaskSpec {
    pub(crate) question: String,
    pub(crate) method: ResearchConfig,
}

impl TaskSpec {
    pub(crate) fn of(run_context: &RunContext) -> Self {
        // No task sees an earlier run's graph.
        Self {
            question: run_context.question.clone(),
            method: ResearchConfig { earlier: None, ..run_context.method.clone() },
        }
    }
}
