//! Parses the error formats of the various servers, and classifies each error by what the run can do about it.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{ServerConfig, user_fields};
use crate::model::ModelError;

const MAX_MESSAGE_CHARS: usize = 300;
const OVERFLOW_MARKERS: [&str; 16] = [
    "maximum context length",
    "context_length_exceeded",
    "exceeds the context window",
    "longer than the model's context length",
    "exceeds the maximum allowed length",
    "exceed_context_size_error",
    "exceeds the available context size",
    "exceeds the context length",
    "prompt is too long",
    // vLLM sends this when the reply's limit alone is above the window.
    "greater than max_model_len",
    "greater than the context length",
    "context length of only",
    "n_keep",
    "context size has been exceeded",
    "longer than the context length",
    // Ollama sends this when its truncation has removed the question.
    "no user query found",
];
const WINDOW_PREFIXES: [&str; 10] = [
    "context length is ",
    "context length of ",
    "context length of only ",
    "context length (",
    "allowed length (",
    "tokens > ",
    "max_total_tokens=",
    "max_model_len=",
    "n_ctx: ",
    "n_ctx (",
];
const SPENT_QUOTA_MARKERS: [&str; 7] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "credit balance is too low",
    "specified api usage limits",
];
const UNKNOWN_MODEL_MARKERS: [&str; 3] = ["model_not_found", "not a valid model", "invalid model"];
const REPLY_LIMIT_NAMES: [&str; 4] = ["max_tokens", "max_completion_tokens", "max tokens", "output tokens"];
const TOO_HIGH_MARKERS: [&str; 7] =
    ["too large", "maximum allowed", "range of", "less than", "at most", "exceed", "is limited"];
const SCHEMA_MARKERS: [&str; 8] = [
    "response_format",
    "output_config",
    "output format",
    "schema",
    "grammar",
    "structured output",
    "json_object",
    // Gemini may say no more than this of a schema that is too large.
    "contains an invalid argument",
];
/// A smaller number in an error is not a limit on replies.
const MIN_REPLY_LIMIT: usize = 512;

#[derive(Debug)]
pub(super) struct ApiError {
    status: u16,
    message: String,
    /// The whole error in lower case, because servers put the markers in different fields.
    text: String,
    param: Option<String>,
    window: Option<usize>,
    retry_after: Option<Duration>,
    should_retry: Option<bool>,
}

impl ApiError {
    pub(super) fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        let body = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(without_markup(body)));
        Self {
            retry_after: retry_after(header("retry-after-ms"), header("retry-after")),
            should_retry: header("x-should-retry").and_then(|value| value.parse().ok()),
            ..Self::new(status, &body)
        }
    }

    /// Finds an error in the body of a response whose status was a success.
    pub(super) fn from_event(event: &Value) -> Option<Self> {
        let error = match &event["error"] {
            _ if event["object"] == "error" => event,
            Value::Null => Some(&event["choices"][0]["error"]).filter(|error| !error.is_null())?,
            error => error,
        };
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let has_type = |name: &str| error["type"] == name || error["code"] == name;
        let status = match code {
            Some(code @ 400..600) => code as u16,
            _ if has_type("rate_limit_error") || has_type("rate_limit_exceeded") => 429,
            _ if has_type("authentication_error") || has_type("invalid_api_key") => 401,
            _ if has_type("invalid_request_error") => 400,
            _ => 500,
        };
        Some(Self::new(status, error))
    }

    fn new(status: u16, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let message = [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
        let message = message.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter begins each error that it passes on like this, which says nothing of the field `provider`.
        let text = body.to_string().to_lowercase().replace("provider returned error", "");
        Self {
            status,
            window: error["n_ctx"].as_u64().map(|window| window as usize).or_else(|| stated_window(&text)),
            param: error["param"].as_str().map(str::to_lowercase),
            message: message.split_whitespace().collect::<Vec<_>>().join(" "),
            text,
            retry_after: None,
            should_retry: None,
        }
    }

    fn contains_any(&self, markers: &[&str]) -> bool {
        markers.iter().any(|marker| self.text.contains(marker))
    }

    /// Returns the text that names the rejected part of the request, if the server rejected one.
    fn rejected_part(&self) -> Option<&str> {
        let is_bad_request = matches!(self.status, 400 | 404 | 416 | 422 | 501) && !self.is_overflow();
        is_bad_request.then(|| self.param.as_deref().unwrap_or(&self.text))
    }

    pub(super) fn rejects(&self, field: &str) -> bool {
        self.rejected_part().is_some_and(|part| words(part).any(|word| word.eq_ignore_ascii_case(field)))
    }

    pub(super) fn rejects_schema(&self) -> bool {
        self.rejected_part().is_some_and(|part| SCHEMA_MARKERS.iter().any(|marker| part.contains(marker)))
    }

    /// Whether none of OpenRouter's providers supports all of the request's fields.
    pub(super) fn finds_no_provider(&self) -> bool {
        self.rejected_part().is_some_and(|part| part.contains("requested parameters"))
    }

    pub(super) fn is_overflow(&self) -> bool {
        self.contains_any(&OVERFLOW_MARKERS) || self.status == 413
    }

    pub(super) fn window(&self) -> Option<usize> {
        self.window
    }

    /// OpenAI can send an error instead of a cut-off reply, when reasoning has used up the limit.
    pub(super) fn is_cut_off(&self) -> bool {
        self.text.contains("could not finish the message")
    }

    pub(super) fn is_reply_limit_too_high(&self) -> bool {
        self.rejected_part().is_some()
            && self.contains_any(&REPLY_LIMIT_NAMES)
            && self.contains_any(&TOO_HIGH_MARKERS)
    }

    /// Servers word their limit in many ways, but it is the largest number below the one that was sent.
    pub(super) fn stated_limit_below(&self, sent: usize) -> Option<usize> {
        let numbers = words(&self.message).filter_map(|word| word.parse().ok());
        numbers.filter(|number| (MIN_REPLY_LIMIT..sent).contains(number)).max()
    }

    pub(super) fn into_model_error(self, config: &ServerConfig) -> ModelError {
        let ServerConfig { base_url: server, model, key_variable, .. } = config;
        let detail = self.redacted_detail(config.key.as_deref());
        let retry_after = self.retry_after;
        let unknown_model = || {
            format!(
                "{server} has no model `{model}`, or no such route ({detail}); check the setting `model` and the setting `base_url`"
            )
        };
        let quota_spent = || {
            format!("{server} says that the quota is spent ({detail}); add credit, or change {key_variable}")
        };
        let refused_setting = user_fields::refused_setting(&self, config);
        let failed = format!("{server} failed ({detail})");
        match self.status {
            _ if self.contains_any(&SPENT_QUOTA_MARKERS) => ModelError::Fatal(quota_spent()),
            _ if self.is_overflow() => ModelError::Overflow { window: self.window },
            _ if self.should_retry == Some(true) => ModelError::Transient { message: failed, retry_after },
            402 if retry_after.is_some() => ModelError::RateLimited { message: failed, retry_after },
            402 => ModelError::Fatal(quota_spent()),
            403 if self.contains_any(&["moderation", "flagged"]) => ModelError::Rejected(failed),
            401 | 403 if config.key.is_none() => {
                ModelError::Fatal(format!("{server} needs a key ({detail}); set {key_variable}"))
            }
            401 | 403 => {
                ModelError::Fatal(format!("{server} refused the key ({detail}); check {key_variable}"))
            }
            300..400 => ModelError::Fatal(format!(
                "{server} redirects elsewhere ({detail}); give the final address as the setting `base_url`"
            )),
            400 if self.contains_any(&UNKNOWN_MODEL_MARKERS) => ModelError::Fatal(unknown_model()),
            _ if refused_setting.is_some() => ModelError::Fatal(format!(
                "{server} refused {} ({detail}); change or remove it",
                refused_setting.unwrap_or_default()
            )),
            400 | 404 if self.text.contains("only supported in v1/responses") => ModelError::Fatal(format!(
                "{server} offers `{model}` only through the Responses API ({detail}); choose another model"
            )),
            404 | 405 => ModelError::Fatal(unknown_model()),
            _ if self.should_retry == Some(false) => ModelError::Rejected(failed),
            429 => ModelError::RateLimited {
                message: format!("{server} is limiting the rate ({detail})"),
                retry_after,
            },
            408 | 409 | 500.. => ModelError::Transient { message: failed, retry_after },
            _ => ModelError::Rejected(format!("{server} refused the request ({detail})")),
        }
    }

    fn redacted_detail(&self, key: Option<&str>) -> String {
        let message = redact(&self.message, key);
        if message.is_empty() { self.status.to_string() } else { format!("{}: {message}", self.status) }
    }
}

/// Shortens a server's message and removes the API key, because servers echo keys and errors are journalled.
pub(super) fn redact(message: &str, key: Option<&str>) -> String {
    let message = key.map_or_else(|| message.to_owned(), |key| message.replace(key, "[key]"));
    message.chars().take(MAX_MESSAGE_CHARS).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

fn retry_after(milliseconds: Option<&str>, seconds_or_date: Option<&str>) -> Option<Duration> {
    let duration = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |date| {
        Some(httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
    };
    milliseconds
        .and_then(|text| duration(text, 1e-3))
        .or_else(|| seconds_or_date.and_then(|text| duration(text, 1.0).or_else(|| until(text))))
}

fn stated_window(text: &str) -> Option<usize> {
    WINDOW_PREFIXES.iter().find_map(|prefix| {
        let (_, after) = text.split_once(prefix)?;
        after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

/// Strips the tags, because proxies send their errors as HTML.
fn without_markup(body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let words = body.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    if body.trim_start().starts_with('<') { words.collect::<Vec<_>>().join(" ") } else { body.into_owned() }
}
