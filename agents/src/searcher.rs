//! The Searcher: one query in, one trace out. It never sees the graph, nor a page unread.

mod asked;
mod search;
mod tool;
mod trace;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::queue::TaskPayload;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;

use crate::event::RunEvent;
use crate::outcome::Query;
use crate::run_context::{RunContext, TaskSpec};
use crate::text;
use search::Search;
pub(crate) use search::SearchTask;
pub(crate) use tool::{ToolRequest, call_tool};
pub(crate) use trace::{Finding, Trace, sources_named};
pub(crate) use turn::{CLAIM_CHARACTERS, QUERY_CHARACTERS, THOUGHT_CHARACTERS};

/// Searchers with the same query would otherwise take the same steps.
const REPEAT_TEMPERATURE: f32 = 0.8;

/// Each with its place and its share of the budget. Every method names its Searchers so, which lets runs share them.
pub(crate) fn search_tasks(scope: &Scope, queries: &[Query]) -> Vec<(Scope, SearchTask)> {
    let context = scope.context_tokens();
    let useful = Cost { tool_calls: 1, ..scope.cost_of(Role::Searcher, 2 * context, context / 8) };
    let mut asked = HashSet::new();
    let search_tasks = queries.iter().zip(1..).map(|(query, searcher)| {
        let temperature = if asked.insert(text::wording(&query.text)) { 0.0 } else { REPEAT_TEMPERATURE };
        SearchTask { round: query.round, searcher, query: query.text.clone(), temperature }
    });
    scope.allot("searcher", queries.len(), useful).into_iter().zip(search_tasks).collect()
}

/// `None` if the Searcher came back with no source.
pub(crate) async fn send(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    search_task: SearchTask,
) -> Result<Option<Arc<Trace>>, Failure> {
    let SearchTask { round, searcher, .. } = search_task;
    let order = || TaskPayload {
        body: serde_json::json!((TaskSpec::of(run_context), &search_task)),
        attachments: Vec::new(),
        is_resumable: true,
        news: run_context.events.adapt_some(|event| serde_json::from_value(event).ok()),
    };
    let trace = match run_context.queue.run(scope, order, go(run_context, scope, search_task.clone())).await {
        // The queue has waited for a worker as long as it was told to, so no restart would help.
        Err(Failure::Transient(reason)) => return Err(Failure::Fatal(reason)),
        trace => scope.tolerate_role(Role::Searcher, trace)?,
    };
    let answer = trace.as_ref().and_then(|trace| Some(text::one_line(&trace.answer.as_ref()?.claim)));
    run_context.events.send(RunEvent::Returned { round, searcher, answer });
    Ok(trace.filter(|trace| !trace.sources.is_empty()).map(Arc::new))
}

pub(crate) async fn go(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    search_task: SearchTask,
) -> Result<Trace, Failure> {
    run_context.supervisor.run(scope, RunSearcher { run_context: run_context.clone(), search_task }).await
}

/// A Searcher's whole work on one query.
#[derive(Clone)]
struct RunSearcher {
    run_context: Arc<RunContext>,
    search_task: SearchTask,
}

impl ActorTask for RunSearcher {
    type Output = Trace;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        Search::new(&self.run_context, self.search_task).trace(scope).await
    }
}
