//! Question files, the scores of answers, and experiments with their report.
//!
//! This crate knows nothing of tensors. Programs use the `corrobora` crate, whose interface is
//! stable; this one's is not.

pub mod datasets {
    pub mod questions;
    pub mod rows;
}
pub mod experiment;
pub mod metrics;
mod report;
