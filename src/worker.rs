//! Working for another process's runs.

#[cfg(feature = "nats")]
mod executor;

use std::path::PathBuf;

use serde::Serialize;

use crate::{Corrobora, Error, Work};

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
    /// `[research]` and its world replace the environment's settings.
    pub fn recipe(self, file: impl Into<PathBuf>) -> Self {
        Self { recipe: Some(file.into()), ..self }
    }
}

/// What a worker did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkerTotals {
    /// How many tasks it finished.
    pub tasks: u64,
}

impl Corrobora {
    /// Does the tasks that others put on the [NATS server](crate::Builder::nats), with this handle's models, sources
    /// and keys. It goes on until [`Work::stop`], and then finishes the tasks that it has begun. Once some thousands of
    /// events are unread, new ones are dropped.
    #[cfg_attr(not(feature = "nats"), expect(unused_variables))]
    pub fn work(&self, worker: Worker) -> Work<WorkerTotals> {
        let inner = self.0.clone();
        self.0.tasks.spawn_endless(|events, stop| async move {
            if worker.slots == 0 {
                return Err(Error::input("--slots must be at least 1"));
            }
            #[cfg(feature = "nats")]
            return Ok(WorkerTotals { tasks: executor::serve(inner, worker, events, stop).await? });
            #[cfg(not(feature = "nats"))]
            Err(Error::no_nats())
        })
    }
}
