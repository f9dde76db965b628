//! Outside search services as [`Source`]s. Each has a module for its wire format and its quirks.

mod arxiv;
mod brave;
mod hits;
mod kind;
pub(crate) mod mcp;
mod pubmed;
mod query;
mod search_r1;
mod searxng;
mod semantic_scholar;
mod serper;
mod shorten;
mod tavily;
mod wikipedia;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value;

use crate::source::SearchResult;
use crate::web::{Account, Api, HostLimiter, Web};
use crate::{Document, SearchRequest, Source, SourceError};
pub use kind::{JINA, Kind, Profile};
pub use mcp::Tool;
use query::Query;

pub struct Service {
    pub kind: Kind,
    pub account: Account,
    pub description: String,
    /// The tool to call, if the service is an MCP server.
    pub tool: Tool,
    pub web: Web,
}

impl Service {
    fn api(&self) -> Api<'_> {
        Api { web: &self.web, account: &self.account }
    }

    pub(crate) fn limiter(&self) -> Arc<HostLimiter> {
        let Self { account, tool, .. } = self;
        let host = if self.kind == Kind::Mcp { mcp::server(&account.base, tool) } else { account.origin() };
        self.web.state.limiter(&host, account.rate_limit())
    }

    /// Identifies the service in cache keys. It leaves out the API key and the user's name for the service, and is a
    /// digest because caches are shared and arguments may be private.
    fn identity(&self) -> (&str, String) {
        let folder = self.tool.folder_if_relative();
        let parts =
            serde_json::json!([self.account.base.as_str(), self.tool, folder.map(Path::to_string_lossy)]);
        (self.kind.profile().name, blake3::hash(parts.to_string().as_bytes()).to_string())
    }

    /// Returns the credentials that identify the caller, apart from those in the service's address or command.
    fn credentials(&self) -> Vec<String> {
        let variables = self.tool.variables.iter().map(|(name, value)| format!("{name}={value}"));
        self.account.key.iter().cloned().chain(variables).collect()
    }

    async fn search_uncached(&self, request: &SearchRequest) -> SearchResult {
        let api = self.api();
        let query = Query::new(self.kind, request);
        let mut found = match self.kind {
            Kind::Wikipedia => wikipedia::search(api, &query, request).await,
            Kind::Searxng => searxng::search(api, &query).await,
            Kind::Serper => serper::search(api, &query, request).await,
            Kind::Brave => brave::search(api, &query, request).await,
            Kind::Tavily => tavily::search(api, &query, request).await,
            Kind::SemanticScholar => semantic_scholar::papers(api, request).await,
            Kind::SemanticScholarSnippets => semantic_scholar::snippets(api, request).await,
            Kind::Arxiv => arxiv::search(api, &query, request).await,
            Kind::Pubmed => pubmed::search(api, &query, request).await,
            Kind::SearchR1 => search_r1::search(api, request).await,
            Kind::Mcp => mcp::search(api, &self.tool, request).await,
        }?;
        if let Some(warning) = query.warning(self.kind.profile().name) {
            found = found.into_iter().map(|document| document.with_caveat(&warning)).collect();
        }
        Ok(found)
    }

    /// Checks that the service works by searching without the cache, and returns the number of results.
    pub async fn probe(&self, request: &SearchRequest) -> Result<usize, SourceError> {
        Ok(self.search_uncached(request).await?.len())
    }
}

#[async_trait]
impl Source for Service {
    async fn search(&self, request: &SearchRequest) -> SearchResult {
        let key = ("search", self.identity(), request);
        let credentials = self.credentials();
        let listed = self.web.cached(&key, &credentials, Box::pin(self.search_uncached(request)));
        if !self.kind.is_web_engine() {
            return listed.await;
        }
        let config = &self.web.config;
        let opened = ("opened", &key, config.opens_results, config.jina.is_some(), &config.allowed_hosts);
        let open = async { Ok(hits::open(&self.web, listed.await?, request).await) };
        self.web.cached_composite(&opened, &credentials, Box::pin(open)).await
    }

    async fn open(&self, url: &str) -> Result<Option<Document>, SourceError> {
        let api = self.api();
        let open = match self.kind {
            Kind::Wikipedia => wikipedia::article(api, url).boxed(),
            Kind::Arxiv => arxiv::paper(api, url).boxed(),
            Kind::SemanticScholar | Kind::SemanticScholarSnippets => {
                semantic_scholar::paper(api, url).boxed()
            }
            _ => return Ok(None),
        };
        Ok(self.web.cached(&("open", self.identity(), url), &self.credentials(), open).await?.pop())
    }

    fn description(&self) -> &str {
        &self.description
    }
}

/// Returns the caveat that this service's results get if the query is too long for it.
pub(crate) fn query_warning(kind: Kind, request: &SearchRequest) -> Option<String> {
    Query::new(kind, request).warning(kind.profile().name)
}

// Any service may omit a field or make it null, so these accessors never fail.

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

/// Reads an id, which may come as a string or as a number.
fn id(value: &Value) -> Option<String> {
    value.as_u64().map(|id| id.to_string()).or(Some(text(value).to_owned()).filter(|id| !id.is_empty()))
}

#[cfg(test)]
mod tests;
