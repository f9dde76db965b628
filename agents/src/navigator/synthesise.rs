//! Synthesise: the model writes an answer or a report from the question and a view of the graph alone.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use futures::future::try_join_all;
use serde::Deserialize;

use crate::citations::{AnswerDraft, Citer};
use crate::cited_answer::CitedAnswer;
use crate::event::RunEvent;
use crate::graph::GraphBuilder;
use crate::profile::Profile;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::{text, view};

/// The longest heading that the schema allows.
const HEADING_CHARACTERS: usize = 80;
/// The reply budget for one heading.
const TOKENS_PER_HEADING: usize = 32;
/// An answer is written even when the budget is spent. Its context is then this, plus twice the tokens of the user's text.
const MIN_ANSWER_CONTEXT: usize = 768;

#[derive(Clone)]
pub(crate) enum WriteTarget {
    Answer,
    /// The answer is written from Searchers' own answers, one to a line, in place of the claims.
    Traces(Arc<[String]>),
    Section {
        outline: Arc<[String]>,
        index: usize,
    },
}

#[derive(Deserialize)]
struct OutlineReply {
    headings: Vec<String>,
}

/// Returns a scope for research that leaves enough of the budget to write the answer.
pub(crate) fn reserve_budget(run: &RunContext, scope: &Scope) -> Scope {
    let navigator = run.config.roles[Role::Navigator];
    let sections = if run.config.report { 1 + navigator.profile.limits().sections } else { 0 };
    let tokens = navigator.budgeted_tokens() * (1 + sections);
    scope.reserving(scope.cost_of(Role::Navigator, tokens - tokens / 8, tokens / 8))
}

pub(crate) async fn write(
    run: &Arc<RunContext>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
    target: WriteTarget,
) -> Result<CitedAnswer, Failure> {
    let mut citer = Citer::new(graph);
    if graph.evidence().is_empty() {
        let (text, short) = citer.answer(None, &run.question);
        return Ok(citer.finish(scope, text, short));
    }
    run.events.send(RunEvent::Synthesising {});
    let task = WriteTask { run: run.clone(), graph: graph.clone(), target };
    let summary = request_draft(&scope.child("answer").closing(), task).await?;
    let (mut text, short) = citer.answer(summary.as_ref(), &run.question);
    if run.config.report {
        for (heading, section) in write_sections(run, scope, graph).await? {
            let body = citer.paragraph(&section);
            if !body.is_empty() {
                text += &format!("\n\n## {}\n\n{body}", citer.plain(&heading).trim_start_matches(['#', ' ']));
            }
        }
    }
    Ok(citer.finish(scope, text, short))
}

async fn write_sections(
    run: &Arc<RunContext>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
) -> Result<Vec<(String, AnswerDraft)>, Failure> {
    let task = OutlineTask { run: run.clone(), graph: graph.clone() };
    let outline = run.supervisor.run(&scope.child("outline"), task).await;
    let outline: Arc<[String]> = scope.tolerate("outlining the report", outline)?.unwrap_or_default().into();
    let useful = scope.cost_of(Role::Navigator, run.config.roles[Role::Navigator].budgeted_tokens(), 0);
    let scopes = scope.split_budget("section", outline.len(), useful);
    let calls = scopes.iter().enumerate().map(|(index, child)| {
        let target = WriteTarget::Section { outline: outline.clone(), index };
        request_draft(child, WriteTask { run: run.clone(), graph: graph.clone(), target })
    });
    let drafts = try_join_all(calls.collect::<Vec<_>>()).await?;
    Ok(outline.iter().zip(drafts).filter_map(|(heading, draft)| Some((heading.clone(), draft?))).collect())
}

async fn request_draft(scope: &Scope, task: WriteTask) -> Result<Option<AnswerDraft>, Failure> {
    let run = task.run.clone();
    scope.tolerate("writing the answer", run.supervisor.run(scope, task).await)
}

/// Writes a report's headings.
#[derive(Clone)]
struct OutlineTask {
    run: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
}

impl ActorTask for OutlineTask {
    type Output = Vec<String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, graph } = &self;
        let profile = run.profile(Role::Navigator);
        let sections = profile.limits().sections;
        // Small models fill a list to its limit.
        let topics = if profile.has_repairs() { graph.evidence().len() } else { graph.quote_count() };
        // Most of what is left is for the sections.
        let share = scope.split_budget("share", 4, Cost::default()).remove(0);
        let build_draft = |context| {
            let context = run.affordable(&share, Role::Navigator, context);
            let builder = run.question_prompt(Task::OUTLINE, context, TOKENS_PER_HEADING * sections);
            let view = view::of_graph(graph, &run.question, builder.room_for("graph"));
            let limit = builder.max_reply_items(TOKENS_PER_HEADING, sections.min(topics));
            let headings = Schema::list(Schema::Text(HEADING_CHARACTERS), 1, limit);
            builder.with_fitted("graph", &view.text).draft(Schema::object([("headings", headings)]), 0.0)
        };
        let outline = scope.ask::<OutlineReply>(Role::Navigator, build_draft).await?.value;
        Ok(outline.headings.iter().map(|heading| text::one_line(heading)).collect())
    }
}

/// Writes the answer, or one section of a report.
#[derive(Clone)]
struct WriteTask {
    run: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
    target: WriteTarget,
}

impl ActorTask for WriteTask {
    type Output = AnswerDraft;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, graph, target } = &self;
        let profile = run.profile(Role::Navigator);
        let limits = profile.limits();
        let rates = scope.context(Role::Navigator).rates;
        let least = MIN_ANSWER_CONTEXT
            + 2 * (rates.estimate(&run.question) + rates.estimate(&run.config.instructions));
        // A large summary would otherwise take all that is left for the sections.
        let parts = if run.config.report && profile == Profile::Large { 4 } else { 1 };
        let affordable = usize::try_from(scope.remaining().tokens / parts).unwrap_or(usize::MAX).max(least);
        let build_draft = |context: Context| {
            let section = match target {
                WriteTarget::Section { outline, index } => Some((outline, &outline[*index])),
                _ => None,
            };
            let (least, most) =
                if section.is_some() { limits.section_sentences } else { limits.answer_sentences };
            let limit = graph.quote_count().clamp(least, most);
            let reply_tokens = AnswerDraft::reply_tokens(limits, limit);
            let (builder, focus) = match section {
                Some((outline, heading)) => {
                    let context = run.affordable(&scope, Role::Navigator, context);
                    let builder = run.question_prompt(Task::SECTION, context, reply_tokens);
                    (builder.with("heading", heading).with("outline", &outline.join("; ")), heading)
                }
                None => (
                    run.question_prompt(Task::ANSWER, context.at_most(affordable), reply_tokens),
                    &run.question,
                ),
            };
            let room = builder.room_for("graph");
            let view = match target {
                WriteTarget::Traces(answers) => view::of_traces(&run.config, graph, answers, focus, room),
                _ => view::for_writing(&run.config, graph, focus, room),
            };
            let sentences = AnswerDraft::sentences_field(&builder, &view.evidence, limit);
            let thought = ("thought", Schema::Thought(limits.thought_characters));
            let short = AnswerDraft::short_field(limits);
            let fields = match profile {
                _ if section.is_some() => vec![sentences],
                // A small model strays in its sentences, so it commits to the short answer first.
                Profile::Small => vec![thought, short, sentences],
                Profile::Large => vec![thought, sentences, short],
            };
            builder.with_fitted("graph", &view.text).draft(Schema::object(fields), 0.0)
        };
        let reply = scope.ask(Role::Navigator, build_draft).await?;
        Ok(AnswerDraft::from_reply(reply, &run.config.prompts, graph))
    }
}
