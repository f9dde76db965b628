//! The layer under every search service and page fetch: caching, request coalescing, rate limits and retries.

mod cache;
mod fetcher;
mod guard;
mod host_limiter;
mod http;
mod jina;
mod retry_gate;
mod robots;
mod shared_limiter;
mod single_flight;

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures::future::BoxFuture;
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::SourceError;
use crate::services::mcp;
use crate::source::SearchResult;
use cache::CacheKey;
pub use cache::{Cache, CacheMode};
pub use guard::AllowedHost;
pub(crate) use host_limiter::HostLimiter;
pub use host_limiter::RateLimit;
pub use http::Account;
pub(crate) use http::{Api, Reply};
pub(crate) use retry_gate::{AttemptError, RetryGate, timeout_message};
pub use shared_limiter::{Limit, Permit, SharedRateLimiter};
use single_flight::SingleFlight;

/// With more hosts than this, the state of those that are not in use is evicted.
const REMEMBERED_HOSTS: usize = 4096;
const FROZEN_CACHE_MISS: &str = "the cache is frozen and does not hold this request; to add it, give the setting `cache` the value `keep`";

/// The future is boxed, or each layer would embed those below it and overflow the stack of an unoptimised build.
type PendingResult<'a> = BoxFuture<'a, SearchResult>;

/// The state that all runs share, so that together they keep to each host's limits.
pub struct WebState {
    clients: http::Clients,
    limiters: DashMap<(String, RateLimit), Arc<HostLimiter>>,
    in_flight: SingleFlight<SearchResult>,
    robots: robots::RulesCache,
    parser_permits: Semaphore,
    pub(crate) mcp: mcp::Connections,
}

impl Default for WebState {
    fn default() -> Self {
        Self {
            clients: http::Clients::default(),
            limiters: DashMap::new(),
            in_flight: SingleFlight::new(),
            robots: robots::RulesCache::new(),
            parser_permits: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)),
            mcp: mcp::Connections::default(),
        }
    }
}

impl WebState {
    pub(crate) fn limiter(&self, host: &str, rate_limit: RateLimit) -> Arc<HostLimiter> {
        if self.limiters.len() > REMEMBERED_HOSTS {
            self.limiters.retain(|_, limiter| Arc::strong_count(limiter) > 1 || limiter.is_holding_back());
        }
        let entry = self.limiters.entry((host.to_owned(), rate_limit));
        entry.or_insert_with(|| Arc::new(HostLimiter::new(rate_limit))).clone()
    }
}

/// How one run uses the network.
#[derive(Clone)]
pub struct WebConfig {
    pub cache: Cache,
    /// The operator's URL or email, for the `User-Agent`.
    pub contact: Option<String>,
    pub allowed_hosts: Vec<AllowedHost>,
    /// The deadline of one request, from its start to its last byte.
    pub timeout: Duration,
    /// The least time between two requests for pages of one host.
    pub page_spacing: Duration,
    /// Whether a web engine's results are fetched, so that quotes come from pages and not snippets.
    pub opens_results: bool,
    pub jina: Option<Account>,
}

#[derive(Clone)]
pub struct Web {
    pub(crate) state: Arc<WebState>,
    pub(crate) config: Arc<WebConfig>,
    shared_limiter: Option<Arc<dyn SharedRateLimiter>>,
}

impl Web {
    pub fn new(state: Arc<WebState>, config: WebConfig) -> Self {
        Self { state, config: Arc::new(config), shared_limiter: None }
    }

    /// Makes every request wait for a permit from the shared limiter too.
    pub fn with_shared_limiter(self, shared_limiter: Arc<dyn SharedRateLimiter>) -> Self {
        Self { shared_limiter: Some(shared_limiter), ..self }
    }

    /// Returns the result of `send`, from the cache or from an identical request in flight if there is one. A failure
    /// is shared with the callers that wait for it, and is never stored.
    pub(crate) async fn cached(
        &self,
        request: &impl Serialize,
        credentials: &[String],
        send: PendingResult<'_>,
    ) -> SearchResult {
        let digest = || blake3::derive_key("corrobora cache owner", credentials.join("\n").as_bytes());
        let key = CacheKey {
            request: serde_json::to_string(request).map_err(SourceError::new)?,
            owner: (!credentials.is_empty()).then(|| blake3::Hash::from(digest()).to_hex()[..16].to_owned()),
        };
        let cache = &self.config.cache;
        let work = async {
            if let Some(found) = cache.get(&key).await? {
                return Ok(found);
            }
            if cache.mode == CacheMode::Frozen {
                return Err(SourceError::new(FROZEN_CACHE_MISS));
            }
            cache.put(&key, send.await?).await
        };
        self.state.in_flight.run(&format!("{cache:?} {key:?}"), work).await
    }

    /// Caches a result that is composed of several requests, some of which may have failed, if the cache is kept or
    /// frozen. Otherwise a page that was down at first would show up in a later run.
    pub(crate) async fn cached_composite(
        &self,
        request: &impl Serialize,
        credentials: &[String],
        compose: PendingResult<'_>,
    ) -> SearchResult {
        match self.config.cache.mode {
            CacheMode::Keep => self.cached(request, credentials, compose).await,
            CacheMode::Frozen => {
                let kept = self.cached(request, credentials, Box::pin(std::future::pending())).await;
                if kept.is_ok() { kept } else { compose.await }
            }
            _ => compose.await,
        }
    }

    pub(crate) fn gate(&self, host: &str, limit: Limit) -> RetryGate {
        let (Limit::Service(_, rate_limit) | Limit::Site(_, rate_limit)) = limit;
        RetryGate {
            limiter: self.state.limiter(host, rate_limit),
            shared: self.shared_limiter.clone().map(|shared_limiter| (shared_limiter, limit)),
        }
    }

    fn user_agent(&self) -> String {
        let contact = self.config.contact.as_ref().map(|contact| format!(" ({contact})"));
        format!("{}/{}{}", robots::PRODUCT_TOKEN, env!("CARGO_PKG_VERSION"), contact.unwrap_or_default())
    }
}

#[cfg(test)]
pub(crate) mod tests;
