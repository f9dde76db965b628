//! Each client against a loopback server that speaks its service's documented format.

mod engines;
mod failures;
mod references;

use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::filter;
use crate::testing::{Answer, Call, Loopback};
use crate::web::tests::{account, policy};
use crate::web::{CacheMode, WebConfig};

/// It neither caches nor fetches what a web engine lists.
fn service(kind: Kind, server: &Loopback) -> Service {
    service_under(
        kind,
        server,
        WebConfig { opens_results: false, ..policy(Path::new(""), CacheMode::Off, &[server]) },
    )
}

fn service_under(kind: Kind, server: &Loopback, policy: WebConfig) -> Service {
    let (account, web) = (account(kind.profile().name, server), Web::new(Arc::default(), policy));
    Service { kind, account, description: String::new(), tool: Tool::default(), web }
}

fn question() -> SearchRequest {
    SearchRequest::new("When did the Ulvay water-mill burn?", 2)
}

fn filtered_question() -> SearchRequest {
    let filter = filter::parse(
        &["mills.invalid".into()],
        &["ads.mills.invalid".into()],
        Some("2020-03"),
        Some("2024"),
    );
    SearchRequest { filter: filter.unwrap(), ..question() }
}

/// Each as `url|title|text|date`.
async fn found(service: &Service, request: &SearchRequest) -> Vec<String> {
    let line =
        |it: Document| format!("{}|{}|{}|{}", it.url, it.title, it.text, it.published.unwrap_or_default());
    service.search(request).await.unwrap().into_iter().map(line).collect()
}

fn parameters<'a, const N: usize>(call: &'a Call, names: [&str; N]) -> [&'a str; N] {
    names.map(|name| call.parameters.get(name).map_or("", String::as_str))
}
