//! Pages by their URLs. Each step of a redirect passes the guard, robots.txt and its host's pace.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, USER_AGENT};
use url::Url;

use super::http::{Reply, unreached};
use super::robots::{self, Rules};
use super::{AllowedHost, Api, Fault, Pace, Web, WebConfig, guard, jina};
use crate::documents::{self, Origin};
use crate::{Document, SourceError, address};

const MOST_REDIRECTS: usize = 10;
const MOST_REDIRECTS_OF_ROBOTS: usize = 5;
const CONNECTIONS_PER_HOST: usize = 2;
const ACCEPTED: &str = "text/html, application/pdf;q=0.9, text/*;q=0.8, */*;q=0.5";

#[derive(Clone, Copy, PartialEq)]
enum Errand {
    Robots,
    /// With the site's `Crawl-delay`.
    Page(Duration),
}

impl Web {
    /// For a URL from a model, a page or a search result. The document has the URL that it was
    /// found at, after any redirects.
    pub async fn fetch(&self, url: &str) -> Result<Document, SourceError> {
        self.fetch_guarded(&web_url(url)?).await.map_err(SourceError::passing)
    }

    /// For a URL that the user typed, whose own host may be anywhere.
    pub async fn fetch_for_user(&self, url: &str) -> Result<Document, SourceError> {
        let url = web_url(url)?;
        // The usual way first, to share the Searchers' cache.
        match self.fetch_guarded(&url).await {
            Err(error) if error.is_fatal() && !self.allows(&url) => {
                let mut policy = WebConfig::clone(&self.policy);
                policy.allowed_hosts.push(AllowedHost::of(&url));
                Self::new(self.network.clone(), policy).fetch_guarded(&url).await
            }
            fetched => fetched,
        }
    }

    /// A refusal is the guard's.
    async fn fetch_guarded(&self, url: &Url) -> Result<Document, SourceError> {
        let WebConfig { jina, allowed_hosts, .. } = &*self.policy;
        let jina = jina.as_ref().filter(|_| !self.allows(url) && !guard::is_local_name(url));
        self.check_address(url)?;
        let ask = async {
            Ok(vec![match jina {
                Some(account) => {
                    jina::read(Api { web: self, account }, url).await.map_err(SourceError::passing)?
                }
                None => self.download(url.clone()).await?,
            }])
        };
        // What one run was allowed to see is not shown to a run that is not.
        let request = ("page", address::identity(url.as_str()), jina.is_some(), allowed_hosts);
        let credentials = Vec::from_iter(jina.and_then(|account| account.key.clone()));
        self.once(&request, &credentials, Box::pin(ask))
            .await?
            .pop()
            .ok_or_else(|| SourceError::new(format!("{url} has no text")))
    }

    async fn download(&self, mut url: Url) -> Result<Document, SourceError> {
        let first = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            self.check_address(&url)?;
            let site = format!("{} {:?}", url.origin().ascii_serialization(), self.policy.allowed_hosts);
            let rules = self.network.robots.rules(site, Box::pin(self.robots_of(&url))).await?;
            if !rules.allow(&url) {
                return Err(SourceError::new(format!(
                    "{url} is closed to programs by its site's robots.txt"
                )));
            }
            let reply = self.get(&url, Errand::Page(rules.delay)).await?;
            match redirection(&url, &reply)? {
                Some(next) => url = next,
                None if reply.status < 300 => return self.extract(&url, reply).await,
                None => return Err(SourceError::new(format!("{url} answered {}", reply.status))),
            }
        }
        Err(SourceError::new(format!("{first} redirects more than {MOST_REDIRECTS} times")))
    }

    /// A site with no rules is open, and one whose server fails is closed.
    async fn robots_of(&self, page: &Url) -> Result<Rules, SourceError> {
        let mut url = page.join("/robots.txt").map_err(SourceError::new)?;
        for _ in 0..=MOST_REDIRECTS_OF_ROBOTS {
            self.check_address(&url)?;
            let reply = self.get(&url, Errand::Robots).await?;
            match redirection(&url, &reply)? {
                Some(next) => url = next,
                None if reply.status < 300 => return Ok(Rules::parse(&reply.text())),
                None => break,
            }
        }
        Ok(Rules::default())
    }

    /// Retries what may pass. Any other status is the caller's to judge.
    async fn get(&self, url: &Url, errand: Errand) -> Result<Reply, SourceError> {
        let client = self.network.clients.pages(self.allows(url))?;
        let spacing = if errand == Errand::Robots { Duration::ZERO } else { self.policy.page_spacing };
        let (host, pace) =
            (url.host_str().unwrap_or_default(), Pace { spacing, concurrency: CONNECTIONS_PER_HOST });
        let gate = self.gate(host, super::Limit::Site(host.to_owned(), pace));
        let attempt = || async {
            if let Errand::Page(delay) = errand {
                gate.hold_back(delay);
            }
            let request =
                client.get(url.clone()).header(USER_AGENT, self.user_agent()).header(ACCEPT, ACCEPTED);
            let response = request.send().await.map_err(unreached)?;
            let reply = match errand {
                _ if !response.status().is_success() => Reply::start(response, 0).await?,
                Errand::Robots => Reply::start(response, robots::MAX_BYTES).await?,
                Errand::Page(_) => Reply::whole(response).await?,
            };
            match reply.check() {
                Err(fault @ (Fault::Transient(_) | Fault::Throttled(..))) => Err(fault),
                _ => Ok(reply),
            }
        };
        let reply = gate.call(url.as_str(), self.policy.timeout, attempt).await;
        reply.map_err(|error| if error.is_fatal() { not_public(url) } else { error })
    }

    async fn extract(&self, url: &Url, reply: Reply) -> Result<Document, SourceError> {
        let last = url.path_segments().and_then(|mut segments| segments.rfind(|segment| !segment.is_empty()));
        let origin = Origin {
            url: url.to_string(),
            name: percent_decode_str(last.or(url.host_str()).unwrap_or_default()).decode_utf8_lossy().into(),
            content_type: reply.header("content-type").unwrap_or_default().to_owned(),
        };
        let _permit = self.network.parsers.acquire().await;
        let read = tokio::task::spawn_blocking(move || documents::read_bytes(reply.body, &origin)).await;
        read.map_err(SourceError::new)?
            .map_err(|cause| SourceError::new(format!("cannot read {url}: {cause}")))
    }

    fn allows(&self, url: &Url) -> bool {
        self.policy.allowed_hosts.iter().any(|host| host.covers(url))
    }

    fn check_address(&self, url: &Url) -> Result<(), SourceError> {
        if guard::is_private_address(url) && !self.allows(url) { Err(not_public(url)) } else { Ok(()) }
    }
}

fn not_public(url: &Url) -> SourceError {
    let host = url.authority();
    SourceError::fatal(format!("{host} is not a public address; `--allow-host {host}` lets it be fetched"))
}

fn web_url(text: &str) -> Result<Url, SourceError> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| SourceError::new(format!("{text} is not an http or https URL")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(SourceError::new("a URL with a user name or a password is not fetched"));
    }
    Ok(url)
}

fn redirection(from: &Url, reply: &Reply) -> Result<Option<Url>, SourceError> {
    let location = reply.header("location").filter(|_| matches!(reply.status, 301..=303 | 307 | 308));
    let follow = |location| {
        let next = from.join(location).map_err(SourceError::new).and_then(|next| web_url(next.as_str()));
        next.map_err(|error| {
            SourceError::new(format!("{from} redirects where it cannot be followed: {error}"))
        })
    };
    location.map(follow).transpose()
}
