//! A [`Model`] behind a server: any OpenAI-compatible one, or Anthropic's Messages API.

mod anthropic;
mod api_error;
mod body;
mod capabilities;
mod openai;

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;
use tokio::time::Instant;

use crate::model::{Model, ModelError, Reply, Request};
use crate::{lock, tokens};
use api_error::ApiError;
use capabilities::{SchemaSupport, ServerCapabilities};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenAi,
    Anthropic,
}

/// This type is not `Debug`, because it holds the API key.
#[derive(Clone)]
pub struct ServerConfig {
    pub api: Api,
    pub base_url: String,
    pub model: String,
    pub key: Option<String>,
    /// The environment variable that holds the key. Error messages name it.
    pub key_variable: String,
    /// How many tokens are added to each reply's limit, for models that reason first.
    pub reasoning_tokens: usize,
    /// How hard a reasoning model should think, in the server's own words, such as `none`, `low` or `high`.
    pub reasoning_effort: Option<String>,
    /// Fields that are merged into the body of every request.
    pub extra_body: serde_json::Map<String, Value>,
}

pub struct ServerModel {
    config: ServerConfig,
    url: Url,
    http: reqwest::Client,
    capabilities: Mutex<ServerCapabilities>,
    last_activity: Mutex<Option<Instant>>,
}

/// A reply that is being assembled from streamed events, or from one JSON body.
#[derive(Default)]
struct PartialReply {
    text: String,
    finish_reason: Option<FinishReason>,
    has_reasoning: bool,
    prompt_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum FinishReason {
    Stop,
    Length,
    Refused,
    Aborted,
}

#[derive(Debug, thiserror::Error)]
enum AttemptError {
    #[error("the server returned an error")]
    Api(ApiError),
    #[error(transparent)]
    Connection(#[from] reqwest::Error),
    #[error("{0}")]
    Malformed(String),
    #[error("the server sent a web page")]
    WebPage,
    #[error("the reply is too large")]
    TooLarge,
}

/// Checks a server's address. The address is stored with each run, so it must hold no secret.
pub fn parse_base_url(base_url: &str) -> Result<Url, String> {
    let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(
        "the setting `base_url` must be an http or https address, such as http://localhost:11434/v1",
    )?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(
            "the setting `base_url` may hold no password or query; put the key in CORROBORA_API_KEY".into()
        );
    }
    Ok(url)
}

impl ServerModel {
    pub fn new(config: ServerConfig) -> Result<Self, String> {
        let mut url = parse_base_url(&config.base_url)?;
        if config.key.as_deref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(format!("{} holds characters that no key has; set it again", config.key_variable));
        }
        let route = match config.api {
            Api::OpenAi => "/chat/completions",
            Api::Anthropic => "/messages",
        };
        let base = url.path().trim_end_matches('/').trim_end_matches(route);
        let path = format!("{}{route}", if base.is_empty() { "/v1" } else { base });
        url.set_path(&path);

        // A redirect would carry the key to an address that the user did not name.
        let mut http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        if url.scheme() == "http" {
            // Reading the system's certificates is slow, and fails where it has none.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))?;
        let capabilities = Mutex::new(ServerCapabilities::initial(&url, config.reasoning_tokens));
        Ok(Self { config, url, http, capabilities, last_activity: Mutex::new(None) })
    }

    async fn send(
        &self,
        request: &Request,
        capabilities: &ServerCapabilities,
    ) -> Result<PartialReply, AttemptError> {
        let ServerConfig { api, model, key, .. } = &self.config;
        let post = self.http.post(self.url.clone());
        let post =
            match api {
                Api::OpenAi => post.json(&openai::request_body(model, request, capabilities)),
                Api::Anthropic => post
                    .header("anthropic-version", "2023-06-01")
                    .json(&anthropic::request_body(model, request, capabilities)),
            };
        let post = match (api, key) {
            (Api::OpenAi, Some(key)) => post.bearer_auth(key),
            (Api::Anthropic, Some(key)) => post.header("x-api-key", key),
            (_, None) => post,
        };
        let mut response = post.send().await?;
        if response.status().is_success() {
            return self.read_reply(response).await;
        }
        let mut body = Vec::new();
        while let Ok(Some(chunk)) = response.chunk().await
            && body.len() < MAX_ERROR_BYTES
        {
            body.extend_from_slice(&chunk);
        }
        let status = response.status().as_u16();
        Err(AttemptError::Api(ApiError::from_response(status, response.headers(), &body)))
    }

    async fn read_reply(&self, response: Response) -> Result<PartialReply, AttemptError> {
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_page = content_type.is_some_and(|name| name.as_bytes().starts_with(b"text/html"));
        let mut reply = PartialReply::default();
        match body::for_each_event(response, |event| self.apply_event(&event, &mut reply)).await {
            Ok(()) | Err(AttemptError::Malformed(_)) if is_page && reply.finish_reason.is_none() => {
                Err(AttemptError::WebPage)
            }
            Err(AttemptError::TooLarge) => {
                Ok(PartialReply { text: String::new(), finish_reason: Some(FinishReason::Length), ..reply })
            }
            result => result.map(|()| reply),
        }
    }

    fn apply_event(&self, event: &Value, reply: &mut PartialReply) -> Result<(), AttemptError> {
        if let Some(error) = ApiError::from_event(event) {
            return Err(AttemptError::Api(error));
        }
        *lock(&self.last_activity) = Some(Instant::now());
        match self.config.api {
            Api::OpenAi => openai::apply_event(event, reply),
            Api::Anthropic => anthropic::apply_event(event, reply),
        }
        if reply.text.len() > MAX_TEXT_BYTES { Err(AttemptError::TooLarge) } else { Ok(()) }
    }

    fn classify(&self, error: AttemptError) -> ModelError {
        let server = &self.config.base_url;
        let cause = root_cause(&error);
        match error {
            AttemptError::Api(error) => error.into_model_error(&self.config),
            AttemptError::Connection(error) if error.is_connect() => ModelError::Unreachable(format!(
                "cannot reach {server} ({cause}); start the server, or correct the setting `base_url`"
            )),
            AttemptError::Connection(_) => {
                ModelError::transient(format!("the connection to {server} broke ({cause})"))
            }
            AttemptError::WebPage => ModelError::Unreachable(format!(
                "{server} sent a web page, not a model's reply; check the setting `base_url`"
            )),
            AttemptError::Malformed(_) | AttemptError::TooLarge => {
                ModelError::transient(format!("{server} sent a malformed reply ({cause})"))
            }
        }
    }

    fn finish_reply(
        &self,
        request: &Request,
        capabilities: &ServerCapabilities,
        reply: PartialReply,
    ) -> Result<Reply, ModelError> {
        let server = &self.config.base_url;
        let cut_off = match reply.finish_reason {
            Some(FinishReason::Stop) => false,
            Some(FinishReason::Length) => true,
            Some(FinishReason::Refused) => {
                return Err(ModelError::Rejected(format!("the model at {server} refused to reply")));
            }
            Some(FinishReason::Aborted) | None => {
                return Err(ModelError::transient(format!("{server} broke off its reply")));
            }
        };
        // A fallback is remembered only once it has worked, and then applies to all later requests.
        lock(&self.capabilities).merge(capabilities);
        if let Some(window) = reply.prompt_tokens.and_then(|count| openai::detect_truncation(request, count))
        {
            return Err(ModelError::Overflow { window: Some(window) });
        }
        if cut_off && (reply.has_reasoning || reply.text.contains("think>")) {
            lock(&self.capabilities).merge(&capabilities.with_more_reasoning_tokens());
        }
        let estimated = Reply::estimated(request, reply.text);
        Ok(Reply {
            prompt_tokens: reply.prompt_tokens.unwrap_or(estimated.prompt_tokens),
            completion_tokens: reply.completion_tokens.unwrap_or(estimated.completion_tokens),
            cached_tokens: reply.cached_tokens.min(reply.prompt_tokens).unwrap_or(0),
            cut_off,
            ..estimated
        })
    }
}

#[async_trait]
impl Model for ServerModel {
    fn name(&self) -> &str {
        &self.config.model
    }

    fn extra_tokens(&self, request: &Request) -> usize {
        let capabilities = lock(&self.capabilities);
        let is_schema_billed =
            self.config.api == Api::Anthropic || capabilities.schema_support >= SchemaSupport::AnyJson;
        let schema = is_schema_billed.then(|| tokens::estimate(&request.schema.to_json().to_string()));
        capabilities.reasoning_tokens + schema.unwrap_or(0)
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let mut capabilities = lock(&self.capabilities).clone();
        // Each pass gives up a feature or some reasoning tokens, so the loop ends.
        loop {
            let error = match self.send(request, &capabilities).await {
                Ok(reply) => return self.finish_reply(request, &capabilities, reply),
                Err(error) => error,
            };
            if let AttemptError::Api(api_error) = &error
                && let Some(fallback) = capabilities.fallback_for(api_error)
            {
                capabilities = fallback;
                continue;
            }
            match self.classify(error) {
                // Reasoning tokens count against the context window, so they are cut before the prompt is.
                ModelError::Overflow { window } if capabilities.reasoning_tokens > 0 => {
                    let needed = request.estimated_prompt_tokens() + request.max_tokens;
                    capabilities.reasoning_tokens = match window.map(|window| window.saturating_sub(needed)) {
                        Some(left) if left < capabilities.reasoning_tokens => left,
                        _ => capabilities.reasoning_tokens / 4,
                    };
                }
                error => return Err(error),
            }
        }
    }

    fn last_activity(&self) -> Option<Instant> {
        *lock(&self.last_activity)
    }
}

/// Returns the innermost cause, because the outer layers of an HTTP error only say that sending failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests;
