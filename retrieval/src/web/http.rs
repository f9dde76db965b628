//! Requests and replies, and what their statuses mean.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, USER_AGENT};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, redirect};
use serde_json::Value;
use url::{Host, Url};

use super::{Fault, Pace, Web, guard};
use crate::documents::fragment_text;
use crate::{SourceError, secrets};

/// After decompression.
pub(super) const MAX_BYTES: usize = 32 << 20;
const COMPLAINT_BYTES: usize = 200;

type Lazy = OnceLock<Result<Client, String>>;

/// Made on first use, since each reads the system's certificates.
#[derive(Default)]
pub(super) struct Clients {
    services: Lazy,
    local_services: Lazy,
    public_pages: Lazy,
    allowed_pages: Lazy,
}

impl Clients {
    /// A key's header would go along to another host, so redirects stay on the first.
    fn services(&self, base: &Url) -> Result<&Client, SourceError> {
        // To a proxy, this machine's own address would mean the proxy's.
        let is_local = match base.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        made(if is_local { &self.local_services } else { &self.services }, |builder| {
            let builder = if is_local { builder.no_proxy() } else { builder };
            builder.redirect(redirect::Policy::custom(|step| {
                let (first, next) = (&step.previous()[0], step.url());
                let is_upgrade =
                    next.host() == first.host() && next.scheme() == "https" && next.port().is_none();
                let stays = step.previous().len() <= 5 && (next.origin() == first.origin() || is_upgrade);
                if stays { step.follow() } else { step.stop() }
            }))
        })
    }

    /// With no proxy, which would resolve names out of the guard's sight.
    pub fn pages(&self, is_allowed: bool) -> Result<&Client, SourceError> {
        let direct = |builder: ClientBuilder| builder.redirect(redirect::Policy::none()).no_proxy();
        if is_allowed {
            made(&self.allowed_pages, direct)
        } else {
            made(&self.public_pages, |builder| direct(builder).dns_resolver(Arc::new(guard::Resolver)))
        }
    }
}

fn made(client: &Lazy, set_up: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<&Client, SourceError> {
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
    /// Those in its address, command or arguments.
    pub secrets: Vec<String>,
    /// What to do when the service turns us away.
    pub remedy: String,
    pub requests_per_minute: Option<u32>,
    pub concurrency: usize,
}

impl Account {
    pub(crate) fn pace(&self) -> Pace {
        let spacing = self.requests_per_minute.map(|rate| Duration::from_secs(60) / rate.max(1));
        Pace { spacing: spacing.unwrap_or_default(), concurrency: self.concurrency }
    }

    pub(crate) fn limit(&self) -> super::Limit {
        super::Limit::Service(self.name.clone(), self.pace())
    }

    pub(crate) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    fn all_secrets(&self) -> Vec<String> {
        self.key.iter().chain(&self.secrets).cloned().collect()
    }

    /// Services echo keys in their errors, and errors go into the journal.
    pub(crate) fn explain(&self, error: SourceError) -> SourceError {
        let said = secrets::redact(&error.to_string(), &self.all_secrets());
        if error.is_fatal() {
            SourceError::fatal(format!("{said}; {}", self.remedy))
        } else {
            SourceError::new(said)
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
    /// The base, followed by `path` unless the user's URL ends with it already.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.account.base.clone();
        let base = url.path().trim_end_matches('/').trim_end_matches(path).to_owned();
        url.set_path(&(base + path));
        url
    }

    pub fn key(&self) -> Option<&str> {
        self.account.key.as_deref()
    }

    pub fn client(&self) -> Result<&Client, SourceError> {
        self.web.network.clients.services(&self.account.base)
    }

    /// `read` is inside the retries, since many failures come with a status of 200.
    pub async fn call<T>(
        &self,
        request: impl Fn(&Client) -> RequestBuilder,
        read: impl Fn(&Reply) -> Result<T, Fault>,
    ) -> Result<T, SourceError> {
        let Self { web, account } = self;
        let client = self.client()?;
        let attempt = || async {
            let response =
                request(client).header(USER_AGENT, web.user_agent()).send().await.map_err(unreached)?;
            let reply = Reply::whole(response).await?;
            read(&Reply { secrets: account.all_secrets(), ..reply })
        };
        let gate = web.gate(&account.origin(), account.limit());
        gate.call(&account.name, web.policy.timeout, attempt).await.map_err(|error| account.explain(error))
    }
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Blanked before a complaint is cut short, or a part of it could remain.
    secrets: Vec<String>,
}

impl Reply {
    pub(super) async fn whole(response: Response) -> Result<Self, Fault> {
        let too_large = || Fault::Failed(format!("sent more than {} MB", MAX_BYTES >> 20));
        if response.content_length().is_some_and(|length| length > MAX_BYTES as u64) {
            return Err(too_large());
        }
        Some(Self::start(response, MAX_BYTES + 1).await?)
            .filter(|reply| reply.body.len() <= MAX_BYTES)
            .ok_or_else(too_large)
    }

    /// With no more than `most` bytes of the body.
    pub(super) async fn start(mut response: Response, most: usize) -> Result<Self, Fault> {
        let mut body = Vec::new();
        while body.len() < most {
            let broke_off = |error| Fault::Transient(format!("broke off ({})", root_cause(&error)));
            let Some(chunk) = response.chunk().await.map_err(broke_off)? else { break };
            body.extend_from_slice(&chunk);
        }
        body.truncate(most);
        Ok(Self {
            status: response.status().as_u16(),
            headers: std::mem::take(response.headers_mut()),
            body,
            secrets: Vec::new(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok().map(str::trim)
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The fault that the status means for most services.
    pub fn check(&self) -> Result<(), Fault> {
        Err(match self.status {
            200..=299 => return Ok(()),
            429 => Fault::Throttled(self.complaint(), self.retry_after()),
            503 if self.retry_after().is_some() => Fault::Throttled(self.complaint(), self.retry_after()),
            401..=403 => Fault::Refused(self.complaint()),
            408 | 500..=599 => Fault::Transient(self.complaint()),
            _ => Fault::Failed(self.complaint()),
        })
    }

    /// A successful reply's JSON. It must have one of `marks`, lest an error pass for no results.
    pub fn json(&self, marks: &[&str]) -> Result<Value, Fault> {
        self.check()?;
        let value = serde_json::from_slice::<Value>(&self.body).ok();
        let is_expected =
            |value: &Value| value["error"].is_null() && marks.iter().any(|mark| !value[mark].is_null());
        value.filter(is_expected).ok_or_else(|| self.unexpected())
    }

    pub fn unexpected(&self) -> Fault {
        Fault::Transient(format!("gave no usable result: {}", self.gist()))
    }

    pub fn complaint(&self) -> String {
        let gist = self.gist();
        format!("answered {}{}{gist}", self.status, if gist.is_empty() { "" } else { ": " })
    }

    fn gist(&self) -> String {
        let json = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        let places = [
            "/error/detail",
            "/error/info",
            "/error/message",
            "/detail/error",
            "/error",
            "/message",
            "/detail",
        ];
        let said =
            places.iter().find_map(|place| json.pointer(place)?.as_str()).map_or(self.text(), Into::into);
        let said = secrets::redact(&said, &self.secrets);
        let said = fragment_text(&said[..said.floor_char_boundary(20 * COMPLAINT_BYTES)]);
        said[..said.floor_char_boundary(COMPLAINT_BYTES)].to_owned()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let written = self.header("retry-after")?;
        let seconds = written.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let date = || httpdate::parse_http_date(written).ok();
        seconds.or_else(|| Some(date()?.duration_since(SystemTime::now()).unwrap_or_default()))
    }
}

pub(super) fn unreached(error: reqwest::Error) -> Fault {
    let error = error.without_url();
    if causes(&error).any(|cause| cause.is::<guard::NotPublic>()) {
        return Fault::Refused(guard::NotPublic.to_string());
    }
    let cause = format!("cannot be reached ({})", root_cause(&error));
    if error.is_builder() { Fault::Failed(cause) } else { Fault::Transient(cause) }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
