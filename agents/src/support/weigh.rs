//! A large model sees several statements with their sources at once, and decides which sources bear on each.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;
use serde::Deserialize;

use super::content::{Content, Kind};
use crate::graph::{Confidence, GraphBuilder, Node};
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::text::join;
use crate::view;

const MAX_STATEMENTS_PER_CALL: usize = 16;
/// The reply budget for one statement's status and ids.
const TOKENS_PER_STATEMENT: usize = 150;
/// Each statement of a call has at least this much of the context, for its sources' quotes.
const CONTEXT_PER_STATEMENT: usize = 1500;

/// A claim or a sentence, with the sources that may bear on it. The most likely ones come first.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub text: String,
    pub sources: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    Supported,
    /// It follows from the quotes by logic or arithmetic, so they need not hold its figures.
    Derived,
    Contradicted,
    Unverified,
    /// It asserts nothing that needs a source.
    NoClaim,
}

#[derive(Clone)]
pub(crate) struct Weighing {
    pub supporting: Vec<usize>,
    pub contradicting: Vec<usize>,
    pub standing: Standing,
    /// There is none if the model's status was overruled.
    pub confidence: Option<Confidence>,
}

#[derive(Deserialize)]
struct WeighReply {
    statements: Vec<StatementReply>,
}

#[derive(Deserialize)]
struct StatementReply {
    id: usize,
    supporting: Vec<String>,
    contradicting: Vec<String>,
    status: Standing,
    confidence: Confidence,
}

/// Weighs the statements in parallel calls. There is `None` for each that got no reply.
pub(crate) async fn weigh(
    run: &Arc<RunContext>,
    scope: &Scope,
    name: &str,
    graph: &Arc<GraphBuilder>,
    candidates: &[Candidate],
) -> Result<Vec<Option<Weighing>>, Failure> {
    let context_tokens = scope.context(run.config.writer_role()).tokens;
    let batches =
        candidates.chunks((context_tokens / CONTEXT_PER_STATEMENT).clamp(1, MAX_STATEMENTS_PER_CALL));
    let scopes = super::split_budget(run, scope, name, batches.len());
    let calls = batches.zip(&scopes).map(|(batch, child)| async move {
        let task = WeighTask { run: run.clone(), graph: graph.clone(), candidates: batch.to_vec() };
        let weighings = child.tolerate("checking statements", run.supervisor.run(child, task).await)?;
        Ok::<_, Failure>(weighings.unwrap_or_else(|| vec![None; batch.len()]))
    });
    Ok(try_join_all(calls.collect::<Vec<_>>()).await?.concat())
}

#[derive(Clone)]
struct WeighTask {
    run: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
    candidates: Vec<Candidate>,
}

impl ActorTask for WeighTask {
    type Output = Vec<Option<Weighing>>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, graph, candidates } = &self;
        let count = candidates.len();
        let lines =
            candidates.iter().zip(1..).map(|(candidate, number)| format!("{number}. {}", candidate.text));
        let lines = join(lines, "\n");
        // The statements take turns, so that each has its most likely source shown if room is short.
        let mut ranked =
            Vec::from_iter(candidates.iter().flat_map(|candidate| (0..).zip(&candidate.sources)));
        ranked.sort_unstable();
        let mut seen = HashSet::new();
        let sources = Vec::from_iter(
            ranked.into_iter().map(|(_, &source)| source).filter(|&source| seen.insert(source)),
        );
        let build_draft = |context| {
            let context = run.affordable(&scope, run.config.writer_role(), context);
            let builder = run
                .question_prompt(Task::WEIGH, context, TOKENS_PER_STATEMENT * (count + 1))
                .with("statements", &lines);
            let sources = &sources[..sources.len().min(builder.limits().view_ids)];
            let (quotes, shown) = view::quotes(graph, sources, &lines, builder.room_for("evidence"));
            let weighing = Schema::object([
                ("id", Schema::Integer { min: 1, max: count as i64 }),
                ("supporting", view::id_list(&shown, usize::MAX)),
                ("contradicting", view::id_list(&shown, usize::MAX)),
                (
                    "status",
                    Schema::choice(["supported", "derived", "contradicted", "unverified", "no_claim"]),
                ),
                ("confidence", Schema::choice([Confidence::High, Confidence::Medium, Confidence::Low])),
            ]);
            let schema = Schema::object([("statements", Schema::list(weighing, count, count))]);
            builder.with_fitted("evidence", &quotes).draft(schema, 0.0)
        };
        let reply = scope.ask::<WeighReply>(run.config.writer_role(), build_draft).await?.value;

        let mut weighings = vec![None; count];
        for StatementReply { id, supporting, contradicting, mut status, confidence } in reply.statements {
            let Some(index) = id.checked_sub(1).filter(|&index| index < count) else { continue };
            let supporting = sources_in(graph, &supporting);
            let is_unfounded = match status {
                Standing::Supported => !has_figures(run, graph, &supporting, &candidates[index].text),
                Standing::Derived => supporting.is_empty(),
                _ => false,
            };
            if is_unfounded {
                status = Standing::Unverified;
            }
            let confidence = (!is_unfounded).then_some(confidence);
            let contradicting = sources_in(graph, &contradicting);
            weighings[index] = Some(Weighing { supporting, contradicting, standing: status, confidence });
        }
        Ok(weighings)
    }
}

fn sources_in(graph: &GraphBuilder, ids: &[String]) -> Vec<usize> {
    let sources = ids.iter().filter_map(|id| match id.parse() {
        Ok(Node::Evidence(source)) if source < graph.evidence().len() => Some(source),
        _ => None,
    });
    Vec::from_iter(BTreeSet::from_iter(sources))
}

/// With any model, sources state a sentence only if its dates and figures are in them, in the question or in today's date.
fn has_figures(run: &RunContext, graph: &GraphBuilder, sources: &[usize], statement: &str) -> bool {
    let mut texts = Vec::from_iter(run.config.today.iter().chain([&run.question]));
    for source in sources.iter().map(|&source| &graph.evidence()[source]) {
        texts.extend(source.quotes.iter().chain(source.headers.iter().flatten()));
        texts.extend(source.published.iter().chain([&source.title]));
    }
    let terms = texts
        .into_iter()
        .map(|text| Content::of(text))
        .flat_map(|content| content.terms.into_iter().chain(content.implied))
        .collect();
    !sources.is_empty()
        && Content::of(statement).values_missing_from(&terms).all(|value| value.kind == Kind::Name)
}
