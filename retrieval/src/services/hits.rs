//! A web engine's results. Its snippets are cut and spliced, so the pages themselves are quoted.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::text;
use crate::documents::title_text;
use crate::relevance::Ranker;
use crate::web::Web;
use crate::{Document, SearchRequest, SourceError, address, filter, sentences};

const SNIPPET: &str = "this is a search service's snippet, and the page may word it differently";

pub(super) fn hit(url: &Value, title: &Value, snippet: String, date: &Value) -> Option<Document> {
    let url = Some(text(url)).filter(|url| url.starts_with("http://") || url.starts_with("https://"))?;
    let title = Some(title_text(text(title))).filter(|title| !title.is_empty());
    let document = Document::new(url, title.as_deref().unwrap_or(url), snippet);
    Some(Document { is_excerpt: true, published: filter::published(text(date)), ..document })
}

/// The best passages of each page, or its snippet if the page cannot be had.
pub(super) async fn open(web: &Web, mut hits: Vec<Document>, request: &SearchRequest) -> Vec<Document> {
    let mut seen = HashSet::new();
    hits.retain(|hit| request.filter.admits_if_undated(hit) && seen.insert(address::identity(&hit.url)));
    hits.truncate(request.limit);
    let open = async |hit: Document| {
        if !web.policy.opens_results {
            return Document { caveat: Some(SNIPPET.into()), ..hit };
        }
        passages_of(web, &hit, &request.query).await.unwrap_or_else(|error| Document {
            is_excerpt: false,
            caveat: Some(format!("{SNIPPET}: {error}")),
            ..hit
        })
    };
    let (mut found, mut seen) = (join_all(hits.into_iter().map(open)).await, HashSet::new());
    // Redirects may have led two results to one page.
    found.retain(|page| seen.insert(address::identity(&page.url)));
    found
}

async fn passages_of(web: &Web, hit: &Document, query: &str) -> Result<Document, SourceError> {
    // One slow site, with its retries, would hold up the other results.
    let late = |_| SourceError::new(format!("{} took too long", hit.url));
    let page = tokio::time::timeout(web.policy.timeout * 2, web.fetch(&hit.url)).await.map_err(late)??;
    let page = Document { published: hit.published.clone().or(page.published), ..page };
    let (query, snippet) = (query.to_owned(), hit.text.clone());
    let part = tokio::task::spawn_blocking(move || best_part(&page, &query, &snippet)).await;
    let unrelated = || SourceError::new(format!("{} does not show what was found in it", hit.url));
    part.map_err(SourceError::new)?.ok_or_else(unrelated)
}

/// The passage that best fits the query, with the snippet to break ties, and the better of its
/// neighbours if that adds to it. `None` for a page with nothing of either, such as a consent form.
fn best_part(page: &Document, query: &str, snippet: &str) -> Option<Document> {
    let passages = sentences::passages(&page.text);
    let ranker = Ranker::new(&passages);
    let (by_query, by_snippet) = (ranker.scores(query), ranker.scores(snippet));
    let rank = |&at: &usize| (4 * by_query[at] + by_snippet[at], std::cmp::Reverse(at));
    let best = (0..passages.len()).max_by_key(rank).filter(|best| rank(best).0 > 0 || snippet.is_empty())?;
    let neighbours = [best.checked_sub(1), Some(best + 1).filter(|&next| next < passages.len())];
    let is_telling = |&at: &usize| by_query[at] * 2 > by_query[best];
    let other = neighbours.into_iter().flatten().filter(is_telling).max_by_key(rank).unwrap_or(best);
    let start_of = |at: usize| passages[..at].iter().map(|passage| passage.len()).sum();
    Some(page.excerpt(start_of(best.min(other))..start_of(best.max(other) + 1)))
}
