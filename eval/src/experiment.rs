//! Methods compared on a file of questions: what is run, what is kept of each run, and what it all comes to.

mod chart;
mod estimate;
pub mod folder;
mod report;
mod scores;
mod spreadsheet;
mod statistics;
mod summary;
pub mod trial;
mod variant;

pub use estimate::{Estimate, estimate};
pub use scores::Scores;
pub use statistics::{Interval, mean};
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
