//! arXiv: abstracts from its Atom feed, and each paper's PDF.

use std::time::Duration;

use super::{Found, query};
use crate::web::{Api, Fault, Reply};
use crate::xml::{self, Element};
use crate::{Document, SearchRequest, filter};

/// It throttles without saying for how long, and short waits only prolong that.
const COOLDOWN: Duration = Duration::from_secs(30);

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    let ask = |terms: String| async move {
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
    query::all_then_any(&request.query, "all:", ask).await
}

fn read(reply: &Reply) -> Result<Vec<Document>, Fault> {
    if reply.status == 429 {
        return Err(Fault::Throttled(reply.complaint(), reply.retry_after().or(Some(COOLDOWN))));
    }
    let feed = xml::parse(&reply.text()).ok().filter(|root| root.name == "feed");
    let entries = feed.as_ref().map(|feed| feed.all("entry"));
    // An error comes as a feed of one result.
    if let Some(error) = entries.iter().flatten().find(|entry| entry.line_at("id").contains("/api/errors")) {
        let cause = format!("rejected the query: {}", error.line_at("summary"));
        return Err(if reply.status >= 500 { Fault::Transient(cause) } else { Fault::Failed(cause) });
    }
    reply.check()?;
    let document = |entry: &Element| Document {
        is_excerpt: true,
        published: filter::published(&entry.line_at("published")),
        ..Document::new(
            entry.line_at("id").replace("http://arxiv.org/", "https://arxiv.org/"),
            entry.line_at("title"),
            entry.line_at("summary"),
        )
    };
    Ok(entries
        .ok_or_else(|| reply.unexpected())?
        .into_iter()
        .map(document)
        .filter(|it| !it.url.is_empty())
        .collect())
}

/// The PDF's text, under the abstract's link, so that a paper is one source.
pub(super) async fn paper(api: Api<'_>, url: &str) -> Found {
    let paper = api.web.fetch(&url.replacen("/abs/", "/pdf/", 1)).await?;
    Ok(vec![Document { url: url.into(), ..paper }])
}
