//! Where evidence comes from: documents, the local index, search services and the web.
//!
//! This crate knows nothing of actors or models. Programs use the `corrobora` crate, whose
//! interface is stable; this one's is not.

pub mod address;
pub mod copies;
pub mod corpus;
mod dates;
mod document;
pub mod documents;
pub mod filter;
mod location;
pub mod relevance;
pub mod secrets;
pub mod sentences;
pub mod services;
mod source;
pub mod sources;
mod tables;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod title_links;
pub mod web;
mod words;
mod xml;

pub use document::Document;
pub use location::Location;
pub use source::{SearchRequest, Source, SourceError};
pub use words::{is_content_word, keywords, query_terms};
