//! The Navigator's loop: send Searchers, merge what they bring, label, look for gaps, and again.

use std::collections::BTreeMap;
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;
use tracing::{Instrument, info_span};

use super::label::{self, Dossier};
use super::{NavigatorMessage, delegate, plan, restate, synthesise};
use crate::case::Case;
use crate::event::Event;
use crate::graph::{Graph, GraphBuilder, Node};
use crate::outcome::Query;
use crate::reader;
use crate::rollout::{Attempt, Findings, Lapse, Rollout, SHADOW};
use crate::searcher::{self, Errand, Finding, Trace, errands};

const OTHERS: [&str; 2] = [searcher::FAILING, reader::FAILING];

pub(super) async fn conduct(case: &Arc<Case>, whole: &Scope) -> Result<Findings, Failure> {
    let scope = whole.reserving(synthesise::reserve(case, whole));
    let case = &restate::case(case, &scope).await?;
    let mut research = Research::new(case, &[]);
    if let Some(earlier) = &case.method.earlier {
        research.inherit(&earlier.graph).await?;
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
    /// For a claim in doubt, the evidence that was fetched to settle it.
    leads: BTreeMap<usize, Vec<usize>>,
    /// What each claim was last labelled on.
    weighed: BTreeMap<usize, Dossier>,
}

type Observed = (Arc<Trace>, Vec<Finding>);

impl<'a> Research<'a> {
    fn new(case: &'a Arc<Case>, fixed: &'a [Option<Arc<Trace>>]) -> Self {
        Self {
            case,
            fixed,
            graph: Arc::default(),
            sent: Vec::new(),
            leads: BTreeMap::new(),
            weighed: BTreeMap::new(),
        }
    }

    /// Its claims are weighed again only if new evidence bears on them.
    async fn inherit(&mut self, graph: &Graph) -> Result<(), Failure> {
        self.graph = Arc::new(graph.into());
        self.weighed = self.dossiers().await?.into_iter().map(|dossier| (dossier.claim, dossier)).collect();
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        self.case.events.send(Event::Graphed { graph: self.graph.to_graph() });
    }

    async fn dossiers(&self) -> Result<Vec<Dossier>, Failure> {
        let (graph, leads) = (self.graph.clone(), self.leads.clone());
        let gathered = tokio::task::spawn_blocking(move || label::dossiers(&graph, &leads)).await;
        gathered.map_err(|error| Failure::Transient(error.to_string()))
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
                let evidence = trace.merge_into(Arc::make_mut(&mut self.graph), &findings);
                query = query.answered_by(&evidence);
                if let Some(Ok(Node::Claim(claim))) =
                    query.gap.as_ref().and_then(|gap| Some(gap.claim.as_ref()?.parse()))
                {
                    self.leads.entry(claim).or_default().extend(evidence);
                }
            }
            self.sent.push(query);
        }
        self.announce();
        self.label(scope, round).await?;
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
        Ok(Some((trace, scope.tolerate("observing a trace", findings)?.unwrap_or_default())))
    }

    /// Labels the claims that are new, or that have new evidence.
    async fn label(&mut self, scope: &Scope, round: usize) -> Result<(), Failure> {
        let mut dossiers = self.dossiers().await?;
        dossiers.retain(|dossier| {
            self.weighed
                .get(&dossier.claim)
                .is_none_or(|old| dossier.adds_to(old, self.graph.claims()[dossier.claim].status))
        });
        self.case.events.send(Event::Labelling { round, claims: dossiers.len() });

        let places = scope.allot(
            "label",
            dossiers.len(),
            scope.cost_of(Role::Navigator, scope.context_tokens() / 2, 0),
        );
        let verdicts = dossiers.iter().zip(&places).map(|(dossier, place)| {
            let (case, graph, dossier) = (self.case, self.graph.clone(), dossier.clone());
            let message = move |job| NavigatorMessage::Label(job, graph.clone(), dossier.clone());
            async move { place.tolerate("labelling a claim", delegate(case, place, message).await) }
        });
        let verdicts = try_join_all(verdicts.collect::<Vec<_>>()).await?;
        let verdicts: Vec<_> = dossiers
            .into_iter()
            .zip(verdicts)
            .filter_map(|(dossier, verdict)| Some((dossier, verdict?)))
            .collect();

        // All the arcs first, since a label may rest on another claim's evidence.
        let graph = Arc::make_mut(&mut self.graph);
        verdicts.iter().for_each(|(dossier, verdict)| verdict.link(graph, dossier.claim));
        for (dossier, verdict) in verdicts {
            graph.label(dossier.claim, verdict.status);
            self.case.events.send(Event::Labelled { claim: graph.claims()[dossier.claim].clone() });
            self.weighed.insert(dossier.claim, dossier);
        }
        Ok(())
    }
}
