//! The heartbeat lets a supervisor tell a waiting actor from a stalled one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

pub(crate) struct Heartbeat(Mutex<Activity>);

struct Activity {
    last_beat: Instant,
    active_waits: usize,
    has_progressed: bool,
}

impl Default for Heartbeat {
    fn default() -> Self {
        Self(Mutex::new(Activity { last_beat: Instant::now(), active_waits: 0, has_progressed: false }))
    }
}

impl Heartbeat {
    pub(crate) fn waiting(self: &Arc<Self>) -> Waiting {
        lock(&self.0).active_waits += 1;
        Waiting(self.clone())
    }

    /// Records that a step was added to the journal.
    pub(crate) fn record_progress(&self) {
        lock(&self.0).has_progressed = true;
    }

    pub(crate) fn has_progressed(&self) -> bool {
        lock(&self.0).has_progressed
    }

    pub(crate) fn is_stalled(&self, limit: Duration) -> bool {
        let activity = lock(&self.0);
        activity.active_waits == 0 && activity.last_beat.elapsed() >= limit
    }
}

#[must_use]
pub struct Waiting(Arc<Heartbeat>);

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.0);
        activity.active_waits -= 1;
        activity.last_beat = Instant::now();
    }
}
