//! The named sources of one run, with the run's filter applied to their results.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::SetOnce;

use crate::corpus::Corpus;
use crate::filter::Filter;
use crate::services::{self, Kind, Service};
use crate::source::SearchResult;
use crate::title_links::LinkContext;
use crate::web::{HostLimiter, Limit, Permit, SharedRateLimiter, Web};
use crate::{Document, SearchRequest, Source, SourceError};

/// What a Searcher knows of a source.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceInfo {
    pub name: String,
    pub description: String,
    /// Whether the source can look up the documents whose titles a text mentions.
    pub knows_names: bool,
}

struct Entry {
    name: String,
    source: Arc<dyn Source>,
    /// The same source as a corpus, if it is one.
    corpus: Option<Corpus>,
    fatal_error: SetOnce<SourceError>,
}

/// A call returns a [fatal](SourceError::fatal) error only when every source has failed fatally.
#[derive(Default)]
pub struct Sources {
    entries: Vec<Entry>,
    filter: Filter,
    web: Option<Web>,
    /// The limiter of each service, by the service's name.
    limiters: HashMap<String, Arc<HostLimiter>>,
    /// The kind of each service, by the service's name.
    kinds: HashMap<String, Kind>,
    tolerates_fatal_errors: AtomicBool,
}

impl Sources {
    /// `web` fetches the results that their own source cannot open.
    pub fn new(filter: Filter, web: Web) -> Self {
        Self { filter, web: Some(web), ..Self::default() }
    }

    pub fn with(mut self, name: impl Into<String>, source: Arc<dyn Source>) -> Self {
        self.entries.push(Entry { name: name.into(), source, corpus: None, fatal_error: SetOnce::new() });
        self
    }

    pub fn with_corpus(mut self, name: impl Into<String>, corpus: Corpus) -> Self {
        let name = name.into();
        let source = Arc::new(corpus.clone());
        self.entries.push(Entry { name, source, corpus: Some(corpus), fatal_error: SetOnce::new() });
        self
    }

    /// Registers the service's limits, which then override those that other processes ask for.
    pub fn register_limits(&mut self, service: &Service) {
        self.limiters.insert(service.account.name.clone(), service.limiter());
        self.kinds.insert(service.account.name.clone(), service.kind);
    }

    pub fn corpus(&self) -> Option<&Corpus> {
        self.entries.iter().find_map(|entry| entry.corpus.as_ref())
    }

    fn limiter(&self, limit: &Limit) -> Option<Arc<HostLimiter>> {
        match limit {
            Limit::Service(name, _) if self.limiters.contains_key(name) => self.limiters.get(name).cloned(),
            Limit::Service(name, rate_limit) | Limit::Site(name, rate_limit) => {
                Some(self.web.as_ref()?.state.limiter(name, *rate_limit))
            }
        }
    }

    /// Makes a fatal error fail only its own call from now on, since a spent quota comes back during a long job.
    pub fn tolerate_fatal_errors(&self) {
        self.tolerates_fatal_errors.store(true, Ordering::Relaxed);
    }

    pub fn source_infos(&self) -> Vec<SourceInfo> {
        let info = |entry: &Entry| SourceInfo {
            name: entry.name.clone(),
            description: entry.source.description().into(),
            knows_names: entry.corpus.is_some(),
        };
        self.entries.iter().map(info).collect()
    }

    /// `source` is an index into [`Self::source_infos`].
    pub async fn search(&self, source: usize, query: &str, limit: usize) -> SearchResult {
        let request = SearchRequest { query: query.to_owned(), limit, filter: self.filter.clone() };
        let entry = self.entry(source)?;
        let mut found = self.call_unless_failed(entry, entry.source.search(&request)).await?;
        found.retain(|document| self.filter.admits(document) && !document.text.trim().is_empty());
        found.truncate(limit);
        Ok(found)
    }

    /// Says how the query is shortened, if it is too long for the source. Each result has this among its caveats, but a
    /// search may have no results.
    pub fn query_warning(&self, source: usize, query: &str) -> Option<String> {
        let kind = *self.kinds.get(&self.entries.get(source)?.name)?;
        services::query_warning(
            kind,
            &SearchRequest { filter: self.filter.clone(), ..SearchRequest::new(query, 0) },
        )
    }

    /// Follows title links. The result is empty unless the source [supports them](SourceInfo::knows_names).
    pub async fn follow(
        &self,
        source: usize,
        query: &str,
        links: &LinkContext,
        limit: usize,
    ) -> SearchResult {
        let Some(corpus) = &self.entry(source)?.corpus else { return Ok(Vec::new()) };
        let request = SearchRequest { query: query.to_owned(), limit, filter: self.filter.clone() };
        corpus.follow(request, links.clone()).await
    }

    pub async fn open(&self, source: usize, url: &str) -> Result<Document, SourceError> {
        let entry = self.entry(source)?;
        let document = match (self.call_unless_failed(entry, entry.source.open(url)).await?, &self.web) {
            (Some(document), _) => document,
            (None, Some(web)) => Box::pin(web.fetch(url)).await?,
            (None, None) => return Err(SourceError::new(format!("{} cannot open {url}", entry.name))),
        };
        if !self.filter.may_admit(&document) {
            let message = format!("{url} is outside the domains or dates that were asked for");
            return Err(SourceError::new(message));
        }
        Ok(document)
    }

    /// Returns a document that one of the sources can open itself. It is never fetched as a web page.
    pub async fn held(&self, url: &str) -> Result<Option<Document>, SourceError> {
        for entry in &self.entries {
            if let Some(document) = entry.source.open(url).await? {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }

    fn entry(&self, source: usize) -> Result<&Entry, SourceError> {
        self.entries.get(source).ok_or_else(|| SourceError::new("there is no source to search"))
    }

    /// Runs the call unless the source has failed fatally. A fatal error also ends the calls that are still waiting.
    async fn call_unless_failed<T>(
        &self,
        entry: &Entry,
        call: impl Future<Output = Result<T, SourceError>>,
    ) -> Result<T, SourceError> {
        if self.tolerates_fatal_errors.load(Ordering::Relaxed) {
            return call.await.map_err(SourceError::into_nonfatal);
        }
        let result = tokio::select! {
            biased;
            fatal_error = entry.fatal_error.wait() => Err(fatal_error.clone()),
            result = call => result,
        };
        let fatal_error = match result {
            Err(error) if error.is_fatal() => error,
            result => return result,
        };
        let _ = entry.fatal_error.set(fatal_error.clone());
        let all: Option<Vec<String>> =
            self.entries.iter().map(|entry| Some(entry.fatal_error.get()?.to_string())).collect();
        Err(all.map_or(fatal_error.into_nonfatal(), |all| SourceError::fatal(all.join(". "))))
    }
}

#[async_trait]
impl SharedRateLimiter for Sources {
    async fn admit(&self, limit: &Limit) -> Result<Permit, String> {
        self.limiter(limit).ok_or("is not among the run's sources")?.acquire().await
    }

    fn hold_back(&self, limit: &Limit, wait: Duration) {
        if let Some(limiter) = self.limiter(limit) {
            limiter.hold_back(wait);
        }
    }
}
