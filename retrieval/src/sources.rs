//! The sources of one run, by name, behind its filter.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::SetOnce;

use crate::corpus::Corpus;
use crate::filter::Filter;
use crate::names::LinkContext;
use crate::services::Service;
use crate::web::{Lane, Limit, Permit, SharedRateLimiter, Web};
use crate::{Document, SearchRequest, Source, SourceError};

/// What a Searcher knows of a source.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceInfo {
    pub name: String,
    pub description: String,
    /// Whether it can be asked for the documents that a text names.
    pub knows_names: bool,
}

struct Entry {
    name: String,
    source: Arc<dyn Source>,
    /// The same source, if it is one.
    corpus: Option<Corpus>,
    refusal: SetOnce<SourceError>,
}

/// It gives a [refusal](SourceError::fatal) only when every source has refused.
#[derive(Default)]
pub struct Sources {
    entries: Vec<Entry>,
    filter: Filter,
    web: Option<Web>,
    /// By service.
    lanes: HashMap<String, Arc<Lane>>,
    is_tolerant: AtomicBool,
}

impl Sources {
    /// `web` opens the results that their source does not.
    pub fn new(filter: Filter, web: Web) -> Self {
        Self { filter, web: Some(web), ..Self::default() }
    }

    pub fn with(mut self, name: impl Into<String>, source: Arc<dyn Source>) -> Self {
        self.entries.push(Entry { name: name.into(), source, corpus: None, refusal: SetOnce::new() });
        self
    }

    pub fn with_corpus(mut self, name: impl Into<String>, corpus: Corpus) -> Self {
        let (name, source) = (name.into(), Arc::new(corpus.clone()));
        self.entries.push(Entry { name, source, corpus: Some(corpus), refusal: SetOnce::new() });
        self
    }

    /// As a [`SharedRateLimiter`], it then holds others to this service's limits, whatever their own.
    pub fn guard(&mut self, service: &Service) {
        self.lanes.insert(service.account.name.clone(), service.lane());
    }

    pub fn corpus(&self) -> Option<&Corpus> {
        self.entries.iter().find_map(|entry| entry.corpus.as_ref())
    }

    fn lane(&self, limit: &Limit) -> Option<Arc<Lane>> {
        match limit {
            Limit::Service(name, _) if self.lanes.contains_key(name) => self.lanes.get(name).cloned(),
            Limit::Service(name, pace) | Limit::Site(name, pace) => {
                Some(self.web.as_ref()?.network.lane(name, *pace))
            }
        }
    }

    /// From now on a refusal fails only its own call. Over weeks, a spent quota comes back.
    pub fn tolerate_refusals(&self) {
        self.is_tolerant.store(true, Ordering::Relaxed);
    }

    pub fn source_infos(&self) -> Vec<SourceInfo> {
        let listing = |entry: &Entry| SourceInfo {
            name: entry.name.clone(),
            description: entry.source.description().into(),
            knows_names: entry.corpus.is_some(),
        };
        self.entries.iter().map(listing).collect()
    }

    /// `source` is a position among the listings.
    pub async fn search(
        &self,
        source: usize,
        query: &str,
        limit: usize,
    ) -> Result<Vec<Document>, SourceError> {
        let request = SearchRequest { query: query.to_owned(), limit, filter: self.filter.clone() };
        let entry = self.entry(source)?;
        let mut found = self.unless_refused(entry, entry.source.search(&request)).await?;
        found.retain(|document| self.filter.admits(document) && !document.text.trim().is_empty());
        found.truncate(limit);
        Ok(found)
    }

    /// Nothing, unless the source [knows names](SourceInfo::knows_names).
    pub async fn follow(
        &self,
        source: usize,
        query: &str,
        trail: &LinkContext,
        limit: usize,
    ) -> Result<Vec<Document>, SourceError> {
        let Some(corpus) = &self.entry(source)?.corpus else { return Ok(Vec::new()) };
        let request = SearchRequest { query: query.to_owned(), limit, filter: self.filter.clone() };
        corpus.follow(request, trail.clone()).await
    }

    pub async fn open(&self, source: usize, url: &str) -> Result<Document, SourceError> {
        let entry = self.entry(source)?;
        let document = match (self.unless_refused(entry, entry.source.open(url)).await?, &self.web) {
            (Some(document), _) => document,
            (None, Some(web)) => Box::pin(web.fetch(url)).await?,
            (None, None) => return Err(SourceError::new(format!("{} cannot open {url}", entry.name))),
        };
        let outside =
            || SourceError::new(format!("{url} is outside the domains or dates that were asked for"));
        Some(document).filter(|document| self.filter.admits_if_undated(document)).ok_or_else(outside)
    }

    /// A document that a source itself can open. Nothing is fetched from the web for it.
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

    /// A refusal also ends the calls that are waiting for their turn.
    async fn unless_refused<T>(
        &self,
        entry: &Entry,
        call: impl Future<Output = Result<T, SourceError>>,
    ) -> Result<T, SourceError> {
        if self.is_tolerant.load(Ordering::Relaxed) {
            return call.await.map_err(SourceError::passing);
        }
        let result = tokio::select! {
            biased;
            refusal = entry.refusal.wait() => Err(refusal.clone()),
            result = call => result,
        };
        let refusal = match result {
            Err(error) if error.is_fatal() => error,
            result => return result,
        };
        let _ = entry.refusal.set(refusal.clone());
        let all: Option<Vec<String>> =
            self.entries.iter().map(|entry| Some(entry.refusal.get()?.to_string())).collect();
        Err(all.map_or(refusal.passing(), |all| SourceError::fatal(all.join(". "))))
    }
}

#[async_trait]
impl SharedRateLimiter for Sources {
    async fn admit(&self, limit: &Limit) -> Result<Permit, String> {
        self.lane(limit).ok_or("is not among the run's sources")?.enter().await
    }

    fn hold_back(&self, limit: &Limit, wait: Duration) {
        self.lane(limit).iter().for_each(|lane| lane.hold_back(wait));
    }
}
