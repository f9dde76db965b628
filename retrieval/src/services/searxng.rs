//! SearXNG, with `json` among its `search.formats`.

use super::{Query, SearchResult, hits, list};
use crate::documents::fragment_text;
use crate::web::{Api, AttemptError, Reply};

pub(super) async fn search(api: Api<'_>, query: &Query) -> SearchResult {
    // At the start of a word, these characters choose engines, languages and timeouts, or redirect to another site.
    let query = query.text();
    let words: Vec<&str> =
        query.split(' ').map(|word| word.trim_start_matches(['!', ':', '<', '?'])).collect();
    let parameters = [("q", words.join(" ")), ("format", "json".into())];
    let read = |reply: &Reply| {
        if reply.status == 403 {
            let cause = "answered 403, as it does unless its settings.yml lists `json` under search.formats";
            return Err(AttemptError::Fatal(cause.into()));
        }
        let found = reply.json(&["results"])?;
        let hits =
            hits::parse(&found["results"], ["url", "title", "content", "publishedDate"], fragment_text);
        let unresponsive = &found["unresponsive_engines"];
        if hits.is_empty() && list(unresponsive).next().is_some() {
            return Err(AttemptError::Transient(format!("got no answer from its engines {unresponsive}")));
        }
        Ok(hits)
    };
    api.call(|client| api.with_bearer(client.get(api.url("/search")).query(&parameters)), read).await
}
