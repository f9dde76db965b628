//! A rubric, which a Judge grades long answers by.

use serde::{Deserialize, Serialize};

/// Something that may be true of an answer. Checkpoints store it, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rubric {
    pub text: String,
    /// The weight is negative for a flaw.
    pub weight: f64,
}
