//! The one interface through which roles reach a language model.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::schema::Schema;
use crate::tokens;

#[async_trait]
pub trait Model: Send + Sync {
    /// Names the model in the journal.
    fn name(&self) -> &str;

    /// Makes one attempt. Deadlines and retries are the [`Endpoint`](crate::endpoint::Endpoint)'s
    /// job, and dropping the future cancels the work.
    async fn complete(&self, request: &Request) -> Result<Reply, ModelError>;

    /// The most that it adds to this request's cost, for reasoning and for being shown the schema.
    fn extra_tokens(&self, _request: &Request) -> usize {
        0
    }

    /// When the model last showed that it was working. A slow model is not a hung one.
    fn last_heard(&self) -> Option<Instant> {
        None
    }
}

/// Who makes a call. Each role may have its own model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Navigator,
    Searcher,
    Reader,
    /// Grades answers, and checks their citations.
    Judge,
    /// Writes the rubrics that they are graded by.
    Evolver,
}

impl Role {
    /// Those that research.
    pub const RESEARCH: [Role; 3] = [Role::Navigator, Role::Searcher, Role::Reader];

    pub fn name(self) -> &'static str {
        match self {
            Role::Navigator => "navigator",
            Role::Searcher => "searcher",
            Role::Reader => "reader",
            Role::Judge => "judge",
            Role::Evolver => "evolver",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Speaker,
    pub content: String,
}

impl Message {
    pub fn new(role: Speaker, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Request {
    /// The kind of decision, such as `plan`. It also names the schema.
    pub task: &'static str,
    /// All but the last message are the same for every request of a task, so caches can keep them.
    pub messages: Vec<Message>,
    pub schema: Schema,
    pub max_tokens: usize,
    /// The most that the prompt and the reply may take together.
    pub context_tokens: usize,
    pub temperature: f32,
    pub seed: u32,
    #[serde(skip)]
    pub origin: Origin,
}

/// Where a request comes from, for a model in the same process. It is neither sent nor stored.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The step's key.
    pub key: String,
    /// What each slot of the prompt was filled with.
    pub slots: Vec<(&'static str, String)>,
}

impl Origin {
    /// Empty if the prompt has no such slot.
    pub fn slot(&self, wanted: &str) -> &str {
        self.slots.iter().find(|(slot, _)| *slot == wanted).map_or("", |(_, value)| value)
    }
}

impl Request {
    pub fn estimated_prompt_tokens(&self) -> usize {
        tokens::estimate_messages(&self.messages)
    }
}

/// Stored in the journal: new fields need a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// The token limit ended the reply, not the model.
    pub cut_off: bool,
    pub prompt_tokens: u64,
    /// Those of the prompt that the model had already computed, if it says.
    #[serde(default)]
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    /// The probability of the whole reply among those that its schema allows, if the model tells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probability: Option<f32>,
}

impl Reply {
    /// A whole reply from a model that does not count tokens.
    pub fn estimated(request: &Request, text: String) -> Self {
        Self {
            prompt_tokens: request.estimated_prompt_tokens() as u64,
            completion_tokens: tokens::estimate(&text) as u64,
            cached_tokens: 0,
            cut_off: false,
            probability: None,
            text,
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ModelError {
    /// No connection could be made.
    #[error("{0}")]
    Unreachable(String),
    /// Worth another try. `retry_after` holds back every caller of the endpoint.
    #[error("{message}")]
    Transient { message: String, retry_after: Option<Duration> },
    #[error("{message}")]
    RateLimited { message: String, retry_after: Option<Duration> },
    #[error("the prompt does not fit the model's window")]
    Overflow { window: Option<usize> },
    /// This request is refused; others may not be.
    #[error("{0}")]
    Rejected(String),
    /// A bad key, spent quota or unknown model: only the user can mend it.
    #[error("{0}")]
    Fatal(String),
}

impl ModelError {
    pub fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), retry_after: None }
    }
}
