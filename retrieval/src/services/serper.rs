//! Serper, which gives Google's results.

use serde_json::json;

use super::{Query, SearchResult, hits};
use crate::SearchRequest;
use crate::web::{Api, Reply};

pub(super) async fn search(api: Api<'_>, query: &Query, request: &SearchRequest) -> SearchResult {
    let mut body = json!({"q": query.text(), "num": request.limit.clamp(10, 100)});
    if let Some((since, until)) = request.filter.dates("%-m/%-d/%Y") {
        body["tbs"] = format!("cdr:1,cd_min:{since},cd_max:{until}").into();
    }
    let read = |reply: &Reply| {
        if reply.status == 400 && reply.text().contains("credits") {
            return Err(reply.fatal());
        }
        let found = reply.json(&["organic", "searchParameters"])?;
        Ok(hits::parse(&found["organic"], ["link", "title", "snippet", "date"], str::to_owned))
    };
    let key = api.key().unwrap_or_default();
    api.call(|client| client.post(api.url("/search")).header("X-API-KEY", key).json(&body), read).await
}
