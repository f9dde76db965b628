//! The evidence graph, and the Navigator, Searchers and Readers that build it.
//!
//! This crate knows nothing of tensors. Programs use the `corrobora` crate, whose interface is
//! stable; this one's is not.

mod baselines;
mod citations;
pub mod cited_answer;
pub mod config;
pub mod event;
pub mod evolver;
pub mod graph;
pub mod judge;
mod navigator;
pub mod normalise;
pub mod outcome;
mod pool;
pub mod profile;
pub mod prompts;
mod reader;
pub mod rollout;
mod room;
pub mod rubric;
mod run_context;
mod searcher;
pub mod sft;
pub mod sharing;
mod single_agent;
mod source_text;
pub mod support;
pub mod swarm;
pub mod task_context;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
mod view;

#[cfg(test)]
mod tests;
