//! Tests each client against a loopback server that speaks its service's documented format.

mod engines;
mod failures;
mod long_queries;
mod scholarly;

use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::filter;
use crate::testing::{Answer, Call, Loopback};
use crate::web::tests::{account, config};
use crate::web::{CacheMode, WebConfig};

/// Makes a service that has no cache and does not fetch the pages that a web engine lists.
fn service(kind: Kind, server: &Loopback) -> Service {
    let config = config(Path::new(""), CacheMode::Off, &[server]);
    service_with(kind, server, WebConfig { opens_results: false, ..config })
}

fn service_with(kind: Kind, server: &Loopback, config: WebConfig) -> Service {
    let account = account(kind.profile().name, server);
    let web = Web::new(Arc::default(), config);
    Service { kind, account, description: String::new(), tool: Tool::default(), web }
}

fn question() -> SearchRequest {
    SearchRequest::new("When did the Ulvay water-mill burn?", 2)
}

fn filtered_question() -> SearchRequest {
    let excluded = ["ads.mills.invalid".into()];
    let filter = filter::parse(&["mills.invalid".into()], &excluded, Some("2020-03"), Some("2024"));
    SearchRequest { filter: filter.unwrap(), ..question() }
}

/// Searches, and writes each result as `url|title|text|date`.
async fn found(service: &Service, request: &SearchRequest) -> Vec<String> {
    let line =
        |it: Document| format!("{}|{}|{}|{}", it.url, it.title, it.text, it.published.unwrap_or_default());
    service.search(request).await.unwrap().into_iter().map(line).collect()
}

fn own_url(call: &Call, path: &str) -> String {
    format!("http://{}{path}", call.headers["host"].to_str().unwrap())
}

fn parameters<'a, const N: usize>(call: &'a Call, names: [&str; N]) -> [&'a str; N] {
    names.map(|name| call.parameters.get(name).map_or("", String::as_str))
}
