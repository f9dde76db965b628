//! HTTP clients, calls to services, and the errors that a reply's status means.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, USER_AGENT};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, redirect};
use serde_json::Value;
use url::{Host, Url};

use super::{AttemptError, Limit, RateLimit, Web, guard};
use crate::documents::fragment_text;
use crate::{SourceError, secrets};

/// The size limit of a body after decompression.
pub(super) const MAX_BYTES: usize = 32 << 20;
const MAX_DETAIL_BYTES: usize = 200;
/// Services put their error message at one of these JSON pointers.
const ERROR_POINTERS: [&str; 7] =
    ["/error/detail", "/error/info", "/error/message", "/detail/error", "/error", "/message", "/detail"];

type LazyClient = OnceLock<Result<Client, String>>;

/// Each client is built on first use, since building one reads the system's certificates.
#[derive(Default)]
pub(super) struct Clients {
    services: LazyClient,
    local_services: LazyClient,
    public_pages: LazyClient,
    allowed_pages: LazyClient,
}

impl Clients {
    /// Redirects must stay on the first host, or the API key's header would be sent to another.
    fn services(&self, base: &Url) -> Result<&Client, SourceError> {
        // A loopback address bypasses the proxy, which would take it to mean its own machine.
        let is_local = match base.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        get_or_build(if is_local { &self.local_services } else { &self.services }, |builder| {
            let builder = if is_local { builder.no_proxy() } else { builder };
            builder.redirect(redirect::Policy::custom(|step| {
                let first = &step.previous()[0];
                let next = step.url();
                let is_upgrade =
                    next.host() == first.host() && next.scheme() == "https" && next.port().is_none();
                let stays = step.previous().len() <= 5 && (next.origin() == first.origin() || is_upgrade);
                if stays { step.follow() } else { step.stop() }
            }))
        })
    }

    /// Pages are fetched without a proxy, which would resolve names where the guard cannot check them.
    pub fn pages(&self, is_allowed: bool) -> Result<&Client, SourceError> {
        let direct = |builder: ClientBuilder| builder.redirect(redirect::Policy::none()).no_proxy();
        if is_allowed {
            return get_or_build(&self.allowed_pages, direct);
        }
        get_or_build(&self.public_pages, |builder| direct(builder).dns_resolver(Arc::new(guard::Resolver)))
    }
}

fn get_or_build(
    client: &LazyClient,
    set_up: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<&Client, SourceError> {
    let client = client
        .get_or_init(|| set_up(Client::builder().referer(false)).build().map_err(|error| root_cause(&error)));
    client.as_ref().map_err(|cause| SourceError::new(format!("no HTTP client can be made: {cause}")))
}

/// A service as the user set it up.
#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub base: Url,
    pub key: Option<String>,
    /// The secrets in its address, command or arguments.
    pub secrets: Vec<String>,
    /// The advice that is added to a fatal error.
    pub remedy: String,
    pub requests_per_minute: Option<u32>,
    pub concurrency: usize,
}

impl Account {
    pub(crate) fn rate_limit(&self) -> RateLimit {
        let spacing = self.requests_per_minute.map(|rate| Duration::from_secs(60) / rate.max(1));
        RateLimit { spacing: spacing.unwrap_or_default(), concurrency: self.concurrency }
    }

    pub(crate) fn limit(&self) -> Limit {
        Limit::Service(self.name.clone(), self.rate_limit())
    }

    pub(crate) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    fn all_secrets(&self) -> Vec<String> {
        self.key.iter().chain(&self.secrets).cloned().collect()
    }

    /// Redacts the error, since services echo keys and errors enter the journal. A fatal error also gets the advice.
    pub(crate) fn redact_and_advise(&self, error: SourceError) -> SourceError {
        let message = secrets::redact(&error.to_string(), &self.all_secrets());
        if error.is_fatal() {
            SourceError::fatal(format!("{message}; {}", self.remedy))
        } else {
            SourceError::new(message)
        }
    }
}

/// A service that is called over HTTP.
#[derive(Clone, Copy)]
pub(crate) struct Api<'a> {
    pub web: &'a Web,
    pub account: &'a Account,
}

impl Api<'_> {
    /// Returns the base URL followed by `path`, unless the user's URL already ends with it.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.account.base.clone();
        let base = url.path().trim_end_matches('/').trim_end_matches(path).to_owned();
        url.set_path(&(base + path));
        url
    }

    pub fn key(&self) -> Option<&str> {
        self.account.key.as_deref()
    }

    pub fn with_bearer(&self, request: RequestBuilder) -> RequestBuilder {
        match self.key() {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    pub fn client(&self) -> Result<&Client, SourceError> {
        self.web.state.clients.services(&self.account.base)
    }

    /// Sends the request with retries. `read` runs inside them, since many failures come with status 200.
    pub async fn call<T>(
        &self,
        request: impl Fn(&Client) -> RequestBuilder,
        read: impl Fn(&Reply) -> Result<T, AttemptError>,
    ) -> Result<T, SourceError> {
        let Self { web, account } = self;
        let client = self.client()?;
        let attempt = || async {
            let response =
                request(client).header(USER_AGENT, web.user_agent()).send().await.map_err(send_error)?;
            let reply = Reply::read(response).await?;
            read(&Reply { secrets: account.all_secrets(), ..reply })
        };
        let gate = web.gate(&account.origin(), account.limit());
        let result = gate.call(&account.name, web.config.timeout, attempt).await;
        result.map_err(|error| account.redact_and_advise(error))
    }
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// These are redacted before an error message is truncated, or a part of one could remain.
    secrets: Vec<String>,
}

impl Reply {
    pub(super) async fn read(response: Response) -> Result<Self, AttemptError> {
        let too_large = || AttemptError::Permanent(format!("sent more than {} MB", MAX_BYTES >> 20));
        if response.content_length().is_some_and(|length| length > MAX_BYTES as u64) {
            return Err(too_large());
        }
        let reply = Self::read_prefix(response, MAX_BYTES + 1).await?;
        if reply.body.len() > MAX_BYTES { Err(too_large()) } else { Ok(reply) }
    }

    /// Reads at most `max_bytes` of the body.
    pub(super) async fn read_prefix(mut response: Response, max_bytes: usize) -> Result<Self, AttemptError> {
        let mut body = Vec::new();
        while body.len() < max_bytes {
            let interrupted = |error| AttemptError::Transient(format!("broke off ({})", root_cause(&error)));
            let Some(chunk) = response.chunk().await.map_err(interrupted)? else { break };
            body.extend_from_slice(&chunk);
        }
        body.truncate(max_bytes);
        let headers = std::mem::take(response.headers_mut());
        Ok(Self { status: response.status().as_u16(), headers, body, secrets: Vec::new() })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok().map(str::trim)
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// Returns the error that the status means for most services.
    pub fn check(&self) -> Result<(), AttemptError> {
        Err(match self.status {
            200..=299 => return Ok(()),
            429 => self.throttled(None),
            503 if self.retry_after().is_some() => self.throttled(None),
            401..=403 => self.fatal(),
            408 | 500..=599 => AttemptError::Transient(self.describe()),
            _ => AttemptError::Permanent(self.describe()),
        })
    }

    /// Parses a successful reply. It must have one of `expected_fields`, or an error could pass for an empty result.
    pub fn json(&self, expected_fields: &[&str]) -> Result<Value, AttemptError> {
        self.check()?;
        let value = serde_json::from_slice::<Value>(&self.body).ok();
        let is_expected = |value: &Value| {
            value["error"].is_null() && expected_fields.iter().any(|field| !value[field].is_null())
        };
        value.filter(is_expected).ok_or_else(|| self.unexpected())
    }

    pub fn unexpected(&self) -> AttemptError {
        AttemptError::Transient(format!("gave no usable result: {}", self.error_detail()))
    }

    pub fn fatal(&self) -> AttemptError {
        AttemptError::Fatal(self.describe())
    }

    pub fn throttled(&self, default_wait: Option<Duration>) -> AttemptError {
        AttemptError::Throttled(self.describe(), self.retry_after().or(default_wait))
    }

    fn describe(&self) -> String {
        let error_detail = self.error_detail();
        format!("answered {}{}{error_detail}", self.status, if error_detail.is_empty() { "" } else { ": " })
    }

    fn error_detail(&self) -> String {
        let json = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        let message = ERROR_POINTERS.iter().find_map(|at| json.pointer(at)?.as_str());
        let message = message.map_or(self.text(), Into::into);
        let message = secrets::redact(&message, &self.secrets);
        let message = fragment_text(&message[..message.floor_char_boundary(20 * MAX_DETAIL_BYTES)]);
        message[..message.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned()
    }

    fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        let seconds = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let date = || httpdate::parse_http_date(value).ok();
        seconds.or_else(|| Some(date()?.duration_since(SystemTime::now()).unwrap_or_default()))
    }
}

pub(super) fn send_error(error: reqwest::Error) -> AttemptError {
    let error = error.without_url();
    if causes(&error).any(|cause| cause.is::<guard::NotPublic>()) {
        return AttemptError::Fatal(guard::NotPublic.to_string());
    }
    let cause = format!("cannot be reached ({})", root_cause(&error));
    if error.is_builder() { AttemptError::Permanent(cause) } else { AttemptError::Transient(cause) }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
