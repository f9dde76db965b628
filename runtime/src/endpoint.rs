//! Concurrency limits, rate limits, deadlines and retries for all calls to one model server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};

use crate::model::{Model, ModelError, Reply, Request};
use crate::{Failure, lock};

const RETRIES: usize = 3;
const RATE_LIMIT_RETRIES: usize = 8;
/// Jitter adds up to 100%, so the first wait is at most 250 ms and the longest is 30 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// A longer `Retry-After` is treated as a spent quota.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// A call may take this many times its timeout in all, while the server keeps showing activity.
const TIMEOUTS_PER_CALL: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub concurrency: usize,
    pub requests_per_minute: Option<u32>,
    /// How long the server may be silent. Time in its queue does not count while it answers other requests.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { concurrency: 128, requests_per_minute: None, timeout: Duration::from_secs(120) }
    }
}

/// A handle to a server. Clones share the concurrency and rate limits, and each may have its own timeout.
#[derive(Clone)]
pub struct Endpoint {
    name: String,
    timeout: Duration,
    permits: Arc<Semaphore>,
    state: Arc<Mutex<EndpointState>>,
}

struct EndpointState {
    concurrency: usize,
    /// How many excess permits were in use when the concurrency was lowered. Each is forgotten when it is released.
    surplus_permits: usize,
    requests_per_minute: Option<u32>,
    /// No call starts before this time, because of our own rate limit or the server's `Retry-After`.
    next_start: Instant,
    last_answer: Option<Instant>,
    /// Why the server is considered down. Its next answer clears this.
    outage: Option<String>,
}

impl Endpoint {
    pub fn new(name: impl Into<String>, limits: Limits) -> Self {
        let state = EndpointState {
            concurrency: 0,
            surplus_permits: 0,
            requests_per_minute: None,
            next_start: Instant::now(),
            last_answer: None,
            outage: None,
        };
        let permits = Arc::new(Semaphore::new(0));
        let state = Arc::new(Mutex::new(state));
        Self { name: name.into(), timeout: limits.timeout, permits, state }.with_limits(limits)
    }

    /// Changes the concurrency and the rate for all clones, and the timeout only for the returned one.
    pub fn with_limits(&self, limits: Limits) -> Self {
        let mut state = lock(&self.state);
        let existing = state.concurrency + state.surplus_permits;
        state.concurrency = limits.concurrency.clamp(1, Semaphore::MAX_PERMITS);
        state.surplus_permits = existing.saturating_sub(state.concurrency);
        self.permits.add_permits(state.concurrency.saturating_sub(existing));
        state.surplus_permits -= self.permits.forget_permits(state.surplus_permits);
        state.requests_per_minute = limits.requests_per_minute;
        Self { timeout: limits.timeout, ..self.clone() }
    }

    async fn acquire_permit(&self) -> SemaphorePermit<'_> {
        loop {
            let permit = self.permits.acquire().await.expect("the semaphore is never closed");
            let mut state = lock(&self.state);
            if state.surplus_permits == 0 {
                return permit;
            }
            state.surplus_permits -= 1;
            permit.forget();
        }
    }

    /// Calls the model until it answers or the retries run out. `on_retry` gets the reason and length of each wait.
    pub async fn complete(
        &self,
        model: &dyn Model,
        request: &Request,
        on_retry: impl Fn(&str, Duration),
    ) -> Result<Reply, Failure> {
        self.complete_with_remote_limit(model, request, || async {}, on_retry).await
    }

    /// Each attempt also awaits `remote_limit`, which is how a worker obeys its coordinator's rate limit.
    pub(crate) async fn complete_with_remote_limit<F: Future<Output = ()>>(
        &self,
        model: &dyn Model,
        request: &Request,
        remote_limit: impl Fn() -> F,
        on_retry: impl Fn(&str, Duration),
    ) -> Result<Reply, Failure> {
        let backoff = |retries| {
            BACKOFF.with_jitter_seed(request.seed.into()).build().nth(retries).expect("it has no limit")
        };
        let mut retries = 0;
        let mut has_timed_out = false;
        loop {
            let (reason, retry_after) = match self.attempt(model, request, remote_limit()).await {
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(error)) => match error {
                    ModelError::Unreachable(reason) if retries < RETRIES => (reason, None),
                    ModelError::Transient { message, retry_after } if retries < RETRIES => {
                        (message, retry_after)
                    }
                    ModelError::RateLimited { message, retry_after } if retries < RATE_LIMIT_RETRIES => {
                        (message, Some(retry_after.unwrap_or_else(|| backoff(retries + 2))))
                    }
                    ModelError::Unreachable(reason) => return Err(self.record_outage(reason)),
                    ModelError::Transient { message, .. } | ModelError::RateLimited { message, .. } => {
                        return Err(Failure::Transient(message));
                    }
                    ModelError::Overflow { window } => return Err(Failure::Overflow { window }),
                    ModelError::Rejected(reason) => return Err(Failure::Permanent(reason)),
                    ModelError::Fatal(reason) => return Err(Failure::Fatal(reason)),
                },
                None => {
                    let reason = format!(
                        "{} did not answer within {:?}; check that it is working, or raise the setting `timeout`",
                        self.name, self.timeout
                    );
                    if has_timed_out {
                        return Err(self.record_outage(reason));
                    }
                    has_timed_out = true;
                    (reason, None)
                }
            };
            let wait = retry_after.unwrap_or_else(|| backoff(retries));
            if wait > MAX_RETRY_AFTER {
                let minutes = wait.as_secs().div_ceil(60);
                return Err(Failure::Fatal(format!("{reason}; it asks for a wait of {minutes} minutes")));
            }
            if retry_after.is_some() {
                let mut state = lock(&self.state);
                state.next_start = state.next_start.max(Instant::now() + wait);
            }
            on_retry(&reason, wait);
            sleep(wait).await;
            retries += 1;
        }
    }

    /// A server that has never answered is misconfigured, while one that has answered may recover.
    fn record_outage(&self, reason: String) -> Failure {
        let mut state = lock(&self.state);
        state.outage = Some(reason.clone());
        match state.last_answer {
            Some(_) => Failure::Transient(reason),
            None => Failure::Fatal(reason),
        }
    }

    /// Returns `None` if the deadline passes.
    async fn attempt(
        &self,
        model: &dyn Model,
        request: &Request,
        remote_limit: impl Future<Output = ()>,
    ) -> Option<Result<Reply, ModelError>> {
        let _permit = self.acquire_permit().await;
        self.wait_for_rate_limit().await;
        remote_limit.await;
        let result = tokio::select! {
            biased;
            result = model.complete(request) => result,
            () = self.deadline(model) => return None,
        };
        if result.is_ok() {
            let mut state = lock(&self.state);
            state.last_answer = Some(Instant::now());
            state.outage = None;
        }
        Some(result)
    }

    pub(crate) fn outage(&self) -> Option<String> {
        lock(&self.state).outage.clone()
    }

    pub(crate) fn has_rate_limit(&self) -> bool {
        lock(&self.state).requests_per_minute.is_some()
    }

    pub(crate) async fn wait_for_rate_limit(&self) {
        let interval =
            lock(&self.state).requests_per_minute.map(|rate| Duration::from_secs(60) / rate.max(1));
        loop {
            let next_start = {
                let mut state = lock(&self.state);
                let now = Instant::now();
                if state.next_start <= now {
                    state.next_start = now + interval.unwrap_or_default();
                    return;
                }
                state.next_start
            };
            sleep_until(next_start).await;
        }
    }

    async fn deadline(&self, model: &dyn Model) {
        let started = Instant::now();
        let latest = started + self.timeout * TIMEOUTS_PER_CALL;
        loop {
            let last_activity =
                model.last_activity().max(lock(&self.state).last_answer).unwrap_or(started).max(started);
            let deadline = (last_activity + self.timeout).min(latest);
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use async_trait::async_trait;
    use futures::future::join_all;

    use super::*;
    use crate::model::test_request;

    /// A model that returns the given errors first, and then answers each request after `latency`.
    struct FakeModel {
        errors: Mutex<VecDeque<ModelError>>,
        latency: Duration,
        created: Instant,
        starts: Mutex<Vec<u128>>,
    }

    fn server(errors: impl IntoIterator<Item = ModelError>, latency_seconds: u64) -> FakeModel {
        FakeModel {
            errors: Mutex::new(errors.into_iter().collect()),
            latency: Duration::from_secs(latency_seconds),
            created: Instant::now(),
            starts: Mutex::default(),
        }
    }

    #[async_trait]
    impl Model for FakeModel {
        fn name(&self) -> &str {
            "server"
        }

        async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
            lock(&self.starts).push(self.created.elapsed().as_millis());
            if let Some(error) = lock(&self.errors).pop_front() {
                return Err(error);
            }
            sleep(self.latency).await;
            Ok(Reply::estimated(request, "{}".into()))
        }
    }

    fn endpoint(limits: Limits) -> Endpoint {
        Endpoint::new("the server", limits)
    }

    async fn call(endpoint: &Endpoint, server: &FakeModel, callers: usize) -> Vec<Result<Reply, Failure>> {
        let request = test_request();
        join_all((0..callers).map(|_| endpoint.complete(server, &request, |_, _| ()))).await
    }

    fn rate_limited(seconds: u64) -> ModelError {
        let retry_after = Some(Duration::from_secs(seconds));
        ModelError::RateLimited { message: "slow down".into(), retry_after }
    }

    #[tokio::test(start_paused = true)]
    async fn new_concurrency_applies_to_all_clones_and_a_new_timeout_to_one() {
        let server = server([], 10);
        let short_timeout = Limits { timeout: Duration::from_secs(4), ..Limits::default() };
        let first = endpoint(Limits { concurrency: 3, ..Limits::default() });
        let later = async {
            sleep(Duration::from_secs(1)).await;
            call(&first.with_limits(Limits { concurrency: 1, ..Limits::default() }), &server, 1).await
        };
        futures::join!(call(&first, &server, 4), later);
        assert_eq!(*lock(&server.starts), [0, 0, 0, 10_000, 20_000]);
        assert!(call(&first.with_limits(short_timeout), &server, 1).await[0].is_err());
        assert!(call(&first, &server, 1).await[0].is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_caller() {
        let server = server([rate_limited(1), rate_limited(1)], 0);
        assert!(call(&endpoint(Limits::default()), &server, 3).await.iter().all(Result::is_ok));
        assert_eq!(*lock(&server.starts), [0, 1000, 2000, 2000, 2000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_of_hours_ends_the_run() {
        let results = call(&endpoint(Limits::default()), &server([rate_limited(7200)], 0), 1).await;
        assert_eq!(results, [Err(Failure::Fatal("slow down; it asks for a wait of 120 minutes".into()))]);
    }

    #[tokio::test(start_paused = true)]
    async fn concurrency_and_rate_are_limited() {
        let slow = server([], 5);
        call(&endpoint(Limits { concurrency: 2, ..Limits::default() }), &slow, 3).await;
        assert_eq!(*lock(&slow.starts), [0, 0, 5000]);

        let fast = server([], 0);
        call(&endpoint(Limits { requests_per_minute: Some(30), ..Limits::default() }), &fast, 3).await;
        assert_eq!(*lock(&fast.starts), [0, 2000, 4000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_gets_a_deadline_one_retry_and_a_clear_failure() {
        let server = server([], 1_000_000);
        let results = call(&endpoint(Limits::default()), &server, 1).await;
        assert!(
            matches!(&results[0], Err(Failure::Fatal(reason)) if reason.contains("did not answer within 120s"))
        );
        assert_eq!(lock(&server.starts).len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_bad_key_is_not_retried() {
        let server = server([ModelError::Fatal("bad key".into())], 0);
        assert_eq!(
            call(&endpoint(Limits::default()), &server, 1).await,
            [Err(Failure::Fatal("bad key".into()))]
        );
        assert_eq!(lock(&server.starts).len(), 1);
    }
}
