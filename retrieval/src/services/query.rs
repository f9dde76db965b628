//! Rewrites a Searcher's question in the forms that services accept, and within their limits.

use std::collections::HashSet;

use super::Kind;
use super::shorten::{self, QueryLimit};
use crate::filter::Filter;
use crate::{SearchRequest, SourceError, words};

const BRAVE: QueryLimit = QueryLimit { words: 50, characters: 399, separator: 1 };
/// Google ignores the words after these. It is among SearXNG's engines, and so is Brave.
const GOOGLE: QueryLimit = QueryLimit { words: 32, ..BRAVE };
const TAVILY: QueryLimit = QueryLimit { words: usize::MAX, ..BRAVE };
const WIKIPEDIA: QueryLimit = QueryLimit { words: usize::MAX, characters: 300, separator: " AND ".len() };
/// arXiv and PubMed get the query in a URL, whose length servers limit.
const PAPERS: QueryLimit = QueryLimit { words: usize::MAX, characters: 1000, separator: " AND all:".len() };
/// A long query leaves up to this much of a limit to `site:` operators.
const SITES: QueryLimit = QueryLimit { words: 12, characters: 149, separator: 1 };

/// What a service is asked.
pub(super) struct Query {
    words: Vec<String>,
    /// The `site:` operators.
    sites: Vec<String>,
    is_shortened: bool,
}

impl Query {
    pub fn new(kind: Kind, request: &SearchRequest) -> Self {
        match kind {
            Kind::Wikipedia => Self::keywords(&request.query, WIKIPEDIA),
            Kind::Arxiv | Kind::Pubmed => Self::keywords(&request.query, PAPERS),
            Kind::Brave => Self::with_sites(request, BRAVE),
            Kind::Serper | Kind::Searxng => Self::with_sites(request, GOOGLE),
            Kind::Tavily => Self::phrase(&request.query, TAVILY),
            Kind::SemanticScholar | Kind::SemanticScholarSnippets | Kind::SearchR1 | Kind::Mcp => {
                Self { words: vec![request.query.clone()], sites: Vec::new(), is_shortened: false }
            }
        }
    }

    fn keywords(query: &str, limit: QueryLimit) -> Self {
        let mut words = words::keywords_as_written(query);
        let mut seen = HashSet::new();
        words.retain(|word| seen.insert(word.to_lowercase()));
        let is_shortened = !limit.admits(&words);
        if is_shortened {
            words = shorten::most_telling(query, words::keywords_as_written, limit);
        }
        Self { words: words.into_iter().map(str::to_lowercase).collect(), sites: Vec::new(), is_shortened }
    }

    fn phrase(query: &str, limit: QueryLimit) -> Self {
        let mut words = Vec::from_iter(query.split_whitespace());
        let is_shortened = !limit.admits(&words);
        if is_shortened {
            words = shorten::most_telling(query, shorten::pieces, limit);
        }
        Self { words: words.into_iter().map(str::to_owned).collect(), sites: Vec::new(), is_shortened }
    }

    /// Adds `site:` operators for the domains, as far as they fit. The results are filtered afterwards anyway.
    fn with_sites(request: &SearchRequest, limit: QueryLimit) -> Self {
        let reserved = site_operators(&request.filter, &[], SITES);
        let rest = QueryLimit {
            words: limit.words - reserved.len(),
            characters: limit.characters - reserved.iter().map(|word| word.len() + 1).sum::<usize>(),
            ..limit
        };
        let query = Self::phrase(&request.query, rest);
        Self { sites: site_operators(&request.filter, &query.words, limit), ..query }
    }

    pub fn text(&self) -> String {
        [&self.words[..], &self.sites[..]].concat().join(" ")
    }

    /// Says what the service got, if that is not the whole query.
    pub fn warning(&self, service: &str) -> Option<String> {
        let sent = self.words.join(" ");
        self.is_shortened
            .then(|| format!("a query was too long for {service}, and was shortened to \"{sent}\""))
    }

    /// Searches for all the keywords, and then for any of them if that finds nothing, since a whole question seldom
    /// matches in full. `send` gets the keywords joined by `AND` or `OR`, each after `prefix`.
    pub async fn all_then_any<T, F: Future<Output = Result<Vec<T>, SourceError>>>(
        &self,
        prefix: &str,
        send: impl Fn(String) -> F,
    ) -> Result<Vec<T>, SourceError> {
        let terms = Vec::from_iter(self.words.iter().map(|word| format!("{prefix}{word}")));
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let found = send(terms.join(" AND ")).await?;
        if found.is_empty() && terms.len() > 1 { send(terms.join(" OR ")).await } else { Ok(found) }
    }
}

/// Returns the words of the operators that fit after the query. The wanted domains go in together or not at all.
fn site_operators(filter: &Filter, query: &[String], limit: QueryLimit) -> Vec<String> {
    let wanted = Vec::from_iter(filter.domains.iter().map(|domain| format!("site:{domain}"))).join(" OR ");
    let unwanted = filter.excluded_domains.iter().map(|domain| format!("-site:{domain}"));
    let mut operators = Vec::new();
    for operator in [wanted].into_iter().chain(unwanted) {
        let longer = query.iter().chain(&operators).map(String::as_str).chain(operator.split_whitespace());
        if limit.admits(&Vec::from_iter(longer)) {
            operators.extend(operator.split_whitespace().map(str::to_owned));
        }
    }
    operators
}
