//! Trains the actors that answer questions: SFT on a teacher's runs, then GRPO on their own.
//!
//! Start at [`trainer`], which runs a recipe's stages. `sft` and `grpo` make each step's batch, `reward` scores the
//! rollouts, and the `learner` turns a batch into new weights. `checkpoint` and `metrics` record the results.
//!
//! Programs use the `corrobora` crate, whose interface is stable; this one's is not.

mod batch;
mod checkpoint;
mod evaluation;
mod event;
mod grpo;
mod held_out;
mod learner;
mod loss;
pub mod metrics;
mod optimiser;
pub mod output;
mod pause;
pub mod recipe;
pub mod reward;
pub mod sft;
pub mod split;
pub mod synthetic;
pub mod trainer;
pub mod training_context;

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use corrobora_eval::experiment::mean;
use corrobora_runtime::Failure;
use corrobora_runtime::journal::JournalError;
pub use event::TrainingEvent;
pub use grpo::RolloutWorker;

/// Tells this process from others, on any machine. No result depends on it.
static PROCESS_ID: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The recipe, the data or the output folder must be corrected.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    fn failed(error: impl ToString) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::failed(failure)
    }
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        Self::failed(error)
    }
}

/// Every draw comes from the seed and a key that names its use, so there is no generator to save.
/// The key's `Debug` text is hashed: if that changes, a resumed training draws other numbers.
fn seeded_rng(seed: u64, key: impl Debug) -> fastrand::Rng {
    let hash = blake3::hash(format!("{seed}/{key:?}").as_bytes());
    fastrand::Rng::with_seed(u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]))
}

/// Returns the indices of a step's batch. Each epoch over the `count` items is shuffled anew.
fn batch_indices(step: usize, size: usize, count: usize, seed: u64, key: impl Debug) -> Vec<usize> {
    let start = step * size;
    let shuffled = |epoch: usize| {
        let mut order: Vec<usize> = (0..count).collect();
        seeded_rng(seed, (&key, "order", epoch)).shuffle(&mut order);
        order
    };
    (start / count..(start + size).div_ceil(count))
        .flat_map(shuffled)
        .skip(start % count)
        .take(size)
        .collect()
}

pub fn digest(json: serde_json::Value) -> String {
    blake3::hash(json.to_string().as_bytes()).to_hex()[..12].to_owned()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

#[cfg(test)]
mod tests;
