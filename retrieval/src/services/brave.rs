//! Brave's web search.

use std::time::Duration;

use super::{Query, SearchResult, hits};
use crate::SearchRequest;
use crate::documents::fragment_text;
use crate::web::{Api, AttemptError, Reply};

pub(super) async fn search(api: Api<'_>, query: &Query, request: &SearchRequest) -> SearchResult {
    let mut parameters = vec![
        ("q", query.text()),
        ("count", request.limit.min(20).to_string()),
        ("text_decorations", "false".into()),
    ];
    if let Some((since, until)) = request.filter.dates("%F") {
        parameters.push(("freshness", format!("{since}to{until}")));
    }
    let get = |client: &reqwest::Client| {
        let get =
            client.get(api.url("/res/v1/web/search")).query(&parameters).header("Accept", "application/json");
        get.header("X-Subscription-Token", api.key().unwrap_or_default())
    };
    let read = |reply: &Reply| {
        check(reply)?;
        let found = reply.json(&["web", "query"])?;
        Ok(hits::parse(&found["web"]["results"], ["url", "title", "description", "page_age"], fragment_text))
    };
    api.call(get, read).await
}

/// Recognises Brave's own errors. Each rate-limit header holds a figure for the second, then one for the month.
fn check(reply: &Reply) -> Result<(), AttemptError> {
    let figure = |name, at| reply.header(name)?.split(',').nth(at)?.trim().parse::<u64>().ok();
    let is_month_spent =
        figure("x-ratelimit-remaining", 1) == Some(0) && figure("x-ratelimit-limit", 1) > Some(0);
    match reply.status {
        422 if reply.text().contains("SUBSCRIPTION_TOKEN_INVALID") => Err(reply.fatal()),
        429 if is_month_spent || reply.text().contains("QUOTA_LIMITED") => Err(reply.fatal()),
        429 => Err(reply.throttled(figure("x-ratelimit-reset", 0).map(Duration::from_secs))),
        _ => Ok(()),
    }
}
