//! What a Searcher did and found, and how that is shown to a model.

use corrobora_retrieval::{Document, address};
use serde::{Deserialize, Serialize};

use super::turn::VisitCandidate;
use crate::graph::{GraphBuilder, Quote};
use crate::prompts::fitting;
use crate::text::source_id;
use crate::text::source_label;
use crate::text::{joined, one_line};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub query: String,
    /// In order of first quote. The first is `S1`.
    pub sources: Vec<Quoted>,
    /// The source and the position in it of each quote, in the order found.
    pub quotes: Vec<(usize, usize)>,
    pub answer: Option<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Quoted {
    pub url: String,
    pub title: String,
    pub quotes: Vec<Quote>,
    /// Whether a visit would show text that no Reader has seen.
    pub has_more: bool,
    /// Which of the run's sources gave it, and can open it.
    origin: usize,
}

impl Quoted {
    /// For a visit, after which it has no more.
    pub(super) fn take_lead(&mut self) -> VisitCandidate {
        self.has_more = false;
        VisitCandidate { url: self.url.clone(), title: self.title.clone(), origin: self.origin }
    }
}

/// A claim, with the sources of the trace that the model cited for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub claim: String,
    pub supporting: Vec<usize>,
}

/// Some of a trace's quotes, by source.
pub(crate) struct Notes {
    pub text: String,
    pub sources: Vec<usize>,
    pub quote_count: usize,
}

pub(crate) fn sources_named(ids: &[String]) -> Vec<usize> {
    ids.iter().filter_map(|id| id.strip_prefix('S')?.parse::<usize>().ok()?.checked_sub(1)).collect()
}

impl Trace {
    pub fn source_at(&self, url: &str) -> Option<usize> {
        let identity = address::identity(url);
        self.sources.iter().position(|source| address::identity(&source.url) == identity)
    }

    /// Each quote after its source's URL.
    pub fn quoted(&self) -> Vec<(String, String)> {
        let quotes = self.quotes.iter().map(|&(source, at)| (&self.sources[source], at));
        quotes.map(|(source, at)| (source.url.clone(), source.quotes[at].text.clone())).collect()
    }

    pub fn add_quote(&mut self, document: &Document, quote: Quote, origin: usize) {
        let source = self.source_at(&document.url).unwrap_or_else(|| {
            let (url, title) = (document.url.clone(), document.title.clone());
            self.sources.push(Quoted {
                url,
                title,
                quotes: Vec::new(),
                has_more: document.is_excerpt,
                origin,
            });
            self.sources.len() - 1
        });
        let quotes = &mut self.sources[source].quotes;
        if !quotes.iter().any(|known| known.text == quote.text) {
            self.quotes.push((source, quotes.len()));
            quotes.push(quote);
        }
    }

    /// Adds its sources, and gives their positions among the evidence.
    pub fn merge_into(&self, graph: &mut GraphBuilder) -> Vec<usize> {
        self.sources
            .iter()
            .map(|source| graph.add_evidence(&source.url, &source.title, &source.quotes))
            .collect()
    }

    /// Every title and quote.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.sources
            .iter()
            .flat_map(|source| source.quotes.iter().map(|quote| &*quote.text).chain([&*source.title]))
    }

    /// As many of `wanted` as fit in `room`, from its start. The first is clipped if it must be.
    pub fn notes(&self, wanted: impl Iterator<Item = (usize, usize)>, mut room: usize) -> Notes {
        let label = |source: usize| source_label(&source_id(source), &self.sources[source].title);
        let quote = |(source, at): (usize, usize)| one_line(&self.sources[source].quotes[at].text);
        let mut shown: Vec<(usize, usize)> = Vec::new();
        for place in wanted {
            let is_new_source = !shown.iter().any(|(source, _)| *source == place.0);
            let cost = if is_new_source { label(place.0) + &quote(place) } else { quote(place) };
            let fits = fitting(&mut room, &cost);
            if fits || shown.is_empty() {
                shown.push(place);
            }
            if !fits {
                break;
            }
        }
        shown.sort_unstable();
        let mut notes = Notes { text: String::new(), sources: Vec::new(), quote_count: shown.len() };
        for quotes in shown.chunk_by(|a, b| a.0 == b.0) {
            let source = quotes[0].0;
            notes.text += &format!("{} {}\n", label(source), joined(quotes.iter().copied().map(quote), " "));
            notes.sources.push(source);
        }
        notes
    }
}
