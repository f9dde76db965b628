//! What a Searcher has asked of which source, and where its next query goes.

use std::collections::{BTreeMap, HashMap};

use crate::text::wording;

pub(super) struct Asked {
    sources: usize,
    /// By wording and source.
    has_answered: HashMap<(String, usize), bool>,
    /// The sources whose last search failed.
    outages: BTreeMap<usize, String>,
}

impl Asked {
    pub fn new(sources: usize) -> Self {
        Self { sources: sources.max(1), has_answered: HashMap::new(), outages: BTreeMap::new() }
    }

    /// The source wanted, unless it has had this query: small models repeat themselves instead of
    /// turning to another. `None` if all have answered it.
    pub fn route(&self, query: &str, wanted: usize) -> Option<usize> {
        let in_turn = || (0..self.sources).map(|step| (wanted + step) % self.sources);
        let with =
            |state| in_turn().find(|&source| self.has_answered.get(&(wording(query), source)) == state);
        with(None).or_else(|| with(Some(&false)))
    }

    pub fn untried(&self) -> Option<usize> {
        (0..self.sources).find(|source| !self.has_answered.keys().any(|(_, tried)| tried == source))
    }

    pub fn note(&mut self, query: &str, source: usize, error: Option<&String>) {
        self.has_answered.insert((wording(query), source), error.is_none());
        match error {
            Some(error) => self.outages.insert(source, error.clone()),
            None => self.outages.remove(&source),
        };
    }

    pub fn outage(&self) -> Option<&String> {
        self.outages.values().next()
    }
}
