//! arXiv: abstracts from its Atom feed, and each paper's PDF.

use std::time::Duration;

use roxmltree::Node;

use super::{Query, SearchResult};
use crate::web::{Api, AttemptError, Reply};
use crate::xml::{self, find_all, text_at};
use crate::{Document, SearchRequest, dates};

/// arXiv throttles without saying for how long, and short waits only prolong it.
const COOLDOWN: Duration = Duration::from_secs(30);

pub(super) async fn search(api: Api<'_>, query: &Query, request: &SearchRequest) -> SearchResult {
    let send = |terms: String| async move {
        let terms = match request.filter.dates("%Y%m%d") {
            Some((since, until)) => format!("({terms}) AND submittedDate:[{since}0000 TO {until}2359]"),
            None => terms,
        };
        let parameters = [
            ("search_query", terms),
            ("max_results", request.limit.min(2000).to_string()),
            ("sortBy", "relevance".into()),
        ];
        api.call(|client| client.get(api.url("/api/query")).query(&parameters), read).await
    };
    query.all_then_any("all:", send).await
}

fn read(reply: &Reply) -> Result<Vec<Document>, AttemptError> {
    if reply.status == 429 {
        return Err(reply.throttled(Some(COOLDOWN)));
    }
    let body = reply.text();
    let tree = xml::parse(&body).ok().filter(|tree| tree.root_element().has_tag_name("feed"));
    let entries = tree.as_ref().map(|tree| find_all(tree.root_element(), "entry"));
    // An error comes as a feed of one result.
    if let Some(&error) = entries.iter().flatten().find(|it| text_at(**it, "id").contains("/api/errors")) {
        let cause = format!("rejected the query: {}", text_at(error, "summary"));
        return Err(if reply.status >= 500 {
            AttemptError::Transient(cause)
        } else {
            AttemptError::Permanent(cause)
        });
    }
    reply.check()?;
    let document = |entry: Node| {
        let url = text_at(entry, "id").replace("http://arxiv.org/", "https://arxiv.org/");
        let paper = Document::new(url, text_at(entry, "title"), text_at(entry, "summary"));
        Document { is_excerpt: true, published: dates::parse(&text_at(entry, "published")), ..paper }
    };
    let entries = entries.ok_or_else(|| reply.unexpected())?;
    Ok(entries.into_iter().map(document).filter(|paper| !paper.url.is_empty()).collect())
}

/// Returns the PDF's text under the abstract's link, so that a paper is one source.
pub(super) async fn paper(api: Api<'_>, url: &str) -> SearchResult {
    let paper = api.web.fetch(&url.replacen("/abs/", "/pdf/", 1)).await?;
    // A date in the PDF is a journal's, and may differ from the one that the search gave.
    Ok(vec![Document { url: url.into(), published: None, ..paper }])
}
