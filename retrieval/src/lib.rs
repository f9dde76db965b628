//! Where evidence comes from: documents, the local index, and the interface to any other source.
//!
//! This crate knows nothing of actors or models. Programs use the `corrobora` crate, whose
//! interface is stable; this one's is not.

pub mod address;
pub mod corpus;
pub mod relevance;
pub mod sentences;
mod source;
mod words;

pub use source::{Document, Source, SourceError};
