//! Tavily's basic search, at one credit a call.

use serde_json::json;

use super::{Query, SearchResult, hits};
use crate::SearchRequest;
use crate::filter::Filter;
use crate::web::{Api, Reply};

pub(super) async fn search(api: Api<'_>, query: &Query, request: &SearchRequest) -> SearchResult {
    let Filter { domains, excluded_domains, since, until } = &request.filter;
    let mut body = json!({
        "query": query.text(),
        "max_results": request.limit.min(20),
        "search_depth": "basic",
        "include_published_date": true,
        "include_domains": domains,
        "exclude_domains": excluded_domains,
        "start_date": since,
        "end_date": until,
    });
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    let read = |reply: &Reply| {
        // These statuses mean that the plan's limit, or the limit on paying beyond it, is reached.
        if matches!(reply.status, 432 | 433) {
            return Err(reply.fatal());
        }
        let found = reply.json(&["results", "query"])?;
        Ok(hits::parse(&found["results"], ["url", "title", "content", "published_date"], str::to_owned))
    };
    let key = api.key().unwrap_or_default();
    api.call(|client| client.post(api.url("/search")).bearer_auth(key).json(&body), read).await
}
