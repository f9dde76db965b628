//! A search, a visit or the following of names, as a journalled step.

use corrobora_retrieval::names::LinkContext;
use corrobora_retrieval::{Document, SourceError};
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{Scope, ToolError};
use serde::Serialize;

/// `source` is left out when there is only one.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolRequest<'a> {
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

pub(crate) async fn call_tool(
    scope: &Scope,
    role: Role,
    request: ToolRequest<'_>,
    call: impl Future<Output = Result<Vec<Document>, SourceError>>,
) -> Result<Result<Vec<Document>, String>, Failure> {
    let sorted = |error: SourceError| match error.is_fatal() {
        true => ToolError::Fatal(error.to_string()),
        false => ToolError::Observed(error.to_string()),
    };
    // Boxed, since each layer of a step would otherwise hold a copy of it.
    scope.child("tool").call_tool(role, &request, Box::pin(async { call.await.map_err(sorted) })).await
}
