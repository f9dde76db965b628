//! The Navigator's loop: send Searchers, merge what they bring, label, look for gaps, and again.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;
use tracing::{Instrument, info_span};

use super::label::Labeller;
use super::{NavigatorMessage, delegate, observe, plan, restate, synthesise};
use crate::case::Case;
use crate::event::Event;
use crate::graph::{GraphBuilder, Node};
use crate::method::Earlier;
use crate::outcome::Query;
use crate::rollout::{Attempt, Findings, Lapse, Rollout, SHADOW};
use crate::searcher::{self, Errand, Finding, Trace, errands};

const OTHERS: [Role; 2] = [Role::Searcher, Role::Reader];

pub(super) async fn conduct(case: &Arc<Case>, whole: &Scope) -> Result<Findings, Failure> {
    let scope = whole.reserving(synthesise::reserve(case, whole));
    let case = &restate::case(case, &scope).await?;
    let mut research = Research::new(case, &[]);
    if let Some(earlier) = &case.method.earlier {
        research.inherit(earlier).await?;
    }
    let queries = plan::queries(case, &scope).await?;
    research.pursue(&scope, queries).await?;
    Ok(Findings { end: synthesise::answer(case, whole, &research.graph).await?, queries: research.sent })
}

/// The first round's queries and what came of them, from which each rollout of a group starts.
pub(super) struct Opening {
    queries: Vec<Query>,
    traces: Vec<Option<Arc<Trace>>>,
}

pub(super) async fn open(case: &Arc<Case>, scope: &Scope) -> Result<Result<Opening, Lapse>, Failure> {
    let queries = plan::queries(case, scope).await?;
    let errands = errands(&scope.child("round1"), &queries);
    let searches: Vec<_> =
        errands.iter().map(|(place, errand)| searcher::send(case, place, errand.clone())).collect();
    let traces = try_join_all(searches).await?;
    Ok(Lapse::of_others(scope, &OTHERS).map_or(Ok(Opening { queries, traces }), Err))
}

pub(super) async fn roll_out(
    case: &Arc<Case>,
    whole: &Scope,
    opening: &Opening,
    number: usize,
) -> Result<Attempt, Failure> {
    let (scope, mut research) =
        (whole.reserving(synthesise::reserve(case, whole)), Research::new(case, &opening.traces));
    let unverified = research.pursue(&scope, opening.queries.clone()).await?;
    if let Some(lapse) = Lapse::of_others(whole, &OTHERS) {
        return Ok(Err(lapse));
    }
    let shadow = async {
        match &unverified {
            Some(graph) => synthesise::answer(case, &whole.child(SHADOW), graph).await.map(Some),
            None => Ok(None),
        }
    };
    let (end, shadow) = tokio::try_join!(synthesise::answer(case, whole, &research.graph), shadow)?;
    let rollout =
        Rollout { number, end, shadow, queries: research.sent, tool_calls: whole.spent().tool_calls };
    Ok(Lapse::of_outage(whole).map_or(Ok(rollout), Err))
}

struct Research<'a> {
    case: &'a Arc<Case>,
    /// The first round's, if they are already made.
    fixed: &'a [Option<Arc<Trace>>],
    graph: Arc<GraphBuilder>,
    sent: Vec<Query>,
    labeller: Labeller,
}

type Observed = (Arc<Trace>, Vec<Finding>);

impl<'a> Research<'a> {
    fn new(case: &'a Arc<Case>, fixed: &'a [Option<Arc<Trace>>]) -> Self {
        Self { case, fixed, graph: Arc::default(), sent: Vec::new(), labeller: Labeller::default() }
    }

    async fn inherit(&mut self, earlier: &Earlier) -> Result<(), Failure> {
        self.graph = Arc::new((&earlier.graph).into());
        match earlier.is_checked {
            true => self.labeller.accept(&self.graph).await?,
            false => self.labeller.reopen(Arc::make_mut(&mut self.graph)),
        }
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        self.case.events.send(Event::Graphed { graph: self.graph.to_graph() });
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
        self.case.events.send(Event::Dispatched { round, queries: queries.clone() });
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
        self.labeller.label(self.case, scope, &mut self.graph, round).await?;
        self.announce();
        if round > self.case.method.rounds {
            return Ok(Vec::new());
        }

        self.case.events.send(Event::Verifying { round });
        let (graph, sent) = (self.graph.clone(), Arc::<[Query]>::from(self.sent.as_slice()));
        let message = move |job| NavigatorMessage::Verify(job, graph.clone(), sent.clone());
        let gaps = delegate(self.case, &scope.child("verify"), message).await;
        Ok(scope.tolerate("verification", gaps)?.unwrap_or_default())
    }

    async fn dispatch(&self, scope: &Scope, queries: &[Query]) -> Result<Vec<Option<Observed>>, Failure> {
        let errands = errands(scope, queries);
        let followed = errands.iter().map(|(place, errand)| {
            self.follow(place, errand.clone()).instrument(info_span!("searcher", searcher = errand.searcher))
        });
        try_join_all(followed.collect::<Vec<_>>()).await
    }

    /// Each trace is observed as soon as it is back, so the slowest Searcher holds up only its own.
    async fn follow(&self, scope: &Scope, errand: Errand) -> Result<Option<Observed>, Failure> {
        let trace = match self.fixed.get(errand.searcher - 1).filter(|_| errand.round == 1) {
            Some(trace) => trace.clone(),
            None => searcher::send(self.case, scope, errand).await?,
        };
        let Some(trace) = trace else { return Ok(None) };

        let observed = trace.clone();
        let message = move |job| NavigatorMessage::Observe(job, observed.clone());
        let findings = delegate(self.case, &scope.child("observe"), message).await;
        let findings = scope.tolerate("observing a trace", findings)?.unwrap_or_default();
        let findings = observe::grounded(self.case, scope, &trace, findings).await?;
        Ok(Some((trace, findings)))
    }
}
