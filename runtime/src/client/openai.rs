//! The chat completions wire format.

use serde_json::{Value, json};

use super::capabilities::ServerCapabilities;
use super::discovery::Vendor;
use super::partial_reply::{FinishReason, PartialReply};
use super::wire_request::WireRequest;
use super::wire_schema::SchemaSupport;
use crate::model::Request;

pub(super) fn request_body(
    model: &str,
    wire: &WireRequest,
    vendor: Vendor,
    capabilities: &ServerCapabilities,
) -> Value {
    let request = &wire.request;
    let mut body = json!({
        "model": model,
        "messages": request.messages,
        "temperature": request.temperature,
        "seed": request.seed,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    let is_renamed = vendor == Vendor::OpenAi || capabilities.rejects("max_tokens");
    body[if is_renamed { "max_completion_tokens" } else { "max_tokens" }] = json!(request.max_tokens);
    if wire.schema_support.is_enforced() {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": request.task, "strict": true}});
        body["response_format"]["json_schema"]["schema"] = wire.schema.clone();
    } else if wire.schema_support == SchemaSupport::AnyJson {
        body["response_format"] = json!({"type": "json_object"});
    }
    if vendor == Vendor::OpenRouter {
        // Without this, the request may go to a provider that ignores the schema.
        body["provider"] = json!({"require_parameters": true});
    }
    body
}

pub(super) fn apply_event(event: &Value, reply: &mut PartialReply) {
    apply_usage(&event["usage"], reply);
    let choice = &event["choices"][0];
    let is_whole_body = choice["message"].is_object();
    let message = &choice[if is_whole_body { "message" } else { "delta" }];
    let text_of = |field: &str| message[field].as_str().filter(|text| !text.is_empty());
    match &message["content"] {
        Value::String(text) => reply.text.push_str(text),
        Value::Array(parts) => reply.text.extend(parts.iter().filter_map(|part| part["text"].as_str())),
        _ => {}
    }
    reply.reasoning.extend(text_of("reasoning").or(text_of("reasoning_content")));
    reply.refusal.extend(text_of("refusal"));
    reply.reports_reasoning |=
        message["reasoning_details"].as_array().is_some_and(|details| !details.is_empty());
    reply.finish_reason = match choice["finish_reason"].as_str() {
        _ if !reply.refusal.is_empty() || reply.finish_reason == Some(FinishReason::Refused) => {
            Some(FinishReason::Refused)
        }
        Some("length") => Some(FinishReason::Length),
        Some("content_filter") => Some(FinishReason::Refused),
        Some("error" | "abort") => Some(FinishReason::Aborted),
        Some("") | None if !is_whole_body => reply.finish_reason,
        _ => Some(FinishReason::Stop),
    };
}

fn apply_usage(usage: &Value, reply: &mut PartialReply) {
    let prompt = usage["prompt_tokens"].as_u64();
    let completion = usage["completion_tokens"].as_u64();
    let reasoning = usage["completion_tokens_details"]["reasoning_tokens"].as_u64();
    // Gemini counts its thinking in the total alone.
    let output =
        usage["total_tokens"].as_u64().zip(prompt).map(|(total, prompt)| total.saturating_sub(prompt));
    reply.reports_reasoning |= reasoning > Some(0) || (completion.is_some() && output > completion);
    reply.prompt_tokens = prompt.or(reply.prompt_tokens);
    reply.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().or(reply.cached_tokens);
    reply.completion_tokens = completion.max(output).max(reasoning).or(reply.completion_tokens);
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
