//! Makes a search, a visit or a lookup of titles as a journalled step.

use corrobora_retrieval::title_links::LinkContext;
use corrobora_retrieval::{Document, SourceError};
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{Scope, ToolError};
use serde::Serialize;

use crate::run_context::RunContext;

/// The journal hashes this as JSON, so its names must stay. `source` is left out when the run has only one.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToolRequest<'a> {
    Search {
        query: &'a str,
        limit: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        source: Option<&'a str>,
    },
    Follow {
        query: &'a str,
        trail: &'a LinkContext,
        limit: usize,
    },
    Visit {
        url: &'a str,
    },
}

/// The inner error is one that the run can go on from, and that the model is shown.
pub(crate) async fn search_source(
    run: &RunContext,
    scope: &Scope,
    role: Role,
    source: usize,
    query: &str,
    limit: usize,
) -> Result<Result<Vec<Document>, String>, Failure> {
    let request = ToolRequest::Search { query, limit, source: run.source_name(source) };
    let search = async {
        let mut results = run.sources.search(source, query, limit).await?;
        // A warning about the query is journalled as a result with no URL, so that a replay gives it too.
        results
            .extend(run.sources.query_warning(source, query).map(|warning| Document::new("", "", warning)));
        Ok(results)
    };
    let mut found = call_tool(scope, role, request, search).await?;
    if let Ok(results) = &mut found
        && let Some(warning) = results.pop_if(|last| last.url.is_empty())
    {
        scope.warn(warning.text);
    }
    Ok(found)
}

pub(super) async fn call_tool(
    scope: &Scope,
    role: Role,
    request: ToolRequest<'_>,
    call: impl Future<Output = Result<Vec<Document>, SourceError>>,
) -> Result<Result<Vec<Document>, String>, Failure> {
    let classify = |error: SourceError| match error.is_fatal() {
        true => ToolError::Fatal(error.to_string()),
        false => ToolError::Observed(error.to_string()),
    };
    // The future is boxed, since each layer of a step would otherwise hold a copy of it.
    scope.child("tool").call_tool(role, &request, Box::pin(async { call.await.map_err(classify) })).await
}
