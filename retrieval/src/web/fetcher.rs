//! Fetches web pages. Every redirect is checked against the SSRF guard, robots.txt and the host's rate limit.

use std::time::Duration;

use reqwest::header::{ACCEPT, USER_AGENT};
use url::Url;

use super::http::{Reply, send_error};
use super::robots::{self, Rules};
use super::{AllowedHost, Api, AttemptError, Limit, RateLimit, Web, WebConfig, guard, jina};
use crate::documents::{self, Origin};
use crate::{Document, SourceError, address};

const MAX_REDIRECTS: usize = 10;
const MAX_ROBOTS_REDIRECTS: usize = 5;
const CONNECTIONS_PER_HOST: usize = 2;
const ACCEPTED: &str = "text/html, application/pdf;q=0.9, text/*;q=0.8, */*;q=0.5";

#[derive(Clone, Copy, PartialEq)]
enum FetchKind {
    Robots,
    /// A page, with its site's `Crawl-delay`.
    Page(Duration),
}

impl Web {
    /// Fetches a URL from a model, a page or a search result. The document has the URL after any redirects.
    pub async fn fetch(&self, url: &str) -> Result<Document, SourceError> {
        self.fetch_guarded(&parse_http_url(url)?).await.map_err(SourceError::into_nonfatal)
    }

    /// Fetches a URL that the user typed, whose own host need not be public.
    pub async fn fetch_for_user(&self, url: &str) -> Result<Document, SourceError> {
        let url = parse_http_url(url)?;
        // The guarded fetch comes first, so that it shares the Searchers' cache entries.
        match self.fetch_guarded(&url).await {
            Err(error) if error.is_fatal() && !self.allows(&url) => {
                let mut config = WebConfig::clone(&self.config);
                config.allowed_hosts.push(AllowedHost::of(&url));
                Self::new(self.state.clone(), config).fetch_guarded(&url).await
            }
            fetched => fetched,
        }
    }

    /// A fatal error means that the guard blocked an address.
    async fn fetch_guarded(&self, url: &Url) -> Result<Document, SourceError> {
        let WebConfig { jina, allowed_hosts, .. } = &*self.config;
        let jina = jina.as_ref().filter(|_| !self.allows(url) && !guard::is_local_name(url));
        self.check_address(url)?;
        let download = async {
            let Some(account) = jina else { return Ok(vec![self.download(url.clone()).await?]) };
            Ok(vec![jina::read(Api { web: self, account }, url).await.map_err(SourceError::into_nonfatal)?])
        };
        // The key holds the allowed hosts, so that a private page is not served to a run that may not reach it.
        let request = ("page", address::identity(url.as_str()), jina.is_some(), allowed_hosts);
        let credentials = Vec::from_iter(jina.and_then(|account| account.key.clone()));
        let mut documents = self.cached(&request, &credentials, Box::pin(download)).await?;
        documents.pop().ok_or_else(|| SourceError::new(format!("{url} has no text")))
    }

    async fn download(&self, mut url: Url) -> Result<Document, SourceError> {
        let first = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            self.check_address(&url)?;
            let site = format!("{} {:?}", url.origin().ascii_serialization(), self.config.allowed_hosts);
            let rules = self.state.robots.get(&site, Box::pin(self.fetch_robots(&url))).await?;
            if !rules.allows_url(&url) {
                let message = format!("{url} is closed to programs by its site's robots.txt");
                return Err(SourceError::new(message));
            }
            let reply = self.get(&url, FetchKind::Page(rules.delay)).await?;
            match redirect_target(&url, &reply)? {
                Some(next) => url = next,
                None if reply.status < 300 => return self.extract(&url, reply).await,
                None => return Err(SourceError::new(format!("{url} answered {}", reply.status))),
            }
        }
        Err(SourceError::new(format!("{first} redirects more than {MAX_REDIRECTS} times")))
    }

    /// A site without robots.txt is open, and a site whose server fails is closed.
    async fn fetch_robots(&self, page: &Url) -> Result<Rules, SourceError> {
        let mut url = page.join("/robots.txt").map_err(SourceError::new)?;
        for _ in 0..=MAX_ROBOTS_REDIRECTS {
            self.check_address(&url)?;
            let reply = self.get(&url, FetchKind::Robots).await?;
            match redirect_target(&url, &reply)? {
                Some(next) => url = next,
                None if reply.status < 300 => return Ok(Rules::parse(&reply.text())),
                None => break,
            }
        }
        Ok(Rules::default())
    }

    /// Retries transient failures and throttling. The caller handles every other status.
    async fn get(&self, url: &Url, kind: FetchKind) -> Result<Reply, SourceError> {
        let client = self.state.clients.pages(self.allows(url))?;
        let spacing = if kind == FetchKind::Robots { Duration::ZERO } else { self.config.page_spacing };
        let host = url.host_str().unwrap_or_default();
        let rate_limit = RateLimit { spacing, concurrency: CONNECTIONS_PER_HOST };
        let gate = self.gate(host, Limit::Site(host.to_owned(), rate_limit));
        let attempt = || async {
            if let FetchKind::Page(delay) = kind {
                gate.hold_back(delay);
            }
            let request =
                client.get(url.clone()).header(USER_AGENT, self.user_agent()).header(ACCEPT, ACCEPTED);
            let response = request.send().await.map_err(send_error)?;
            let reply = match kind {
                _ if !response.status().is_success() => Reply::read_prefix(response, 0).await?,
                FetchKind::Robots => Reply::read_prefix(response, robots::MAX_BYTES).await?,
                FetchKind::Page(_) => Reply::read(response).await?,
            };
            match reply.check() {
                Err(error @ (AttemptError::Transient(_) | AttemptError::Throttled(..))) => Err(error),
                _ => Ok(reply),
            }
        };
        let reply = gate.call(url.as_str(), self.config.timeout, attempt).await;
        reply.map_err(|error| if error.is_fatal() { not_public(url) } else { error })
    }

    async fn extract(&self, url: &Url, reply: Reply) -> Result<Document, SourceError> {
        let last = url.path_segments().and_then(|mut segments| segments.rfind(|segment| !segment.is_empty()));
        let origin = Origin {
            url: url.to_string(),
            name: address::unescaped(last.or(url.host_str()).unwrap_or_default()),
            content_type: reply.header("content-type").unwrap_or_default().to_owned(),
        };
        let _permit = self.state.parser_permits.acquire().await;
        let read = tokio::task::spawn_blocking(move || documents::read_bytes(reply.body, &origin)).await;
        read.map_err(SourceError::new)?
            .map_err(|cause| SourceError::new(format!("cannot read {url}: {cause}")))
    }

    fn allows(&self, url: &Url) -> bool {
        self.config.allowed_hosts.iter().any(|host| host.covers(url))
    }

    fn check_address(&self, url: &Url) -> Result<(), SourceError> {
        if guard::is_private_address(url) && !self.allows(url) { Err(not_public(url)) } else { Ok(()) }
    }
}

fn not_public(url: &Url) -> SourceError {
    let host = url.authority();
    let advice = format!("to fetch it, give the setting `allow_host` {host}");
    SourceError::fatal(format!("{host} is not a public address; {advice}"))
}

fn parse_http_url(text: &str) -> Result<Url, SourceError> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| SourceError::new(format!("{text} is not an http or https URL")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(SourceError::new("a URL with a user name or a password is not fetched"));
    }
    Ok(url)
}

fn redirect_target(from: &Url, reply: &Reply) -> Result<Option<Url>, SourceError> {
    let location = reply.header("location").filter(|_| matches!(reply.status, 301..=303 | 307 | 308));
    let Some(location) = location else { return Ok(None) };
    let next = from.join(location).map_err(SourceError::new).and_then(|next| parse_http_url(next.as_str()));
    next.map(Some)
        .map_err(|error| SourceError::new(format!("{from} redirects where it cannot be followed: {error}")))
}
