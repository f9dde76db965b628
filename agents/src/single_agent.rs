//! A Searcher with no Navigator, as in DR Tulu: it researches the question and writes the cited answer itself.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::join_all;

use crate::citations::{AnswerDraft, Citer, NO_EVIDENCE, TOKENS_PER_SENTENCE};
use crate::cited_answer::{CitedAnswer, ResearchResult};
use crate::event::RunEvent;
use crate::graph::GraphBuilder;
use crate::outcome::Query;
use crate::prompts::Task;
use crate::rollout::{self, Attempt, Rollout, RolloutError};
use crate::run_context::RunContext;
use crate::searcher::{self, SearchTask, Trace};
use crate::view;

const ANSWER_SENTENCES: usize = 3;
const REPORT_SENTENCES: usize = 24;
/// Ids become enums in a schema, and servers limit those.
const MOST_SOURCES: usize = 120;

/// One Searcher's whole way, to its own answer.
pub(crate) struct SingleAgentRun {
    pub trace: Option<Arc<Trace>>,
    pub graph: Arc<GraphBuilder>,
    pub written: Option<AnswerDraft>,
}

pub(crate) async fn research(
    run_context: &Arc<RunContext>,
    scope: &Scope,
) -> Result<ResearchResult, Failure> {
    let (place, search_task) = set_out(run_context, scope, 1).remove(0);
    let solo = go(run_context, &place, search_task).await?;
    let query = Query::new(1, &run_context.question, None)
        .answered_by(&Vec::from_iter(0..solo.graph.evidence().len()));
    Ok(ResearchResult { end: solo.answer(run_context, scope), queries: vec![query] })
}

/// Errands for so many Searchers, each on the question itself.
pub(crate) fn set_out(run_context: &RunContext, scope: &Scope, count: usize) -> Vec<(Scope, SearchTask)> {
    let queries = vec![Query::new(1, &run_context.question, None); count];
    run_context.events.send(RunEvent::Dispatched { round: 1, queries: queries.clone() });
    searcher::search_tasks(&scope.child("round1"), &queries)
}

pub(crate) async fn go(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    search_task: SearchTask,
) -> Result<SingleAgentRun, Failure> {
    let (context, is_first) = (scope.context_tokens(), search_task.searcher == 1);
    let searching = scope.reserving(scope.cost_of(Role::Searcher, context - context / 4, context / 4));
    let (trace, mut graph) =
        (searcher::send(run_context, &searching, search_task).await?, GraphBuilder::default());
    trace.iter().for_each(|trace| drop(trace.merge_into(&mut graph)));

    let (graph, mut written) = (Arc::new(graph), None);
    if !graph.evidence().is_empty() {
        let (mut place, shown) = (scope.child("compose"), graph.clone());
        // One answer is enough to go past a spent budget for.
        if is_first {
            run_context.events.send(RunEvent::Synthesising {});
            place = place.closing();
        }
        let composed = run_context
            .supervisor
            .run(&place, ComposeTask { run_context: run_context.clone(), graph: shown })
            .await;
        written = scope.tolerate("writing the answer", composed)?;
    }
    Ok(SingleAgentRun { trace, graph, written })
}

impl SingleAgentRun {
    pub fn answer(&self, run_context: &RunContext, scope: &Scope) -> CitedAnswer {
        let mut citer = Citer::new(&self.graph);
        let (text, short) = match self.graph.evidence() {
            [] => (NO_EVIDENCE.into(), String::new()),
            _ => citer.answer(self.written.as_ref(), &run_context.question),
        };
        citer.finish(scope, text, short)
    }
}

pub(crate) async fn roll_out(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    size: usize,
) -> Vec<Result<Attempt, Failure>> {
    let places = scope.allot(rollout::PLACE, size, Cost::default());
    let rollouts = places.iter().zip(1..).map(|(place, number)| {
        run_context.supervisor.run(place, RolloutTask { run_context: run_context.clone(), number })
    });
    join_all(rollouts.collect::<Vec<_>>()).await
}

/// One rollout of a group.
#[derive(Clone)]
struct RolloutTask {
    run_context: Arc<RunContext>,
    number: usize,
}

impl ActorTask for RolloutTask {
    type Output = Attempt;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let &Self { ref run_context, number } = &self;
        let ResearchResult { end, queries } = research(run_context, &scope).await?;
        let rollout = Rollout { number, end, shadow: None, queries, tool_calls: scope.spent().tool_calls };
        Ok(RolloutError::of_others(&scope, &[Role::Reader]).map_or(Ok(rollout), Err))
    }
}

/// Writes the answer from the Searcher's own quotes.
#[derive(Clone)]
struct ComposeTask {
    run_context: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
}

impl ActorTask for ComposeTask {
    type Output = AnswerDraft;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, graph } = &self;
        let most = if run_context.method.report { REPORT_SENTENCES } else { ANSWER_SENTENCES };
        let sources = Vec::from_iter(0..graph.evidence().len().min(MOST_SOURCES));
        let write = |context| {
            let builder = run_context
                .prompt_builder(Task::COMPOSE, context, TOKENS_PER_SENTENCE * (most + 1))
                .with("question", &run_context.question);
            let (notes, shown) =
                view::quotes(graph, &sources, &run_context.question, &mut builder.room_for("notes"));
            let schema =
                Schema::object([AnswerDraft::sentences_field(&builder, &shown, most), AnswerDraft::SHORT]);
            builder.with_all("notes", &notes).draft(schema, 0.0)
        };
        Ok(AnswerDraft::tidied(scope.ask(Role::Searcher, write).await?, &run_context.method.prompts, graph))
    }
}
