//! The interface between Searchers and whatever they search.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// A source's text, or a passage of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Document {
    /// Where a person can open it.
    pub url: String,
    /// Its title, or else its file name.
    pub title: String,
    /// Plain text. Quotes are cut from this.
    pub text: String,
    /// Whether the source has more text than this.
    pub is_excerpt: bool,
}

impl Document {
    #[doc(hidden)]
    pub fn new(url: impl Into<String>, title: impl Into<String>, text: impl Into<String>) -> Self {
        Self { url: url.into(), title: title.into(), text: text.into(), is_excerpt: false }
    }
}

/// Shown to the Searcher, which may work around it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(pub String);

#[async_trait]
pub trait Source: Send + Sync {
    /// Up to `limit` passages, best first.
    async fn search(&self, query: &str, limit: usize) -> Result<Vec<Document>, SourceError>;

    /// The whole text behind a URL that a search gave.
    async fn open(&self, url: &str) -> Result<Document, SourceError>;
}
