//! Semantic Scholar: abstracts, passages from full texts, and open copies of papers.

use serde_json::Value;

use super::{SearchResult, id, list, text};
use crate::web::{Api, Reply};
use crate::{Document, SearchRequest, SourceError, filter};

/// Both searches can build this link, so a paper is one source whichever of them found it.
const LINK: &str = "https://api.semanticscholar.org/CorpusID:";
const FIELDS: &str = "title,abstract,url,year,publicationDate,externalIds,openAccessPdf";

async fn get(
    api: Api<'_>,
    path: &str,
    parameters: &[(&str, String)],
    expected_fields: &[&str],
) -> Result<Value, SourceError> {
    let get = |client: &reqwest::Client| {
        let get = client.get(api.url(path)).query(parameters);
        if let Some(key) = api.key() { get.header("x-api-key", key) } else { get }
    };
    api.call(get, |reply: &Reply| reply.json(expected_fields)).await
}

pub(super) async fn papers(api: Api<'_>, request: &SearchRequest) -> SearchResult {
    // A hyphenated word matches nothing. Many papers come without an abstract, so more are asked for.
    let mut parameters = vec![
        ("query", request.query.replace('-', " ")),
        ("limit", request.limit.saturating_mul(2).min(100).to_string()),
        ("fields", FIELDS.into()),
    ];
    if let Some((since, until)) = request.filter.dates("%F") {
        parameters.push(("publicationDateOrYear", format!("{since}:{until}")));
    }
    let found = get(api, "/paper/search", &parameters, &["data", "total"]).await?;
    let document = |paper: &Value| {
        let link = id(&paper["externalIds"]["CorpusId"]).map(|id| format!("{LINK}{id}"));
        let has_copy = link.is_some() && !text(&paper["openAccessPdf"]["url"]).is_empty();
        let summary = Some(text(&paper["abstract"])).filter(|summary| !summary.is_empty());
        let summary = summary.or(has_copy.then(|| text(&paper["title"])))?;
        Some(Document {
            is_excerpt: has_copy,
            published: filter::published(text(&paper["publicationDate"])).or_else(|| id(&paper["year"])),
            ..Document::new(link.or(paper["url"].as_str().map(Into::into))?, text(&paper["title"]), summary)
        })
    };
    Ok(list(&found["data"]).filter_map(document).collect())
}

pub(super) async fn snippets(api: Api<'_>, request: &SearchRequest) -> SearchResult {
    let mut parameters =
        vec![("query", request.query.clone()), ("limit", request.limit.min(1000).to_string())];
    parameters.extend(request.filter.dates("%Y").map(|(since, until)| ("year", format!("{since}-{until}"))));
    let found = get(api, "/snippet/search", &parameters, &["data"]).await?;
    let document = |found: &Value| {
        let link = format!("{LINK}{}", id(&found["paper"]["corpusId"])?);
        let passage = Document::new(link, text(&found["paper"]["title"]), text(&found["snippet"]["text"]));
        Some(Document { is_excerpt: true, ..passage })
    };
    Ok(list(&found["data"]).filter_map(document).collect())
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
    Ok(vec![Document { url: url.into(), title: text(&paper["title"]).into(), published: None, ..copy }])
}
