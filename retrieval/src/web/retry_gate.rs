//! Sends a request through its host's rate limits, and retries it with backoff.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{sleep, timeout};

use super::host_limiter::{HostLimiter, MAX_WAIT};
use super::{Limit, Permit, SharedRateLimiter};
use crate::SourceError;

const RETRIES: usize = 2;
const RETRIES_WHEN_THROTTLED: usize = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_HOLD_BACK: Duration = Duration::from_secs(24 * 3600);

/// Why one attempt failed. The text follows the host's name in a sentence.
#[derive(Debug)]
pub(crate) enum AttemptError {
    /// A retry may succeed.
    Transient(String),
    /// Every caller must slow down, for the given time if there is one.
    Throttled(String, Option<Duration>),
    /// The same request would fail again.
    Permanent(String),
    /// Every request to this host would fail, as with a bad key.
    Fatal(String),
}

pub(crate) struct RetryGate {
    /// The limit of this process.
    pub limiter: Arc<HostLimiter>,
    /// The limit that this process shares with others.
    pub shared: Option<(Arc<dyn SharedRateLimiter>, Limit)>,
}

impl RetryGate {
    /// The `deadline` applies to each attempt, and excludes the wait for a permit. A timeout is retried once.
    pub async fn call<T, F: Future<Output = Result<T, AttemptError>>>(
        &self,
        name: &str,
        deadline: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, SourceError> {
        let mut backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).with_jitter().without_max_times().build();
        let mut failures = 0;
        let mut throttlings = 0;
        let mut has_timed_out = false;
        let cause = loop {
            let permit = match self.acquire().await {
                Ok(permit) => permit,
                Err(cause) => break cause,
            };
            let delay = backoff.next().unwrap_or(FIRST_BACKOFF);
            match timeout(deadline, Box::pin(attempt())).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(AttemptError::Fatal(cause))) => {
                    return Err(SourceError::fatal(format!("{name} {cause}")));
                }
                Ok(Err(AttemptError::Permanent(cause))) => break cause,
                Ok(Err(AttemptError::Throttled(cause, retry_after))) => {
                    let default_wait = (delay.max(self.limiter.rate_limit.spacing) * 4).min(MAX_WAIT / 2);
                    self.hold_back(retry_after.unwrap_or(default_wait).min(MAX_HOLD_BACK));
                    throttlings += 1;
                    if throttlings > RETRIES_WHEN_THROTTLED {
                        break cause;
                    }
                    continue;
                }
                Ok(Err(AttemptError::Transient(cause))) if failures == RETRIES => break cause,
                Ok(Err(AttemptError::Transient(_))) => failures += 1,
                Err(_) if has_timed_out => break timeout_message(deadline),
                Err(_) => has_timed_out = true,
            }
            drop(permit);
            sleep(delay).await;
        };
        Err(SourceError::new(format!("{name} {cause}")))
    }

    pub fn hold_back(&self, wait: Duration) {
        self.limiter.hold_back(wait);
        if let Some((shared_limiter, limit)) = self.shared.as_ref().filter(|_| !wait.is_zero()) {
            shared_limiter.hold_back(limit, wait);
        }
    }

    async fn acquire(&self) -> Result<Permit, String> {
        let local = self.limiter.acquire().await?;
        let Some((shared_limiter, limit)) = &self.shared else { return Ok(local) };
        Ok(Box::new((local, shared_limiter.admit(limit).await?)))
    }
}

pub(crate) fn timeout_message(deadline: Duration) -> String {
    format!("did not answer within {deadline:?}; web_timeout sets this limit")
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;
    use crate::web::RateLimit;

    /// Returns the second in which each attempt starts, and each caller's result. An attempt takes `latency`
    /// seconds, unless one of `errors` is left for it.
    async fn call(
        (spacing, concurrency): (u64, usize),
        latency: u64,
        errors: Vec<AttemptError>,
        callers: usize,
    ) -> (Vec<u64>, Vec<String>) {
        let limiter = HostLimiter::new(RateLimit { spacing: Duration::from_secs(spacing), concurrency });
        let gate = RetryGate { limiter: Arc::new(limiter), shared: None };
        let began = Instant::now();
        let starts = RefCell::new(Vec::new());
        let errors = RefCell::new(errors);
        let attempt = || async {
            starts.borrow_mut().push(began.elapsed().as_secs());
            errors.borrow_mut().pop().map_or(Ok(()), Err)?;
            sleep(Duration::from_secs(latency)).await;
            Ok("ok".to_owned())
        };
        let ended = join_all((0..callers).map(|_| gate.call("it", Duration::from_secs(30), attempt))).await;
        (starts.take(), ended.into_iter().map(|end| end.unwrap_or_else(|error| error.to_string())).collect())
    }

    fn throttled(seconds: u64) -> AttemptError {
        AttemptError::Throttled("is busy".into(), Some(Duration::from_secs(seconds)))
    }

    #[tokio::test(start_paused = true)]
    async fn rate_and_concurrency_are_limited() {
        assert_eq!(call((3, 9), 0, vec![], 3).await.0, [0, 3, 6]);
        assert_eq!(call((0, 2), 5, vec![], 3).await.0, [0, 0, 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_caller() {
        let (starts, ended) = call((0, 9), 0, vec![throttled(1), throttled(1)], 3).await;
        assert_eq!((starts, ended), (vec![0, 1, 2, 2, 2], vec!["ok".into(); 3]));
        let (starts, ended) = call((0, 9), 0, vec![throttled(7200)], 2).await;
        assert_eq!((starts, ended), (vec![0], vec!["it asks for a wait of 120 minutes".into(); 2]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_is_retried_once_and_then_reported() {
        let (starts, ended) = call((0, 1), 9999, vec![], 1).await;
        assert_eq!(starts, [0, 30]);
        assert!(ended[0].starts_with("it did not answer within 30s"));
    }
}
