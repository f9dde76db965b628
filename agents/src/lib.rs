//! The evidence graph, and the Navigator, Searchers and Readers that build it.
//!
//! This crate knows nothing of tensors. Programs use the `corrobora` crate, whose interface is
//! stable; this one's is not.

mod baselines;
mod case;
mod citations;
pub mod event;
pub mod evolver;
pub mod experiment;
pub mod graph;
pub mod judge;
pub mod lessons;
mod lone;
pub mod method;
mod navigator;
pub mod outcome;
mod pool;
pub mod prompts;
pub mod questions;
mod reader;
pub mod rollout;
mod rows;
pub mod rubric;
pub mod scoring;
mod searcher;
pub mod sharing;
pub mod support;
pub mod swarm;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
pub mod venue;
mod view;

#[cfg(test)]
mod tests;
