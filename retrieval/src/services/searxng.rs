//! SearXNG, with `json` among its `search.formats`.

use super::hits::hit;
use super::{Found, list, query, text};
use crate::SearchRequest;
use crate::documents::fragment_text;
use crate::web::{Api, Fault, Reply};

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    // At a word's start these choose engines, languages and timeouts, or redirect to another site.
    let query = query::with_sites(request);
    let words: Vec<&str> =
        query.split(' ').map(|word| word.trim_start_matches(['!', ':', '<', '?'])).collect();
    let parameters = [("q", words.join(" ")), ("format", "json".into())];
    let read = |reply: &Reply| {
        if reply.status == 403 {
            return Err(Fault::Refused(
                "answered 403, as it does unless its settings.yml lists `json` under search.formats".into(),
            ));
        }
        let found = reply.json(&["results"])?;
        let hits: Vec<_> = list(&found["results"])
            .filter_map(|it| {
                hit(&it["url"], &it["title"], fragment_text(text(&it["content"])), &it["publishedDate"])
            })
            .collect();
        match &found["unresponsive_engines"] {
            down if hits.is_empty() && list(down).next().is_some() => {
                Err(Fault::Transient(format!("got no answer from its engines {down}")))
            }
            _ => Ok(hits),
        }
    };
    let get = |client: &reqwest::Client| {
        let get = client.get(api.url("/search")).query(&parameters);
        api.key().iter().fold(get, |get, key| get.bearer_auth(key))
    };
    api.call(get, read).await
}
