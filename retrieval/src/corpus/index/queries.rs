//! Queries on the index: search, title links, whole documents and the fingerprint.

use std::collections::BTreeSet;

use tantivy::collector::{DocSetCollector, TopDocs};
use tantivy::query::{
    BooleanQuery, BoostQuery, ConstScoreQuery, DisjunctionMaxQuery, Occur, Query, TermQuery,
};
use tantivy::schema::{Field, IndexRecordOption, Value};
use tantivy::{DocAddress, Score, Searcher, TantivyDocument, Term};

use super::Index;
use crate::copies::{Sketch, Wording};
use crate::filter::Filter;
use crate::title_links::{self, LinkContext};
use crate::words::LANGUAGES;
use crate::{Document, SearchRequest, address, words};

/// Title words are also indexed with the passage's words. This weight is added to that.
const TITLE_WEIGHT: f32 = 0.3;
/// The words around a mention choose among the documents that share the name.
const CONTEXT_WEIGHT: f32 = 0.2;

/// A word that matches only by the stem of another language than English counts this much of a full match.
const STEM_WEIGHT: f32 = 0.9;
const SHORT_BYTES: usize = 200;
/// A passage is tested for being a copy if it shares this much of its wording with a better result.
const OVERLAPPING_SHARE: f32 = 0.2;

/// How many passages on each side of a result are compared with a possible copy.
const NEIGHBOURS: u32 = 2;

/// A result, in the form in which later ones are compared with it.
struct Compared {
    address: DocAddress,
    url: String,
    wording: Wording,
    /// This is read when it is first needed.
    surroundings: Option<Wording>,
}

struct Passage {
    /// The passage's file, record number and part number.
    position: (String, u64, u64),
    document: Document,
}

fn term(field: Field, word: &str, weight: f32) -> Box<dyn Query> {
    let query = TermQuery::new(Term::from_field_text(field, word), IndexRecordOption::WithFreqs);
    Box::new(BoostQuery::new(Box::new(query), weight))
}

/// A code of three or more numbers, such as a version, must outweigh those numbers in another order.
fn code_weight(code: &str) -> f32 {
    let numbers = code.split(['.', '-']).count();
    if numbers > 2 { numbers as f32 } else { 1.0 }
}

/// Returns the text with its title and its date.
fn with_heading(document: &Document) -> String {
    format!("{}\n{}\n{}", document.title, document.published.as_deref().unwrap_or_default(), document.text)
}

impl Index {
    /// Ranks passages by BM25, and drops those that are copies of better ones.
    pub fn search(&self, request: &SearchRequest) -> tantivy::Result<Vec<Document>> {
        let query = BooleanQuery::union(self.clauses(&request.query, 1.0));
        let found = self.best(&query, request.limit, &request.filter)?;
        Ok(found.into_iter().map(|(_, document)| document).collect())
    }

    /// Returns the best passage for each title that the query or a quote mentions, best first.
    pub fn follow(&self, request: &SearchRequest, context: &LinkContext) -> tantivy::Result<Vec<Document>> {
        let searcher = self.reader.searcher();
        let is_name = |name: &String| {
            searcher.doc_freq(&Term::from_field_text(self.fields.name, name)).map(|count| count > 0)
        };
        let mut followed: Vec<String> =
            context.followed.iter().flat_map(|title| title_links::names_of(title)).collect();
        let quotes = context.quotes.iter().map(|(title, text)| (&**title, &**text));
        let mut found = Vec::new();
        for (title, text) in [("", &*request.query)].into_iter().chain(quotes) {
            let own = title_links::names_of(title);
            for name in title_links::mentions_in(text, is_name)? {
                if own.contains(&name) || followed.contains(&name) {
                    continue;
                }
                let clauses = self.clauses(&request.query, 1.0).into_iter();
                let clauses = clauses.chain(self.clauses(text, CONTEXT_WEIGHT)).map(|it| (Occur::Should, it));
                let titled = (Occur::Must, term(self.fields.name, &name, 0.0));
                let query = BooleanQuery::new(clauses.chain([titled]).collect());
                let best = self.best(&query, 1, &request.filter)?.pop();
                followed.extend(best.iter().flat_map(|(_, document)| title_links::names_of(&document.title)));
                found.extend(best);
            }
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(found.into_iter().take(request.limit).map(|(_, document)| document).collect())
    }

    fn clauses(&self, text: &str, weight: f32) -> Vec<Box<dyn Query>> {
        let fields = self.fields;
        let searcher = self.reader.searcher();
        let count = |field, word: &str| searcher.doc_freq(&Term::from_field_text(field, word)).unwrap_or(0);
        // BM25 would give next to nothing for a field that most passages leave empty, so such terms score their IDF alone.
        let by_rarity = |field, word: &str, passages: u64, weight: f32| -> Box<dyn Query> {
            let idf = ((searcher.num_docs() + 1) as f32 / (passages as f32 + 0.5)).ln().max(0.01);
            Box::new(ConstScoreQuery::new(term(field, word, 1.0), idf * weight))
        };
        let languages =
            Vec::from_iter(LANGUAGES.into_iter().filter(|language| count(fields.stems, language.code()) > 0));
        let mut clauses = Vec::new();
        for word in words::query_words(text) {
            let mut forms = vec![term(fields.words, &word.term, weight)];
            for stem in languages.iter().map(|language| language.term(&text[word.range.clone()])) {
                // A stem may be rare merely because its language is, so it weighs no more than the word itself.
                let passages = count(fields.stems, &stem);
                if passages > 0 {
                    let passages = passages.max(count(fields.words, &word.term));
                    forms.push(by_rarity(fields.stems, &stem, passages, weight * STEM_WEIGHT));
                }
            }
            clauses.push(if forms.len() == 1 {
                forms.remove(0)
            } else {
                Box::new(DisjunctionMaxQuery::new(forms))
            });
            clauses.push(term(fields.title, &word.term, weight * TITLE_WEIGHT));
        }
        let codes = BTreeSet::from_iter(words::codes(text));
        clauses.extend(codes.iter().map(|code| {
            by_rarity(fields.codes, code, count(fields.codes, code), weight * code_weight(code))
        }));
        clauses
    }

    /// Whether a result from another source already says all that this passage does. If not, it is added to `results`.
    fn is_copy(
        &self,
        searcher: &Searcher,
        address: DocAddress,
        passage: &Document,
        results: &mut Vec<Compared>,
    ) -> tantivy::Result<bool> {
        // A short text is not understood without its title and its date.
        let text =
            if passage.text.len() < SHORT_BYTES { with_heading(passage) } else { passage.text.clone() };
        let wording = Wording::of(&text);
        for other in results.iter_mut().filter(|other| other.url != passage.url) {
            if wording.share_in(&other.wording) < OVERLAPPING_SHARE {
                continue;
            }
            if other.surroundings.is_none() {
                other.surroundings =
                    Some(Wording::of(&self.surroundings(searcher, other.address, &other.url)?));
            }
            if other.surroundings.as_ref().is_some_and(|surroundings| wording.is_repeated_by(surroundings)) {
                return Ok(true);
            }
        }
        results.push(Compared { address, url: passage.url.clone(), wording, surroundings: None });
        Ok(false)
    }

    /// Returns a passage's text with that of its neighbours, since copies are seldom cut into the same passages. A
    /// document's passages are written one after the other, and so have consecutive ids.
    fn surroundings(&self, searcher: &Searcher, address: DocAddress, url: &str) -> tantivy::Result<String> {
        let segment = searcher.segment_reader(address.segment_ord);
        let ids =
            address.doc_id.saturating_sub(NEIGHBOURS)..segment.max_doc().min(address.doc_id + NEIGHBOURS + 1);
        let mut text = String::new();
        for doc_id in ids.filter(|&id| !segment.is_deleted(id)) {
            let neighbour = self.passage(searcher, DocAddress { doc_id, ..address })?.document;
            if neighbour.url == url {
                text += &if text.is_empty() { with_heading(&neighbour) } else { neighbour.text };
            }
        }
        Ok(text)
    }

    fn best(
        &self,
        query: &dyn Query,
        limit: usize,
        filter: &Filter,
    ) -> tantivy::Result<Vec<(Score, Document)>> {
        let searcher = self.reader.searcher();
        let mut depth = limit.saturating_mul(2).min(searcher.num_docs() as usize).max(1);
        let mut found: Vec<(Score, Document)> = Vec::new();
        let mut compared = Vec::new();
        let mut seen = 0;
        // Duplicates and the filter may use up the best candidates, so each pass fetches more.
        loop {
            let candidates = searcher.search(query, &TopDocs::with_limit(depth).order_by_score())?;
            for &(score, address) in candidates.iter().skip(seen) {
                if found.len() == limit {
                    break;
                }
                let passage = self.passage(&searcher, address)?.document;
                if filter.admits(&passage) {
                    let is_excerpt = searcher.doc_freq(&self.identity(&passage.url))? > 1;
                    let document = Document { is_excerpt, ..passage.excerpt(0..passage.text.len()) };
                    if found.iter().all(|(_, other)| *other != document)
                        && !self.is_copy(&searcher, address, &document, &mut compared)?
                    {
                        found.push((score, document));
                    }
                }
            }
            if found.len() == limit || candidates.len() < depth {
                return Ok(found);
            }
            seen = depth;
            depth *= 8;
        }
    }

    /// Joins every passage that has this URL. Records that share a URL are one source.
    pub fn document(&self, url: &str) -> tantivy::Result<Option<Document>> {
        let searcher = self.reader.searcher();
        let query = TermQuery::new(self.identity(url), IndexRecordOption::Basic);
        let mut passages = Vec::new();
        for address in searcher.search(&query, &DocSetCollector)? {
            passages.push(self.passage(&searcher, address)?);
        }
        passages.sort_by(|a, b| a.position.cmp(&b.position));
        let whole = passages.into_iter().reduce(|mut whole, Passage { position: (.., part), document }| {
            whole.document.append(if part == 0 { "\n\n" } else { "" }, &document);
            whole
        });
        Ok(whole.map(|whole| whole.document))
    }

    /// Sums the hashes of all passages, so that their order does not matter.
    pub fn fingerprint(&self, url_of: impl Fn(&str) -> String) -> tantivy::Result<String> {
        let searcher = self.reader.searcher();
        let mut cached = self.fingerprint.lock()?;
        let segments = format!("{:?}", searcher.generation().segments());
        if cached.0 != segments {
            let mut sum = 0u64;
            for (segment, number) in searcher.segment_readers().iter().zip(0..) {
                for id in segment.doc_ids_alive() {
                    let Passage { position: (.., part), document } =
                        self.passage(&searcher, DocAddress::new(number, id))?;
                    let Document { url, title, text, page, published, tables, .. } = document;
                    let head =
                        serde_json::json!([url_of(&url), title, part, page, published, tables]).to_string();
                    let hash =
                        blake3::Hasher::new().update(head.as_bytes()).update(text.as_bytes()).finalize();
                    sum = sum.wrapping_add(u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]));
                }
            }
            *cached = (segments, format!("{} passages with the digest {sum:016x}", searcher.num_docs()));
        }
        Ok(cached.1.clone())
    }

    fn identity(&self, url: &str) -> Term {
        Term::from_field_text(self.fields.identity, &address::identity(url))
    }

    fn passage(&self, searcher: &Searcher, address: DocAddress) -> tantivy::Result<Passage> {
        let stored: TantivyDocument = searcher.doc(address)?;
        let text = |field| stored.get_first(field).and_then(|value| value.as_str()).unwrap_or_default();
        let number = |field| stored.get_first(field).and_then(|value| value.as_u64()).unwrap_or_default();
        let fields = self.fields;
        Ok(Passage {
            position: (text(fields.file).to_owned(), number(fields.record), number(fields.part)),
            document: Document {
                page: u32::try_from(number(fields.page)).ok().filter(|&page| page > 0),
                published: Some(text(fields.published).to_owned()).filter(|date| !date.is_empty()),
                tables: serde_json::from_str(text(fields.tables)).unwrap_or_default(),
                locations: serde_json::from_str(text(fields.locations)).unwrap_or_default(),
                sketch: Sketch(text(fields.sketch).to_owned()),
                ..Document::new(text(fields.url), text(fields.title), text(fields.text))
            },
        })
    }
}
