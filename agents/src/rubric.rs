//! A rubric, which a Judge grades long answers by.

use serde::{Deserialize, Serialize};

/// Something that may be true of an answer. Stored in checkpoints: new fields need a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rubric {
    pub text: String,
    /// Below zero for a flaw.
    pub weight: f64,
}
