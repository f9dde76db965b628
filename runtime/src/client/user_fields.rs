//! The request fields that come from the settings `reasoning_effort` and `extra_body`.
//!
//! Unlike our own optional fields, these are never dropped when a server refuses them.

use serde_json::{Map, Value, json};

use super::api_error::ApiError;
use super::discovery::Vendor;
use super::{Api, ServerConfig};

/// The words with which servers name the effort when they refuse it.
const EFFORT_WORDS: [&str; 6] =
    ["reasoning_effort", "effort", "reasoning", "thinking", "think", "enable_thinking"];

pub(super) fn add_to(body: &mut Value, config: &ServerConfig, vendor: Vendor) {
    if let Some(effort) = effort(config)
        && let Value::Object(fields) = effort_fields(effort, config.api, vendor)
    {
        merge(body, &fields);
    }
    merge(body, &config.extra_body);
}

/// Returns the setting that the server's error is about, if it is about one.
pub(super) fn refused_setting(error: &ApiError, config: &ServerConfig) -> Option<String> {
    let is_refused = |word: &str| error.rejects(word) || error.finds_no_provider();
    if let Some(name) = config.extra_body.keys().find(|name| error.rejects(name)) {
        Some(format!("`{name}` in the setting `extra_body`"))
    } else if let Some(effort) = effort(config).filter(|_| EFFORT_WORDS.into_iter().any(is_refused)) {
        Some(format!("`{effort}` as the setting `reasoning_effort`"))
    } else if error.finds_no_provider() && !config.extra_body.is_empty() {
        Some("a field in the setting `extra_body`".into())
    } else {
        None
    }
}

fn effort(config: &ServerConfig) -> Option<&str> {
    config.reasoning_effort.as_deref().filter(|effort| !effort.is_empty())
}

fn effort_fields(effort: &str, api: Api, vendor: Vendor) -> Value {
    match (api, vendor, effort) {
        (Api::Anthropic, _, "none") => json!({"thinking": {"type": "disabled"}}),
        (Api::Anthropic, _, _) => json!({"output_config": {"effort": effort}}),
        (_, Vendor::OpenRouter, _) => json!({"reasoning": {"effort": effort}}),
        // These leave thinking to the model's chat template, and not all of their releases know `none`.
        (_, Vendor::LlamaCpp | Vendor::Vllm | Vendor::Sglang, "none") => {
            json!({"chat_template_kwargs": {"enable_thinking": false}})
        }
        _ => json!({"reasoning_effort": effort}),
    }
}

/// Merges tables at every depth. Any other value replaces the old one, and null removes it.
fn merge(target: &mut Value, fields: &Map<String, Value>) {
    let Value::Object(target) = target else { return };
    for (name, value) in fields {
        match (target.get_mut(name), value) {
            (_, Value::Null) => drop(target.shift_remove(name)),
            (Some(old @ Value::Object(_)), Value::Object(inner)) => merge(old, inner),
            _ => drop(target.insert(name.clone(), value.clone())),
        }
    }
}
