//! Admission, deadlines and retries for everything that calls one model server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};

use crate::model::{Model, ModelError, Reply, Request};
use crate::{Failure, lock};

const RETRIES: u32 = 3;
const RETRIES_WHEN_RATE_LIMITED: u32 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A longer `Retry-After` is spent quota by another name.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How many timeouts a call may take in all while the server keeps showing life.
const TIMEOUTS_PER_CALL: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub concurrency: usize,
    pub requests_per_minute: Option<u32>,
    /// How long the server may be silent. Time in its queue does not count while it serves others.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { concurrency: 128, requests_per_minute: None, timeout: Duration::from_secs(120) }
    }
}

/// One user's way to a server. Its clones share their admission, and each may have its own timeout.
#[derive(Clone)]
pub struct Endpoint {
    name: String,
    timeout: Duration,
    permits: Arc<Semaphore>,
    pace: Arc<Mutex<Pace>>,
}

struct Pace {
    concurrency: usize,
    /// Permits beyond that, which calls held when it was lowered. They are forgotten as they come back.
    surplus_permits: usize,
    requests_per_minute: Option<u32>,
    /// No call starts before this, whether for our own rate limit or the server's `Retry-After`.
    next_start: Instant,
    last_answer: Option<Instant>,
    /// Why the server was given up on, if it has not answered since.
    silence: Option<String>,
}

impl Endpoint {
    pub fn new(name: impl Into<String>, limits: Limits) -> Self {
        let pace = Pace {
            concurrency: 0,
            surplus_permits: 0,
            requests_per_minute: None,
            next_start: Instant::now(),
            last_answer: None,
            silence: None,
        };
        let (permits, pace) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(pace)));
        Self { name: name.into(), timeout: limits.timeout, permits, pace }.with_limits(limits)
    }

    /// The concurrency and the rate change for all of its clones, and the timeout only for the one that is returned.
    pub fn with_limits(&self, limits: Limits) -> Self {
        let mut pace = lock(&self.pace);
        let existing = pace.concurrency + pace.surplus_permits;
        pace.concurrency = limits.concurrency.clamp(1, Semaphore::MAX_PERMITS);
        pace.surplus_permits = existing.saturating_sub(pace.concurrency);
        self.permits.add_permits(pace.concurrency.saturating_sub(existing));
        pace.surplus_permits -= self.permits.forget_permits(pace.surplus_permits);
        pace.requests_per_minute = limits.requests_per_minute;
        Self { timeout: limits.timeout, ..self.clone() }
    }

    async fn permit(&self) -> SemaphorePermit<'_> {
        loop {
            let permit = self.permits.acquire().await.expect("the semaphore is never closed");
            let mut pace = lock(&self.pace);
            if pace.surplus_permits == 0 {
                return permit;
            }
            pace.surplus_permits -= 1;
            permit.forget();
        }
    }

    /// Calls the model until it answers or further tries seem useless, telling `on_retry` why it
    /// waits and for how long.
    pub async fn complete(
        &self,
        model: &dyn Model,
        request: &Request,
        on_retry: impl Fn(&str, Duration),
    ) -> Result<Reply, Failure> {
        self.complete_in_turn(model, request, || async {}, on_retry).await
    }

    /// Each attempt also waits for a `turn`, under a limit that is kept elsewhere.
    pub(crate) async fn complete_in_turn<F: Future<Output = ()>>(
        &self,
        model: &dyn Model,
        request: &Request,
        turn: impl Fn() -> F,
        on_retry: impl Fn(&str, Duration),
    ) -> Result<Reply, Failure> {
        let mut jitter = fastrand::Rng::with_seed(request.seed.into());
        let (mut tries, mut timed_out) = (0, false);
        loop {
            let (reason, retry_after) = match self.attempt(model, request, turn()).await {
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(ModelError::Overflow { window })) => return Err(Failure::Overflow { window }),
                Some(Err(ModelError::Rejected(reason))) => return Err(Failure::Permanent(reason)),
                Some(Err(ModelError::Fatal(reason))) => return Err(Failure::Fatal(reason)),
                Some(Err(ModelError::Unreachable(reason))) if tries >= RETRIES => {
                    return Err(self.silent(reason));
                }
                Some(Err(ModelError::Unreachable(reason))) => (reason, None),
                Some(Err(ModelError::Transient { message, .. })) if tries >= RETRIES => {
                    return Err(Failure::Transient(message));
                }
                Some(Err(ModelError::RateLimited { message, .. })) if tries >= RETRIES_WHEN_RATE_LIMITED => {
                    return Err(Failure::Transient(message));
                }
                Some(Err(ModelError::Transient { message, retry_after })) => (message, retry_after),
                Some(Err(ModelError::RateLimited { message, retry_after })) => {
                    (message, retry_after.or_else(|| Some(backoff(tries + 2, &mut jitter))))
                }
                None => {
                    let reason = format!(
                        "{} did not answer within {:?}; check that it is working, or raise --timeout",
                        self.name, self.timeout
                    );
                    if std::mem::replace(&mut timed_out, true) {
                        return Err(self.silent(reason));
                    }
                    (reason, None)
                }
            };
            let wait = retry_after.unwrap_or_else(|| backoff(tries, &mut jitter));
            if wait > LONGEST_PAUSE {
                let minutes = wait.as_secs().div_ceil(60);
                return Err(Failure::Fatal(format!("{reason}; it asks for a wait of {minutes} minutes")));
            }
            if retry_after.is_some() {
                let mut pace = lock(&self.pace);
                pace.next_start = pace.next_start.max(Instant::now() + wait);
            }
            on_retry(&reason, wait);
            sleep(wait).await;
            tries += 1;
        }
    }

    /// A server that has never answered is set up wrongly; one that has may come back.
    fn silent(&self, reason: String) -> Failure {
        let mut pace = lock(&self.pace);
        pace.silence = Some(reason.clone());
        match pace.last_answer {
            Some(_) => Failure::Transient(reason),
            None => Failure::Fatal(reason),
        }
    }

    /// `None` when the deadline passes.
    async fn attempt(
        &self,
        model: &dyn Model,
        request: &Request,
        turn: impl Future<Output = ()>,
    ) -> Option<Result<Reply, ModelError>> {
        let _permit = self.permit().await;
        self.wait_for_turn().await;
        turn.await;
        let result = tokio::select! {
            biased;
            result = model.complete(request) => result,
            () = self.deadline(model) => return None,
        };
        if result.is_ok() {
            let mut pace = lock(&self.pace);
            (pace.last_answer, pace.silence) = (Some(Instant::now()), None);
        }
        Some(result)
    }

    pub(crate) fn silence(&self) -> Option<String> {
        lock(&self.pace).silence.clone()
    }

    pub(crate) fn has_rate(&self) -> bool {
        lock(&self.pace).requests_per_minute.is_some()
    }

    pub(crate) async fn wait_for_turn(&self) {
        let spacing = lock(&self.pace).requests_per_minute.map(|rate| Duration::from_secs(60) / rate.max(1));
        loop {
            let next_start = {
                let (mut pace, now) = (lock(&self.pace), Instant::now());
                if pace.next_start <= now {
                    pace.next_start = now + spacing.unwrap_or_default();
                    return;
                }
                pace.next_start
            };
            sleep_until(next_start).await;
        }
    }

    async fn deadline(&self, model: &dyn Model) {
        let started = Instant::now();
        let latest = started + self.timeout * TIMEOUTS_PER_CALL;
        loop {
            let heard = model.last_heard().max(lock(&self.pace).last_answer).unwrap_or(started).max(started);
            let deadline = (heard + self.timeout).min(latest);
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

fn backoff(tries: u32, jitter: &mut fastrand::Rng) -> Duration {
    (FIRST_BACKOFF * 2u32.pow(tries.min(16))).min(LONGEST_BACKOFF).mul_f64(0.5 + jitter.f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use async_trait::async_trait;
    use futures::future::join_all;

    use super::*;
    use crate::schema::Schema;

    /// Fails as told, then takes `latency` over each answer.
    struct Server {
        errors: Mutex<VecDeque<ModelError>>,
        latency: Duration,
        opened: Instant,
        starts: Mutex<Vec<u128>>,
    }

    fn server(errors: impl IntoIterator<Item = ModelError>, latency_seconds: u64) -> Server {
        Server {
            errors: Mutex::new(errors.into_iter().collect()),
            latency: Duration::from_secs(latency_seconds),
            opened: Instant::now(),
            starts: Mutex::default(),
        }
    }

    #[async_trait]
    impl Model for Server {
        fn name(&self) -> &str {
            "server"
        }

        async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
            lock(&self.starts).push(self.opened.elapsed().as_millis());
            if let Some(error) = lock(&self.errors).pop_front() {
                return Err(error);
            }
            sleep(self.latency).await;
            Ok(Reply::estimated(request, "{}".into()))
        }
    }

    async fn call(limits: Limits, server: &Server, callers: usize) -> Vec<Result<Reply, Failure>> {
        call_through(&Endpoint::new("the server", limits), server, callers).await
    }

    async fn call_through(
        endpoint: &Endpoint,
        server: &Server,
        callers: usize,
    ) -> Vec<Result<Reply, Failure>> {
        let request = Request {
            task: "test",
            messages: Vec::new(),
            schema: Schema::Boolean,
            max_tokens: 1,
            context_tokens: 100,
            temperature: 0.0,
            seed: 0,
            origin: Default::default(),
        };
        join_all((0..callers).map(|_| endpoint.complete(server, &request, |_, _| ()))).await
    }

    fn rate_limited(seconds: u64) -> ModelError {
        ModelError::RateLimited {
            message: "slow down".into(),
            retry_after: Some(Duration::from_secs(seconds)),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_later_users_concurrency_holds_for_all_and_its_timeout_for_itself() {
        let (server, brief) =
            (server([], 10), Limits { timeout: Duration::from_secs(4), ..Limits::default() });
        let first = Endpoint::new("the server", Limits { concurrency: 3, ..Limits::default() });
        let later = async {
            sleep(Duration::from_secs(1)).await;
            call_through(&first.with_limits(Limits { concurrency: 1, ..Limits::default() }), &server, 1).await
        };
        futures::join!(call_through(&first, &server, 4), later);
        assert_eq!(*lock(&server.starts), [0, 0, 0, 10_000, 20_000]);
        assert!(call_through(&first.with_limits(brief), &server, 1).await[0].is_err());
        assert!(call_through(&first, &server, 1).await[0].is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_caller() {
        let server = server([rate_limited(1), rate_limited(1)], 0);
        assert!(call(Limits::default(), &server, 3).await.iter().all(Result::is_ok));
        assert_eq!(*lock(&server.starts), [0, 1000, 2000, 2000, 2000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_of_hours_ends_the_run() {
        let results = call(Limits::default(), &server([rate_limited(7200)], 0), 1).await;
        assert_eq!(results, [Err(Failure::Fatal("slow down; it asks for a wait of 120 minutes".into()))]);
    }

    #[tokio::test(start_paused = true)]
    async fn concurrency_and_rate_are_limited() {
        let slow = server([], 5);
        call(Limits { concurrency: 2, ..Limits::default() }, &slow, 3).await;
        assert_eq!(*lock(&slow.starts), [0, 0, 5000]);

        let quick = server([], 0);
        call(Limits { requests_per_minute: Some(30), ..Limits::default() }, &quick, 3).await;
        assert_eq!(*lock(&quick.starts), [0, 2000, 4000]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_gets_a_deadline_one_retry_and_a_clear_failure() {
        let server = server([], 1_000_000);
        let results = call(Limits::default(), &server, 1).await;
        assert!(
            matches!(&results[0], Err(Failure::Fatal(reason)) if reason.contains("did not answer within 120s"))
        );
        assert_eq!(lock(&server.starts).len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_bad_key_is_not_retried() {
        let server = server([ModelError::Fatal("bad key".into())], 0);
        assert_eq!(call(Limits::default(), &server, 1).await, [Err(Failure::Fatal("bad key".into()))]);
        assert_eq!(lock(&server.starts).len(), 1);
    }
}
