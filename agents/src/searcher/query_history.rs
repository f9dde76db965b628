//! Records which queries a Searcher has sent to which source, and decides where its next query goes.

use std::collections::{BTreeMap, HashMap};

use crate::text::dedup_key;

pub(super) struct QueryHistory {
    sources: usize,
    /// Whether each search succeeded, by its query's key and its source.
    has_answered: HashMap<(String, usize), bool>,
    /// The error of each source whose last search failed.
    outages: BTreeMap<usize, String>,
}

impl QueryHistory {
    pub fn new(sources: usize) -> Self {
        Self { sources, has_answered: HashMap::new(), outages: BTreeMap::new() }
    }

    /// Returns the source that is `wanted`, unless it has had this query: small models repeat themselves instead of
    /// turning to another. Returns `None` if every source has answered it.
    pub fn route(&self, query: &str, wanted: usize) -> Option<usize> {
        let in_turn = || (0..self.sources).map(|step| (wanted + step) % self.sources);
        let has_answered = |source| self.has_answered.get(&(dedup_key(query), source));
        let untried = in_turn().find(|&source| has_answered(source).is_none());
        untried.or_else(|| in_turn().find(|&source| has_answered(source) == Some(&false)))
    }

    pub fn untried(&self) -> Option<usize> {
        (0..self.sources).find(|source| !self.has_answered.keys().any(|(_, tried)| tried == source))
    }

    pub fn record(&mut self, query: &str, source: usize, error: Option<&String>) {
        self.has_answered.insert((dedup_key(query), source), error.is_none());
        match error {
            Some(error) => self.outages.insert(source, error.clone()),
            None => self.outages.remove(&source),
        };
    }

    pub fn outage(&self) -> Option<&String> {
        self.outages.values().next()
    }
}
