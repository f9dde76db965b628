//! Limits the rate and the concurrency of requests to one host.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::Permit;

/// A request fails rather than wait longer than this, since a Searcher is better off trying something else.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RateLimit {
    /// The least time between the starts of two requests.
    pub spacing: Duration,
    pub concurrency: usize,
}

pub(crate) struct HostLimiter {
    pub rate_limit: RateLimit,
    permits: Arc<Semaphore>,
    /// No request starts before this time. Both the spacing and the host's `Retry-After` move it.
    next_start: Mutex<Instant>,
}

impl HostLimiter {
    pub fn new(rate_limit: RateLimit) -> Self {
        let permits = Arc::new(Semaphore::new(rate_limit.concurrency));
        Self { rate_limit, permits, next_start: Mutex::new(Instant::now()) }
    }

    pub fn is_holding_back(&self) -> bool {
        *self.next_start() > Instant::now()
    }

    pub fn hold_back(&self, wait: Duration) {
        let mut next_start = self.next_start();
        *next_start = (*next_start).max(Instant::now() + wait);
    }

    pub async fn acquire(self: &Arc<Self>) -> Result<Permit, String> {
        let permit = self.permits.clone().acquire_owned().await;
        while let Err(turn) = self.try_start() {
            let wait = turn - Instant::now();
            if wait > MAX_WAIT {
                return Err(format!("asks for a wait of {} minutes", wait.as_secs().div_ceil(60)));
            }
            sleep_until(turn).await;
        }
        // The permit holds the limiter, because a limiter that nobody holds may be evicted.
        Ok(Box::new((permit, self.clone())))
    }

    /// Takes the next turn if it is due. Otherwise the error says when it will be.
    fn try_start(&self) -> Result<(), Instant> {
        let mut next_start = self.next_start();
        if *next_start > Instant::now() {
            return Err(*next_start);
        }
        *next_start = Instant::now() + self.rate_limit.spacing;
        Ok(())
    }

    fn next_start(&self) -> MutexGuard<'_, Instant> {
        self.next_start.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
