//! Brave's web search.

use std::time::Duration;

use super::hits::hit;
use super::{Found, list, query, text};
use crate::SearchRequest;
use crate::documents::fragment_text;
use crate::web::{Api, Fault, Reply};

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    let mut parameters = vec![
        ("q", query::with_sites(request)),
        ("count", request.limit.min(20).to_string()),
        ("text_decorations", "false".into()),
    ];
    parameters
        .extend(request.filter.dates("%F").map(|(since, until)| ("freshness", format!("{since}to{until}"))));
    let get = |client: &reqwest::Client| {
        let get =
            client.get(api.url("/res/v1/web/search")).query(&parameters).header("Accept", "application/json");
        get.header("X-Subscription-Token", api.key().unwrap_or_default())
    };
    let read = |reply: &Reply| {
        check(reply)?;
        let found = reply.json(&["web", "query"])?;
        let hits = list(&found["web"]["results"]);
        Ok(hits
            .filter_map(|it| {
                hit(&it["url"], &it["title"], fragment_text(text(&it["description"])), &it["page_age"])
            })
            .collect())
    };
    api.call(get, read).await
}

/// Each of its rate headers holds a figure for the second, then one for the month.
fn check(reply: &Reply) -> Result<(), Fault> {
    let figure = |name, at| reply.header(name)?.split(',').nth(at)?.trim().parse::<u64>().ok();
    let is_month_spent =
        figure("x-ratelimit-remaining", 1) == Some(0) && figure("x-ratelimit-limit", 1) > Some(0);
    match reply.status {
        422 if reply.text().contains("SUBSCRIPTION_TOKEN_INVALID") => Err(Fault::Refused(reply.complaint())),
        429 if is_month_spent || reply.text().contains("QUOTA_LIMITED") => {
            Err(Fault::Refused(reply.complaint()))
        }
        429 => {
            let reset = figure("x-ratelimit-reset", 0).map(Duration::from_secs);
            Err(Fault::Throttled(reply.complaint(), reply.retry_after().or(reset)))
        }
        _ => Ok(()),
    }
}
