//! Working for another process's runs.

use std::path::PathBuf;

use corrobora_runtime::events::Sink;
use serde::Serialize;

use crate::work::UNREAD_EVENTS;
use crate::{Corrobora, Error, Work, cluster};

/// What a worker takes on. By default, Searchers, 16 at a time.
#[derive(Clone, Debug)]
#[must_use]
pub struct Worker {
    pub(crate) slots: usize,
    #[cfg_attr(not(feature = "nats"), allow(dead_code))]
    pub(crate) recipe: Option<PathBuf>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { slots: 16, recipe: None }
    }
}

impl Worker {
    /// The most tasks at once.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// Takes groups of rollouts for a training by this recipe, and no Searchers. As in training, the recipe's
    /// `[research]` and its world stand in for the environment's settings.
    pub fn recipe(self, file: impl Into<PathBuf>) -> Self {
        Self { recipe: Some(file.into()), ..self }
    }
}

/// What a worker did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkerTotals {
    /// Those that it finished.
    pub tasks: u64,
}

impl Corrobora {
    /// Does the tasks that others put on the [NATS server](crate::Builder::nats), with this handle's models, sources
    /// and keys. It goes on until [`Work::stop`], and then finishes the tasks in hand. While some thousands of events
    /// are unread, more are dropped.
    pub fn work(&self, worker: Worker) -> Work<WorkerTotals> {
        let shared = self.0.clone();
        self.0.crew.reporting_to(Sink::holding(UNREAD_EVENTS), |events, stop| async move {
            if worker.slots == 0 {
                return Err(Error::input("--slots must be at least 1"));
            }
            Ok(WorkerTotals { tasks: cluster::work(shared, worker, events, stop).await? })
        })
    }
}
