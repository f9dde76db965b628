//! What every actor of one run is given.

use std::sync::Arc;

use corrobora_retrieval::sources::{Listing, Sources};
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::Queue;
use corrobora_runtime::supervisor::Supervisor;

use crate::event::Event;
use crate::method::Method;
use crate::pool::Pool;
use crate::prompts::{Sheet, Task};

#[derive(Clone)]
pub(crate) struct Case {
    pub question: String,
    pub method: Method,
    /// A replay's are empty.
    pub sources: Arc<Sources>,
    /// Where Searchers work.
    pub queue: Arc<dyn Queue>,
    pub supervisor: Supervisor,
    pub readers: Pool,
    pub events: Sink<Event>,
}

impl Case {
    pub fn sheet(&self, task: Task, context_tokens: usize, reply_tokens: usize) -> Sheet<'_> {
        self.method.prompts.sheet(task, context_tokens, reply_tokens)
    }

    /// The sources that a Searcher chooses among: none, if the run has only one.
    pub fn choices(&self) -> &[Listing] {
        if self.method.sources.len() > 1 { &self.method.sources } else { &[] }
    }
}
