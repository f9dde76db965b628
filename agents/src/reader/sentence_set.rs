//! Documents as a list of sentences, which reading whittles down.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use corrobora_retrieval::relevance::Ranker;
use corrobora_retrieval::{Document, sentences};
use corrobora_runtime::tokens;

use super::packing::{self, Piece, Size};
use crate::graph::Quote;
use crate::prompts::fitting;
use crate::text::{joined, one_line, short_title};

/// Of documents that need more, the parts that share most words with the purpose are read.
const MOST_BATCHES: usize = 16;
/// A sentence's number, and the marks around it.
const NUMBER_TOKENS: usize = 7;
const GIST_SENTENCES: usize = 3;

/// A sentence is only ever a range of its document's text.
#[derive(Clone)]
pub(crate) struct SentenceSet {
    documents: Arc<[Document]>,
    sentences: Arc<[(usize, Range<usize>)]>,
}

pub(super) struct Batches {
    /// Positions in the pile, for each Reader call.
    pub batches: Vec<Vec<usize>>,
    /// The URLs of documents that are not read whole.
    pub skimmed: BTreeSet<String>,
}

impl SentenceSet {
    /// Leaves out the sentences that are `known`, by URL and text.
    pub(super) fn new(documents: Vec<Document>, known: &[(String, String)]) -> Self {
        let known: HashSet<(&str, &str)> = known.iter().map(|(url, text)| (&**url, &**text)).collect();
        let known = &known;
        let sentences = documents.iter().enumerate().flat_map(|(index, Document { url, text, .. })| {
            let ranges = sentences::ranges(text).into_iter();
            ranges
                .filter(move |range| !known.contains(&(url, &text[range.clone()])))
                .map(move |range| (index, range))
        });
        Self { sentences: sentences.collect(), documents: documents.into() }
    }

    pub fn sentences(&self) -> impl ExactSizeIterator<Item = (&Document, &str)> {
        (0..self.sentences.len()).map(|at| self.sentence(at))
    }

    pub fn quotes(&self) -> impl Iterator<Item = (&Document, Quote)> {
        self.sentences.iter().zip(self.sentences()).map(|((_, range), (document, text))| {
            (document, Quote { text: text.to_owned(), page: document.page_at(range.start) })
        })
    }

    pub(super) fn sentence(&self, at: usize) -> (&Document, &str) {
        let (document, range) = &self.sentences[at];
        (&self.documents[*document], &self.documents[*document].text[range.clone()])
    }

    /// With no model: the first sentence, which says what a document is about, and those that add most of the
    /// purpose's words, or else the second.
    pub fn gist(document: Document, purpose: &str) -> Self {
        let whole = Self::new(vec![document], &[]);
        let Some((document, first)) = whole.sentences().next() else { return whole.clone() };
        let (ranker, known) =
            (Ranker::new(whole.sentences().map(|(_, text)| text)), format!("{} {first}", document.title));
        let mut added = ranker.cover_beyond(&known, purpose, GIST_SENTENCES - 1);
        added.extend(Some(1).filter(|_| added.is_empty() && whole.sentences.len() > 1));
        whole.keep(BTreeSet::from_iter(added.into_iter().chain([0])).into_iter())
    }

    pub(super) fn bytes(&self) -> usize {
        self.sentences.iter().map(|(_, range)| range.len()).sum()
    }

    pub(super) fn keep(&self, positions: impl Iterator<Item = usize>) -> Self {
        Self {
            documents: self.documents.clone(),
            sentences: positions.map(|at| self.sentences[at].clone()).collect(),
        }
    }

    /// If not all fit, those that share most words with the purpose are kept.
    pub(super) fn within(&self, mut room: usize, purpose: &str) -> Self {
        let titled = self.sentences().map(|(document, text)| format!("{} {text}", document.title));
        let ranked = Ranker::new(titled).order(purpose).into_iter();
        self.keep(
            BTreeSet::from_iter(ranked.filter(|&at| fitting(&mut room, self.sentence(at).1))).into_iter(),
        )
    }

    pub(super) fn batches(&self, purpose: &str, room: usize) -> Batches {
        let headings: Vec<usize> =
            self.documents.iter().map(|document| tokens::estimate(&heading(document))).collect();
        let sizes = self.sentences.iter().zip(self.sentences()).map(|(&(document, _), (_, text))| Size {
            document,
            heading: headings[document],
            tokens: tokens::estimate(text) + NUMBER_TOKENS,
        });
        let mut pieces = packing::cut(sizes, room);
        let (mut left, mut skimmed) = (room * MOST_BATCHES, BTreeSet::new());
        if pieces.iter().map(|piece| piece.tokens.min(room)).sum::<usize>() > left {
            let text_of = |piece: &Piece| joined(piece.sentences.clone().map(|at| self.sentence(at).1), " ");
            let order = Ranker::new(pieces.iter().map(text_of)).order(purpose);
            pieces = order.into_iter().map(|at| pieces[at].clone()).collect();
            pieces.retain(|piece| {
                let fits = left.checked_sub(piece.tokens.min(room)).map(|rest| left = rest).is_some();
                skimmed.extend((!fits).then(|| self.sentence(piece.sentences.start).0.url.clone()));
                fits
            });
        }
        Batches { batches: packing::pack(pieces, room), skimmed }
    }

    /// The batch's sentences, numbered from one, under their documents' titles.
    pub(super) fn listing(&self, batch: &[usize]) -> String {
        let (mut listing, mut last_document) = (String::new(), None);
        for (&at, number) in batch.iter().zip(1..) {
            let ((document, text), index) = (self.sentence(at), self.sentences[at].0);
            if last_document.replace(index) != Some(index) {
                listing += &heading(document);
            }
            listing += &format!("[{number}] {}\n", one_line(text));
        }
        listing
    }
}

fn heading(document: &Document) -> String {
    format!("# {}\n", short_title(&document.title))
}
