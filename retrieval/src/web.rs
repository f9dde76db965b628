//! The one layer under every search service and page: cache, merged requests, rate limits, retries.

mod cache;
mod fetcher;
mod flights;
mod gate;
mod guard;
mod http;
mod jina;
mod robots;
mod shared_limiter;

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures::future::BoxFuture;
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::services::mcp;
use crate::{Document, SourceError};
use cache::CacheKey;
pub use cache::{Cache, CacheMode};
use flights::Flights;
use gate::Gate;
pub use gate::Pace;
pub(crate) use gate::{Fault, Lane};
pub use guard::AllowedHost;
pub use http::Account;
pub(crate) use http::{Api, Reply};
pub use shared_limiter::{Limit, Permit, SharedRateLimiter};

/// Past this many, what is kept about hosts that are not in use is let go.
const REMEMBERED_HOSTS: usize = 4096;

type Found = Result<Vec<Document>, SourceError>;

/// Boxed, or each layer would hold copies of those below it, which overflows an unoptimised build's stack.
type Pending<'a> = BoxFuture<'a, Found>;

/// What all runs share, so that together they keep to each host's limits.
pub struct WebState {
    clients: http::Clients,
    lanes: DashMap<(String, Pace), Arc<Lane>>,
    flights: Flights<Found>,
    robots: robots::Known,
    parsers: Semaphore,
    pub(crate) mcp: mcp::Connections,
}

impl Default for WebState {
    fn default() -> Self {
        Self {
            clients: http::Clients::default(),
            lanes: DashMap::new(),
            flights: Flights::default(),
            robots: robots::Known::default(),
            parsers: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)),
            mcp: mcp::Connections::default(),
        }
    }
}

impl WebState {
    pub(crate) fn lane(&self, host: &str, pace: Pace) -> Arc<Lane> {
        if self.lanes.len() > REMEMBERED_HOSTS {
            self.lanes.retain(|_, lane| Arc::strong_count(lane) > 1 || lane.is_holding_back());
        }
        self.lanes.entry((host.to_owned(), pace)).or_insert_with(|| Arc::new(Lane::new(pace))).clone()
    }
}

/// How one run uses the network.
#[derive(Clone)]
pub struct WebConfig {
    pub cache: Cache,
    /// The operator's URL or email, for the `User-Agent`.
    pub contact: Option<String>,
    pub allowed_hosts: Vec<AllowedHost>,
    /// For one request, from its start to its last byte.
    pub timeout: Duration,
    /// Between requests for pages of one host.
    pub page_spacing: Duration,
    /// Whether a web engine's results are fetched, so that quotes come from pages and not snippets.
    pub opens_results: bool,
    pub jina: Option<Account>,
}

#[derive(Clone)]
pub struct Web {
    pub(crate) network: Arc<WebState>,
    pub(crate) policy: Arc<WebConfig>,
    shared_limiter: Option<Arc<dyn SharedRateLimiter>>,
}

impl Web {
    pub fn new(network: Arc<WebState>, policy: WebConfig) -> Self {
        Self { network, policy: Arc::new(policy), shared_limiter: None }
    }

    /// Every request then needs the warden's leave too.
    pub fn under(self, shared_limiter: Arc<dyn SharedRateLimiter>) -> Self {
        Self { shared_limiter: Some(shared_limiter), ..self }
    }

    /// What `ask` gives, from the cache or from an identical request in flight if there is one.
    /// A failure is shared with those who wait for it, and never stored.
    pub(crate) async fn once(
        &self,
        request: &impl Serialize,
        credentials: &[String],
        ask: Pending<'_>,
    ) -> Found {
        let digest = || blake3::derive_key("corrobora cache owner", credentials.join("\n").as_bytes());
        let key = CacheKey {
            request: serde_json::to_string(request).map_err(SourceError::new)?,
            owner: (!credentials.is_empty()).then(|| blake3::Hash::from(digest()).to_hex()[..16].to_owned()),
        };
        let cache = &self.policy.cache;
        let work = async {
            if let Some(found) = cache.get(&key).await? {
                return Ok(found);
            }
            if cache.mode == CacheMode::Frozen {
                return Err(SourceError::new(
                    "the cache is frozen and does not hold this request; `--cache keep` adds to it",
                ));
            }
            cache.put(&key, ask.await?).await
        };
        self.network.flights.join(format!("{cache:?} {key:?}"), work).await
    }

    /// Fixes a result that is made of several requests, some of which may have failed, when the
    /// cache is one that keeps. Otherwise a page that was down would show up in a later pass.
    pub(crate) async fn settled(
        &self,
        request: &impl Serialize,
        credentials: &[String],
        compose: Pending<'_>,
    ) -> Found {
        match self.policy.cache.mode {
            CacheMode::Keep => self.once(request, credentials, compose).await,
            CacheMode::Frozen => {
                match self.once(request, credentials, Box::pin(std::future::pending())).await {
                    Err(_) => compose.await,
                    found => found,
                }
            }
            _ => compose.await,
        }
    }

    pub(crate) fn gate(&self, host: &str, limit: Limit) -> Gate {
        let (Limit::Service(_, pace) | Limit::Site(_, pace)) = limit;
        Gate {
            lane: self.network.lane(host, pace),
            shared: self.shared_limiter.clone().map(|shared_limiter| (shared_limiter, limit)),
        }
    }

    fn user_agent(&self) -> String {
        let contact = self.policy.contact.as_ref().map(|contact| format!(" ({contact})"));
        format!("{}/{}{}", robots::AGENT, env!("CARGO_PKG_VERSION"), contact.unwrap_or_default())
    }
}

#[cfg(test)]
pub(crate) mod tests;
