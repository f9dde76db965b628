//! The interface between Searchers and whatever they search.

use async_trait::async_trait;
use serde::Serialize;

use crate::Document;
use crate::filter::Filter;

pub(crate) type SearchResult = Result<Vec<Document>, SourceError>;

/// Something that Searchers can search.
#[async_trait]
pub trait Source: Send + Sync {
    /// Returns up to `request.limit` passages, best first.
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError>;

    /// Returns the whole text behind an [excerpt](Document::is_excerpt) that a search gave. If it returns `None`, the
    /// URL is fetched as a web page.
    async fn open(&self, url: &str) -> Result<Option<Document>, SourceError> {
        let _ = url;
        Ok(None)
    }

    /// Says in a few words what the source holds, so that a Searcher can choose among sources.
    fn description(&self) -> &str {
        ""
    }
}

/// What a Searcher asks of a [`Source`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SearchRequest {
    /// The query as a model wrote it, which is often a whole question.
    pub query: String,
    /// The most results that will be read.
    pub limit: usize,
    /// Results that the filter does not admit are dropped later, so a source need not apply it.
    pub filter: Filter,
}

impl SearchRequest {
    /// Makes a request with no filter.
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
    /// Reports that this call failed. The Searcher sees the message, and may work around it.
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_fatal: false }
    }

    /// Reports that every later call would fail too, as with a bad key. The run asks this source nothing more, and
    /// stops at once if it has no other.
    pub fn fatal(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_fatal: true }
    }

    /// Whether the error was made by [`Self::fatal`].
    pub fn is_fatal(&self) -> bool {
        self.is_fatal
    }

    /// Downgrades an error that is fatal for one page or one source, but not for its caller.
    pub(crate) fn into_nonfatal(self) -> Self {
        Self { is_fatal: false, ..self }
    }
}
