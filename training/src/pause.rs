//! Waits out an outage with exponential backoff, so that it costs time and never a reward.

use std::sync::Mutex;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use corrobora_runtime::events::Sink;
use corrobora_runtime::lock;
use tokio::time::Instant;

use crate::TrainingEvent;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();
/// The backoff between this many attempts adds up to about seven minutes.
pub(crate) const LONG_OUTAGE_ATTEMPTS: usize = 12;

/// Training counts as paused while any part of it is.
pub struct Pauses {
    events: Sink<TrainingEvent>,
    clock: Mutex<PauseClock>,
    /// Only the group that holds this lock probes whether a model is back.
    pub(crate) probing: tokio::sync::Mutex<()>,
}

struct PauseClock {
    active_pauses: usize,
    since: Instant,
    unreported: Duration,
}

/// A pause begins with its first wait, and ends when it is dropped.
pub(crate) struct Pause<'a> {
    pauses: &'a Pauses,
    backoff: Option<ExponentialBackoff>,
}

impl Pauses {
    pub fn new(events: Sink<TrainingEvent>) -> Self {
        let clock = PauseClock { active_pauses: 0, since: Instant::now(), unreported: Duration::ZERO };
        Self { events, clock: Mutex::new(clock), probing: Default::default() }
    }

    pub(crate) fn pause(&self) -> Pause<'_> {
        Pause { pauses: self, backoff: None }
    }

    /// Returns the length of the pauses that have ended since the last call.
    pub(crate) fn take_time(&self) -> Duration {
        std::mem::take(&mut lock(&self.clock).unreported)
    }
}

impl Pause<'_> {
    pub async fn wait(&mut self, reason: String) {
        let backoff = self.backoff.get_or_insert_with(|| {
            let mut clock = lock(&self.pauses.clock);
            clock.since = if clock.active_pauses == 0 { Instant::now() } else { clock.since };
            clock.active_pauses += 1;
            BACKOFF.build()
        });
        self.pauses.events.send(TrainingEvent::Paused { reason });
        tokio::time::sleep(backoff.next().expect("the backoff never ends")).await;
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if self.backoff.is_some() {
            let mut clock = lock(&self.pauses.clock);
            clock.active_pauses -= 1;
            if clock.active_pauses == 0 {
                clock.unreported = clock.unreported + clock.since.elapsed();
                self.pauses.events.send(TrainingEvent::Unpaused);
            }
        }
    }
}
