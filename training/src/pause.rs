//! Waiting out an outage, so that it costs time and never a reward.

use std::sync::Mutex;
use std::time::Duration;

use corrobora_runtime::events::Sink;
use corrobora_runtime::lock;
use tokio::time::Instant;

use crate::event::TrainingEvent;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// So many waits take about seven minutes.
pub(crate) const LONG_PAUSE: usize = 12;

/// Training is paused while any part of it is.
pub struct Pauses {
    events: Sink<TrainingEvent>,
    clock: Mutex<Clock>,
    /// Held by the one group that is finding out whether a model is back.
    pub(crate) probing: tokio::sync::Mutex<()>,
}

struct Clock {
    waiting: usize,
    since: Instant,
    unreported: Duration,
}

/// It begins with its first wait, and ends when it is dropped.
pub(crate) struct Pause<'a> {
    pauses: &'a Pauses,
    waits: u32,
}

impl Pauses {
    pub fn new(events: Sink<TrainingEvent>) -> Self {
        let clock = Mutex::new(Clock { waiting: 0, since: Instant::now(), unreported: Duration::ZERO });
        Self { events, clock, probing: Default::default() }
    }

    pub(crate) fn pause(&self) -> Pause<'_> {
        Pause { pauses: self, waits: 0 }
    }

    /// Of the pauses that have ended since it was last asked.
    pub(crate) fn take_time(&self) -> Duration {
        std::mem::take(&mut lock(&self.clock).unreported)
    }
}

impl Pause<'_> {
    /// Each wait is longer than the last.
    pub async fn wait(&mut self, reason: String) {
        if self.waits == 0 {
            let mut clock = lock(&self.pauses.clock);
            clock.since = if clock.waiting == 0 { Instant::now() } else { clock.since };
            clock.waiting += 1;
        }
        self.pauses.events.send(TrainingEvent::Paused { reason });
        let wait = FIRST_WAIT.saturating_mul(2u32.saturating_pow(self.waits)).min(LONGEST_WAIT);
        self.waits += 1;
        tokio::time::sleep(wait).await;
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if self.waits > 0 {
            let mut clock = lock(&self.pauses.clock);
            clock.waiting -= 1;
            if clock.waiting == 0 {
                clock.unreported = clock.unreported + clock.since.elapsed();
                self.pauses.events.send(TrainingEvent::Unpaused);
            }
        }
    }
}
