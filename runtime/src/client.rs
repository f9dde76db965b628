//! A [`Model`] behind a server: any OpenAI-compatible one, or Anthropic's Messages API.

mod anthropic;
mod complaint;
mod dialect;
mod openai;
mod sse;

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, Response, Url};
use serde_json::Value;
use tokio::time::Instant;

use crate::model::{Model, ModelError, Reply, Request};
use crate::{lock, tokens};
use complaint::Complaint;
use dialect::{Dialect, SchemaSupport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A streamed token takes some hundreds of bytes, so this is far past any cap that we ask for.
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_COMPLAINT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenAi,
    Anthropic,
}

/// Not `Debug`, since it holds the key.
#[derive(Clone)]
pub struct ServerConfig {
    pub api: Api,
    pub base_url: String,
    pub model: String,
    pub key: Option<String>,
    /// The environment variable that the key comes from, to name in errors.
    pub key_variable: String,
    /// Added to each reply's limit, for models that reason first.
    pub reasoning_tokens: usize,
}

pub struct ServerModel {
    config: ServerConfig,
    url: Url,
    http: reqwest::Client,
    dialect: Mutex<Dialect>,
    last_heard: Mutex<Option<Instant>>,
}

/// A reply as it builds up from events, or from one whole body.
#[derive(Default)]
struct Collected {
    text: String,
    ending: Option<Ending>,
    reasoned: bool,
    prompt_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Whole,
    CutOff,
    Refused,
    Broken,
}

enum Trouble {
    Complaint(Complaint),
    Other(ModelError),
}

/// Checks a server's address. It is stored with each run, so it may hold no secret.
pub fn parse_base_url(base_url: &str) -> Result<Url, String> {
    let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("--base-url must be an http or https address, such as http://localhost:11434/v1")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err("--base-url may hold no password or query; put the key in CORROBORA_API_KEY".into());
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
        let dialect = Mutex::new(Dialect::first_guess(&url, config.reasoning_tokens));
        Ok(Self { config, url, http, dialect, last_heard: Mutex::new(None) })
    }

    fn post(&self, request: &Request, dialect: &Dialect) -> RequestBuilder {
        let (post, key) = (self.http.post(self.url.clone()), self.config.key.as_deref());
        match self.config.api {
            Api::OpenAi => openai::prepare(post, key, &self.config.model, request, dialect),
            Api::Anthropic => anthropic::prepare(post, key, &self.config.model, request, dialect),
        }
    }

    async fn exchange(&self, request: &Request, dialect: &Dialect) -> Result<Collected, Trouble> {
        let mut response = self.post(request, dialect).send().await.map_err(|error| self.broken(&error))?;
        if response.status().is_success() {
            return self.collect(response).await;
        }
        let mut body = Vec::new();
        while let Ok(Some(chunk)) = response.chunk().await
            && body.len() < MAX_COMPLAINT_BYTES
        {
            body.extend_from_slice(&chunk);
        }
        Err(Trouble::Complaint(Complaint::from_response(
            response.status().as_u16(),
            response.headers(),
            &body,
        )))
    }

    async fn collect(&self, mut response: Response) -> Result<Collected, Trouble> {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_page = content_type.is_some_and(|name| name.starts_with("text/html"));
        let (mut collected, mut events, mut received) = (Collected::default(), sse::Events::default(), 0);
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(&error))? {
            received += chunk.len();
            if received > MAX_BODY_BYTES || collected.text.len() > MAX_TEXT_BYTES {
                return Ok(Collected { text: String::new(), ending: Some(Ending::CutOff), ..collected });
            }
            for event in events.push(&chunk) {
                self.absorb(&event, &mut collected)?;
            }
        }
        for event in events.finish() {
            self.absorb(&event, &mut collected)?;
        }
        let server = &self.config.base_url;
        match collected.ending {
            Some(_) if collected.text.len() > MAX_TEXT_BYTES => {
                Ok(Collected { text: String::new(), ending: Some(Ending::CutOff), ..collected })
            }
            Some(Ending::Whole | Ending::CutOff) => Ok(collected),
            Some(Ending::Refused) => {
                Err(Trouble::Other(ModelError::Rejected(format!("the model at {server} refused to reply"))))
            }
            None if is_page => Err(Trouble::Other(ModelError::Unreachable(format!(
                "{server} sent a web page, not a model's reply; check --base-url"
            )))),
            Some(Ending::Broken) | None => {
                Err(Trouble::Other(ModelError::transient(format!("{server} broke off its reply"))))
            }
        }
    }

    fn absorb(&self, event: &Value, collected: &mut Collected) -> Result<(), Trouble> {
        if let Some(complaint) = Complaint::within_success(event) {
            return Err(Trouble::Complaint(complaint));
        }
        *lock(&self.last_heard) = Some(Instant::now());
        match self.config.api {
            Api::OpenAi => openai::absorb(event, collected),
            Api::Anthropic => anthropic::absorb(event, collected),
        }
        Ok(())
    }

    fn broken(&self, error: &reqwest::Error) -> Trouble {
        let (server, cause) = (&self.config.base_url, root_cause(error));
        Trouble::Other(if error.is_connect() {
            ModelError::Unreachable(format!(
                "cannot reach {server} ({cause}); start the server, or correct --base-url"
            ))
        } else {
            ModelError::transient(format!("the connection to {server} broke ({cause})"))
        })
    }

    fn reply(&self, request: &Request, dialect: &Dialect, collected: Collected) -> Result<Reply, ModelError> {
        if let Some(window) =
            collected.prompt_tokens.and_then(|counted| openai::truncated_to(request, counted))
        {
            return Err(ModelError::Overflow { window: Some(window) });
        }
        let cut_off = collected.ending == Some(Ending::CutOff);
        if cut_off && (collected.reasoned || collected.text.contains("think>")) {
            lock(&self.dialect).merge(&dialect.with_more_room_to_reason());
        }
        let estimated = Reply::estimated(request, collected.text);
        Ok(Reply {
            probability: None,
            prompt_tokens: collected.prompt_tokens.unwrap_or(estimated.prompt_tokens),
            completion_tokens: collected.completion_tokens.unwrap_or(estimated.completion_tokens),
            cached_tokens: collected.cached_tokens.min(collected.prompt_tokens).unwrap_or(0),
            cut_off,
            text: estimated.text,
        })
    }
}

#[async_trait]
impl Model for ServerModel {
    fn name(&self) -> &str {
        &self.config.model
    }

    fn extra_tokens(&self, request: &Request) -> usize {
        let dialect = lock(&self.dialect);
        let is_schema_billed = self.config.api == Api::Anthropic || dialect.schemas >= SchemaSupport::AnyJson;
        let schema = is_schema_billed.then(|| tokens::estimate(&request.schema.to_json().to_string()));
        dialect.reasoning_tokens + schema.unwrap_or(0)
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let mut dialect = lock(&self.dialect).clone();
        // Each turn gives something up for good, so the loop ends.
        loop {
            match self.exchange(request, &dialect).await {
                Ok(collected) => {
                    // Only what worked is remembered: one odd request must not weaken all later ones.
                    lock(&self.dialect).merge(&dialect);
                    return self.reply(request, &dialect, collected);
                }
                Err(Trouble::Other(error)) => return Err(error),
                Err(Trouble::Complaint(complaint)) => match dialect.yielding_to(&complaint) {
                    Some(plainer) => dialect = plainer,
                    None => match complaint.into_error(&self.config) {
                        // The room to reason counts against the window, so it gives way before the prompt does.
                        ModelError::Overflow { window } if dialect.reasoning_tokens > 0 => {
                            let taken = request.estimated_prompt_tokens() + request.max_tokens;
                            let left = window.map(|window| window.saturating_sub(taken));
                            let less = left.filter(|&left| left < dialect.reasoning_tokens);
                            dialect.reasoning_tokens = less.unwrap_or(dialect.reasoning_tokens / 4);
                        }
                        error => return Err(error),
                    },
                },
            }
        }
    }

    fn last_heard(&self) -> Option<Instant> {
        *lock(&self.last_heard)
    }
}

/// The outer layers of an HTTP error only say that sending failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests;
