//! Tavily's basic search, at one credit a call.

use serde_json::json;

use super::hits::hit;
use super::{Found, list, query, text};
use crate::SearchRequest;
use crate::filter::Filter;
use crate::web::{Api, Fault, Reply};

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    let Filter { domains, excluded_domains, since, until } = &request.filter;
    let mut body = json!({
        "query": query::clipped(&request.query, usize::MAX, 399),
        "max_results": request.limit.min(20),
        "search_depth": "basic",
        "include_domains": domains,
        "exclude_domains": excluded_domains,
        "start_date": since,
        "end_date": until,
    });
    body.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null() && *value != json!([])));
    let read = |reply: &Reply| {
        // The plan's limit, and the limit on paying beyond it.
        if matches!(reply.status, 432 | 433) {
            return Err(Fault::Refused(reply.complaint()));
        }
        let found = reply.json(&["results", "query"])?;
        Ok(list(&found["results"])
            .filter_map(|it| {
                hit(&it["url"], &it["title"], text(&it["content"]).into(), &it["published_date"])
            })
            .collect())
    };
    api.call(
        |client| client.post(api.url("/search")).bearer_auth(api.key().unwrap_or_default()).json(&body),
        read,
    )
    .await
}
