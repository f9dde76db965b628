//! Runs a task in this process or on a remote worker. The submitter sees no difference.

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
    /// Runs the task, journalling its steps and charging its cost to its scope. Returns the result as JSON, or
    /// `None` if it ran [in this process](Task::here). Dropping the future cancels the task.
    ///
    /// A [transient](Failure::Transient) failure means that no worker could run it.
    async fn submit(&self, task: Task<'_>) -> Result<Option<Value>, Failure>;
}

pub struct Task<'a> {
    pub scope: &'a Scope,
    /// This future runs the task in this process.
    pub run_locally: BoxFuture<'a, ()>,
    /// This function serialises the task for a worker.
    pub payload: &'a (dyn Fn() -> TaskPayload + Sync),
}

pub struct TaskPayload {
    pub body: Value,
    pub attachments: Vec<Attachment>,
    /// Whether the task can resume from its journalled steps. If not, it has a run to itself, starts again on each
    /// delivery, and enforces its own time limit.
    pub is_resumable: bool,
    /// This sink receives the worker's events.
    pub event_sink: Sink<Value>,
}

/// A large blob that many tasks need and that a worker fetches once.
#[derive(Clone)]
pub struct Attachment {
    /// No process may use this name for other contents.
    pub name: String,
    /// This function may block.
    pub contents: Arc<dyn Fn() -> Vec<u8> + Send + Sync>,
}

pub struct InProcess;

#[async_trait]
impl Queue for InProcess {
    async fn submit(&self, task: Task<'_>) -> Result<Option<Value>, Failure> {
        task.run_locally.await;
        Ok(None)
    }
}

impl dyn Queue {
    /// [Submits](Queue::submit) a task whose result has a type.
    pub async fn run<T: DeserializeOwned + Send>(
        &self,
        scope: &Scope,
        payload: impl Fn() -> TaskPayload + Sync,
        run_locally: impl Future<Output = Result<T, Failure>> + Send,
    ) -> Result<T, Failure> {
        let mut local_result = None;
        let run_locally = Box::pin(async { local_result = Some(run_locally.await) });
        let remote_result = self.submit(Task { scope, run_locally, payload: &payload }).await?;
        local_result.unwrap_or_else(|| {
            serde_json::from_value(remote_result.unwrap_or_default())
                .map_err(|error| Failure::Fatal(format!("a worker's result cannot be read: {error}")))
        })
    }
}
