//! What a Searcher did and found, and how that is shown to a model.

use corrobora_retrieval::copies::Sketch;
use corrobora_retrieval::{Document, address};
use serde::{Deserialize, Serialize};

use crate::graph::{GraphBuilder, Quote};
use crate::room::Room;
use crate::source_text::{SourceName, join_quotes};
use crate::text::{one_line, source_id};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub query: String,
    /// The sources in the order of their first quotes. The first is `S1`.
    pub sources: Vec<QuotedSource>,
    /// Each quote's source and its index in that source, in the order found.
    pub quotes: Vec<(usize, usize)>,
    pub answer: Option<Finding>,
    /// There is one line for each tool call.
    pub history: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QuotedSource {
    pub url: String,
    pub title: String,
    pub published: Option<String>,
    sketch: Sketch,
    pub quotes: Vec<Quote>,
    /// Whether a visit would show text that no Reader has seen.
    pub has_more: bool,
    /// Which of the run's sources gave it, and can open it.
    origin: usize,
}

/// A result whose excerpt gave no quote, though the rest of it might.
#[derive(Clone)]
pub(super) struct VisitCandidate {
    pub url: String,
    pub title: String,
    /// Which of the run's sources gave it.
    pub origin: usize,
}

impl QuotedSource {
    fn name(&self) -> SourceName<'_> {
        SourceName { title: &self.title, url: &self.url, published: self.published.as_deref() }
    }

    /// Marks the source as read in full, and returns what is needed to visit it.
    pub(super) fn start_visit(&mut self) -> VisitCandidate {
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

/// Some of a trace's quotes as a model sees them, with one line for each source.
pub(crate) struct Notes {
    pub text: String,
    pub sources: Vec<usize>,
    pub quote_count: usize,
}

impl Trace {
    pub fn source_at(&self, url: &str) -> Option<usize> {
        let identity = address::identity(url);
        self.sources.iter().position(|source| address::identity(&source.url) == identity)
    }

    /// Returns the quotes from index `first` on, in the order found, each with its source.
    pub fn quotes_from(&self, first: usize) -> impl Iterator<Item = (&QuotedSource, &str)> {
        let quotes = self.quotes[first..].iter().map(|&(source, index)| (&self.sources[source], index));
        quotes.map(|(source, index)| (source, &*source.quotes[index].text))
    }

    /// Returns the URL and the text of each quote.
    pub fn quoted(&self) -> Vec<(String, String)> {
        self.quotes_from(0).map(|(source, quote)| (source.url.clone(), quote.to_owned())).collect()
    }

    pub fn add_quote(&mut self, document: &Document, quote: Quote, origin: usize) {
        let source = self.source_at(&document.url).unwrap_or_else(|| {
            self.sources.push(QuotedSource {
                url: document.url.clone(),
                title: document.title.clone(),
                published: document.published.clone(),
                sketch: document.sketch.clone(),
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

    /// Adds the trace's sources to the graph, and returns their indices among its evidence.
    pub fn merge_into(&self, graph: &mut GraphBuilder) -> Vec<usize> {
        let add = |source: &QuotedSource| {
            let index = graph.add_evidence(source.name(), &source.quotes);
            graph.add_sketch(index, &source.sketch);
            index
        };
        self.sources.iter().map(add).collect()
    }

    /// Says in one line what the Searcher did and what it concluded.
    pub fn summary(&self) -> String {
        let finding = self.answer.as_ref().map_or("none", |finding| &finding.claim);
        one_line(&format!("{}. Finding: {finding}", self.history.join("; ")))
    }

    /// Returns every title, quote and table header.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let quotes = self.sources.iter().flat_map(|source| &source.quotes);
        let texts = quotes.flat_map(|quote| quote.header.iter().chain([&quote.text]));
        texts.chain(self.sources.iter().map(|source| &source.title)).map(String::as_str)
    }

    /// Shows as many of `wanted` as fit in `room`, from its start. The first is always shown, and may be clipped later.
    pub fn notes(&self, wanted: impl Iterator<Item = (usize, usize)>, mut room: Room) -> Notes {
        let label = move |source: usize| self.sources[source].name().label(&source_id(source), room);
        let quote = |(source, index): (usize, usize)| {
            let Quote { header, text, .. } = &self.sources[source].quotes[index];
            (header.as_deref(), &**text)
        };
        let mut shown: Vec<(usize, usize)> = Vec::new();
        for key in wanted {
            let (header, text) = quote(key);
            let of_source = || shown.iter().filter(|other| other.0 == key.0);
            let mut cost = if of_source().next().is_none() { label(key.0) } else { String::new() };
            cost += &join_quotes(
                room.profile,
                [(header.filter(|_| of_source().all(|&other| quote(other).0 != header)), text)],
            );
            let fits = room.take(&cost);
            if fits || shown.is_empty() {
                shown.push(key);
            }
            if !fits {
                break;
            }
        }
        shown.sort_unstable();
        let mut notes = Notes { text: String::new(), sources: Vec::new(), quote_count: shown.len() };
        for quotes in shown.chunk_by(|a, b| a.0 == b.0) {
            let source = quotes[0].0;
            notes.text += &format!(
                "{} {}\n",
                label(source),
                join_quotes(room.profile, quotes.iter().copied().map(quote))
            );
            notes.sources.push(source);
        }
        notes
    }
}
