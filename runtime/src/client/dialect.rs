//! What one server accepts, learnt from what it refuses.

use std::collections::BTreeSet;

use reqwest::Url;
use serde_json::Value;

use super::complaint::Complaint;
use crate::model::{Message, Request, Speaker};

/// Fields that a request can do without. A refused `max_tokens` is renamed instead.
const OPTIONAL_FIELDS: [&str; 6] =
    ["max_tokens", "temperature", "seed", "stream_options", "stream", "tool_choice"];
const SCHEMA_WORDS: [&str; 6] =
    ["response_format", "schema", "grammar", "structured output", "json_object", "tools"];
const REASONING_STEPS: [usize; 2] = [4096, 16384];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SchemaSupport {
    Full,
    WithoutBounds,
    AnyJson,
    None,
}

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    refused: BTreeSet<&'static str>,
    pub(super) schemas: SchemaSupport,
    pub(super) reasoning_tokens: usize,
    is_openrouter: bool,
}

impl Dialect {
    pub(super) fn first_guess(url: &Url, reasoning_tokens: usize) -> Self {
        let host = url.host_str().unwrap_or_default();
        let refused = (host == "api.openai.com").then_some("max_tokens").into_iter().collect();
        Self {
            refused,
            schemas: SchemaSupport::Full,
            reasoning_tokens,
            is_openrouter: host == "openrouter.ai",
        }
    }

    pub(super) fn refuses(&self, field: &str) -> bool {
        self.refused.contains(field)
    }

    /// A plainer way to ask, if the complaint is about something that we can do without.
    pub(super) fn yielding_to(&self, complaint: &Complaint) -> Option<Self> {
        let subject = complaint.refused_subject()?;
        let mut plainer = self.clone();
        let named = |field: &&str| {
            subject.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == *field)
        };
        if let Some(field) = OPTIONAL_FIELDS.into_iter().filter(|field| !self.refuses(field)).find(named) {
            plainer.refused.insert(field);
        } else if self.is_openrouter && !self.refuses("provider") && subject.contains("requested parameters")
        {
            plainer.refused.insert("provider");
        } else if SCHEMA_WORDS.iter().any(|word| subject.contains(word)) {
            plainer.schemas = match self.schemas {
                SchemaSupport::Full => SchemaSupport::WithoutBounds,
                SchemaSupport::WithoutBounds => SchemaSupport::AnyJson,
                SchemaSupport::AnyJson => SchemaSupport::None,
                SchemaSupport::None => return None,
            };
        } else {
            return None;
        }
        Some(plainer)
    }

    pub(super) fn with_more_room_to_reason(&self) -> Self {
        let more = REASONING_STEPS.into_iter().find(|&step| step > self.reasoning_tokens);
        Self { reasoning_tokens: more.unwrap_or(self.reasoning_tokens), ..self.clone() }
    }

    /// Adds what a concurrent request learnt.
    pub(super) fn merge(&mut self, other: &Self) {
        self.refused.extend(&other.refused);
        self.schemas = self.schemas.max(other.schemas);
        self.reasoning_tokens = self.reasoning_tokens.max(other.reasoning_tokens);
    }

    pub(super) fn schema(&self, request: &Request) -> Option<Value> {
        match self.schemas {
            SchemaSupport::Full => Some(request.schema.to_json()),
            SchemaSupport::WithoutBounds => Some(request.schema.to_json_without_bounds()),
            SchemaSupport::AnyJson | SchemaSupport::None => None,
        }
    }

    /// Where the server takes no schema, the model is shown it.
    pub(super) fn messages(&self, request: &Request) -> Vec<Message> {
        let mut messages = request.messages.clone();
        if self.schemas >= SchemaSupport::AnyJson
            && let Some(last) = messages.last_mut().filter(|last| last.role == Speaker::User)
        {
            last.content +=
                &format!("\n\nReply with JSON of this schema: {}", request.schema.to_json_without_bounds());
        }
        messages
    }

    pub(super) fn without_refused(&self, mut body: Value) -> Value {
        if self.is_openrouter {
            // Otherwise the request may go to a provider that ignores the schema.
            body["provider"] = serde_json::json!({"require_parameters": true});
        }
        if let Some(fields) = body.as_object_mut() {
            let streams = !self.refuses("stream");
            fields.retain(|name, _| !self.refuses(name) && (streams || name != "stream_options"));
        }
        body
    }
}
