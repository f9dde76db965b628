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
use corrobora_runtime::queue::Order;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::Job;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::event::{self, Event};
use crate::outcome::Query;
use crate::text;
use crate::venue::Brief;
use search::Search;
pub(crate) use tool::{ToolRequest, call_tool};
pub(crate) use trace::{Finding, Trace, source_id, source_label, sources_named};
use turn::{Action, Situation};
pub(crate) use turn::{CLAIM_CHARACTERS, QUERY_CHARACTERS, THOUGHT_CHARACTERS};

/// Searchers with the same query would otherwise take the same steps.
const REPEAT_TEMPERATURE: f32 = 0.8;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub round: usize,
    pub searcher: usize,
    pub query: String,
    pub temperature: f32,
}

/// Each with its place and its share of the budget. Every method names its Searchers so, which lets runs share them.
pub(crate) fn errands(scope: &Scope, queries: &[Query]) -> Vec<(Scope, Errand)> {
    let context = scope.context_tokens();
    let useful = Cost { tool_calls: 1, ..scope.cost_of(Role::Searcher, 2 * context, context / 8) };
    let mut asked = HashSet::new();
    let errands = queries.iter().zip(1..).map(|(query, searcher)| {
        let temperature = if asked.insert(text::wording(&query.text)) { 0.0 } else { REPEAT_TEMPERATURE };
        Errand { round: query.round, searcher, query: query.text.clone(), temperature }
    });
    scope.allot("searcher", queries.len(), useful).into_iter().zip(errands).collect()
}

/// `None` if the Searcher came back with no source.
pub(crate) async fn send(
    case: &Arc<Case>,
    scope: &Scope,
    errand: Errand,
) -> Result<Option<Arc<Trace>>, Failure> {
    let Errand { round, searcher, .. } = errand;
    let order = || Order {
        body: serde_json::json!((Brief::of(case), &errand)),
        attachments: Vec::new(),
        is_resumable: true,
        news: event::relay(&case.events),
    };
    let trace = match case.queue.run(scope, order, go(case, scope, errand.clone())).await {
        // The queue has waited for a worker as long as it was told to, so no restart would help.
        Err(Failure::Transient(reason)) => return Err(Failure::Fatal(reason)),
        trace => scope.tolerate_role(Role::Searcher, trace)?,
    };
    let answer = trace.as_ref().and_then(|trace| Some(text::one_line(&trace.answer.as_ref()?.claim)));
    case.events.send(Event::Returned { round, searcher, answer });
    Ok(trace.filter(|trace| !trace.sources.is_empty()).map(Arc::new))
}

pub(crate) async fn go(case: &Arc<Case>, scope: &Scope, errand: Errand) -> Result<Trace, Failure> {
    let message = move |job| SearcherMessage::Search(job, errand.clone());
    case.supervisor.call(scope, Searcher(case.clone()), message).await
}

#[derive(Clone)]
struct Searcher(Arc<Case>);

enum SearcherMessage {
    Search(Job<Trace>, Errand),
    /// A job of its own, so that a turn which keeps failing does not take the trace with it.
    Act(Job<Action>, Arc<Situation>),
}

impl Actor for Searcher {
    type Msg = SearcherMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<SearcherMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<SearcherMessage>,
        message: SearcherMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let case = &self.0;
        match message {
            SearcherMessage::Search(job, errand) => {
                job.run(|scope| Search::new(case, errand).trace(scope)).await
            }
            SearcherMessage::Act(job, situation) => job.run(|scope| turn::ask(case, scope, &situation)).await,
        }
    }
}
