//! Synthesise: the model writes an answer or a report from the question and a view of the graph alone.

use std::sync::Arc;

use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::{Failure, tokens};
use futures::future::try_join_all;
use serde::Deserialize;

use crate::citations::{AnswerDraft, Citer, TOKENS_PER_SENTENCE};
use crate::cited_answer::CitedAnswer;
use crate::event::RunEvent;
use crate::graph::GraphBuilder;
use crate::prompts::{THOUGHT_CHARACTERS, Task};
use crate::run_context::RunContext;
use crate::{text, view};

/// The most sentences in an answer, or in a report's summary.
const ANSWER_SENTENCES: usize = 3;
/// The most sentences in one section of a report.
const SECTION_SENTENCES: usize = 8;
/// The most sections in a report.
const MAX_SECTIONS: usize = 6;
/// The longest heading that the schema allows.
const HEADING_CHARACTERS: usize = 80;
/// The reply budget for one heading.
const TOKENS_PER_HEADING: usize = 32;
/// An answer is written even when the budget is spent. Its context is then this, plus twice the question's tokens.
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
    let tokens = scope.context_tokens() * if run.config.report { 2 + MAX_SECTIONS } else { 1 };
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
    let useful = scope.cost_of(Role::Navigator, scope.context_tokens(), 0);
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
        let build_draft = |context_tokens| {
            let builder =
                run.question_prompt(Task::OUTLINE, context_tokens, TOKENS_PER_HEADING * MAX_SECTIONS);
            let view = view::of_graph(graph, &run.question, builder.room_for("graph"));
            let limit = builder.max_reply_items(TOKENS_PER_HEADING, MAX_SECTIONS.min(graph.evidence().len()));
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
        let least = MIN_ANSWER_CONTEXT + 2 * tokens::estimate(&run.question);
        let affordable = usize::try_from(scope.remaining().tokens).unwrap_or(usize::MAX).max(least);
        let reply_tokens = |sentences| TOKENS_PER_SENTENCE * (sentences + 1);
        let build_draft = |context_tokens: usize| {
            let mut fields = Vec::new();
            let (builder, focus, limit) = if let WriteTarget::Section { outline, index } = target {
                let builder = run
                    .question_prompt(Task::SECTION, context_tokens, reply_tokens(SECTION_SENTENCES))
                    .with("heading", &outline[*index])
                    .with("outline", &outline.join("; "));
                (builder, &outline[*index], SECTION_SENTENCES)
            } else {
                fields.extend([("thought", Schema::Thought(THOUGHT_CHARACTERS)), AnswerDraft::SHORT]);
                let context_tokens = context_tokens.min(affordable);
                let builder =
                    run.question_prompt(Task::ANSWER, context_tokens, reply_tokens(ANSWER_SENTENCES));
                (builder, &run.question, ANSWER_SENTENCES)
            };
            let room = builder.room_for("graph");
            let view = match target {
                WriteTarget::Traces(answers) => view::of_traces(&run.config, graph, answers, focus, room),
                _ => view::for_writing(&run.config, graph, focus, room),
            };
            fields.push(AnswerDraft::sentences_field(&builder, &view.evidence, limit));
            builder.with_fitted("graph", &view.text).draft(Schema::object(fields), 0.0)
        };
        let reply = scope.ask(Role::Navigator, build_draft).await?;
        Ok(AnswerDraft::from_reply(reply, &run.config.prompts, graph))
    }
}
