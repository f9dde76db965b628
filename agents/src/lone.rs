//! A Searcher with no Navigator, as in DR Tulu: it researches the question and writes the cited answer itself.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::Job;
use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::case::Case;
use crate::citations::{Citer, NO_EVIDENCE, Passage, TOKENS_PER_SENTENCE};
use crate::event::Event;
use crate::graph::GraphBuilder;
use crate::outcome::Query;
use crate::prompts::Task;
use crate::rollout::{self, Attempt, Findings, Lapse, Rollout, Synthesis};
use crate::searcher::{self, Errand, Trace};
use crate::view;

const ANSWER_SENTENCES: usize = 3;
const REPORT_SENTENCES: usize = 24;
/// Ids become enums in a schema, and servers limit those.
const MOST_SOURCES: usize = 120;

/// One Searcher's whole way, to its own answer.
pub(crate) struct Solo {
    pub trace: Option<Arc<Trace>>,
    pub graph: Arc<GraphBuilder>,
    pub written: Option<Passage>,
}

pub(crate) async fn research(case: &Arc<Case>, scope: &Scope) -> Result<Findings, Failure> {
    let (place, errand) = set_out(case, scope, 1).remove(0);
    let solo = go(case, &place, errand).await?;
    let query =
        Query::new(1, &case.question, None).answered_by(&Vec::from_iter(0..solo.graph.evidence().len()));
    Ok(Findings { end: solo.answer(case, scope), queries: vec![query] })
}

/// Errands for so many Searchers, each on the question itself.
pub(crate) fn set_out(case: &Case, scope: &Scope, count: usize) -> Vec<(Scope, Errand)> {
    let queries = vec![Query::new(1, &case.question, None); count];
    case.events.send(Event::Dispatched { round: 1, queries: queries.clone() });
    searcher::errands(&scope.child("round1"), &queries)
}

pub(crate) async fn go(case: &Arc<Case>, scope: &Scope, errand: Errand) -> Result<Solo, Failure> {
    let (context, is_first) = (scope.context_tokens(), errand.searcher == 1);
    let searching = scope.reserving(scope.cost_of(Role::Searcher, context - context / 4, context / 4));
    let (trace, mut graph) = (searcher::send(case, &searching, errand).await?, GraphBuilder::default());
    trace.iter().for_each(|trace| drop(trace.merge_into(&mut graph)));

    let (graph, mut written) = (Arc::new(graph), None);
    if !graph.evidence().is_empty() {
        let (mut place, shown) = (scope.child("compose"), graph.clone());
        // One answer is enough to go past a spent budget for.
        if is_first {
            case.events.send(Event::Synthesising {});
            place = place.closing();
        }
        let message = move |job| LoneMessage::Compose(job, shown.clone());
        let composed = case.supervisor.call(&place, LoneSearcher(case.clone()), message).await;
        written = scope.tolerate("writing the answer", composed)?;
    }
    Ok(Solo { trace, graph, written })
}

impl Solo {
    pub fn answer(&self, case: &Case, scope: &Scope) -> Synthesis {
        let mut citer = Citer::new(&self.graph);
        let (text, short) = match self.graph.evidence() {
            [] => (NO_EVIDENCE.into(), String::new()),
            _ => citer.answer(self.written.as_ref(), &case.question),
        };
        citer.finish(scope, text, short)
    }
}

pub(crate) async fn roll_out(case: &Arc<Case>, scope: &Scope, size: usize) -> Vec<Result<Attempt, Failure>> {
    let places = scope.allot(rollout::PLACE, size, Cost::default());
    let rollouts = places.iter().zip(1..).map(|(place, number)| {
        case.supervisor.call(place, LoneSearcher(case.clone()), move |job| LoneMessage::RollOut(job, number))
    });
    join_all(rollouts.collect::<Vec<_>>()).await
}

async fn attempt(case: &Arc<Case>, scope: Scope, number: usize) -> Result<Attempt, Failure> {
    let Findings { end, queries } = research(case, &scope).await?;
    let rollout = Rollout { number, end, shadow: None, queries, tool_calls: scope.spent().tool_calls };
    Ok(Lapse::of_others(&scope, &[Role::Reader]).map_or(Ok(rollout), Err))
}

async fn compose(case: &Case, scope: Scope, graph: &GraphBuilder) -> Result<Passage, Failure> {
    let most = if case.method.report { REPORT_SENTENCES } else { ANSWER_SENTENCES };
    let sources = Vec::from_iter(0..graph.evidence().len().min(MOST_SOURCES));
    let write = |context| {
        let sheet = case
            .sheet(Task::COMPOSE, context, TOKENS_PER_SENTENCE * (most + 1))
            .with("question", &case.question);
        let (notes, shown) = view::quotes(graph, &sources, &case.question, &mut sheet.room_for("notes"));
        let schema = Schema::object([Passage::sentences_field(&sheet, &shown, most), Passage::SHORT]);
        sheet.with_all("notes", &notes).draft(schema, 0.0)
    };
    Ok(Passage::tidied(scope.ask(Role::Searcher, write).await?, &case.method.prompts, graph))
}

#[derive(Clone)]
struct LoneSearcher(Arc<Case>);

enum LoneMessage {
    RollOut(Job<Attempt>, usize),
    Compose(Job<Passage>, Arc<GraphBuilder>),
}

impl Actor for LoneSearcher {
    type Msg = LoneMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<LoneMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<LoneMessage>,
        message: LoneMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let case = &self.0;
        match message {
            LoneMessage::RollOut(job, number) => {
                job.run(|scope| Box::pin(attempt(case, scope, number))).await
            }
            LoneMessage::Compose(job, graph) => job.run(|scope| compose(case, scope, &graph)).await,
        }
    }
}
