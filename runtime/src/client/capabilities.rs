//! The request features that one server supports, learnt from its errors.

use std::collections::BTreeSet;

use reqwest::Url;
use serde_json::Value;

use super::api_error::ApiError;
use crate::model::{Message, Request, Speaker};

/// A request can do without these fields. A rejected `max_tokens` is renamed instead.
const OPTIONAL_FIELDS: [&str; 6] =
    ["max_tokens", "temperature", "seed", "stream_options", "stream", "tool_choice"];
const SCHEMA_WORDS: [&str; 6] =
    ["response_format", "schema", "grammar", "structured output", "json_object", "tools"];
const REASONING_TOKEN_STEPS: [usize; 2] = [4096, 16384];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SchemaSupport {
    Full,
    WithoutBounds,
    AnyJson,
    None,
}

#[derive(Clone, Debug)]
pub(super) struct ServerCapabilities {
    unsupported_fields: BTreeSet<&'static str>,
    pub(super) schema_support: SchemaSupport,
    pub(super) reasoning_tokens: usize,
}

impl ServerCapabilities {
    pub(super) fn initial(url: &Url, reasoning_tokens: usize) -> Self {
        // Only OpenRouter knows the `provider` field.
        let unsupported_fields = match url.host_str() {
            Some("openrouter.ai") => BTreeSet::new(),
            Some("api.openai.com") => BTreeSet::from(["provider", "max_tokens"]),
            _ => BTreeSet::from(["provider"]),
        };
        Self { unsupported_fields, schema_support: SchemaSupport::Full, reasoning_tokens }
    }

    pub(super) fn rejects(&self, field: &str) -> bool {
        self.unsupported_fields.contains(field)
    }

    /// Returns reduced capabilities if the error is about a feature that a request can do without.
    pub(super) fn fallback_for(&self, api_error: &ApiError) -> Option<Self> {
        let rejected_part = api_error.rejected_part()?;
        let mut fallback = self.clone();
        let is_named = |field: &&str| {
            rejected_part.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == *field)
        };
        if let Some(field) = OPTIONAL_FIELDS.into_iter().filter(|field| !self.rejects(field)).find(is_named) {
            fallback.unsupported_fields.insert(field);
        } else if !self.rejects("provider") && rejected_part.contains("requested parameters") {
            fallback.unsupported_fields.insert("provider");
        } else if SCHEMA_WORDS.iter().any(|word| rejected_part.contains(word)) {
            fallback.schema_support = match self.schema_support {
                SchemaSupport::Full => SchemaSupport::WithoutBounds,
                SchemaSupport::WithoutBounds => SchemaSupport::AnyJson,
                SchemaSupport::AnyJson => SchemaSupport::None,
                SchemaSupport::None => return None,
            };
        } else {
            return None;
        }
        Some(fallback)
    }

    pub(super) fn with_more_reasoning_tokens(&self) -> Self {
        let more = REASONING_TOKEN_STEPS.into_iter().find(|&step| step > self.reasoning_tokens);
        Self { reasoning_tokens: more.unwrap_or(self.reasoning_tokens), ..self.clone() }
    }

    /// Adds what another request learnt.
    pub(super) fn merge(&mut self, other: &Self) {
        self.unsupported_fields.extend(&other.unsupported_fields);
        self.schema_support = self.schema_support.max(other.schema_support);
        self.reasoning_tokens = self.reasoning_tokens.max(other.reasoning_tokens);
    }

    pub(super) fn schema(&self, request: &Request) -> Option<Value> {
        match self.schema_support {
            SchemaSupport::Full => Some(request.schema.to_json()),
            SchemaSupport::WithoutBounds => Some(request.schema.to_json_without_bounds()),
            SchemaSupport::AnyJson | SchemaSupport::None => None,
        }
    }

    /// Returns the messages, with the schema added to the prompt if the server has no constrained decoding.
    pub(super) fn messages(&self, request: &Request) -> Vec<Message> {
        let mut messages = request.messages.clone();
        if self.schema_support >= SchemaSupport::AnyJson
            && let Some(last) = messages.last_mut().filter(|last| last.role == Speaker::User)
        {
            last.content +=
                &format!("\n\nReply with JSON of this schema: {}", request.schema.to_json_without_bounds());
        }
        messages
    }

    pub(super) fn adapt_body(&self, mut body: Value) -> Value {
        // Without this, OpenRouter may send the request to a provider that ignores the schema.
        body["provider"] = serde_json::json!({"require_parameters": true});
        if let Some(fields) = body.as_object_mut() {
            let streams = !self.rejects("stream");
            fields.retain(|name, _| !self.rejects(name) && (streams || name != "stream_options"));
        }
        body
    }
}
