//! Where a task is done: in this process, or by a worker elsewhere. Whoever submits it cannot tell.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Failure;
use crate::events::Sink;
use crate::scope::Scope;

#[async_trait]
pub trait Queue: Send + Sync {
    /// Has the task done, with its steps in the scope's journal and its cost on the scope's tally. Gives the result
    /// as JSON, or `None` if it was done [here](Task::here). Dropping the future withdraws the task.
    ///
    /// A [transient](Failure::Transient) failure means that nobody could be found to do it.
    async fn submit(&self, task: Task<'_>) -> Result<Option<Value>, Failure>;
}

pub struct Task<'a> {
    pub scope: &'a Scope,
    /// Does the work in this process.
    pub here: BoxFuture<'a, ()>,
    /// Describes it to another.
    pub order: &'a (dyn Fn() -> TaskPayload + Sync),
}

pub struct TaskPayload {
    pub body: Value,
    pub attachments: Vec<Attachment>,
    /// Whether it can go on from its journalled steps. If not it has a run to itself, starts afresh each time it is
    /// delivered, and keeps to its own time limit.
    pub is_resumable: bool,
    /// For the worker's events.
    pub news: Sink<Value>,
}

/// Something large that many tasks need, and that a worker fetches once.
#[derive(Clone)]
pub struct Attachment {
    /// Never given to other contents, by any process.
    pub name: String,
    /// It may block.
    pub contents: Arc<dyn Fn() -> Vec<u8> + Send + Sync>,
}

pub struct InProcess;

#[async_trait]
impl Queue for InProcess {
    async fn submit(&self, task: Task<'_>) -> Result<Option<Value>, Failure> {
        task.here.await;
        Ok(None)
    }
}

impl dyn Queue {
    /// [Submits](Queue::submit) a task whose result has a type.
    pub async fn run<T: DeserializeOwned + Send>(
        &self,
        scope: &Scope,
        order: impl Fn() -> TaskPayload + Sync,
        here: impl Future<Output = Result<T, Failure>> + Send,
    ) -> Result<T, Failure> {
        let mut own = None;
        let here = Box::pin(async { own = Some(here.await) });
        let sent = self.submit(Task { scope, here, order: &order }).await?;
        own.unwrap_or_else(|| {
            serde_json::from_value(sent.unwrap_or_default())
                .map_err(|error| Failure::Fatal(format!("a worker's result cannot be read: {error}")))
        })
    }
}
