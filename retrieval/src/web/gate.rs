//! One host's rate limit, and retries through it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Limit, Permit, SharedRateLimiter};
use crate::SourceError;

const RETRIES: usize = 2;
const RETRIES_WHEN_THROTTLED: usize = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// Rather than wait longer than this, a Searcher is better off trying something else.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const LONGEST_BAN: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pace {
    /// Between the starts of requests.
    pub spacing: Duration,
    pub concurrency: usize,
}

/// Why one attempt failed. The text follows the host's name in a sentence.
#[derive(Debug)]
pub(crate) enum Fault {
    /// Another try may help.
    Transient(String),
    /// Everyone must slow down, for the time given if there is one.
    Throttled(String, Option<Duration>),
    /// The same request would fail again.
    Failed(String),
    /// Every request would.
    Refused(String),
}

/// This process's limit, and the one that it shares with others.
pub(crate) struct Gate {
    pub lane: Arc<Lane>,
    pub shared: Option<(Arc<dyn SharedRateLimiter>, Limit)>,
}

pub(crate) struct Lane {
    pace: Pace,
    permits: Arc<Semaphore>,
    /// No request starts before this, whether for our own pace or the host's `Retry-After`.
    next_start: Mutex<Instant>,
}

impl Gate {
    /// `limit` is for each attempt, and does not count the wait for a turn.
    pub async fn call<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        name: &str,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, SourceError> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).with_jitter().without_max_times();
        let (mut delays, mut failures, mut throttlings, mut was_silent) = (backoff.build(), 0, 0, false);
        let failed = |cause: &str| SourceError::new(format!("{name} {cause}"));
        loop {
            let pass = self.enter().await.map_err(|cause| failed(&cause))?;
            let delay = delays.next().unwrap_or(FIRST_BACKOFF);
            match timeout(limit, Box::pin(attempt())).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(Fault::Failed(cause))) => return Err(failed(&cause)),
                Ok(Err(Fault::Refused(cause))) => {
                    return Err(SourceError::fatal(format!("{name} {cause}")));
                }
                Ok(Err(Fault::Throttled(cause, wait))) => {
                    let wait =
                        wait.unwrap_or((delay * 4).max(self.lane.pace.spacing * 4).min(LONGEST_PAUSE / 2));
                    self.hold_back(wait.min(LONGEST_BAN));
                    throttlings += 1;
                    if throttlings > RETRIES_WHEN_THROTTLED {
                        return Err(failed(&cause));
                    }
                    continue;
                }
                Ok(Err(Fault::Transient(cause))) if failures == RETRIES => return Err(failed(&cause)),
                Ok(Err(Fault::Transient(_))) => failures += 1,
                Err(_) if was_silent => {
                    return Err(failed(&format!(
                        "did not answer within {limit:?}; web_timeout sets this limit"
                    )));
                }
                Err(_) => was_silent = true,
            }
            drop(pass);
            sleep(delay).await;
        }
    }

    pub fn hold_back(&self, wait: Duration) {
        self.lane.hold_back(wait);
        self.shared
            .iter()
            .filter(|_| !wait.is_zero())
            .for_each(|(shared_limiter, limit)| shared_limiter.hold_back(limit, wait));
    }

    async fn enter(&self) -> Result<Permit, String> {
        let own = self.lane.enter().await?;
        match &self.shared {
            Some((shared_limiter, limit)) => Ok(Box::new((own, shared_limiter.admit(limit).await?))),
            None => Ok(own),
        }
    }
}

impl Lane {
    pub fn new(pace: Pace) -> Self {
        let permits = Arc::new(Semaphore::new(pace.concurrency));
        Self { pace, permits, next_start: Mutex::new(Instant::now()) }
    }

    pub fn is_holding_back(&self) -> bool {
        *self.next_start() > Instant::now()
    }

    pub fn hold_back(&self, wait: Duration) {
        let mut next_start = self.next_start();
        *next_start = (*next_start).max(Instant::now() + wait);
    }

    pub async fn enter(self: &Arc<Self>) -> Result<Permit, String> {
        let permit = self.permits.clone().acquire_owned().await;
        self.wait_for_turn().await?;
        // A lane that nobody holds may be forgotten.
        Ok(Box::new((permit, self.clone())))
    }

    async fn wait_for_turn(&self) -> Result<(), String> {
        loop {
            let (now, turn) = {
                let (now, mut next_start) = (Instant::now(), self.next_start());
                if *next_start <= now {
                    *next_start = now + self.pace.spacing;
                    return Ok(());
                }
                (now, *next_start)
            };
            if turn - now > LONGEST_PAUSE {
                return Err(format!("asks for a wait of {} minutes", (turn - now).as_secs().div_ceil(60)));
            }
            sleep_until(turn).await;
        }
    }

    fn next_start(&self) -> MutexGuard<'_, Instant> {
        self.next_start.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::future::join_all;

    use super::*;

    /// When each attempt starts, in seconds, and how each caller ends. An attempt takes `latency`
    /// seconds, unless one of `faults` is left for it.
    async fn call(
        pace: (u64, usize),
        latency: u64,
        faults: Vec<Fault>,
        callers: usize,
    ) -> (Vec<u64>, Vec<String>) {
        let lane = Arc::new(Lane::new(Pace { spacing: Duration::from_secs(pace.0), concurrency: pace.1 }));
        let gate = Gate { lane, shared: None };
        let (opened, starts, faults) = (Instant::now(), RefCell::new(Vec::new()), RefCell::new(faults));
        let attempt = || async {
            starts.borrow_mut().push(opened.elapsed().as_secs());
            faults.borrow_mut().pop().map_or(Ok(()), Err)?;
            sleep(Duration::from_secs(latency)).await;
            Ok("ok".to_owned())
        };
        let ended = join_all((0..callers).map(|_| gate.call("it", Duration::from_secs(30), attempt))).await;
        (starts.take(), ended.into_iter().map(|end| end.unwrap_or_else(|error| error.to_string())).collect())
    }

    fn throttled(seconds: u64) -> Fault {
        Fault::Throttled("is busy".into(), Some(Duration::from_secs(seconds)))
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
    async fn silence_gets_a_deadline_one_retry_and_a_clear_failure() {
        let (starts, ended) = call((0, 1), 9999, vec![], 1).await;
        assert_eq!(starts, [0, 30]);
        assert!(ended[0].starts_with("it did not answer within 30s"));
    }
}
