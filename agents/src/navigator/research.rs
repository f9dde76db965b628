//! The Navigator's loop. Each round dispatches Searchers, merges their traces, labels the claims and looks for gaps.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;
use tracing::{Instrument, info_span};

use super::label::Labeller;
use super::observe::ObserveTask;
use super::synthesise::{self, WriteTarget};
use super::verify::VerifyTask;
use super::{observe, plan, restate};
use crate::cited_answer::ResearchResult;
use crate::config::ParentRun;
use crate::event::RunEvent;
use crate::graph::{GraphBuilder, Node};
use crate::outcome::Query;
use crate::rollout::{self, Attempt, Rollout, RolloutError};
use crate::run_context::RunContext;
use crate::searcher::{self, Finding, SearchTask, Trace, search_tasks};

/// A failure in one of these roles says nothing of the Navigator, so it voids a rollout.
const OTHER_ROLES: [Role; 2] = [Role::Searcher, Role::Reader];

pub(crate) async fn research(run: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    run.supervisor.run(scope, ResearchTask { run: run.clone() }).await
}

#[derive(Clone)]
struct ResearchTask {
    run: Arc<RunContext>,
}

impl ActorTask for ResearchTask {
    type Output = ResearchResult;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let research_scope = synthesise::reserve_budget(&self.run, &scope);
        let run = &restate::restate_follow_up(&self.run, &research_scope).await?;
        let mut research = Research::new(run, &[]);
        if let Some(earlier) = &run.config.earlier {
            research.inherit(earlier).await?;
        }
        let queries = plan::queries(run, &research_scope).await?;
        research.run_rounds(&research_scope, queries).await?;
        let end = synthesise::write(run, &scope, &research.graph, WriteTarget::Answer).await?;
        Ok(ResearchResult { end, queries: research.sent })
    }
}

/// The first round's queries and what came of them, from which each rollout of a group starts.
struct SharedFirstRound {
    queries: Vec<Query>,
    traces: Vec<Option<Arc<Trace>>>,
}

/// Runs the first round once, and then `size` rollouts from it.
pub(crate) async fn roll_out(
    run: &Arc<RunContext>,
    scope: &Scope,
    size: usize,
) -> Vec<Result<Attempt, Failure>> {
    let first_round = match run_first_round(run, scope).await {
        Ok(first_round) => Arc::new(first_round),
        Err(failure) => return vec![Err(failure); size],
    };
    if let Some(error) = RolloutError::of_other_roles(scope, &OTHER_ROLES) {
        return vec![Ok(Err(error)); size];
    }
    let task = |number| RolloutTask { run: run.clone(), first_round: first_round.clone(), number };
    rollout::run_group(&run.supervisor, scope, size, task).await
}

async fn run_first_round(run: &Arc<RunContext>, scope: &Scope) -> Result<SharedFirstRound, Failure> {
    let queries = plan::queries(run, scope).await?;
    let traces = searcher::submit_all(run, &search_tasks(run, &scope.child("round1"), &queries)).await?;
    Ok(SharedFirstRound { queries, traces })
}

/// Runs one rollout of a group, from the shared first round to its answer.
#[derive(Clone)]
struct RolloutTask {
    run: Arc<RunContext>,
    first_round: Arc<SharedFirstRound>,
    number: usize,
}

impl ActorTask for RolloutTask {
    type Output = Attempt;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, first_round, number } = self;
        let mut research = Research::new(&run, &first_round.traces);
        let research_scope = synthesise::reserve_budget(&run, &scope);
        let unverified = research.run_rounds(&research_scope, first_round.queries.clone()).await?;
        if let Some(error) = RolloutError::of_other_roles(&scope, &OTHER_ROLES) {
            return Ok(Err(error));
        }
        let shadow = async {
            let Some(graph) = &unverified else { return Ok(None) };
            synthesise::write(&run, &rollout::shadow_scope(&scope), graph, WriteTarget::Answer)
                .await
                .map(Some)
        };
        let end = synthesise::write(&run, &scope, &research.graph, WriteTarget::Answer);
        let (end, shadow) = tokio::try_join!(end, shadow)?;
        let tool_calls = scope.spent().tool_calls;
        let rollout = Rollout { number, end, shadow, queries: research.sent, tool_calls };
        Ok(RolloutError::of_outage(&scope).map_or(Ok(rollout), Err))
    }
}

struct Research<'a> {
    run: &'a Arc<RunContext>,
    /// The first round's traces, if a group of rollouts shares them.
    shared: &'a [Option<Arc<Trace>>],
    graph: Arc<GraphBuilder>,
    sent: Vec<Query>,
    /// What came of each query that was sent.
    summaries: Vec<String>,
    labeller: Labeller,
}

type Observed = (Arc<Trace>, Vec<Finding>);

impl<'a> Research<'a> {
    fn new(run: &'a Arc<RunContext>, shared: &'a [Option<Arc<Trace>>]) -> Self {
        Self {
            run,
            shared,
            graph: Arc::default(),
            sent: Vec::new(),
            summaries: Vec::new(),
            labeller: Labeller::default(),
        }
    }

    async fn inherit(&mut self, earlier: &ParentRun) -> Result<(), Failure> {
        self.graph = Arc::new((&earlier.graph).into());
        if earlier.is_checked {
            self.labeller.accept(self.run, &self.graph).await?;
        } else {
            self.labeller.reopen(Arc::make_mut(&mut self.graph));
        }
        self.publish_graph();
        Ok(())
    }

    fn publish_graph(&self) {
        self.run.events.send(RunEvent::Graphed { graph: self.graph.to_graph() });
    }

    /// Runs every round. If there is a second, this returns the graph as it was before that one.
    async fn run_rounds(
        &mut self,
        scope: &Scope,
        mut queries: Vec<Query>,
    ) -> Result<Option<Arc<GraphBuilder>>, Failure> {
        let mut unverified = None;
        for round in 1.. {
            let child = scope.child(format_args!("round{round}"));
            queries = self.run_round(&child, round, queries).instrument(info_span!("round", round)).await?;
            if queries.is_empty() {
                break;
            }
            unverified.get_or_insert_with(|| self.graph.clone());
        }
        Ok(unverified)
    }

    /// Returns the next round's queries.
    async fn run_round(
        &mut self,
        scope: &Scope,
        round: usize,
        queries: Vec<Query>,
    ) -> Result<Vec<Query>, Failure> {
        self.run.events.send(RunEvent::Dispatched { round, queries: queries.clone() });
        let observed = self.dispatch(scope, &queries).await?;
        // Traces are merged in the order of the queries, whichever Searcher came back first.
        for (mut query, observed) in queries.into_iter().zip(observed) {
            self.summaries
                .push(observed.as_ref().map_or("Nothing was found.".into(), |(trace, _)| trace.summary()));
            if let Some((trace, findings)) = observed {
                let graph = Arc::make_mut(&mut self.graph);
                let evidence = trace.merge_into(graph);
                for Finding { claim, supporting } in findings {
                    let cited = supporting.into_iter().filter_map(|source| evidence.get(source).copied());
                    self.labeller.propose(graph.add_claim(&claim), cited);
                }
                query = query.answered_by(&evidence);
                let gap_claim = query.gap.as_ref().and_then(|gap| gap.claim.as_ref()?.parse().ok());
                if let Some(Node::Claim(claim)) = gap_claim {
                    self.labeller.propose(claim, evidence);
                }
            }
            self.sent.push(query);
        }
        self.publish_graph();
        self.labeller.label(self.run, scope, &mut self.graph, round).await?;
        self.publish_graph();
        if round > self.run.config.rounds {
            return Ok(Vec::new());
        }

        self.run.events.send(RunEvent::Verifying { round });
        let task = VerifyTask {
            run: self.run.clone(),
            graph: self.graph.clone(),
            sent: self.sent.clone(),
            summaries: self.summaries.clone(),
        };
        let gaps = self.run.supervisor.run(&scope.child("verify"), task).await;
        Ok(scope.tolerate("verification", gaps)?.unwrap_or_default())
    }

    async fn dispatch(&self, scope: &Scope, queries: &[Query]) -> Result<Vec<Option<Observed>>, Failure> {
        let tasks = search_tasks(self.run, scope, queries);
        let searches = tasks.iter().map(|(child, task)| {
            let span = info_span!("searcher", searcher = task.searcher);
            self.search_and_observe(child, task.clone()).instrument(span)
        });
        try_join_all(searches.collect::<Vec<_>>()).await
    }

    /// Each trace is observed as soon as it is back, so the slowest Searcher holds up only its own.
    async fn search_and_observe(&self, scope: &Scope, task: SearchTask) -> Result<Option<Observed>, Failure> {
        let trace = match self.shared.get(task.searcher - 1).filter(|_| task.round == 1) {
            Some(trace) => trace.clone(),
            None => searcher::submit(self.run, scope, task).await?,
        };
        let Some(trace) = trace else { return Ok(None) };

        let task = ObserveTask { run: self.run.clone(), trace: trace.clone() };
        let findings = self.run.supervisor.run(&scope.child("observe"), task).await;
        let findings = scope.tolerate("observing a trace", findings)?.unwrap_or_default();
        let findings = observe::keep_grounded(self.run, scope, &trace, findings).await?;
        Ok(Some((trace, findings)))
    }
}
