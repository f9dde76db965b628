//! The interface through which every role calls a language model.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::schema::Schema;
use crate::tokens::{self, TokenRates};

#[async_trait]
pub trait Model: Send + Sync {
    /// The model's name in the journal.
    fn name(&self) -> &str;

    /// Makes one attempt. Deadlines and retries are the [`Endpoint`](crate::endpoint::Endpoint)'s
    /// job, and dropping the future cancels the work.
    async fn complete(&self, request: &Request) -> Result<Reply, ModelError>;

    /// The most tokens that the model takes in one request, if its server or its files tell that.
    async fn context_window(&self) -> Option<usize> {
        None
    }

    /// Counts the text's tokens, if the model's tokenizer is in this process.
    fn count_tokens(&self, _text: &str) -> Option<usize> {
        None
    }

    /// The most tokens that reasoning and the schema can add to this request's cost.
    fn extra_tokens(&self, _request: &Request) -> usize {
        0
    }

    /// When the model last showed activity. This tells a slow model from a hung one.
    fn last_activity(&self) -> Option<Instant> {
        None
    }
}

/// The role that makes a call. Each role may have its own model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Navigator,
    Searcher,
    Reader,
    /// The Judge grades answers and checks their citations.
    Judge,
    /// The evolver writes the rubrics that answers are graded by.
    Evolver,
}

impl Role {
    pub const ALL: [Role; 5] = [Role::Navigator, Role::Searcher, Role::Reader, Role::Judge, Role::Evolver];
    /// The roles that take part in research.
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
    /// All but the last message are the same for every request of a task, so that prefix caching works.
    pub messages: Vec<Message>,
    pub schema: Schema,
    pub max_tokens: usize,
    /// The most tokens that the prompt and the reply may take together.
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
    /// The value of each slot in the prompt template.
    pub slots: Vec<(&'static str, String)>,
    /// How the prompt's tokens were estimated.
    pub rates: TokenRates,
}

impl Origin {
    /// Returns the slot's value, which is empty if the prompt has no such slot.
    pub fn slot(&self, name: &str) -> &str {
        self.slots.iter().find(|(slot, _)| *slot == name).map_or("", |(_, value)| value)
    }
}

impl Request {
    pub fn estimated_prompt_tokens(&self) -> usize {
        self.origin.rates.estimate_messages(&self.messages)
    }
}

/// Replies are stored in the journal, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// Whether the token limit ended the reply.
    pub cut_off: bool,
    pub prompt_tokens: u64,
    /// How many prompt tokens came from the prefix cache, if the model reports it.
    #[serde(default)]
    pub cached_tokens: u64,
    /// This includes the model's reasoning.
    pub completion_tokens: u64,
    /// The probability of the whole reply among those that its schema allows, if the model reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probability: Option<f32>,
    /// Whether the server refused the schema, so that nothing made the reply fit it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub schema_refused: bool,
}

impl Reply {
    /// Makes a complete reply with estimated token counts, for a model that reports none. They are base counts, which
    /// [`TokenRates::from_usage`] can tell from measured ones.
    pub fn estimated(request: &Request, text: String) -> Self {
        Self {
            prompt_tokens: TokenRates::default().estimate_messages(&request.messages) as u64,
            completion_tokens: tokens::estimate(&text) as u64,
            cached_tokens: 0,
            cut_off: false,
            probability: None,
            schema_refused: false,
            text,
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ModelError {
    /// No connection could be made.
    #[error("{0}")]
    Unreachable(String),
    /// A retry may succeed. `retry_after` delays every caller of the endpoint.
    #[error("{message}")]
    Transient { message: String, retry_after: Option<Duration> },
    #[error("{message}")]
    RateLimited { message: String, retry_after: Option<Duration> },
    #[error("the prompt does not fit the model's window")]
    Overflow { window: Option<usize> },
    /// This request is rejected, but others may succeed.
    #[error("{0}")]
    Rejected(String),
    /// Only the user can fix this, as with a bad key, a spent quota or an unknown model.
    #[error("{0}")]
    Fatal(String),
}

impl ModelError {
    pub fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), retry_after: None }
    }
}

#[cfg(test)]
pub(crate) fn test_request() -> Request {
    Request {
        task: "plan",
        messages: vec![Message::new(Speaker::System, "Be brief."), Message::new(Speaker::User, "Why?")],
        schema: Schema::object([("query", Schema::Text(9))]),
        max_tokens: 20,
        context_tokens: 4096,
        temperature: 0.0,
        seed: 7,
        origin: Origin::default(),
    }
}
