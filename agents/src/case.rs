//! What every actor of one run is given.

use std::sync::Arc;

use corrobora_retrieval::Source;
use corrobora_runtime::events::Sink;
use corrobora_runtime::supervisor::Supervisor;

use crate::event::Event;
use crate::method::Method;
use crate::prompts::{Sheet, Task};
use crate::reader::ReaderPool;

pub(crate) struct Case {
    pub question: String,
    pub method: Method,
    /// A replay has none.
    pub source: Option<Arc<dyn Source>>,
    pub supervisor: Supervisor,
    pub readers: ReaderPool,
    pub events: Sink<Event>,
}

impl Case {
    pub fn sheet(&self, task: Task, context_tokens: usize, reply_tokens: usize) -> Sheet<'_> {
        self.method.prompts.sheet(task, context_tokens, reply_tokens)
    }

    pub fn source(&self) -> Result<&dyn Source, String> {
        self.source.as_deref().ok_or_else(|| "there is no source to search".into())
    }
}
