//! A host's own language model.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use corrobora_runtime::model::{self as inner, Reply, Request};
use serde::{Deserialize, Serialize};

/// A language model that Corrobora has no client for. Give it to [`ModelOptions::own`](crate::ModelOptions::own).
///
/// ```
/// use corrobora::{Corrobora, Model, ModelError, ModelOptions, ModelReply, ModelRequest, async_trait};
///
/// struct Gateway;
///
/// #[async_trait]
/// impl Model for Gateway {
///     async fn complete(&self, request: &ModelRequest) -> Result<ModelReply, ModelError> {
///         let text = call_gateway(&request.messages, &request.schema).await.map_err(ModelError::new)?;
///         Ok(ModelReply::new(text))
///     }
/// }
///
/// let builder = Corrobora::builder().every_role(ModelOptions::default().own("gateway", Gateway));
/// # async fn call_gateway(_: &[corrobora::Message], _: &serde_json::Value) -> std::io::Result<String> { Ok("{}".into()) }
/// ```
#[async_trait]
pub trait Model: Send + Sync {
    /// Makes one attempt. Corrobora keeps the deadline, tries again, and repairs and validates the reply.
    /// It is called many times at once, and cancelled by dropping the future.
    async fn complete(&self, request: &ModelRequest) -> Result<ModelReply, ModelError>;
}

#[async_trait]
impl<M: Model + ?Sized> Model for Arc<M> {
    async fn complete(&self, request: &ModelRequest) -> Result<ModelReply, ModelError> {
        M::complete(self, request).await
    }
}

#[async_trait]
impl<M: Model + ?Sized> Model for Box<M> {
    async fn complete(&self, request: &ModelRequest) -> Result<ModelReply, ModelError> {
        M::complete(self, request).await
    }
}

/// What a role asks of a [`Model`]. To test one, read a request from JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The kind of decision, named as its prompt is: `plan`, `read`, `answer` and so on.
    pub task: String,
    /// All but the last are the same for every request of a task.
    pub messages: Vec<Message>,
    /// The JSON Schema of the reply. Enforce it, or else show it to the model.
    pub schema: serde_json::Value,
    /// The most tokens that the reply may take.
    pub max_tokens: usize,
    /// Zero asks for greedy decoding.
    pub temperature: f32,
    /// The sampling seed, so that a run can be repeated.
    pub seed: u32,
}

/// A turn of a chat. In JSON it is as chat completions have it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who wrote it.
    pub role: Speaker,
    /// Plain text.
    pub content: String,
}

/// Who wrote a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Speaker {
    /// The task's instructions.
    System,
    /// A few-shot example's request, or the real one.
    User,
    /// A few-shot example's reply.
    Assistant,
}

/// What a [`Model`] wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct ModelReply {
    /// It should be JSON.
    pub text: String,
    /// The tokens of the prompt and of the completion, if the model counted them.
    pub tokens: Option<(u64, u64)>,
    /// Whether `max_tokens` ended it, and not the model.
    pub is_cut_off: bool,
}

impl ModelReply {
    /// A whole reply, whose tokens are estimated.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), tokens: None, is_cut_off: false }
    }

    /// The model's own counts, for budgets and costs.
    pub fn tokens(self, prompt: u64, completion: u64) -> Self {
        Self { tokens: Some((prompt, completion)), ..self }
    }
}

/// Why a [`Model`] gave no reply. Its message goes into the journal, so leave keys out of it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(inner::ModelError);

impl ModelError {
    /// This call failed, and is worth another try.
    pub fn new(message: impl ToString) -> Self {
        Self(inner::ModelError::transient(message.to_string()))
    }

    /// Calls come too fast. Every caller holds back, for `retry_after` if it is known.
    pub fn rate_limit(message: impl ToString, retry_after: Option<Duration>) -> Self {
        Self(inner::ModelError::RateLimited { message: message.to_string(), retry_after })
    }

    /// The prompt does not fit the model's window, whose size in tokens is `window` if that is known. A shorter one is then sent.
    pub fn overflow(window: Option<usize>) -> Self {
        Self(inner::ModelError::Overflow { window })
    }

    /// This request will never be answered, as when a filter blocks it. The run goes on without it.
    pub fn permanent(message: impl ToString) -> Self {
        Self(inner::ModelError::Rejected(message.to_string()))
    }

    /// Every later call would fail too, as with a bad key. The run fails at once, and can be resumed.
    pub fn fatal(message: impl ToString) -> Self {
        Self(inner::ModelError::Fatal(message.to_string()))
    }
}

/// Adapts a host program's model to the runtime's trait, which keeps the runtime's types out of the public interface.
pub(crate) struct HostModel {
    pub name: String,
    pub model: Box<dyn Model>,
}

impl std::fmt::Debug for HostModel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(formatter)
    }
}

#[async_trait]
impl inner::Model for HostModel {
    fn name(&self) -> &str {
        &self.name
    }

    async fn complete(&self, request: &Request) -> Result<Reply, inner::ModelError> {
        let message = |message: &inner::Message| Message {
            role: match message.role {
                inner::Speaker::System => Speaker::System,
                inner::Speaker::User => Speaker::User,
                inner::Speaker::Assistant => Speaker::Assistant,
            },
            content: message.content.clone(),
        };
        let shown = ModelRequest {
            task: request.task.to_owned(),
            messages: request.messages.iter().map(message).collect(),
            schema: request.schema.to_json(),
            max_tokens: request.max_tokens,
            temperature: request.temperature,
            seed: request.seed,
        };
        let ModelReply { text, tokens, is_cut_off } =
            self.model.complete(&shown).await.map_err(|error| error.0)?;
        let estimated = Reply::estimated(request, text);
        let (prompt_tokens, completion_tokens) =
            tokens.unwrap_or((estimated.prompt_tokens, estimated.completion_tokens));
        Ok(Reply { prompt_tokens, completion_tokens, cut_off: is_cut_off, ..estimated })
    }
}
