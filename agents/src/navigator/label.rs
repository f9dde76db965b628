//! Label: each claim is checked against each source that may bear on it, one pair to a call. Its status follows from
//! the arcs that this gives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;
use serde::Deserialize;

use crate::event::RunEvent;
use crate::graph::{ClaimStatus, GraphBuilder, Node, Sign};
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::support::content::Content;
use crate::support::premise::Premise;
use crate::support::{self, Verdict};
use crate::view;

/// Of the sources that were cited for a claim or fetched to settle it, the latest so many are checked in a round.
const MOST_PROPOSED: usize = 8;
/// Beside those, so many that share most words with it, from any Searcher.
const RELATED_SOURCES: usize = 4;
const SETTLING_SOURCES: usize = 12;
/// A model that tells its probability must be this sure to call a dispute settled.
const SETTLING_PROBABILITY: f32 = 0.9;
const REPLY_TOKENS: usize = 24;

/// The pairs of a claim and a source that are to be checked, and those that have been.
#[derive(Clone, Default)]
pub(super) struct Labeller {
    /// By claim.
    proposed: BTreeMap<usize, Vec<usize>>,
    /// For each pair, the quotes that it was last checked on.
    checked: BTreeMap<(usize, usize), Vec<String>>,
}

struct Pair {
    claim: usize,
    source: usize,
    quotes: Vec<String>,
}

impl Labeller {
    /// A proposal is no arc. It only has the pair checked.
    pub fn propose(&mut self, claim: usize, sources: impl IntoIterator<Item = usize>) {
        self.proposed.entry(claim).or_default().extend(sources);
    }

    /// Takes an earlier run's graph as it stands, so that only new evidence is checked.
    pub async fn accept(&mut self, graph: &Arc<GraphBuilder>) -> Result<(), Failure> {
        for Pair { claim, source, quotes } in self.open_pairs(graph).await? {
            self.checked.insert((claim, source), quotes);
        }
        Ok(())
    }

    /// Turns an earlier run's arcs into proposals.
    pub fn reopen(&mut self, graph: &mut GraphBuilder) {
        for claim in 0..graph.claims().len() {
            for (from, _) in Vec::from_iter(graph.arcs_into(claim)) {
                graph.unlink(from, claim);
                if let Node::Evidence(source) = from {
                    self.propose(claim, [source]);
                }
            }
            graph.label(claim, ClaimStatus::Unverified);
        }
    }

    /// Checks the pairs that are new or have new quotes, and labels their claims.
    pub async fn label(
        &mut self,
        run_context: &Arc<RunContext>,
        scope: &Scope,
        graph: &mut Arc<GraphBuilder>,
        round: usize,
    ) -> Result<(), Failure> {
        let pairs = self.open_pairs(graph).await?;
        let claims = BTreeSet::from_iter(pairs.iter().map(|pair| pair.claim));
        run_context.events.send(RunEvent::Labelling { round, claims: claims.len() });

        let useful = scope.cost_of(Role::Navigator, scope.context_tokens() / 2, 0);
        let (places, shown) = (scope.allot("label", pairs.len(), useful), &**graph);
        let checks = pairs.iter().zip(&places).map(|(pair, place)| async move {
            let (source, claim) = (&shown.evidence()[pair.source], &shown.claims()[pair.claim].text);
            place.tolerate("labelling a claim", support::check(run_context, place, &[source], claim).await)
        });
        let verdicts = try_join_all(checks.collect::<Vec<_>>()).await?;
        for (Pair { claim, source, quotes }, verdict) in pairs.into_iter().zip(verdicts) {
            let (from, graph) = (Node::Evidence(source), Arc::make_mut(graph));
            match verdict {
                None => continue,
                Some(Verdict::Supported) => graph.link(from, claim, Sign::For),
                Some(Verdict::Contradicted) => graph.link(from, claim, Sign::Against),
                // An arc that other quotes of this source gave still stands on those.
                Some(Verdict::Likely | Verdict::Unknown) => {}
            }
            self.checked.insert((claim, source), quotes);
        }

        let places = scope.allot(
            "settle",
            claims.iter().filter(|&&claim| may_be_settled(graph, claim)).count(),
            useful,
        );
        let mut places = places.iter();
        let statuses = claims.iter().map(|&claim| {
            let (place, graph) =
                (may_be_settled(graph, claim).then(|| places.next()).flatten(), graph.clone());
            status(run_context, place, graph, claim)
        });
        let statuses = try_join_all(statuses.collect::<Vec<_>>()).await?;
        let graph = Arc::make_mut(graph);
        for (claim, status) in claims.into_iter().zip(statuses) {
            graph.label(claim, status);
            run_context.events.send(RunEvent::Labelled { claim: graph.claims()[claim].clone() });
        }
        Ok(())
    }

    async fn open_pairs(&self, graph: &Arc<GraphBuilder>) -> Result<Vec<Pair>, Failure> {
        let (labeller, graph) = (self.clone(), graph.clone());
        let found = tokio::task::spawn_blocking(move || labeller.find_open_pairs(&graph)).await;
        found.map_err(|error| Failure::Transient(error.to_string()))
    }

    fn find_open_pairs(&self, graph: &GraphBuilder) -> Vec<Pair> {
        let ranker = Ranker::new(graph.evidence().iter().map(view::searchable));
        let mut pairs = Vec::new();
        for (claim, node) in graph.claims().iter().enumerate() {
            let statement = Content::of(&node.text);
            let proposed = self.proposed.get(&claim).into_iter().flatten().rev().take(MOST_PROPOSED);
            let proposed = BTreeSet::from_iter(proposed.copied());
            let related = BTreeSet::from_iter(ranker.order(&node.text).into_iter().take(RELATED_SOURCES));
            for &source in proposed.union(&related) {
                let premise = Premise::new(&[&graph.evidence()[source]], &statement);
                let may_bear = proposed.contains(&source) || support::is_related(&premise, &statement);
                if may_bear && self.checked.get(&(claim, source)) != Some(&premise.lines) {
                    pairs.push(Pair { claim, source, quotes: premise.lines });
                }
            }
        }
        pairs
    }
}

fn count(graph: &GraphBuilder, claim: usize, sign: Sign) -> usize {
    view::sources_of(graph, claim, sign).count()
}

/// Two sources that disagree are always a dispute. It takes a further one to settle it.
fn may_be_settled(graph: &GraphBuilder, claim: usize) -> bool {
    (1..count(graph, claim, Sign::For)).contains(&count(graph, claim, Sign::Against))
}

/// `place` is where the model is asked whether the claim's dispute is settled, if it may be.
async fn status(
    run_context: &Arc<RunContext>,
    place: Option<&Scope>,
    graph: Arc<GraphBuilder>,
    claim: usize,
) -> Result<ClaimStatus, Failure> {
    if let Some(place) = place {
        let settled = run_context
            .supervisor
            .run(place, SettleTask { run_context: run_context.clone(), graph, claim })
            .await;
        return Ok(place.tolerate("settling a dispute", settled)?.unwrap_or(ClaimStatus::Contradicted));
    }
    Ok(match (count(&graph, claim, Sign::For), count(&graph, claim, Sign::Against)) {
        (_, 1..) => ClaimStatus::Contradicted,
        (1.., 0) => ClaimStatus::Supported,
        (0, 0) => ClaimStatus::Unverified,
    })
}

#[derive(Deserialize)]
struct Settlement {
    status: ClaimStatus,
}

/// Rules on a claim that sources disagree about.
#[derive(Clone)]
struct SettleTask {
    run_context: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
    claim: usize,
}

impl ActorTask for SettleTask {
    type Output = ClaimStatus;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let &Self { ref run_context, ref graph, claim } = &self;
        let side = |sign| view::sources_of(graph, claim, sign).take(SETTLING_SOURCES / 2);
        let sources = Vec::from_iter(side(Sign::For).chain(side(Sign::Against)));
        let claim = &graph.claims()[claim].text;
        let write = |context| {
            let builder =
                run_context.prompt_builder(Task::SETTLE, context, REPLY_TOKENS).with("claim", claim);
            let (evidence, _) = view::quotes(graph, &sources, claim, &mut builder.room_for("evidence"));
            let status = Schema::choice([ClaimStatus::Supported, ClaimStatus::Contradicted]);
            builder.with_all("evidence", &evidence).draft(Schema::object([("status", status)]), 0.0)
        };
        let reply = scope.ask::<Settlement>(Role::Navigator, write).await?;
        let is_sure = reply.probability.is_none_or(|probability| probability >= SETTLING_PROBABILITY);
        Ok(if is_sure { reply.value.status } else { ClaimStatus::Contradicted })
    }
}
