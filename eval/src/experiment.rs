//! Experiments, which compare methods on a question file: their variants, stored trials and summary.

mod estimate;
pub mod folder;
mod scores;
mod statistics;
mod summary;
pub mod trial;
mod variant;

pub use estimate::{Estimate, estimate};
pub(crate) use scores::METRICS;
pub use scores::Scores;
pub use statistics::{Interval, mean};
pub(crate) use summary::mean_by_question;
pub use summary::{Comparison, Costs, Difference, MethodResult};
pub use variant::{Ablation, Variant, variants};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
}

impl From<corrobora_runtime::journal::JournalError> for Error {
    fn from(error: corrobora_runtime::journal::JournalError) -> Self {
        Self::Failed(error.to_string())
    }
}
