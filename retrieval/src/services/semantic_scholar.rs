//! Semantic Scholar: abstracts, passages from full texts, and open copies of papers.

use std::collections::BTreeSet;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{SearchResult, id, list, text};
use crate::web::{Api, Reply};
use crate::{Document, SearchRequest, SourceError, dates};

/// Both searches can build this link, so a paper is one source whichever of them found it.
const LINK: &str = "https://api.semanticscholar.org/CorpusID:";
const FIELDS: &str = "title,abstract,url,year,publicationDate,externalIds,openAccessPdf";
/// The most papers that one request may look up.
const MAX_BATCH: usize = 500;

async fn get(
    api: Api<'_>,
    path: &str,
    parameters: &[(&str, String)],
    expected_fields: &[&str],
) -> Result<Value, SourceError> {
    let get = |client: &reqwest::Client| with_key(api, client.get(api.url(path)).query(parameters));
    api.call(get, |reply: &Reply| reply.json(expected_fields)).await
}

fn with_key(api: Api<'_>, request: RequestBuilder) -> RequestBuilder {
    if let Some(key) = api.key() { request.header("x-api-key", key) } else { request }
}

fn date_range(request: &SearchRequest) -> Option<(&'static str, String)> {
    request.filter.dates("%F").map(|(since, until)| ("publicationDateOrYear", format!("{since}:{until}")))
}

fn published(paper: &Value) -> Option<String> {
    dates::parse(text(&paper["publicationDate"])).or_else(|| dates::parse(&id(&paper["year"])?))
}

pub(super) async fn papers(api: Api<'_>, request: &SearchRequest) -> SearchResult {
    // A hyphenated word matches nothing. Many papers come without an abstract, so more are asked for.
    let mut parameters = vec![
        ("query", request.query.replace('-', " ")),
        ("limit", request.limit.saturating_mul(2).min(100).to_string()),
        ("fields", FIELDS.into()),
    ];
    parameters.extend(date_range(request));
    let found = get(api, "/paper/search", &parameters, &["data", "total"]).await?;
    let document = |paper: &Value| {
        let link = id(&paper["externalIds"]["CorpusId"]).map(|id| format!("{LINK}{id}"));
        let has_copy = link.is_some() && !text(&paper["openAccessPdf"]["url"]).is_empty();
        let summary = Some(text(&paper["abstract"])).filter(|summary| !summary.is_empty());
        let summary = summary.or(has_copy.then(|| text(&paper["title"])))?;
        Some(Document {
            is_excerpt: has_copy,
            published: published(paper),
            ..Document::new(link.or(paper["url"].as_str().map(Into::into))?, text(&paper["title"]), summary)
        })
    };
    Ok(list(&found["data"]).filter_map(document).collect())
}

pub(super) async fn snippets(api: Api<'_>, request: &SearchRequest) -> SearchResult {
    let limit = request.limit.min(MAX_BATCH);
    let mut parameters = vec![("query", request.query.clone()), ("limit", limit.to_string())];
    parameters.extend(date_range(request));
    let found = get(api, "/snippet/search", &parameters, &["data"]).await?;
    let (ids, snippets): (Vec<String>, Vec<&Value>) =
        list(&found["data"]).filter_map(|found| Some((id(&found["paper"]["corpusId"])?, found))).unzip();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let papers = dated_papers(api, &ids).await?;
    let document = |(at, found): (usize, &Value)| {
        let link = format!("{LINK}{}", ids[at]);
        let passage = Document::new(link, text(&found["paper"]["title"]), text(&found["snippet"]["text"]));
        let paper = papers.iter().find(|paper| id(&paper["corpusId"]).as_ref() == Some(&ids[at]));
        Document { is_excerpt: true, published: paper.and_then(published), ..passage }
    };
    Ok(snippets.into_iter().enumerate().map(document).collect())
}

/// Looks up the papers' dates, which snippets lack. An unknown paper is null.
async fn dated_papers(api: Api<'_>, ids: &[String]) -> Result<Vec<Value>, SourceError> {
    let body = json!({"ids": BTreeSet::from_iter(ids.iter().map(|id| format!("CorpusId:{id}")))});
    let post = |client: &reqwest::Client| {
        let post = client.post(api.url("/paper/batch")).query(&[("fields", "corpusId,year,publicationDate")]);
        with_key(api, post.json(&body))
    };
    let read = |reply: &Reply| {
        // This is the answer when it knows none of the papers.
        if reply.status == 400 && reply.text().contains("No valid paper ids") {
            return Ok(Vec::new());
        }
        reply.check()?;
        serde_json::from_slice(&reply.body).map_err(|_| reply.unexpected())
    };
    api.call(post, read).await
}

/// Returns the text of the open-access copy, under the paper's link.
pub(super) async fn paper(api: Api<'_>, url: &str) -> SearchResult {
    let no_open_copy = || SourceError::new(format!("{url} has no open copy"));
    let id: u64 = url.strip_prefix(LINK).and_then(|id| id.parse().ok()).ok_or_else(no_open_copy)?;
    let paper =
        get(api, &format!("/paper/CorpusId:{id}"), &[("fields", FIELDS.into())], &["paperId"]).await?;
    let copy = Some(text(&paper["openAccessPdf"]["url"]))
        .filter(|copy| !copy.is_empty())
        .ok_or_else(no_open_copy)?;
    let copy = api.web.fetch(copy).await?;
    let title = text(&paper["title"]).into();
    Ok(vec![Document { url: url.into(), title, published: published(&paper), ..copy }])
}
