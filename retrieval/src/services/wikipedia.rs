//! Wikipedia, or any MediaWiki with the TextExtracts extension. A search gives each article's
//! opening, since those come twenty to a request and whole articles only one.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Found, query, text};
use crate::documents::paragraphs;
use crate::web::{Api, Fault, Reply};
use crate::{Document, SearchRequest, SourceError};

const COMMON: [(&str, &str); 6] = [
    ("action", "query"),
    ("format", "json"),
    ("prop", "extracts|info"),
    ("inprop", "url"),
    ("explaintext", "1"),
    ("redirects", "1"),
];

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    let limit = &request.limit.min(20).to_string();
    let ask = |terms: String| async move {
        let search = [
            ("generator", "search"),
            ("gsrsearch", &terms),
            ("gsrlimit", limit),
            ("exintro", "1"),
            ("exlimit", limit),
        ];
        pages(api, &search).await
    };
    let openings = query::all_then_any(&request.query, "", ask).await?;
    Ok(openings.into_iter().map(|opening| Document { is_excerpt: true, ..opening }).collect())
}

pub(super) async fn article(api: Api<'_>, url: &str) -> Found {
    let path = url.split_once("/wiki/").or_else(|| url.split_once("title=")).or_else(|| url.rsplit_once('/'));
    let title =
        percent_decode_str(path.map_or(url, |(_, title)| title)).decode_utf8_lossy().replace('_', " ");
    let missing = || SourceError::new(format!("{} has no article called {title}", api.account.name));
    Some(pages(api, &[("titles", &title)]).await?).filter(|found| !found.is_empty()).ok_or_else(missing)
}

async fn pages(api: Api<'_>, parameters: &[(&str, &str)]) -> Found {
    let base = &api.account.base;
    let url = if base.path().ends_with(".php") { base.clone() } else { api.url("/w/api.php") };
    let document = |page: &Value| {
        let (title, mut link) = (text(&page["title"]), base.clone());
        link.set_path(&format!("/wiki/{}", title.replace('%', "%25").replace(' ', "_")));
        let link = page["fullurl"].as_str().unwrap_or(link.as_str());
        Some(Document::new(link, title, paragraphs(text(&page["extract"])))).filter(|it| !it.text.is_empty())
    };
    let read = |reply: &Reply| {
        if serde_json::from_slice::<Value>(&reply.body)
            .is_ok_and(|body| body["error"]["code"] == "ratelimited")
        {
            return Err(Fault::Throttled(reply.complaint(), reply.retry_after()));
        }
        // With no results there is no `query` either.
        let found = reply.json(&["query", "batchcomplete"])?;
        let mut pages: Vec<&Value> =
            found["query"]["pages"].as_object().into_iter().flat_map(|by_id| by_id.values()).collect();
        if pages.iter().all(|page| page["extract"].is_null() && page["missing"].is_null())
            && !pages.is_empty()
        {
            return Err(Fault::Failed("gave no text; the wiki needs the TextExtracts extension".into()));
        }
        pages.sort_by_key(|page| page["index"].as_u64());
        Ok(pages.into_iter().filter_map(document).collect())
    };
    api.call(|client| client.get(url.clone()).query(&COMMON).query(parameters), read).await
}
