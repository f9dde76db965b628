//! Rewrites a Searcher's question in the forms that services accept.

use crate::{SearchRequest, SourceError, words};

const MAX_KEYWORDS: usize = 16;

/// Searches for all the keywords, and then for any of them if that finds nothing, since a whole question seldom matches
/// in full. `send` gets the keywords joined by `AND` or `OR`, each after `prefix`.
pub(super) async fn all_then_any<T, F: Future<Output = Result<Vec<T>, SourceError>>>(
    query: &str,
    prefix: &str,
    send: impl Fn(String) -> F,
) -> Result<Vec<T>, SourceError> {
    let keywords = words::keywords(query).into_iter().take(MAX_KEYWORDS);
    let terms: Vec<String> = keywords.map(|word| format!("{prefix}{word}")).collect();
    if terms.is_empty() {
        return Ok(Vec::new());
    }
    let found = send(terms.join(" AND ")).await?;
    if found.is_empty() && terms.len() > 1 { send(terms.join(" OR ")).await } else { Ok(found) }
}

/// Truncates the query, since Brave and Tavily limit its length.
pub(super) fn truncated(query: &str, words: usize, bytes: usize) -> String {
    let query = query.split_whitespace().take(words).collect::<Vec<_>>().join(" ");
    query[..query.floor_char_boundary(bytes)].to_owned()
}

/// Adds `site:` operators for the domains, as far as they fit. The results are filtered afterwards anyway.
pub(super) fn with_sites(request: &SearchRequest) -> String {
    let mut query = truncated(&request.query, 30, 250);
    let wanted: Vec<String> = request.filter.domains.iter().map(|domain| format!("site:{domain}")).collect();
    let unwanted = request.filter.excluded_domains.iter().map(|domain| format!("-site:{domain}"));
    let operators = [wanted.join(" OR ")].into_iter().chain(unwanted);
    for operator in operators.filter(|operator| !operator.is_empty()) {
        let longer = format!("{query} {operator}");
        if truncated(&longer, 50, 399) == longer {
            query = longer;
        }
    }
    query
}
