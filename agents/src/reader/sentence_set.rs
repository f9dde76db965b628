//! Documents as a list of sentences, which reading narrows down.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use corrobora_retrieval::Document;
use corrobora_retrieval::relevance::Ranker;

use super::packing::{self, Piece, Size};
use crate::graph::Quote;
use crate::room::Room;
use crate::source_text::{SourceName, table_header};
use crate::text::{join, one_line};

/// The most Reader calls in one pass. If documents need more, the parts that share most words with the purpose are read.
const MAX_BATCHES: usize = 16;
/// The tokens of a sentence's number and the marks around it.
const NUMBER_TOKENS: usize = 7;
/// The most sentences in a document's gist.
const GIST_SENTENCES: usize = 3;

/// A sentence is only ever a range of its document's text.
#[derive(Clone)]
pub(crate) struct SentenceSet {
    documents: Arc<[Document]>,
    sentences: Arc<[(usize, Range<usize>)]>,
}

pub(super) struct Batches {
    /// The indices of the sentences for each Reader call.
    pub batches: Vec<Vec<usize>>,
    /// The URLs of documents that are not read whole.
    pub partly_read: BTreeSet<String>,
}

impl SentenceSet {
    /// Leaves out the sentences that are `known`, by URL and text.
    pub(super) fn new(documents: Vec<Document>, known: &[(String, String)]) -> Self {
        let known: HashSet<(&str, &str)> = known.iter().map(|(url, text)| (&**url, &**text)).collect();
        let mut sentences = Vec::new();
        for (index, document) in documents.iter().enumerate() {
            for range in document.sentence_ranges() {
                if !known.contains(&(&document.url, &document.text[range.clone()])) {
                    sentences.push((index, range));
                }
            }
        }
        Self { sentences: sentences.into(), documents: documents.into() }
    }

    pub fn sentences(&self) -> impl ExactSizeIterator<Item = (&Document, &str)> {
        (0..self.sentences.len()).map(|index| self.sentence(index))
    }

    pub fn quotes(&self) -> impl Iterator<Item = (&Document, Quote)> {
        self.sentences.iter().zip(self.sentences()).map(|((_, range), (document, text))| {
            let location = document.location_at(range.start).cloned();
            let header = document.table_header_at(range.start).map(str::to_owned);
            (document, Quote { text: text.to_owned(), page: document.page_at(range.start), location, header })
        })
    }

    pub(super) fn sentence(&self, index: usize) -> (&Document, &str) {
        let (document, range) = &self.sentences[index];
        (&self.documents[*document], &self.documents[*document].text[range.clone()])
    }

    /// Returns the sentence's document, and its table's header if it is a row.
    fn place(&self, index: usize) -> (usize, Option<&str>) {
        let (document, range) = &self.sentences[index];
        (*document, self.documents[*document].table_header_at(range.start))
    }

    /// Summarises a document with no model. The gist has the first sentence, which says what the document is about, and
    /// then those that add most of the purpose's words, or else the second.
    pub fn gist(document: Document, purpose: &str) -> Self {
        let whole = Self::new(vec![document], &[]);
        let Some((document, first)) = whole.sentences().next() else { return whole.clone() };
        let ranker = Ranker::new(whole.sentences().map(|(_, text)| text));
        let known = format!("{} {first}", document.title);
        let mut added = ranker.cover_beyond(&known, purpose, GIST_SENTENCES - 1);
        if added.is_empty() && whole.sentences.len() > 1 {
            added.push(1);
        }
        whole.keep(added.into_iter().chain([0]).collect())
    }

    pub(super) fn bytes(&self) -> usize {
        self.sentences.iter().map(|(_, range)| range.len()).sum()
    }

    pub(super) fn keep(&self, indices: BTreeSet<usize>) -> Self {
        let sentences = indices.into_iter().map(|index| self.sentences[index].clone()).collect();
        Self { documents: self.documents.clone(), sentences }
    }

    /// Keeps as many sentences as fit in `room`, preferring those that share most words with the purpose.
    pub(super) fn within(&self, mut room: Room, purpose: &str) -> Self {
        let titled = self.sentences().map(|(document, text)| format!("{} {text}", document.title));
        let ranked = Ranker::new(titled).order(purpose).into_iter();
        self.keep(ranked.filter(|&index| room.take(self.sentence(index).1)).collect())
    }

    pub(super) fn batches(&self, purpose: &str, room: Room) -> Batches {
        // Any piece may start a call, so each pays for its document's heading and its table's header.
        let mut sizes = Vec::new();
        let mut section = 0;
        let mut heading = 0;
        for (index, (_, text)) in self.sentences().enumerate() {
            if index == 0 || self.place(index) != self.place(index - 1) {
                section += 1;
                heading = room.rates.estimate(&self.heading(index, None, room));
            }
            sizes.push(Size { section, heading, tokens: room.rates.estimate(text) + NUMBER_TOKENS });
        }
        let room = room.tokens;
        let mut pieces = packing::cut(sizes, room);
        let mut left = room * MAX_BATCHES;
        let mut partly_read = BTreeSet::new();
        if pieces.iter().map(|piece| piece.tokens.min(room)).sum::<usize>() > left {
            let text_of =
                |piece: &Piece| join(piece.sentences.clone().map(|index| self.sentence(index).1), " ");
            let all = std::mem::take(&mut pieces);
            let order = Ranker::new(all.iter().map(text_of)).order(purpose);
            for piece in order.into_iter().map(|index| &all[index]) {
                if let Some(rest) = left.checked_sub(piece.tokens.min(room)) {
                    left = rest;
                    pieces.push(piece.clone());
                } else {
                    partly_read.insert(self.sentence(piece.sentences.start).0.url.clone());
                }
            }
        }
        Batches { batches: packing::pack(pieces, room), partly_read }
    }

    /// Lists the batch's sentences, numbered from one, under their documents' titles.
    pub(super) fn listing(&self, batch: &[usize], room: Room) -> String {
        let mut listing = String::new();
        let mut previous = None;
        for (&index, number) in batch.iter().zip(1..) {
            listing += &self.heading(index, previous.replace(index), room);
            listing += &format!("[{number}] {}\n", one_line(self.sentence(index).1));
        }
        listing
    }

    /// Returns the lines that name a sentence's document and table, where those differ from the previous sentence's.
    fn heading(&self, index: usize, previous: Option<usize>, room: Room) -> String {
        let (document, header) = self.place(index);
        let previous = previous.map(|previous| self.place(previous));
        let mut lines = String::new();
        if previous.is_none_or(|(other, _)| other != document) {
            lines += &format!("# {}\n", SourceName::of(&self.documents[document]).shown(room));
        }
        if let Some(header) = header.filter(|_| previous != Some((document, header))) {
            lines += &format!("{}\n", table_header(room.divided_by(4).clip(header)));
        }
        lines
    }
}
