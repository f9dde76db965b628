//! What one server and its model can do, learnt from their errors and replies.

use std::collections::{BTreeMap, BTreeSet};

use super::api_error::ApiError;
use super::wire_schema::SchemaSupport;
use crate::model::Request;

/// A request can do without these fields. A rejected `max_tokens` is renamed instead.
const OPTIONAL_FIELDS: [&str; 5] = ["max_tokens", "temperature", "seed", "stream_options", "stream"];
/// One of these can be all that leaves OpenRouter without a provider.
const SAMPLING_FIELDS: [&str; 2] = ["seed", "temperature"];
const REASONING_TOKEN_STEPS: [usize; 2] = [4096, 16384];

#[derive(Clone, Debug, Default)]
pub(super) struct ServerCapabilities {
    unsupported_fields: BTreeSet<&'static str>,
    /// For each task and weaker form of schema, the size of the smallest schema that needed it.
    schema_fallbacks: BTreeMap<(&'static str, SchemaSupport), usize>,
    /// The most tokens that the server allows for one reply.
    max_reply_tokens: Option<usize>,
    pub window: Option<usize>,
    pub reasoning_tokens: usize,
    /// Whether the model has been seen to reason before it replies.
    pub thinks: bool,
}

impl ServerCapabilities {
    pub fn new(reasoning_tokens: usize) -> Self {
        Self { reasoning_tokens, ..Self::default() }
    }

    pub fn rejects(&self, field: &str) -> bool {
        self.unsupported_fields.contains(field)
    }

    /// A refusal may be due to one schema's shape or size, so it says nothing of other tasks or smaller schemas.
    pub fn schema_support(&self, request: &Request) -> SchemaSupport {
        let applies = |support: &SchemaSupport| {
            let smallest = self.schema_fallbacks.get(&(request.task, *support));
            smallest.is_some_and(|&smallest| schema_size(request) >= smallest)
        };
        SchemaSupport::ALL.into_iter().rfind(applies).unwrap_or(SchemaSupport::Full)
    }

    /// Returns the limit on the reply and its reasoning. The reasoning gets only what the window has left.
    pub fn reply_tokens(&self, request: &Request) -> usize {
        let left = self.window.map_or(usize::MAX, |window| {
            window.saturating_sub(request.estimated_prompt_tokens() + request.max_tokens)
        });
        let wanted = request.max_tokens + self.reasoning_tokens.min(left);
        wanted.min(self.max_reply_tokens.unwrap_or(usize::MAX))
    }

    /// Gives up something that the error objects to. Returns false if there is nothing left to give up.
    pub fn fall_back(&mut self, error: &ApiError, request: &Request) -> bool {
        if error.is_overflow() {
            return self.shrink_reasoning(error.window(), request);
        }
        if error.is_reply_limit_too_high() {
            let sent = self.reply_tokens(request);
            let lower = error.stated_limit_below(sent).unwrap_or((sent / 2).max(request.max_tokens));
            self.max_reply_tokens = Some(lower);
            return lower < sent;
        }
        if error.finds_no_provider() {
            return self.widen_providers(request);
        }
        let mut named = OPTIONAL_FIELDS.into_iter().filter(|field| error.rejects(field));
        if named.any(|field| self.unsupported_fields.insert(field)) {
            return true;
        }
        error.rejects_schema() && self.weaken_schema(request, SchemaSupport::WithoutBounds)
    }

    /// Reasoning tokens count against the context window, so they are cut before the prompt is.
    fn shrink_reasoning(&mut self, window: Option<usize>, request: &Request) -> bool {
        let sent = self.reply_tokens(request);
        self.window = window.or(self.window);
        if self.reply_tokens(request) >= sent {
            self.reasoning_tokens = sent.saturating_sub(request.max_tokens) / 4;
        }
        self.reply_tokens(request) < sent
    }

    /// The schema matters more than the sampling fields, so it is given up only if dropping them does not help.
    fn widen_providers(&mut self, request: &Request) -> bool {
        if SAMPLING_FIELDS.into_iter().any(|field| self.unsupported_fields.insert(field)) {
            return true;
        }
        self.unsupported_fields.retain(|field| !SAMPLING_FIELDS.contains(field));
        self.weaken_schema(request, SchemaSupport::AnyJson)
    }

    fn weaken_schema(&mut self, request: &Request, at_least: SchemaSupport) -> bool {
        let current = self.schema_support(request);
        let weaker = SchemaSupport::ALL.into_iter().find(|&support| support > current && support >= at_least);
        let Some(weaker) = weaker else { return false };
        self.schema_fallbacks.insert((request.task, weaker), schema_size(request));
        true
    }

    /// Makes room for reasoning when it is first seen, and more room when it reaches the limit.
    pub fn note_reasoning(&mut self, was_cut_off: bool) {
        self.thinks = true;
        if was_cut_off || self.reasoning_tokens == 0 {
            let more = REASONING_TOKEN_STEPS.into_iter().find(|&step| step > self.reasoning_tokens);
            self.reasoning_tokens = more.unwrap_or(self.reasoning_tokens);
        }
    }

    /// Adds what another request learnt.
    pub fn merge(&mut self, other: &Self) {
        self.unsupported_fields.extend(&other.unsupported_fields);
        for (&fallback, &size) in &other.schema_fallbacks {
            let smallest = self.schema_fallbacks.entry(fallback).or_insert(size);
            *smallest = size.min(*smallest);
        }
        self.max_reply_tokens = self.max_reply_tokens.into_iter().chain(other.max_reply_tokens).min();
        self.window = self.window.into_iter().chain(other.window).min();
        self.reasoning_tokens = self.reasoning_tokens.max(other.reasoning_tokens);
        self.thinks |= other.thinks;
    }
}

fn schema_size(request: &Request) -> usize {
    request.schema.to_json().to_string().len()
}
