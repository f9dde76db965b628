//! A [`Model`] behind a server: any OpenAI-compatible one, or Anthropic's Messages API.

mod anthropic;
mod api_error;
mod body;
mod capabilities;
mod discovery;
mod openai;
mod partial_reply;
mod thought;
mod user_fields;
mod wire_request;
mod wire_schema;

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, Response, Url};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::model::{Model, ModelError, Reply, Request};
use crate::{lock, tokens};
use api_error::ApiError;
use capabilities::ServerCapabilities;
use discovery::Vendor;
use partial_reply::{FinishReason, PartialReply};
use wire_request::WireRequest;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenAi,
    Anthropic,
}

impl Api {
    fn route(self) -> &'static [&'static str] {
        match self {
            Self::OpenAi => &["chat", "completions"],
            Self::Anthropic => &["messages"],
        }
    }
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
    /// The address that the API's routes are under, which usually ends in `/v1`.
    base_url: Url,
    http: reqwest::Client,
    vendor: OnceCell<Vendor>,
    capabilities: Mutex<ServerCapabilities>,
    last_activity: Mutex<Option<Instant>>,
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
        let route = format!("/{}", config.api.route().join("/"));
        let base = url.path().trim_end_matches('/').trim_end_matches(&route);
        let path = if base.is_empty() { "/v1" } else { base }.to_owned();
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
        Ok(Self {
            vendor: OnceCell::new_with(Vendor::of_host(&url)),
            capabilities: Mutex::new(ServerCapabilities::new(config.reasoning_tokens)),
            last_activity: Mutex::new(None),
            base_url: url,
            config,
            http,
        })
    }

    fn with_headers(&self, request: RequestBuilder) -> RequestBuilder {
        let request = match self.config.api {
            Api::OpenAi => request,
            Api::Anthropic => request.header("anthropic-version", "2023-06-01"),
        };
        match (self.config.api, &self.config.key) {
            (Api::OpenAi, Some(key)) => request.bearer_auth(key),
            (Api::Anthropic, Some(key)) => request.header("x-api-key", key),
            (_, None) => request,
        }
    }

    async fn send(&self, body: &Value) -> Result<PartialReply, AttemptError> {
        let post = self.http.post(self.api_url(self.config.api.route())).json(body);
        let mut response = self.with_headers(post).send().await?;
        if response.status().is_success() {
            return self.read_reply(response).await;
        }
        let body = body::read_at_most(&mut response, MAX_ERROR_BYTES).await;
        let status = response.status().as_u16();
        Err(AttemptError::Api(ApiError::from_response(status, response.headers(), &body)))
    }

    /// Sends the request, giving up one thing after another that the server refuses.
    async fn negotiate(
        &self,
        request: &Request,
        capabilities: &mut ServerCapabilities,
    ) -> Result<(WireRequest, PartialReply), AttemptError> {
        let vendor = self.vendor().await;
        let mut refused: Option<(Value, ApiError)> = None;
        loop {
            let wire = WireRequest::new(request, &self.config, vendor, capabilities);
            let body = wire.body(&self.config, vendor, capabilities);
            let error = match refused.take() {
                // Not every fallback changes every request.
                Some((refused_body, error)) if refused_body == body => error,
                _ => match self.send(&body).await {
                    Err(AttemptError::Api(error)) => error,
                    result => return result.map(|reply| (wire, reply)),
                },
            };
            if error.is_cut_off() {
                let reply = PartialReply::spent_on_reasoning(wire.request.max_tokens);
                return Ok((wire, reply));
            }
            if !capabilities.fall_back(&error, request) {
                return Err(AttemptError::Api(error));
            }
            tracing::debug!(
                server = self.config.base_url,
                task = request.task,
                ?capabilities,
                "falling back"
            );
            refused = Some((body, error));
        }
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

    fn check_finished(&self, reply: &PartialReply) -> Result<(), ModelError> {
        let server = &self.config.base_url;
        match reply.finish_reason {
            Some(FinishReason::Stop | FinishReason::Length | FinishReason::SchemaNotMet) => Ok(()),
            Some(FinishReason::Refused) => {
                let cause = api_error::redact(&reply.refusal, self.config.key.as_deref());
                let cause = if cause.is_empty() { cause } else { format!(" ({cause})") };
                Err(ModelError::Rejected(format!("the model at {server} refused to reply{cause}")))
            }
            Some(FinishReason::Aborted) | None => {
                Err(ModelError::transient(format!("{server} broke off its reply")))
            }
        }
    }

    /// A fallback is remembered only once it has worked.
    async fn remember(&self, mut learnt: ServerCapabilities, reply: &PartialReply) {
        if reply.has_reasoning() {
            learnt.note_reasoning(reply.finish_reason == Some(FinishReason::Length));
        }
        let needs_window = {
            let mut capabilities = lock(&self.capabilities);
            let is_first_thought = learnt.thinks && !capabilities.thinks;
            capabilities.merge(&learnt);
            is_first_thought && capabilities.window.is_none()
        };
        // Ollama lets reasoning overrun the window, and silently forgets the start of the prompt.
        if needs_window {
            self.context_window().await;
        }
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
            self.config.api == Api::Anthropic || !capabilities.schema_support(request).is_enforced();
        let schema = is_schema_billed.then(|| tokens::estimate(&request.schema.to_json().to_string()));
        capabilities.reply_tokens(request).saturating_sub(request.max_tokens) + schema.unwrap_or(0)
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let mut capabilities = lock(&self.capabilities).clone();
        let (wire, mut reply) =
            self.negotiate(request, &mut capabilities).await.map_err(|error| self.classify(error))?;
        self.check_finished(&reply)?;
        reply.recover_text_from_reasoning();
        self.remember(capabilities, &reply).await;
        let truncation =
            reply.prompt_tokens.and_then(|count| openai::detect_truncation(&wire.request, count));
        if truncation.is_some() {
            return Err(ModelError::Overflow { window: truncation });
        }
        Ok(Reply { schema_refused: !wire.schema_support.is_enforced(), ..reply.into_reply(request) })
    }

    async fn context_window(&self) -> Option<usize> {
        let window = self.look_up_window().await?;
        lock(&self.capabilities).window = Some(window);
        Some(window)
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
