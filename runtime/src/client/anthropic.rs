//! Anthropic's Messages wire format. The reply's schema is sent as a tool that the model must call.

use serde_json::{Value, json};

use super::capabilities::ServerCapabilities;
use super::{FinishReason, PartialReply};
use crate::model::{Request, Speaker};

/// The tokens that wrap a tool call count as output.
const TOOL_CALL_TOKENS: usize = 64;

pub(super) fn request_body(model: &str, request: &Request, capabilities: &ServerCapabilities) -> Value {
    let (system, messages): (Vec<_>, Vec<_>) =
        capabilities.messages(request).into_iter().partition(|message| message.role == Speaker::System);
    let mut body = json!({
        "model": model,
        "max_tokens": request.max_tokens + capabilities.reasoning_tokens + TOOL_CALL_TOKENS,
        "messages": messages,
        "temperature": request.temperature.min(1.0),
        "stream": true,
    });
    if let Some(system) = system.first() {
        body["system"] = json!(system.content);
    }
    if let Some(schema) = capabilities.schema(request) {
        body["tools"] =
            json!([{"name": request.task, "description": "Gives the reply.", "input_schema": schema}]);
        body["tool_choice"] = json!({"type": "tool", "name": request.task});
    }
    capabilities.adapt_body(body)
}

pub(super) fn apply_event(event: &Value, reply: &mut PartialReply) {
    match event["type"].as_str() {
        Some("message_start") => apply_usage(&event["message"]["usage"], reply),
        Some("content_block_start") => apply_block(&event["content_block"], reply),
        Some("content_block_delta") => {
            let delta = &event["delta"];
            reply.text.extend(delta["text"].as_str().or(delta["partial_json"].as_str()));
        }
        Some("message_delta") => {
            apply_usage(&event["usage"], reply);
            reply.finish_reason =
                event["delta"]["stop_reason"].as_str().map(finish_reason).or(reply.finish_reason);
        }
        Some("message") => {
            for block in event["content"].as_array().into_iter().flatten() {
                apply_block(block, reply);
            }
            apply_usage(&event["usage"], reply);
            reply.finish_reason = Some(finish_reason(event["stop_reason"].as_str().unwrap_or_default()));
        }
        _ => {}
    }
}

fn apply_block(block: &Value, reply: &mut PartialReply) {
    match block["type"].as_str() {
        Some("text") => reply.text.extend(block["text"].as_str()),
        Some("thinking" | "redacted_thinking") => reply.has_reasoning = true,
        // A tool call replaces any text before it. In a stream, its input follows in deltas.
        Some("tool_use") => {
            let input = block["input"].as_object().filter(|input| !input.is_empty());
            reply.text = input.map(|_| block["input"].to_string()).unwrap_or_default();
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

fn finish_reason(stop_reason: &str) -> FinishReason {
    match stop_reason {
        "max_tokens" | "model_context_window_exceeded" => FinishReason::Length,
        "refusal" => FinishReason::Refused,
        _ => FinishReason::Stop,
    }
}
