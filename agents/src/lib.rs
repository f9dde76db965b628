//! The evidence graph, and the Navigator, Searchers and Readers that build it.
//!
//! This crate knows nothing of tensors. Programs use the `corrobora` crate, whose interface is
//! stable; this one's is not.

mod case;
pub mod event;
pub mod graph;
pub mod method;
mod navigator;
pub mod outcome;
pub mod prompts;
mod reader;
mod searcher;
pub mod swarm;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;

#[cfg(test)]
mod tests;
