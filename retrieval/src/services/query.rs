//! A Searcher's question, in the forms that services take.

use crate::{SearchRequest, SourceError, words};

const MOST_KEYWORDS: usize = 16;

/// For services that want every word to match, which a whole question seldom does: if nothing has
/// all the keywords, any will do. `ask` gets them with `AND` or `OR` between, each after `prefix`.
pub(super) async fn all_then_any<T, F: Future<Output = Result<Vec<T>, SourceError>>>(
    query: &str,
    prefix: &str,
    ask: impl Fn(String) -> F,
) -> Result<Vec<T>, SourceError> {
    let keywords = words::keywords(query).into_iter().take(MOST_KEYWORDS);
    let terms: Vec<String> = keywords.map(|word| format!("{prefix}{word}")).collect();
    if terms.is_empty() {
        return Ok(Vec::new());
    }
    let found = ask(terms.join(" AND ")).await?;
    if found.is_empty() && terms.len() > 1 { ask(terms.join(" OR ")).await } else { Ok(found) }
}

/// Within Brave's and Tavily's limits.
pub(super) fn clipped(query: &str, words: usize, bytes: usize) -> String {
    let query = query.split_whitespace().take(words).collect::<Vec<_>>().join(" ");
    query[..query.floor_char_boundary(bytes)].to_owned()
}

/// With `site:` operators for the domains, as far as they fit. The results are filtered anyway.
pub(super) fn with_sites(request: &SearchRequest) -> String {
    let mut query = clipped(&request.query, 30, 250);
    let wanted: Vec<String> = request.filter.domains.iter().map(|domain| format!("site:{domain}")).collect();
    let unwanted = request.filter.excluded_domains.iter().map(|domain| format!("-site:{domain}"));
    for operator in [wanted.join(" OR ")].into_iter().chain(unwanted).filter(|operator| !operator.is_empty())
    {
        let longer = format!("{query} {operator}");
        if clipped(&longer, 50, 399) == longer {
            query = longer;
        }
    }
    query
}
