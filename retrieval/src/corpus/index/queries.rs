//! Queries on the index: search, title links, whole documents and the fingerprint.

use tantivy::collector::{DocSetCollector, TopDocs};
use tantivy::query::{BooleanQuery, BoostQuery, Occur, Query, TermQuery};
use tantivy::schema::{Field, IndexRecordOption, Value};
use tantivy::{DocAddress, Score, Searcher, TantivyDocument, Term};

use super::Index;
use crate::filter::Filter;
use crate::title_links::{self, LinkContext};
use crate::{Document, SearchRequest, address, words};

/// Title words are also indexed with the passage's words. This weight is added to that.
const TITLE_WEIGHT: f32 = 0.3;
/// The words around a mention choose among the documents that share the name.
const CONTEXT_WEIGHT: f32 = 0.2;

struct Passage {
    /// The passage's file, record number and part number.
    position: (String, u64, u64),
    document: Document,
}

fn term(field: Field, word: &str, weight: f32) -> Box<dyn Query> {
    let query = TermQuery::new(Term::from_field_text(field, word), IndexRecordOption::WithFreqs);
    Box::new(BoostQuery::new(Box::new(query), weight))
}

impl Index {
    /// Ranks passages by BM25, and drops duplicates.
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
        let both = |word: String| {
            [term(self.fields.words, &word, weight), term(self.fields.title, &word, weight * TITLE_WEIGHT)]
        };
        words::query_terms(text).into_iter().flat_map(both).collect()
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
                    if found.iter().all(|(_, other)| *other != document) {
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
                ..Document::new(text(fields.url), text(fields.title), text(fields.text))
            },
        })
    }
}
