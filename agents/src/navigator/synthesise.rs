//! Synthesise: from the question and a view of the graph alone, an answer or a report.

use std::sync::Arc;

use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::{Failure, tokens};
use futures::future::try_join_all;
use serde::Deserialize;

use crate::citations::{AnswerDraft, Citer, NO_EVIDENCE, TOKENS_PER_SENTENCE};
use crate::cited_answer::CitedAnswer;
use crate::event::RunEvent;
use crate::graph::GraphBuilder;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::searcher::THOUGHT_CHARACTERS;
use crate::{text, view};

const ANSWER_SENTENCES: usize = 3;
const SECTION_SENTENCES: usize = 8;
const MOST_SECTIONS: usize = 6;
const TOKENS_PER_HEADING: usize = 32;
/// An answer is written even when the budget is spent, in this much context and its question's twice over.
const LEAST_CONTEXT: usize = 768;

#[derive(Clone)]
pub(crate) enum WriteTarget {
    Answer,
    /// An answer from lone Searchers' own, a line each, in place of the claims.
    Traces(Arc<[String]>),
    Section {
        outline: Arc<[String]>,
        index: usize,
    },
}

#[derive(Deserialize)]
struct Outline {
    headings: Vec<String>,
}

/// What research leaves unspent for this stage.
pub(crate) fn reserve(run_context: &RunContext, scope: &Scope) -> Cost {
    let tokens = scope.context_tokens() * if run_context.method.report { 2 + MOST_SECTIONS } else { 1 };
    scope.cost_of(Role::Navigator, tokens - tokens / 8, tokens / 8)
}

pub(crate) async fn answer(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
) -> Result<CitedAnswer, Failure> {
    answer_to(run_context, scope, graph, WriteTarget::Answer).await
}

pub(crate) async fn answer_to(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
    target: WriteTarget,
) -> Result<CitedAnswer, Failure> {
    let mut citer = Citer::new(graph);
    if graph.evidence().is_empty() {
        return Ok(citer.finish(scope, NO_EVIDENCE.into(), String::new()));
    }
    run_context.events.send(RunEvent::Synthesising {});
    let summary = request_draft(run_context, &scope.child("answer").closing(), graph, target).await?;
    let (mut text, short) = citer.answer(summary.as_ref(), &run_context.question);
    if run_context.method.report {
        for (heading, section) in sections(run_context, scope, graph).await? {
            let body = citer.paragraph(&section);
            if !body.is_empty() {
                text += &format!("\n\n## {}\n\n{body}", citer.plain(&heading).trim_start_matches(['#', ' ']));
            }
        }
    }
    Ok(citer.finish(scope, text, short))
}

async fn sections(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
) -> Result<Vec<(String, AnswerDraft)>, Failure> {
    let task = OutlineTask { run_context: run_context.clone(), graph: graph.clone() };
    let outline = run_context.supervisor.run(&scope.child("outline"), task).await;
    let outline: Arc<[String]> = scope.tolerate("outlining the report", outline)?.unwrap_or_default().into();
    let places =
        scope.allot("section", outline.len(), scope.cost_of(Role::Navigator, scope.context_tokens(), 0));
    let briefs = places.iter().enumerate().map(|(index, place)| {
        request_draft(run_context, place, graph, WriteTarget::Section { outline: outline.clone(), index })
    });
    let written = try_join_all(briefs.collect::<Vec<_>>()).await?;
    Ok(outline
        .iter()
        .zip(written)
        .filter_map(|(heading, section)| Some((heading.clone(), section?)))
        .collect())
}

async fn request_draft(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
    target: WriteTarget,
) -> Result<Option<AnswerDraft>, Failure> {
    let written = run_context
        .supervisor
        .run(scope, WriteTask { run_context: run_context.clone(), graph: graph.clone(), target })
        .await;
    scope.tolerate("writing the answer", written)
}

/// Writes a report's headings.
#[derive(Clone)]
struct OutlineTask {
    run_context: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
}

impl ActorTask for OutlineTask {
    type Output = Vec<String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, graph } = &self;
        let write = |context| {
            let builder = run_context
                .prompt_builder(Task::OUTLINE, context, TOKENS_PER_HEADING * MOST_SECTIONS)
                .with("question", &run_context.question);
            let view = view::of_graph(graph, &run_context.question, builder.room_for("graph"));
            let most = builder.reply_holds(TOKENS_PER_HEADING, MOST_SECTIONS.min(graph.evidence().len()));
            let schema = Schema::object([("headings", Schema::list(Schema::Text(80), 1, most))]);
            builder.with_all("graph", &view.text).draft(schema, 0.0)
        };
        let outline = scope.ask::<Outline>(Role::Navigator, write).await?.value;
        Ok(outline.headings.iter().map(|heading| text::one_line(heading)).collect())
    }
}

/// Writes the answer, or one section of a report.
#[derive(Clone)]
struct WriteTask {
    run_context: Arc<RunContext>,
    graph: Arc<GraphBuilder>,
    target: WriteTarget,
}

impl ActorTask for WriteTask {
    type Output = AnswerDraft;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, graph, target } = &self;
        let least = LEAST_CONTEXT + 2 * tokens::estimate(&run_context.question);
        let affordable = usize::try_from(scope.remaining().tokens).unwrap_or(usize::MAX).max(least);
        let write = |context: usize| {
            let (builder, focus, most) = match target {
                WriteTarget::Answer | WriteTarget::Traces(_) => {
                    let builder = run_context.prompt_builder(
                        Task::ANSWER,
                        context.min(affordable),
                        TOKENS_PER_SENTENCE * (ANSWER_SENTENCES + 1),
                    );
                    (builder.with("question", &run_context.question), &run_context.question, ANSWER_SENTENCES)
                }
                WriteTarget::Section { outline, index } => {
                    let builder = run_context.prompt_builder(
                        Task::SECTION,
                        context,
                        TOKENS_PER_SENTENCE * (SECTION_SENTENCES + 1),
                    );
                    let builder =
                        builder.with("question", &run_context.question).with("heading", &outline[*index]);
                    (builder.with("outline", &outline.join("; ")), &outline[*index], SECTION_SENTENCES)
                }
            };
            let room = builder.room_for("graph");
            let view = match target {
                WriteTarget::Traces(answers) => {
                    view::of_traces(&run_context.method, graph, answers, focus, room)
                }
                _ => view::for_writing(&run_context.method, graph, focus, room),
            };
            let mut fields = match target {
                WriteTarget::Answer | WriteTarget::Traces(_) => {
                    vec![("thought", Schema::Thought(THOUGHT_CHARACTERS)), AnswerDraft::SHORT]
                }
                WriteTarget::Section { .. } => Vec::new(),
            };
            fields.push(AnswerDraft::sentences_field(&builder, &view.evidence, most));
            builder.with_all("graph", &view.text).draft(Schema::object(fields), 0.0)
        };
        Ok(AnswerDraft::tidied(scope.ask(Role::Navigator, write).await?, &run_context.method.prompts, graph))
    }
}
