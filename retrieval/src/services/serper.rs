//! Serper, which gives Google's results.

use serde_json::json;

use super::hits::hit;
use super::{Found, list, query, text};
use crate::SearchRequest;
use crate::web::{Api, Fault, Reply};

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    let mut body = json!({"q": query::with_sites(request), "num": request.limit.clamp(10, 100)});
    if let Some((since, until)) = request.filter.dates("%-m/%-d/%Y") {
        body["tbs"] = format!("cdr:1,cd_min:{since},cd_max:{until}").into();
    }
    let read = |reply: &Reply| {
        if reply.status == 400 && reply.text().contains("credits") {
            return Err(Fault::Refused(reply.complaint()));
        }
        let found = reply.json(&["organic", "searchParameters"])?;
        Ok(list(&found["organic"])
            .filter_map(|it| hit(&it["link"], &it["title"], text(&it["snippet"]).into(), &it["date"]))
            .collect())
    };
    api.call(
        |client| {
            client.post(api.url("/search")).header("X-API-KEY", api.key().unwrap_or_default()).json(&body)
        },
        read,
    )
    .await
}
