//! Wikipedia, or any MediaWiki with the TextExtracts extension. A search returns each article's introduction, since one
//! request can fetch twenty of those but only one whole article.

use serde_json::Value;

use super::{Query, SearchResult, text};
use crate::documents::paragraphs;
use crate::web::{Api, AttemptError, Reply};
use crate::{Document, SearchRequest, SourceError, address, dates};

const COMMON_PARAMETERS: [(&str, &str); 7] = [
    ("action", "query"),
    ("format", "json"),
    ("prop", "extracts|info|revisions"),
    ("rvprop", "timestamp"),
    ("inprop", "url"),
    ("explaintext", "1"),
    ("redirects", "1"),
];

pub(super) async fn search(api: Api<'_>, query: &Query, request: &SearchRequest) -> SearchResult {
    let limit = &request.limit.min(20).to_string();
    let send = |terms: String| async move {
        let search = [
            ("generator", "search"),
            ("gsrsearch", &terms),
            ("gsrlimit", limit),
            ("exintro", "1"),
            ("exlimit", limit),
        ];
        pages(api, &search).await
    };
    let introductions = query.all_then_any("", send).await?;
    Ok(introductions.into_iter().map(|introduction| Document { is_excerpt: true, ..introduction }).collect())
}

pub(super) async fn article(api: Api<'_>, url: &str) -> SearchResult {
    let path = url.split_once("/wiki/").or_else(|| url.split_once("title=")).or_else(|| url.rsplit_once('/'));
    let title = address::unescaped(path.map_or(url, |(_, title)| title)).replace('_', " ");
    let missing = || SourceError::new(format!("{} has no article called {title}", api.account.name));
    Some(pages(api, &[("titles", &title)]).await?).filter(|found| !found.is_empty()).ok_or_else(missing)
}

async fn pages(api: Api<'_>, parameters: &[(&str, &str)]) -> SearchResult {
    let base = &api.account.base;
    let url = if base.path().ends_with(".php") { base.clone() } else { api.url("/w/api.php") };
    let document = |page: &Value| {
        let title = text(&page["title"]);
        let mut link = base.clone();
        link.set_path(&format!("/wiki/{}", title.replace('%', "%25").replace(' ', "_")));
        let link = page["fullurl"].as_str().unwrap_or(link.as_str());
        let article = Document::new(link, title, paragraphs(text(&page["extract"])));
        // The text is that of the latest revision.
        let published = dates::parse(text(&page["revisions"][0]["timestamp"]));
        (!article.text.is_empty()).then_some(Document { published, ..article })
    };
    let read = |reply: &Reply| {
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        if body["error"]["code"] == "ratelimited" {
            return Err(reply.throttled(None));
        }
        // With no results there is no `query` either.
        let found = reply.json(&["query", "batchcomplete"])?;
        let mut pages: Vec<&Value> =
            found["query"]["pages"].as_object().into_iter().flat_map(|by_id| by_id.values()).collect();
        let lacks_extract = |page: &&Value| page["extract"].is_null() && page["missing"].is_null();
        if !pages.is_empty() && pages.iter().all(lacks_extract) {
            return Err(AttemptError::Permanent(
                "gave no text; the wiki needs the TextExtracts extension".into(),
            ));
        }
        pages.sort_by_key(|page| page["index"].as_u64());
        Ok(pages.into_iter().filter_map(document).collect())
    };
    api.call(|client| client.get(url.clone()).query(&COMMON_PARAMETERS).query(parameters), read).await
}
