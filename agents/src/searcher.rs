//! The Searcher, which turns one query into one trace. It never sees the graph, and it sees pages only through Readers.
//!
//! 1. It searches for its query. A large model first words the search, and any model chooses among several sources.
//! 2. Readers pick quotes from the results.
//! 3. With `follow_names`, in a corpus, it follows the titles that the query and the quotes name (`title_links`).
//! 4. The model sees the quotes and takes a `turn`: it searches again, visits a result, answers or gives up.
//! 5. Steps 2 to 4 repeat until the model stops or the tool calls are spent. `search` holds this loop.

mod query_history;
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
use futures::future::try_join_all;

use crate::event::RunEvent;
use crate::outcome::Query;
use crate::run_context::RunContext;
use crate::text;
use search::Search;
pub(crate) use search::SearchTask;
pub(crate) use tool::search_source;
pub(crate) use trace::{Finding, Trace};

/// A Searcher that repeats another's query samples at this temperature, so that it takes other steps.
const REPEAT_TEMPERATURE: f32 = 0.8;

/// Returns a task for each query, with its scope. Every approach uses these keys, so runs can reuse each other's steps.
pub(crate) fn search_tasks(run: &RunContext, scope: &Scope, queries: &[Query]) -> Vec<(Scope, SearchTask)> {
    let tokens = run.config.roles[Role::Searcher].budgeted_tokens();
    let useful = Cost { tool_calls: 1, ..scope.cost_of(Role::Searcher, 2 * tokens, tokens / 8) };
    let mut asked = HashSet::new();
    let search_tasks = queries.iter().zip(1..).map(|(query, searcher)| {
        let temperature = if asked.insert(text::dedup_key(&query.text)) { 0.0 } else { REPEAT_TEMPERATURE };
        SearchTask { round: query.round, searcher, query: query.text.clone(), temperature }
    });
    scope.split_budget("searcher", queries.len(), useful).into_iter().zip(search_tasks).collect()
}

pub(crate) async fn submit_all(
    run: &Arc<RunContext>,
    tasks: &[(Scope, SearchTask)],
) -> Result<Vec<Option<Arc<Trace>>>, Failure> {
    try_join_all(Vec::from_iter(tasks.iter().map(|(scope, task)| submit(run, scope, task.clone())))).await
}

/// Submits a Searcher to the run's queue. Returns `None` if it comes back with no source.
pub(crate) async fn submit(
    run: &Arc<RunContext>,
    scope: &Scope,
    task: SearchTask,
) -> Result<Option<Arc<Trace>>, Failure> {
    let SearchTask { round, searcher, .. } = task;
    let payload = || TaskPayload {
        body: serde_json::json!((run.task_spec(), &task)),
        attachments: Vec::new(),
        is_resumable: true,
        event_sink: run.events.filter_map(|event| serde_json::from_value(event).ok()),
    };
    let here = run.supervisor.run(scope, RunSearcher { run: run.clone(), task: task.clone() });
    let trace = match run.queue.run(scope, payload, here).await {
        // The queue has waited for a worker as long as it was told to, so no restart would help.
        Err(Failure::Transient(reason)) => return Err(Failure::Fatal(reason)),
        trace => scope.tolerate_role(Role::Searcher, trace)?,
    };
    let answer = trace.as_ref().and_then(|trace| Some(text::one_line(&trace.answer.as_ref()?.claim)));
    run.events.send(RunEvent::Returned { round, searcher, answer });
    Ok(trace.filter(|trace| !trace.sources.is_empty()).map(Arc::new))
}

/// Runs a Searcher in this process.
#[derive(Clone)]
pub(crate) struct RunSearcher {
    pub run: Arc<RunContext>,
    pub task: SearchTask,
}

impl ActorTask for RunSearcher {
    type Output = Trace;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        Search::new(&self.run, self.task).into_trace(scope).await
    }
}
