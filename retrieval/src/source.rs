//! The interface between Searchers and whatever they search.

use async_trait::async_trait;
use serde::Serialize;

use crate::Document;
use crate::filter::Filter;

/// Something that Searchers can search.
#[async_trait]
pub trait Source: Send + Sync {
    /// Up to `request.limit` passages, best first.
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError>;

    /// The whole text behind an [excerpt](Document::is_excerpt) that a search gave. With `None`,
    /// the URL is fetched as a web page.
    async fn open(&self, url: &str) -> Result<Option<Document>, SourceError> {
        let _ = url;
        Ok(None)
    }

    /// A few words on what it holds, by which a Searcher chooses among sources.
    fn description(&self) -> &str {
        ""
    }
}

/// What a Searcher asks of a [`Source`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SearchRequest {
    /// A model's words, often a whole question.
    pub query: String,
    /// The most results that will be read.
    pub limit: usize,
    /// Results that it does not admit are dropped, so a source need not apply it.
    pub filter: Filter,
}

impl SearchRequest {
    /// With no filter.
    pub fn new(query: impl Into<String>, limit: usize) -> Self {
        Self { query: query.into(), limit, filter: Filter::default() }
    }
}

/// Why a search or a visit gave nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    message: String,
    is_fatal: bool,
}

impl SourceError {
    /// This call failed. The Searcher is told, and may work around it.
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_fatal: false }
    }

    /// Every later call would fail too, as with a bad key. The run asks this source nothing more,
    /// and stops at once if it has no other.
    pub fn fatal(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_fatal: true }
    }

    /// Whether it is a [refusal](Self::refusal).
    pub fn is_fatal(&self) -> bool {
        self.is_fatal
    }

    /// For what ends one page or one source, but not its caller.
    pub(crate) fn passing(self) -> Self {
        Self { is_fatal: false, ..self }
    }
}
