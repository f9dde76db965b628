//! Trains the actors that answer questions: SFT on a teacher's runs, then GRPO on their own.
//!
//! Programs use the `corrobora` crate, whose interface is stable; this one's is not.

mod advantage;
mod evaluation;
mod event;
mod grading;
mod held_out;
mod learner;
mod long_form;
mod objective;
mod optimiser;
pub mod output;
mod panel;
mod pause;
mod pipeline;
pub mod recipe;
pub mod reward;
mod rollouts;
pub mod rubrics;
pub mod split;
pub mod teaching;
pub mod trainer;
pub mod training_context;
pub mod world;

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use corrobora_eval::experiment::mean;
use corrobora_runtime::Failure;
use corrobora_runtime::journal::JournalError;
pub use event::TrainingEvent;
pub use rollouts::RolloutWorker;

/// Tells this process from others, on any machine. No result depends on it.
static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The recipe, the data or the output folder must be corrected.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.to_string())
    }
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Every draw comes from the seed and its place in the training, so there is no generator to save.
fn random(seed: u64, place: impl std::fmt::Debug) -> fastrand::Rng {
    let hash = blake3::hash(format!("{seed}/{place:?}").as_bytes());
    fastrand::Rng::with_seed(u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]))
}

/// The positions for a step, when each pass over `count` items is shuffled anew.
fn batch_of(step: usize, size: usize, count: usize, seed: u64, place: impl std::fmt::Debug) -> Vec<usize> {
    let (start, end) = (step * size, (step + 1) * size);
    let pass = |pass: usize| {
        let mut order: Vec<usize> = (0..count).collect();
        random(seed, (&place, "order", pass)).shuffle(&mut order);
        order
    };
    (start / count..end.div_ceil(count)).flat_map(pass).skip(start % count).take(size).collect()
}

pub fn digest(json: serde_json::Value) -> String {
    blake3::hash(json.to_string().as_bytes()).to_hex()[..12].to_owned()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}

#[cfg(test)]
mod tests;
