//! A web engine's results. Its snippets are cut and spliced, so quotes come from the pages themselves.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::{list, text};
use crate::documents::title_text;
use crate::relevance::Ranker;
use crate::web::Web;
use crate::{Document, SearchRequest, SourceError, address, dates};

const SNIPPET_CAVEAT: &str = "this is a search service's snippet, and the page may word it differently";

/// The `keys` name each result's URL, title, snippet and date. `to_text` turns a snippet into plain text.
pub(super) fn parse(results: &Value, keys: [&str; 4], to_text: fn(&str) -> String) -> Vec<Document> {
    let hit = |result: &Value| {
        let [url, title, snippet, date] = keys.map(|key| text(&result[key]));
        let title = title_text(title);
        let document = Document::new(url, if title.is_empty() { url } else { &title }, to_text(snippet));
        let published = dates::parse(date).or_else(|| dates::from_age(date, chrono::Utc::now()));
        Document { is_excerpt: true, published, ..document }
    };
    let is_web_page = |hit: &Document| hit.url.starts_with("http://") || hit.url.starts_with("https://");
    list(results).map(hit).filter(is_web_page).collect()
}

/// Replaces each snippet with the best passages of its page, if the page can be fetched.
pub(super) async fn open(web: &Web, mut hits: Vec<Document>, request: &SearchRequest) -> Vec<Document> {
    let mut seen = HashSet::new();
    hits.retain(|hit| request.filter.may_admit(hit) && seen.insert(address::identity(&hit.url)));
    hits.truncate(request.limit);
    let open = async |hit: Document| {
        if !web.config.opens_results {
            return hit.with_caveat(SNIPPET_CAVEAT);
        }
        match fetch_excerpt(web, &hit, &request.query).await {
            Ok(page) => match &hit.caveat {
                Some(caveat) => page.with_caveat(caveat),
                None => page,
            },
            Err(error) => {
                Document { is_excerpt: false, ..hit }.with_caveat(&format!("{SNIPPET_CAVEAT}: {error}"))
            }
        }
    };
    let mut found = join_all(hits.into_iter().map(open)).await;
    let mut seen = HashSet::new();
    // Redirects may have led two results to one page.
    found.retain(|page| seen.insert(address::identity(&page.url)));
    found
}

async fn fetch_excerpt(web: &Web, hit: &Document, query: &str) -> Result<Document, SourceError> {
    // One slow site, with its retries, would hold up the other results.
    let timed_out = |_| SourceError::new(format!("{} took too long", hit.url));
    let page =
        tokio::time::timeout(web.config.timeout * 2, web.fetch(&hit.url)).await.map_err(timed_out)??;
    let page = Document { published: dates::refined(hit.published.clone(), page.published), ..page };
    let query = query.to_owned();
    let snippet = hit.text.clone();
    let part = tokio::task::spawn_blocking(move || best_excerpt(&page, &query, &snippet)).await;
    let unrelated = || SourceError::new(format!("{} does not show what was found in it", hit.url));
    part.map_err(SourceError::new)?.ok_or_else(unrelated)
}

/// Picks the passage that best fits the query, with the snippet to break ties, and adds the better of its neighbours if
/// that is relevant too. Returns `None` for a page that matches neither, such as a consent form.
fn best_excerpt(page: &Document, query: &str, snippet: &str) -> Option<Document> {
    let passages = page.passage_ranges();
    let ranker = Ranker::new(passages.iter().map(|range| page.searched_text(range.clone())));
    let by_query = ranker.scores(query);
    let by_snippet = ranker.scores(snippet);
    let rank = |&at: &usize| (4 * by_query[at] + by_snippet[at], std::cmp::Reverse(at));
    let best = (0..passages.len()).max_by_key(rank).filter(|best| rank(best).0 > 0 || snippet.is_empty())?;
    let neighbours = [best.checked_sub(1), Some(best + 1).filter(|&next| next < passages.len())];
    let is_relevant = |&at: &usize| by_query[at] * 2 > by_query[best];
    let other = neighbours.into_iter().flatten().filter(is_relevant).max_by_key(rank).unwrap_or(best);
    Some(page.excerpt(passages[best.min(other)].start..passages[best.max(other)].end))
}
