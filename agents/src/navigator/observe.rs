//! Observe: a trace's quotes become claims.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;
use serde::Deserialize;

use crate::graph::GraphBuilder;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::searcher::{CLAIM_CHARACTERS, Finding, Trace, sources_named};
use crate::support::grounding::{self, Grounding};
use crate::support::{self, Verdict};
use crate::text::source_id;

const CLAIMS_PER_WINDOW: usize = 3;
const CLAIMS_PER_REPORT_WINDOW: usize = 6;
const TOKENS_PER_CLAIM: usize = 110;

#[derive(Deserialize)]
struct Observation {
    claims: Vec<Observed>,
}

#[derive(Deserialize)]
struct Observed {
    claim: String,
    sources: Vec<String>,
}

/// Finds the claims in a Searcher's trace.
/// Walks the trace's quotes in windows that fit the context.
#[derive(Clone)]
pub(super) struct ObserveTask {
    pub run_context: Arc<RunContext>,
    pub trace: Arc<Trace>,
}

impl ActorTask for ObserveTask {
    type Output = Vec<Finding>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, trace } = &self;
        let most = if run_context.method.report { CLAIMS_PER_REPORT_WINDOW } else { CLAIMS_PER_WINDOW };
        let (mut findings, mut start) = (Vec::new(), 0);
        while start < trace.quotes.len() {
            let shown = AtomicUsize::new(0);
            let write = |context| {
                let builder = run_context
                    .prompt_builder(Task::OBSERVE, context, TOKENS_PER_CLAIM * most)
                    .with("question", &run_context.question);
                let notes = trace.notes(trace.quotes[start..].iter().copied(), builder.room_for("notes"));
                shown.store(notes.quote_count, Ordering::Relaxed);
                let ids = Schema::choice(notes.sources.iter().copied().map(source_id));
                let sources = Schema::list(ids, 1, notes.sources.len().min(3));
                let claim = Schema::object([("claim", Schema::Text(CLAIM_CHARACTERS)), ("sources", sources)]);
                // Small models fill a list to its limit, with whatever is at hand.
                let most = most.min(if run_context.method.report {
                    notes.quote_count
                } else {
                    notes.sources.len().max(2)
                });
                let claims = Schema::list(claim, 0, builder.reply_holds(TOKENS_PER_CLAIM, most));
                builder.with_all("notes", &notes.text).draft(Schema::object([("claims", claims)]), 0.0)
            };
            let observation =
                scope.child(format!("from{start}")).ask::<Observation>(Role::Navigator, write).await;
            let observation = scope.tolerate("observing a trace", observation)?;
            let claims = observation.into_iter().flat_map(|observation| observation.value.claims);
            findings.extend(
                claims.map(|Observed { claim, sources }| Finding {
                    claim,
                    supporting: sources_named(&sources),
                }),
            );
            start += shown.into_inner();
        }
        Ok(findings)
    }
}

/// Of these findings and the Searcher's answer, those that come from the trace's quotes.
pub(super) async fn grounded(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    trace: &Trace,
    findings: Vec<Finding>,
) -> Result<Vec<Finding>, Failure> {
    let (mut grounded, mut unclear) = (Vec::new(), Vec::new());
    for finding in findings.into_iter().chain(trace.answer.clone()) {
        match grounding::of_claim(
            &finding.claim,
            trace.texts(),
            &run_context.question,
            &run_context.method.prompts,
        ) {
            Grounding::InQuotes => grounded.push(finding),
            Grounding::Unclear if finding.claim.contains(char::is_alphanumeric) => unclear.push(finding),
            Grounding::Unclear | Grounding::FromExample => {}
        }
    }
    let mut graph = GraphBuilder::default();
    let (positions, graph) = (&trace.merge_into(&mut graph), &graph);
    let places =
        scope.allot("ground", unclear.len(), scope.cost_of(Role::Navigator, scope.context_tokens() / 2, 0));
    let checks = unclear.into_iter().zip(&places).map(|(finding, place)| async move {
        let cited = finding.supporting.iter().filter_map(|&source| positions.get(source));
        let cited = Vec::from_iter(cited.map(|&source| &graph.evidence()[source]));
        if cited.is_empty() {
            return Ok(None);
        }
        let verdict = place
            .tolerate("checking a claim", support::check(run_context, place, &cited, &finding.claim).await)?;
        Ok::<_, Failure>((verdict == Some(Verdict::Supported)).then_some(finding))
    });
    grounded.extend(try_join_all(checks.collect::<Vec<_>>()).await?.into_iter().flatten());
    Ok(grounded)
}
