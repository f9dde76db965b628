//! How a supervisor tells an actor that is waiting from one that has stalled.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

pub(crate) struct Pulse(Mutex<Beats>);

struct Beats {
    last: Instant,
    waits: usize,
    progressed: bool,
}

impl Default for Pulse {
    fn default() -> Self {
        Self(Mutex::new(Beats { last: Instant::now(), waits: 0, progressed: false }))
    }
}

impl Pulse {
    pub(crate) fn waiting(self: &Arc<Self>) -> Waiting {
        lock(&self.0).waits += 1;
        Waiting(self.clone())
    }

    /// A step was added to the journal.
    pub(crate) fn progress(&self) {
        lock(&self.0).progressed = true;
    }

    pub(crate) fn has_progressed(&self) -> bool {
        lock(&self.0).progressed
    }

    pub(crate) fn is_stalled(&self, limit: Duration) -> bool {
        let beats = lock(&self.0);
        beats.waits == 0 && beats.last.elapsed() >= limit
    }
}

#[must_use]
pub struct Waiting(Arc<Pulse>);

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut beats = lock(&self.0.0);
        beats.waits -= 1;
        beats.last = Instant::now();
    }
}
