//! The chat completions wire format.

use serde_json::{Value, json};

use super::capabilities::{SchemaSupport, ServerCapabilities};
use super::{FinishReason, PartialReply};
use crate::model::Request;

pub(super) fn request_body(model: &str, request: &Request, capabilities: &ServerCapabilities) -> Value {
    let mut body = json!({
        "model": model,
        "messages": capabilities.messages(request),
        "temperature": request.temperature,
        "seed": request.seed,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    let limit_field = if capabilities.rejects("max_tokens") { "max_completion_tokens" } else { "max_tokens" };
    body[limit_field] = json!(request.max_tokens + capabilities.reasoning_tokens);
    if let Some(schema) = capabilities.schema(request) {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": request.task, "strict": true}});
        body["response_format"]["json_schema"]["schema"] = schema;
    } else if capabilities.schema_support == SchemaSupport::AnyJson {
        body["response_format"] = json!({"type": "json_object"});
    }
    capabilities.adapt_body(body)
}

pub(super) fn apply_event(event: &Value, reply: &mut PartialReply) {
    let usage = &event["usage"];
    reply.prompt_tokens = usage["prompt_tokens"].as_u64().or(reply.prompt_tokens);
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
    reply.cached_tokens = cached.or(reply.cached_tokens);
    reply.completion_tokens = usage["completion_tokens"].as_u64().or(reply.completion_tokens);
    reply.has_reasoning |= usage["completion_tokens_details"]["reasoning_tokens"].as_u64() > Some(0);

    let choice = &event["choices"][0];
    let is_whole_body = choice["message"].is_object();
    let message = &choice[if is_whole_body { "message" } else { "delta" }];
    let has_text = |field: &str| message[field].as_str().is_some_and(|text| !text.is_empty());
    match &message["content"] {
        Value::String(text) => reply.text.push_str(text),
        Value::Array(parts) => reply.text.extend(parts.iter().filter_map(|part| part["text"].as_str())),
        _ => {}
    }
    reply.has_reasoning |= has_text("reasoning") || has_text("reasoning_content");
    reply.has_reasoning |= message["reasoning_details"].as_array().is_some_and(|details| !details.is_empty());
    reply.finish_reason = match choice["finish_reason"].as_str() {
        _ if has_text("refusal") || reply.finish_reason == Some(FinishReason::Refused) => {
            Some(FinishReason::Refused)
        }
        Some("length") => Some(FinishReason::Length),
        Some("content_filter") => Some(FinishReason::Refused),
        Some("error" | "abort") => Some(FinishReason::Aborted),
        Some("") | None if !is_whole_body => reply.finish_reason,
        _ => Some(FinishReason::Stop),
    };
}

/// Returns the context window if the token count shows that the server truncated the prompt, as Ollama does.
pub(super) fn detect_truncation(request: &Request, reported_tokens: u64) -> Option<usize> {
    /// No real window is smaller. A smaller count comes from a server that does not count properly.
    const SMALLEST_WINDOW: usize = 250;
    let reported_tokens = reported_tokens as usize;
    // No tokenizer in use spends less than a token on a word.
    let words: usize =
        request.messages.iter().map(|message| message.content.split_whitespace().count()).sum();
    let fills_window =
        (0..=1).any(|spare| (reported_tokens + spare).is_power_of_two()) && reported_tokens >= 1023;
    // The estimate is rarely 50% too high, so beyond that a count that fills a window is no coincidence.
    let is_truncated = reported_tokens < words
        || (fills_window && request.estimated_prompt_tokens() > reported_tokens * 3 / 2);
    (reported_tokens >= SMALLEST_WINDOW && is_truncated).then(|| reported_tokens.next_power_of_two())
}
