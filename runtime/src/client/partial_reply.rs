//! A reply that is being assembled from streamed events, or from one JSON body.

use crate::model::{Reply, Request};
use crate::tokens;

#[derive(Default)]
pub(super) struct PartialReply {
    pub text: String,
    /// As much of the model's reasoning as the server shows.
    pub reasoning: String,
    /// Whether the server says that the model reasoned, with or without showing it.
    pub reports_reasoning: bool,
    /// What the server says about a refusal.
    pub refusal: String,
    pub finish_reason: Option<FinishReason>,
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FinishReason {
    Stop,
    Length,
    Refused,
    Aborted,
    /// The server could not make the reply fit its schema. The text may be partial, and must not be used.
    SchemaNotMet,
}

impl PartialReply {
    pub fn spent_on_reasoning(tokens: usize) -> Self {
        Self {
            reports_reasoning: true,
            finish_reason: Some(FinishReason::Length),
            completion_tokens: Some(tokens as u64),
            ..Self::default()
        }
    }

    /// With a schema, LM Studio makes a thinking model write its JSON at once, and files that under reasoning.
    pub fn recover_text_from_reasoning(&mut self) {
        if self.text.trim().is_empty()
            && self.reasoning.trim_start().starts_with('{')
            && self.finish_reason == Some(FinishReason::Stop)
        {
            self.text = std::mem::take(&mut self.reasoning);
            self.reports_reasoning = false;
        }
    }

    pub fn has_reasoning(&self) -> bool {
        self.reports_reasoning || !self.reasoning.trim().is_empty() || !self.inline_reasoning().is_empty()
    }

    /// A server that does not parse reasoning leaves it in the text, where the opening tag may be missing.
    fn inline_reasoning(&self) -> &str {
        let text = self.text.trim_start();
        let opened = text.strip_prefix("<think>");
        match opened.unwrap_or(text).split_once("</think>") {
            _ if text.starts_with('{') => "",
            Some((reasoning, _)) => reasoning.trim(),
            None => opened.unwrap_or_default().trim(),
        }
    }

    pub fn into_reply(self, request: &Request) -> Reply {
        let completion_tokens = self.completion_tokens_with_reasoning();
        let text =
            if self.finish_reason == Some(FinishReason::SchemaNotMet) { String::new() } else { self.text };
        let estimated = Reply::estimated(request, text);
        Reply {
            prompt_tokens: self.prompt_tokens.unwrap_or(estimated.prompt_tokens),
            cached_tokens: self.cached_tokens.min(self.prompt_tokens).unwrap_or(0),
            completion_tokens,
            cut_off: self.finish_reason == Some(FinishReason::Length),
            ..estimated
        }
    }

    fn completion_tokens_with_reasoning(&self) -> u64 {
        let estimate = |text: &str| tokens::estimate(text) as u64;
        let words = |text: &str| text.split_whitespace().count() as u64;
        match self.completion_tokens {
            // A word takes at least one token, so a lower count has left out the reasoning.
            Some(count) if count < words(&self.reasoning) + words(&self.text) => {
                count + estimate(&self.reasoning)
            }
            Some(count) => count,
            None => estimate(&self.reasoning) + estimate(&self.text),
        }
    }
}
