//! What a training reports while it works. The `corrobora` crate's `Event` documents each variant.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub enum TrainingEvent {
    Warning(String),
    Teaching { done: u64, total: u64 },
    Taught { runs: usize, kept: usize, lessons: usize },
    Evaluating { done: u64, total: u64 },
    Trained { stage: String, step: u64, steps: u64, metrics: BTreeMap<String, f64> },
    Paused { reason: String },
    Unpaused,
    Checkpointed { step: u64 },
}
