//! Anthropic's Messages wire format.

use serde_json::{Value, json};

use super::partial_reply::{FinishReason, PartialReply};
use super::wire_request::WireRequest;
use crate::model::Speaker;

pub(super) fn request_body(model: &str, wire: &WireRequest) -> Value {
    let request = &wire.request;
    let (system, messages): (Vec<_>, Vec<_>) =
        request.messages.iter().partition(|message| message.role == Speaker::System);
    let mut body = json!({
        "model": model,
        "max_tokens": request.max_tokens,
        "messages": messages,
        "temperature": request.temperature.min(1.0),
        "stream": true,
    });
    if let Some(system) = system.first() {
        body["system"] = json!(system.content);
    }
    if wire.schema_support.is_enforced() {
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": wire.schema}});
    }
    body
}

pub(super) fn apply_event(event: &Value, reply: &mut PartialReply) {
    match event["type"].as_str() {
        Some("message_start") => apply_usage(&event["message"]["usage"], reply),
        Some("content_block_start") => apply_block(&event["content_block"], reply),
        Some("content_block_delta") => {
            let delta = &event["delta"];
            reply.text.extend(delta["text"].as_str());
            reply.reasoning.extend(delta["thinking"].as_str());
        }
        Some("message_delta") => {
            apply_usage(&event["usage"], reply);
            apply_stop(&event["delta"], reply);
        }
        Some("message") => {
            for block in event["content"].as_array().into_iter().flatten() {
                apply_block(block, reply);
            }
            apply_usage(&event["usage"], reply);
            reply.finish_reason = Some(FinishReason::Stop);
            apply_stop(event, reply);
        }
        _ => {}
    }
}

fn apply_block(block: &Value, reply: &mut PartialReply) {
    match block["type"].as_str() {
        // The last text block is the one that fits the schema.
        Some("text") => reply.text = block["text"].as_str().unwrap_or_default().to_owned(),
        Some("thinking" | "redacted_thinking") => {
            reply.reports_reasoning = true;
            reply.reasoning.extend(block["thinking"].as_str());
        }
        _ => {}
    }
}

fn apply_usage(usage: &Value, reply: &mut PartialReply) {
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    let input = inputs.iter().filter_map(|field| usage[field].as_u64()).reduce(u64::saturating_add);
    reply.prompt_tokens = input.max(reply.prompt_tokens);
    reply.cached_tokens = usage["cache_read_input_tokens"].as_u64().max(reply.cached_tokens);
    reply.completion_tokens = usage["output_tokens"].as_u64().or(reply.completion_tokens);
}

fn apply_stop(message: &Value, reply: &mut PartialReply) {
    let Some(stop_reason) = message["stop_reason"].as_str() else { return };
    reply.finish_reason = Some(match stop_reason {
        "max_tokens" | "model_context_window_exceeded" => FinishReason::Length,
        "refusal" => FinishReason::Refused,
        "schema_enforcement_failed" => FinishReason::SchemaNotMet,
        _ => FinishReason::Stop,
    });
    let details = ["category", "explanation"].map(|field| message["stop_details"][field].as_str());
    reply.refusal = details.into_iter().flatten().collect::<Vec<_>>().join(": ");
}
