//! Label: each claim is checked against each source that may bear on it.
//!
//! A small model checks one pair in a call, and a claim's status follows from the arcs that this gives. A large model sees
//! several claims with all their sources, and gives the statuses too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;

use crate::event::RunEvent;
use crate::graph::{ClaimStatus, GraphBuilder, Node, Sign};
use crate::profile::Profile;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::support::content::Content;
use crate::support::premise::{Premise, Premises};
use crate::support::weigh::{self, Candidate, Standing};
use crate::support::{self, StatusReply, Verdict};
use crate::view;

/// The most sources of each side that the model sees when it settles a dispute.
const SETTLING_SOURCES_PER_SIDE: usize = 6;
/// A model that reports its probability must be this sure to call a dispute settled.
const SETTLING_PROBABILITY: f32 = 0.9;

/// The pairs of a claim and a source that are to be checked, and those that have been.
#[derive(Clone, Default)]
pub(super) struct Labeller {
    /// The sources that were proposed for each claim.
    proposed: BTreeMap<usize, Vec<usize>>,
    /// The quotes on which each pair of a claim and a source was last checked.
    checked: BTreeMap<(usize, usize), Vec<String>>,
}

struct Pair {
    claim: usize,
    source: usize,
    statement: Content,
    premise: Premise,
}

impl Labeller {
    /// Has the claim checked against these sources in the next labelling. This adds no arc.
    pub fn propose(&mut self, claim: usize, sources: impl IntoIterator<Item = usize>) {
        self.proposed.entry(claim).or_default().extend(sources);
    }

    /// Takes an earlier run's graph as it stands, so that only new evidence is checked.
    pub async fn accept(&mut self, run: &RunContext, graph: &Arc<GraphBuilder>) -> Result<(), Failure> {
        for Pair { claim, source, premise, .. } in self.open_pairs(run, graph).await? {
            self.checked.insert((claim, source), premise.lines);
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
        run: &Arc<RunContext>,
        scope: &Scope,
        graph: &mut Arc<GraphBuilder>,
        round: usize,
    ) -> Result<(), Failure> {
        let pairs = self.open_pairs(run, graph).await?;
        let claims = BTreeSet::from_iter(pairs.iter().map(|pair| pair.claim));
        run.events.send(RunEvent::Labelling { round, claims: claims.len() });
        match run.profile(Role::Navigator) {
            Profile::Small => self.check_pairs(run, scope, graph, pairs, &claims).await?,
            Profile::Large => self.weigh_claims(run, scope, graph, &pairs).await?,
        }
        for claim in claims {
            run.events.send(RunEvent::Labelled { claim: graph.claims()[claim].clone() });
        }
        Ok(())
    }

    async fn weigh_claims(
        &mut self,
        run: &Arc<RunContext>,
        scope: &Scope,
        graph: &mut Arc<GraphBuilder>,
        pairs: &[Pair],
    ) -> Result<(), Failure> {
        let by_claim = Vec::from_iter(pairs.chunk_by(|one, other| one.claim == other.claim));
        let candidates = Vec::from_iter(by_claim.iter().map(|pairs| {
            let claim = pairs[0].claim;
            // The status depends on the sources that have an arc already, so they are shown again.
            let linked = graph.sources_of(claim, Sign::Against).chain(graph.sources_of(claim, Sign::For));
            let proposed = self.proposed.get(&claim).into_iter().flatten().copied();
            let sources = linked.chain(proposed).chain(pairs.iter().map(|pair| pair.source)).collect();
            Candidate { text: graph.claims()[claim].text.clone(), sources }
        }));
        let weighings = weigh::weigh(run, scope, "label", graph, &candidates).await?;
        let graph = Arc::make_mut(graph);
        for (pairs, weighing) in by_claim.into_iter().zip(weighings) {
            let Some(weighing) = weighing else { continue };
            let claim = pairs[0].claim;
            let status = match weighing.standing {
                Standing::Supported | Standing::Derived => ClaimStatus::Supported,
                Standing::Contradicted => ClaimStatus::Contradicted,
                Standing::Unverified | Standing::NoClaim => ClaimStatus::Unverified,
            };
            // Sources that state only a part of a claim do not support it.
            for source in weighing.supporting.into_iter().filter(|_| status != ClaimStatus::Unverified) {
                graph.link(Node::Evidence(source), claim, Sign::For);
            }
            for source in weighing.contradicting {
                graph.link(Node::Evidence(source), claim, Sign::Against);
            }
            graph.label(claim, status);
            graph.set_confidence(
                claim,
                weighing.confidence.filter(|_| graph.claims()[claim].status == status),
            );
            self.checked.extend(pairs.iter().map(|pair| ((claim, pair.source), pair.premise.lines.clone())));
        }
        Ok(())
    }

    async fn check_pairs(
        &mut self,
        run: &Arc<RunContext>,
        scope: &Scope,
        graph: &mut Arc<GraphBuilder>,
        pairs: Vec<Pair>,
        claims: &BTreeSet<usize>,
    ) -> Result<(), Failure> {
        let scopes = support::split_budget(run, scope, "label", pairs.len());
        let shown = &**graph;
        let checks = pairs.iter().zip(&scopes).map(|(pair, child)| async move {
            let text = &shown.claims()[pair.claim].text;
            let checked = support::check(run, child, &pair.premise, text, &pair.statement).await;
            child.tolerate("labelling a claim", checked)
        });
        let verdicts = try_join_all(checks.collect::<Vec<_>>()).await?;
        for (Pair { claim, source, premise, .. }, verdict) in pairs.into_iter().zip(verdicts) {
            let from = Node::Evidence(source);
            let graph = Arc::make_mut(graph);
            match verdict {
                None => continue,
                Some(Verdict::Supported) => graph.link(from, claim, Sign::For),
                Some(Verdict::Contradicted) => graph.link(from, claim, Sign::Against),
                // An arc that other quotes of this source gave still stands on those.
                Some(Verdict::Likely | Verdict::Unknown) => {}
            }
            self.checked.insert((claim, source), premise.lines);
        }

        let disputes = Vec::from_iter(claims.iter().copied().filter(|&claim| may_be_settled(graph, claim)));
        let scopes = support::split_budget(run, scope, "settle", disputes.len());
        let scopes = BTreeMap::from_iter(disputes.into_iter().zip(scopes));
        let statuses = claims.iter().map(|&claim| status(run, scopes.get(&claim), graph.clone(), claim));
        let statuses = try_join_all(statuses.collect::<Vec<_>>()).await?;
        let graph = Arc::make_mut(graph);
        for (&claim, status) in claims.iter().zip(statuses) {
            graph.label(claim, status);
        }
        Ok(())
    }

    async fn open_pairs(&self, run: &RunContext, graph: &Arc<GraphBuilder>) -> Result<Vec<Pair>, Failure> {
        let profile = run.profile(Role::Navigator);
        let labeller = self.clone();
        let graph = graph.clone();
        let pairs = tokio::task::spawn_blocking(move || labeller.find_open_pairs(&graph, profile)).await;
        pairs.map_err(|error| Failure::Transient(error.to_string()))
    }

    fn find_open_pairs(&self, graph: &GraphBuilder, profile: Profile) -> Vec<Pair> {
        let (max_proposed, max_related) = profile.limits().checked_sources;
        let ranker = graph.ranker();
        let premises = Premises::new(graph.evidence());
        let mut pairs = Vec::new();
        for (claim, node) in graph.claims().iter().enumerate() {
            let statement = Content::of(&node.text);
            let proposed = self.proposed.get(&claim).into_iter().flatten().rev().take(max_proposed);
            let proposed = BTreeSet::from_iter(proposed.copied());
            let related = BTreeSet::from_iter(ranker.order(&node.text).into_iter().take(max_related));
            for &source in proposed.union(&related) {
                let premise = premises.of(&[source], &statement);
                let may_bear = proposed.contains(&source)
                    || profile == Profile::Large
                    || support::is_related(&premise, &statement);
                if may_bear && self.checked.get(&(claim, source)) != Some(&premise.lines) {
                    pairs.push(Pair { claim, source, statement: statement.clone(), premise });
                }
            }
        }
        pairs
    }
}

/// Two sources that disagree are always a dispute. It takes a further one to settle it.
fn may_be_settled(graph: &GraphBuilder, claim: usize) -> bool {
    (1..graph.independent_sources(claim, Sign::For))
        .contains(&graph.independent_sources(claim, Sign::Against))
}

/// `dispute_scope` is given if the model is to be asked whether the claim's dispute is settled.
async fn status(
    run: &Arc<RunContext>,
    dispute_scope: Option<&Scope>,
    graph: Arc<GraphBuilder>,
    claim: usize,
) -> Result<ClaimStatus, Failure> {
    if let Some(scope) = dispute_scope {
        let settled = run.supervisor.run(scope, SettleTask { run: run.clone(), graph, claim }).await;
        return Ok(scope.tolerate("settling a dispute", settled)?.unwrap_or(ClaimStatus::Contradicted));
    }
    Ok(match (graph.independent_sources(claim, Sign::For), graph.independent_sources(claim, Sign::Against)) {
        (_, 1..) => ClaimStatus::Contradicted,
        (1.., 0) => ClaimStatus::Supported,
        (0, 0) => ClaimStatus::Unverified,
    })
}

/// Decides the status of a claim that sources disagree about.
#[derive(Clone)]
struct SettleTask {
    run: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
    claim: usize,
}

impl ActorTask for SettleTask {
    type Output = ClaimStatus;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, graph, claim } = self;
        let side = |sign| graph.sources_of(claim, sign).take(SETTLING_SOURCES_PER_SIDE);
        let sources = Vec::from_iter(side(Sign::For).chain(side(Sign::Against)));
        let claim = &graph.claims()[claim].text;
        let build_draft = |context| {
            let builder = run.prompt(Task::SETTLE, context, support::REPLY_TOKENS).with("claim", claim);
            let (evidence, _) = view::quotes(&graph, &sources, claim, builder.room_for("evidence"));
            let status = Schema::choice([ClaimStatus::Supported, ClaimStatus::Contradicted]);
            builder.with_fitted("evidence", &evidence).draft(Schema::object([("status", status)]), 0.0)
        };
        let reply = scope.ask::<StatusReply>(Role::Navigator, build_draft).await?;
        let is_sure = reply.probability.is_none_or(|probability| probability >= SETTLING_PROBABILITY);
        Ok(if is_sure { reply.value.status } else { ClaimStatus::Contradicted })
    }
}
