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
mod tavily;
mod wikipedia;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value;

use crate::web::{Account, Api, Lane, Web};
use crate::{Document, SearchRequest, Source, SourceError};
pub use kind::{JINA, Kind, Profile};
pub use mcp::Tool;

type Found = Result<Vec<Document>, SourceError>;

pub struct Service {
    pub kind: Kind,
    pub account: Account,
    pub description: String,
    /// For an MCP server.
    pub tool: Tool,
    pub web: Web,
}

impl Service {
    fn api(&self) -> Api<'_> {
        Api { web: &self.web, account: &self.account }
    }

    pub(crate) fn lane(&self) -> Arc<Lane> {
        let Self { account, tool, .. } = self;
        let host = if self.kind == Kind::Mcp { mcp::server(&account.base, tool) } else { account.origin() };
        self.web.network.lane(&host, account.pace())
    }

    /// All that decides a result but the request. It leaves out the key and the user's name for the
    /// service, and is a digest because caches are passed around and arguments may be private.
    fn identity(&self) -> (&str, String) {
        let folder = self.tool.folder_if_relative();
        let parts =
            serde_json::json!([self.account.base.as_str(), self.tool, folder.map(Path::to_string_lossy)]);
        (self.kind.profile().name, blake3::hash(parts.to_string().as_bytes()).to_string())
    }

    /// All that the service knows its caller by, other than what is in its address or command.
    fn credentials(&self) -> Vec<String> {
        let variables = self.tool.variables.iter().map(|(name, value)| format!("{name}={value}"));
        self.account.key.iter().cloned().chain(variables).collect()
    }

    async fn ask(&self, request: &SearchRequest) -> Found {
        let api = self.api();
        match self.kind {
            Kind::Wikipedia => wikipedia::search(api, request).await,
            Kind::Searxng => searxng::search(api, request).await,
            Kind::Serper => serper::search(api, request).await,
            Kind::Brave => brave::search(api, request).await,
            Kind::Tavily => tavily::search(api, request).await,
            Kind::SemanticScholar => semantic_scholar::papers(api, request).await,
            Kind::SemanticScholarSnippets => semantic_scholar::snippets(api, request).await,
            Kind::Arxiv => arxiv::search(api, request).await,
            Kind::Pubmed => pubmed::search(api, request).await,
            Kind::SearchR1 => search_r1::search(api, request).await,
            Kind::Mcp => mcp::search(api, &self.tool, request).await,
        }
    }

    /// What the service itself says, never from the cache, to see whether it works.
    pub async fn probe(&self, request: &SearchRequest) -> Result<usize, SourceError> {
        Ok(self.ask(request).await?.len())
    }
}

#[async_trait]
impl Source for Service {
    async fn search(&self, request: &SearchRequest) -> Found {
        let key = ("search", self.identity(), request);
        let credentials = self.credentials();
        let listed = self.web.once(&key, &credentials, Box::pin(self.ask(request)));
        if !self.kind.is_web_engine() {
            return listed.await;
        }
        let policy = &self.web.policy;
        let opened = ("opened", &key, policy.opens_results, policy.jina.is_some(), &policy.allowed_hosts);
        let open = async { Ok(hits::open(&self.web, listed.await?, request).await) };
        self.web.settled(&opened, &credentials, Box::pin(open)).await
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
        Ok(self.web.once(&("open", self.identity(), url), &self.credentials(), open).await?.pop())
    }

    fn description(&self) -> &str {
        &self.description
    }
}

// Services leave fields out, or make them null, at will.

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

/// An id, which may come as a string or as a number.
fn id(value: &Value) -> Option<String> {
    value.as_u64().map(|id| id.to_string()).or(Some(text(value).to_owned()).filter(|id| !id.is_empty()))
}

#[cfg(test)]
mod tests;
