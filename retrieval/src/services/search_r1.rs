//! Search-R1's retrieval server.

use serde_json::{Value, json};

use super::{SearchResult, text};
use crate::documents::Record;
use crate::web::{Api, Reply};
use crate::{Document, SearchRequest, address};

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> SearchResult {
    // Older servers fail unless scores are asked for.
    let body = json!({"queries": [request.query], "topk": request.limit, "return_scores": true});
    let read = |reply: &Reply| {
        let found = reply.json(&["result"])?;
        let passages = found["result"][0].as_array().ok_or_else(|| reply.unexpected())?;
        Ok(passages.iter().filter_map(|found| document(found.get("document").unwrap_or(found))).collect())
    };
    api.call(|client| api.with_bearer(client.post(api.url("/retrieve")).json(&body)), read).await
}

/// Passages of one title are one source, so that they do not seem to confirm each other.
fn document(passage: &Value) -> Option<Document> {
    let record = Record(passage.as_object()?);
    let contents = text(&passage["contents"]);
    let mut document = match contents.split_once('\n') {
        Some((title, body)) => record.with_text(body.trim().into(), "", title.trim().trim_matches('"')),
        None => record.document("", "")?,
    };
    if document.url.is_empty() {
        document.url = address::placeholder_url("search-r1", &document);
    }
    Some(document)
}
