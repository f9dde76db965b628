//! The `research` tool. Its arguments and its result's fields are added to, never changed.

use std::sync::Arc;

use corrobora::{ClaimStatus, Corrobora, Event, Outcome};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::cli::asking::{Asking, MOST_ROUNDS};
use crate::cli::render::counted;

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub struct Researcher {
    pub corrobora: Corrobora,
    pub turns: Arc<Semaphore>,
    pub max_k: usize,
}

impl Researcher {
    fn tool(&self) -> Tool {
        let mut tool: Value = serde_json::from_str(include_str!("tool.json")).expect("it is JSON");
        tool["inputSchema"]["properties"]["k"]["maximum"] = self.max_k.into();
        tool["inputSchema"]["properties"]["rounds"]["maximum"] = MOST_ROUNDS.into();
        serde_json::from_value(tool).expect("it describes a tool")
    }

    async fn research(&self, arguments: Value, context: &Context) -> Result<Outcome, String> {
        let asking: Asking = serde_json::from_value(arguments).map_err(|error| error.to_string())?;
        let settings = asking.settings(&self.corrobora, self.max_k).await.map_err(|refusal| refusal.1)?;
        let _turn = self.turns.acquire().await;
        let (mut work, token, mut steps) =
            (settings.ask(asking.question), context.meta.get_progress_token(), 0.0);
        while let Some(event) = work.next_event().await {
            if let Some((token, news)) = token.clone().zip(news(&event)) {
                steps += 1.0;
                let progress = ProgressNotificationParam::new(token, steps).with_message(news);
                let _ = context.peer.notify_progress(progress).await;
            }
        }
        work.await.map_err(|error| error.to_string())
    }
}

impl ServerHandler for Researcher {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("corrobora", env!("CARGO_PKG_VERSION")))
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        Some(self.tool()).filter(|tool| tool.name == name)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![self.tool()]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        if self.get_tool(&call.name).is_none() {
            return Err(ErrorData::invalid_params("the only tool is `research`", None));
        }
        // Nobody would read a cancelled call's answer, so its run is dropped, and left to be resumed.
        let research = self.research(call.arguments.unwrap_or_default().into(), &context);
        let result = match context.ct.run_until_cancelled(research).await.unwrap_or(Err("cancelled".into())) {
            Ok(outcome) => CallToolResult::structured(digest(&outcome)),
            Err(problem) => CallToolResult::error(vec![ContentBlock::text(problem)]),
        };
        Ok(result.into())
    }
}

/// The whole graph would fill the caller's context.
fn digest(Outcome { run_id, status, answer, graph, warnings, .. }: &Outcome) -> Value {
    let cited = graph.evidence.iter().filter(|source| answer.citations.contains(&source.id));
    let disputed = graph.claims.iter().filter(|claim| claim.status == ClaimStatus::Contradicted);
    json!({
        "run_id": run_id,
        "status": status,
        "short": answer.short,
        "answer": answer.text,
        "sources": Vec::from_iter(cited),
        "disputed": Vec::from_iter(disputed.map(|claim| &claim.text)),
        "warnings": warnings,
    })
}

fn news(event: &Event) -> Option<String> {
    Some(match event {
        Event::Indexing { .. } => "Indexing the corpus".into(),
        Event::Downloading { .. } | Event::Loading { .. } => "Loading the model".into(),
        Event::Started { run_id, .. } => format!("Run {run_id}"),
        Event::Dispatched { round, queries, .. } => {
            format!("Round {round}: {}", counted(queries.len(), "Searcher"))
        }
        Event::Searching { searcher, query, .. } => format!("Searcher {searcher} searches: {query}"),
        Event::Returned { searcher, .. } => format!("Searcher {searcher} is back"),
        Event::Labelling { claims, .. } => format!("Weighing {}", counted(*claims, "claim")),
        Event::Verifying { .. } => "Looking for gaps".into(),
        Event::Synthesising { .. } => "Writing the answer".into(),
        Event::Checking { .. } => "Checking citations".into(),
        Event::Retrying { reason, .. } => format!("Trying again: {reason}"),
        _ => return None,
    })
}
