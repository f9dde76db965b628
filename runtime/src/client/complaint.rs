//! A server's error, in whichever shape it came, and what it means for the run.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::ServerConfig;
use crate::model::ModelError;

const MAX_MESSAGE_CHARS: usize = 300;
const OVERFLOW_SIGNS: [&str; 10] = [
    "maximum context length",
    "context_length_exceeded",
    "exceeds the context window",
    "longer than the model's context length",
    "exceeds the maximum allowed length",
    "exceed_context_size_error",
    "exceeds the available context size",
    "exceeds the context length",
    "prompt is too long",
    // Ollama, when its truncation has removed the question.
    "no user query found",
];
const SPENT_QUOTA_SIGNS: [&str; 6] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "credit balance is too low",
];
const UNKNOWN_MODEL_SIGNS: [&str; 3] = ["model_not_found", "not a valid model", "invalid model"];

pub(super) struct Complaint {
    status: u16,
    message: String,
    /// The whole error in lower case: servers put the telling word in different fields.
    text: String,
    param: Option<String>,
    window: Option<usize>,
    retry_after: Option<Duration>,
    should_retry: Option<bool>,
}

impl Complaint {
    pub(super) fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        let body = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(without_markup(body)));
        Self {
            retry_after: retry_after(header("retry-after-ms"), header("retry-after")),
            should_retry: header("x-should-retry").and_then(|value| value.parse().ok()),
            ..Self::new(status, &body)
        }
    }

    /// An error that arrives after the status line has promised success.
    pub(super) fn within_success(event: &Value) -> Option<Self> {
        let error = match &event["error"] {
            _ if event["object"] == "error" => event,
            Value::Null => Some(&event["choices"][0]["error"]).filter(|error| !error.is_null())?,
            error => error,
        };
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let is = |name: &str| error["type"] == name || error["code"] == name;
        let status = match code {
            Some(code @ 400..600) => code as u16,
            _ if is("rate_limit_error") || is("rate_limit_exceeded") => 429,
            _ if is("authentication_error") || is("invalid_api_key") => 401,
            _ if is("invalid_request_error") => 400,
            _ => 500,
        };
        Some(Self::new(status, error))
    }

    fn new(status: u16, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let message = [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
        let message = message.map_or_else(|| error.to_string(), str::to_owned);
        let text = body.to_string().to_lowercase();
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

    fn shows(&self, signs: &[&str]) -> bool {
        signs.iter().any(|sign| self.text.contains(sign))
    }

    /// The words that say which part of the request was refused, if a part was.
    pub(super) fn refused_subject(&self) -> Option<&str> {
        let is_fatal = matches!(self.status, 400 | 404 | 422 | 501) && !self.shows(&OVERFLOW_SIGNS);
        is_fatal.then(|| self.param.as_deref().unwrap_or(&self.text))
    }

    pub(super) fn into_error(self, config: &ServerConfig) -> ModelError {
        let ServerConfig { base_url: server, model, key_variable, .. } = config;
        let said = self.said(config.key.as_deref());
        let retry_after = self.retry_after;
        let unknown_model = || {
            format!(
                "{server} has no model `{model}`, or no such route ({said}); check --model and --base-url"
            )
        };
        let spent = || {
            format!("{server} says that the quota is spent ({said}); add credit, or change {key_variable}")
        };
        let failed = format!("{server} failed ({said})");
        match self.status {
            _ if self.shows(&SPENT_QUOTA_SIGNS) => ModelError::Fatal(spent()),
            _ if self.shows(&OVERFLOW_SIGNS) || self.status == 413 => {
                ModelError::Overflow { window: self.window }
            }
            _ if self.should_retry == Some(true) => ModelError::Transient { message: failed, retry_after },
            402 if retry_after.is_some() => ModelError::RateLimited { message: failed, retry_after },
            402 => ModelError::Fatal(spent()),
            403 if self.shows(&["moderation", "flagged"]) => ModelError::Rejected(failed),
            401 | 403 if config.key.is_none() => {
                ModelError::Fatal(format!("{server} needs a key ({said}); set {key_variable}"))
            }
            401 | 403 => {
                ModelError::Fatal(format!("{server} refused the key ({said}); check {key_variable}"))
            }
            300..400 => ModelError::Fatal(format!(
                "{server} redirects elsewhere ({said}); give the final address as --base-url"
            )),
            404 | 405 => ModelError::Fatal(unknown_model()),
            400 if self.shows(&UNKNOWN_MODEL_SIGNS) => ModelError::Fatal(unknown_model()),
            _ if self.should_retry == Some(false) => ModelError::Rejected(failed),
            429 => ModelError::RateLimited {
                message: format!("{server} is limiting the rate ({said})"),
                retry_after,
            },
            408 | 409 | 500.. => ModelError::Transient { message: failed, retry_after },
            _ => ModelError::Rejected(format!("{server} refused the request ({said})")),
        }
    }

    /// Servers echo keys, and errors are stored in the journal.
    fn said(&self, key: Option<&str>) -> String {
        let message = key.map_or_else(|| self.message.clone(), |key| self.message.replace(key, "[key]"));
        let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        if message.is_empty() { self.status.to_string() } else { format!("{}: {message}", self.status) }
    }
}

fn retry_after(milliseconds: Option<&str>, seconds_or_date: Option<&str>) -> Option<Duration> {
    let span = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |date| {
        Some(httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
    };
    milliseconds
        .and_then(|text| span(text, 1e-3))
        .or_else(|| seconds_or_date.and_then(|text| span(text, 1.0).or_else(|| until(text))))
}

fn stated_window(text: &str) -> Option<usize> {
    ["context length is ", "context length of ", "context length (", "allowed length (", "tokens > "]
        .iter()
        .find_map(|lead| {
            let (_, after) = text.split_once(lead)?;
            after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        })
}

/// Proxies answer in HTML.
fn without_markup(body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let words = body.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    if body.trim_start().starts_with('<') { words.collect::<Vec<_>>().join(" ") } else { body.into_owned() }
}
