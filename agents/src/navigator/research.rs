//! The Navigator's loop: send Searchers, merge what they bring, label, look for gaps, and again.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;
use tracing::{Instrument, info_span};

use super::label::Labeller;
use super::observe::ObserveTask;
use super::verify::VerifyTask;
use super::{observe, plan, restate, synthesise};
use crate::cited_answer::ResearchResult;
use crate::event::RunEvent;
use crate::graph::{GraphBuilder, Node};
use crate::method::ParentRun;
use crate::outcome::Query;
use crate::rollout::{Attempt, Rollout, RolloutError, SHADOW};
use crate::run_context::RunContext;
use crate::searcher::{self, Finding, SearchTask, Trace, search_tasks};

const OTHERS: [Role; 2] = [Role::Searcher, Role::Reader];

/// A whole run, from the question to the answer.
#[derive(Clone)]
pub(super) struct ResearchTask {
    pub run_context: Arc<RunContext>,
}

impl ActorTask for ResearchTask {
    type Output = ResearchResult;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let (run_context, whole) = (&self.run_context, &scope);
        let scope = whole.reserving(synthesise::reserve(run_context, whole));
        let run_context = &restate::run_context(run_context, &scope).await?;
        let mut research = Research::new(run_context, &[]);
        if let Some(earlier) = &run_context.method.earlier {
            research.inherit(earlier).await?;
        }
        let queries = plan::queries(run_context, &scope).await?;
        research.pursue(&scope, queries).await?;
        Ok(ResearchResult {
            end: synthesise::answer(run_context, whole, &research.graph).await?,
            queries: research.sent,
        })
    }
}

/// The first round's queries and what came of them, from which each rollout of a group starts.
pub(super) struct SharedFirstRound {
    queries: Vec<Query>,
    traces: Vec<Option<Arc<Trace>>>,
}

pub(super) async fn open(
    run_context: &Arc<RunContext>,
    scope: &Scope,
) -> Result<Result<SharedFirstRound, RolloutError>, Failure> {
    let queries = plan::queries(run_context, scope).await?;
    let search_tasks = search_tasks(&scope.child("round1"), &queries);
    let searches: Vec<_> = search_tasks
        .iter()
        .map(|(place, search_task)| searcher::send(run_context, place, search_task.clone()))
        .collect();
    let traces = try_join_all(searches).await?;
    Ok(RolloutError::of_others(scope, &OTHERS).map_or(Ok(SharedFirstRound { queries, traces }), Err))
}

/// One rollout of a group, from the shared first round to its answer.
#[derive(Clone)]
pub(super) struct RolloutTask {
    pub run_context: Arc<RunContext>,
    pub opening: Arc<SharedFirstRound>,
    pub number: usize,
}

impl ActorTask for RolloutTask {
    type Output = Attempt;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let &Self { ref run_context, ref opening, number } = &self;
        let whole = &scope;
        let (scope, mut research) = (
            whole.reserving(synthesise::reserve(run_context, whole)),
            Research::new(run_context, &opening.traces),
        );
        let unverified = research.pursue(&scope, opening.queries.clone()).await?;
        if let Some(lapse) = RolloutError::of_others(whole, &OTHERS) {
            return Ok(Err(lapse));
        }
        let shadow = async {
            match &unverified {
                Some(graph) => synthesise::answer(run_context, &whole.child(SHADOW), graph).await.map(Some),
                None => Ok(None),
            }
        };
        let (end, shadow) =
            tokio::try_join!(synthesise::answer(run_context, whole, &research.graph), shadow)?;
        let rollout =
            Rollout { number, end, shadow, queries: research.sent, tool_calls: whole.spent().tool_calls };
        Ok(RolloutError::of_outage(whole).map_or(Ok(rollout), Err))
    }
}

struct Research<'a> {
    run_context: &'a Arc<RunContext>,
    /// The first round's, if they are already made.
    fixed: &'a [Option<Arc<Trace>>],
    graph: Arc<GraphBuilder>,
    sent: Vec<Query>,
    labeller: Labeller,
}

type Observed = (Arc<Trace>, Vec<Finding>);

impl<'a> Research<'a> {
    fn new(run_context: &'a Arc<RunContext>, fixed: &'a [Option<Arc<Trace>>]) -> Self {
        Self { run_context, fixed, graph: Arc::default(), sent: Vec::new(), labeller: Labeller::default() }
    }

    async fn inherit(&mut self, earlier: &ParentRun) -> Result<(), Failure> {
        self.graph = Arc::new((&earlier.graph).into());
        match earlier.is_checked {
            true => self.labeller.accept(&self.graph).await?,
            false => self.labeller.reopen(Arc::make_mut(&mut self.graph)),
        }
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        self.run_context.events.send(RunEvent::Graphed { graph: self.graph.to_graph() });
    }

    /// Goes through every round. If there is a second, it gives the graph as it was before that.
    async fn pursue(
        &mut self,
        scope: &Scope,
        mut queries: Vec<Query>,
    ) -> Result<Option<Arc<GraphBuilder>>, Failure> {
        let mut unverified = None;
        for round in 1.. {
            let place = scope.child(format_args!("round{round}"));
            queries = self.round(&place, round, queries).instrument(info_span!("round", round)).await?;
            if queries.is_empty() {
                break;
            }
            unverified.get_or_insert_with(|| self.graph.clone());
        }
        Ok(unverified)
    }

    /// Gives the next round's queries.
    async fn round(
        &mut self,
        scope: &Scope,
        round: usize,
        queries: Vec<Query>,
    ) -> Result<Vec<Query>, Failure> {
        self.run_context.events.send(RunEvent::Dispatched { round, queries: queries.clone() });
        let observed = self.dispatch(scope, &queries).await?;
        // In the order of the queries, whichever Searcher came back first.
        for (mut query, observed) in queries.into_iter().zip(observed) {
            if let Some((trace, findings)) = observed {
                let graph = Arc::make_mut(&mut self.graph);
                let evidence = trace.merge_into(graph);
                for Finding { claim, supporting } in findings {
                    let cited = supporting.into_iter().filter_map(|source| evidence.get(source).copied());
                    self.labeller.propose(graph.add_claim(&claim), cited);
                }
                query = query.answered_by(&evidence);
                if let Some(Ok(Node::Claim(claim))) =
                    query.gap.as_ref().and_then(|gap| Some(gap.claim.as_ref()?.parse()))
                {
                    self.labeller.propose(claim, evidence);
                }
            }
            self.sent.push(query);
        }
        self.announce();
        self.labeller.label(self.run_context, scope, &mut self.graph, round).await?;
        self.announce();
        if round > self.run_context.method.rounds {
            return Ok(Vec::new());
        }

        self.run_context.events.send(RunEvent::Verifying { round });
        let (graph, sent) = (self.graph.clone(), Arc::<[Query]>::from(self.sent.as_slice()));
        let task = VerifyTask { run_context: self.run_context.clone(), graph, sent };
        let gaps = self.run_context.supervisor.run(&scope.child("verify"), task).await;
        Ok(scope.tolerate("verification", gaps)?.unwrap_or_default())
    }

    async fn dispatch(&self, scope: &Scope, queries: &[Query]) -> Result<Vec<Option<Observed>>, Failure> {
        let search_tasks = search_tasks(scope, queries);
        let followed = search_tasks.iter().map(|(place, search_task)| {
            self.follow(place, search_task.clone())
                .instrument(info_span!("searcher", searcher = search_task.searcher))
        });
        try_join_all(followed.collect::<Vec<_>>()).await
    }

    /// Each trace is observed as soon as it is back, so the slowest Searcher holds up only its own.
    async fn follow(&self, scope: &Scope, search_task: SearchTask) -> Result<Option<Observed>, Failure> {
        let trace = match self.fixed.get(search_task.searcher - 1).filter(|_| search_task.round == 1) {
            Some(trace) => trace.clone(),
            None => searcher::send(self.run_context, scope, search_task).await?,
        };
        let Some(trace) = trace else { return Ok(None) };

        let task = ObserveTask { run_context: self.run_context.clone(), trace: trace.clone() };
        let findings = self.run_context.supervisor.run(&scope.child("observe"), task).await;
        let findings = scope.tolerate("observing a trace", findings)?.unwrap_or_default();
        let findings = observe::grounded(self.run_context, scope, &trace, findings).await?;
        Ok(Some((trace, findings)))
    }
}
