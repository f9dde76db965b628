//! The single agent: a Searcher with no Navigator, as in DR Tulu.
//!
//! 1. One Searcher researches the question itself.
//! 2. Its quotes become a graph with no claims.
//! 3. The Searcher's model writes the cited answer from those quotes.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;

use crate::citations::{AnswerDraft, Citer};
use crate::cited_answer::{CitedAnswer, ResearchResult};
use crate::event::RunEvent;
use crate::graph::GraphBuilder;
use crate::outcome::Query;
use crate::prompts::Task;
use crate::rollout::{self, Attempt, Rollout, RolloutError};
use crate::run_context::RunContext;
use crate::searcher::{self, SearchTask, Trace};
use crate::view;

/// A report may be as long as this many sections.
const SECTIONS_PER_REPORT: usize = 3;

/// What one single agent found and wrote.
pub(crate) struct SingleAgentRun {
    pub trace: Option<Arc<Trace>>,
    pub graph: Arc<GraphBuilder>,
    pub draft: Option<AnswerDraft>,
}

pub(crate) async fn research(run: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    let (child, task) = dispatch(run, scope, 1).remove(0);
    let agent = search_and_draft(run, &child, task).await?;
    let query =
        Query::new(1, &run.question, None).answered_by(&Vec::from_iter(0..agent.graph.evidence().len()));
    Ok(ResearchResult { end: agent.answer(run, scope), queries: vec![query] })
}

/// Announces and returns the tasks of `count` Searchers, each of which gets the question itself.
pub(crate) fn dispatch(run: &RunContext, scope: &Scope, count: usize) -> Vec<(Scope, SearchTask)> {
    let queries = vec![Query::new(1, &run.question, None); count];
    run.events.send(RunEvent::Dispatched { round: 1, queries: queries.clone() });
    searcher::search_tasks(run, &scope.child("round1"), &queries)
}

pub(crate) async fn search_and_draft(
    run: &Arc<RunContext>,
    scope: &Scope,
    task: SearchTask,
) -> Result<SingleAgentRun, Failure> {
    let is_first = task.searcher == 1;
    let tokens = run.config.roles[Role::Searcher].budgeted_tokens();
    let search_scope = scope.reserving(scope.cost_of(Role::Searcher, tokens - tokens / 4, tokens / 4));
    let Some(trace) = searcher::submit(run, &search_scope, task).await? else {
        return Ok(SingleAgentRun { trace: None, graph: Arc::default(), draft: None });
    };
    let mut graph = GraphBuilder::default();
    trace.merge_into(&mut graph);
    let graph = Arc::new(graph);

    let mut child = scope.child("compose");
    // Only the first agent may go past a spent budget, since one answer is enough.
    if is_first {
        run.events.send(RunEvent::Synthesising {});
        child = child.closing();
    }
    let draft = run.supervisor.run(&child, ComposeTask { run: run.clone(), graph: graph.clone() }).await;
    Ok(SingleAgentRun { trace: Some(trace), graph, draft: scope.tolerate("writing the answer", draft)? })
}

impl SingleAgentRun {
    pub fn answer(&self, run: &RunContext, scope: &Scope) -> CitedAnswer {
        let mut citer = Citer::new(&self.graph);
        let (text, short) = citer.answer(self.draft.as_ref(), &run.question);
        citer.finish(scope, text, short)
    }
}

pub(crate) async fn roll_out(
    run: &Arc<RunContext>,
    scope: &Scope,
    size: usize,
) -> Vec<Result<Attempt, Failure>> {
    rollout::run_group(&run.supervisor, scope, size, |number| RolloutTask { run: run.clone(), number }).await
}

/// Runs one rollout of a group.
#[derive(Clone)]
struct RolloutTask {
    run: Arc<RunContext>,
    number: usize,
}

impl ActorTask for RolloutTask {
    type Output = Attempt;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, number } = self;
        let ResearchResult { end, queries } = research(&run, &scope).await?;
        let rollout = Rollout { number, end, shadow: None, queries, tool_calls: scope.spent().tool_calls };
        Ok(RolloutError::of_other_roles(&scope, &[Role::Reader]).map_or(Ok(rollout), Err))
    }
}

/// Writes the answer from the Searcher's own quotes.
#[derive(Clone)]
struct ComposeTask {
    run: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
}

impl ActorTask for ComposeTask {
    type Output = AnswerDraft;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, graph } = &self;
        let limits = run.profile(Role::Searcher).limits();
        let sentences = |(least, most)| graph.quote_count().clamp(least, most);
        let limit = match run.config.report {
            true => SECTIONS_PER_REPORT * sentences(limits.section_sentences),
            false => sentences(limits.answer_sentences),
        };
        let sources = Vec::from_iter(0..graph.evidence().len().min(limits.view_ids));
        let build_draft = |context| {
            let builder =
                run.question_prompt(Task::COMPOSE, context, AnswerDraft::reply_tokens(limits, limit));
            let (notes, shown) = view::quotes(graph, &sources, &run.question, builder.room_for("notes"));
            let sentences = AnswerDraft::sentences_field(&builder, &shown, limit);
            builder
                .with_fitted("notes", &notes)
                .draft(Schema::object([sentences, AnswerDraft::short_field(limits)]), 0.0)
        };
        let reply = scope.ask(Role::Searcher, build_draft).await?;
        Ok(AnswerDraft::from_reply(reply, &run.config.prompts, graph))
    }
}
