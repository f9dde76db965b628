//! Synthesise: from the question and a view of the graph alone, an answer or a report.

use std::sync::Arc;

use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::{Failure, tokens};
use futures::future::try_join_all;
use serde::Deserialize;

use super::{NavigatorMessage, delegate};
use crate::case::Case;
use crate::citations::{Citer, NO_EVIDENCE, Passage, TOKENS_PER_SENTENCE};
use crate::event::Event;
use crate::graph::GraphBuilder;
use crate::prompts::Task;
use crate::rollout::Synthesis;
use crate::searcher::THOUGHT_CHARACTERS;
use crate::{text, view};

const ANSWER_SENTENCES: usize = 3;
const SECTION_SENTENCES: usize = 8;
const MOST_SECTIONS: usize = 6;
const TOKENS_PER_HEADING: usize = 32;
/// An answer is written even when the budget is spent, in this much context and its question's twice over.
const LEAST_CONTEXT: usize = 768;

#[derive(Clone)]
pub(crate) enum Brief {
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
pub(crate) fn reserve(case: &Case, scope: &Scope) -> Cost {
    let tokens = scope.context_tokens() * if case.method.report { 2 + MOST_SECTIONS } else { 1 };
    scope.cost_of(Role::Navigator, tokens - tokens / 8, tokens / 8)
}

pub(crate) async fn answer(
    case: &Arc<Case>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
) -> Result<Synthesis, Failure> {
    answer_to(case, scope, graph, Brief::Answer).await
}

pub(crate) async fn answer_to(
    case: &Arc<Case>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
    brief: Brief,
) -> Result<Synthesis, Failure> {
    let mut citer = Citer::new(graph);
    if graph.evidence().is_empty() {
        return Ok(citer.finish(scope, NO_EVIDENCE.into(), String::new()));
    }
    case.events.send(Event::Synthesising {});
    let summary = commission(case, &scope.child("answer").closing(), graph, brief).await?;
    let (mut text, short) = citer.answer(summary.as_ref(), &case.question);
    if case.method.report {
        for (heading, section) in sections(case, scope, graph).await? {
            let body = citer.paragraph(&section);
            if !body.is_empty() {
                text += &format!("\n\n## {}\n\n{body}", citer.plain(&heading).trim_start_matches(['#', ' ']));
            }
        }
    }
    Ok(citer.finish(scope, text, short))
}

async fn sections(
    case: &Arc<Case>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
) -> Result<Vec<(String, Passage)>, Failure> {
    let outlined = graph.clone();
    let outline =
        delegate(case, &scope.child("outline"), move |job| NavigatorMessage::Outline(job, outlined.clone()))
            .await;
    let outline: Arc<[String]> = scope.tolerate("outlining the report", outline)?.unwrap_or_default().into();
    let places =
        scope.allot("section", outline.len(), scope.cost_of(Role::Navigator, scope.context_tokens(), 0));
    let briefs = places.iter().enumerate().map(|(index, place)| {
        commission(case, place, graph, Brief::Section { outline: outline.clone(), index })
    });
    let written = try_join_all(briefs.collect::<Vec<_>>()).await?;
    Ok(outline
        .iter()
        .zip(written)
        .filter_map(|(heading, section)| Some((heading.clone(), section?)))
        .collect())
}

async fn commission(
    case: &Arc<Case>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
    brief: Brief,
) -> Result<Option<Passage>, Failure> {
    let graph = graph.clone();
    let written =
        delegate(case, scope, move |job| NavigatorMessage::Write(job, graph.clone(), brief.clone())).await;
    scope.tolerate("writing the answer", written)
}

pub(super) async fn outline(
    case: &Case,
    scope: &Scope,
    graph: &GraphBuilder,
) -> Result<Vec<String>, Failure> {
    let write = |context| {
        let sheet = case
            .sheet(Task::OUTLINE, context, TOKENS_PER_HEADING * MOST_SECTIONS)
            .with("question", &case.question);
        let view = view::of_graph(graph, &case.question, sheet.room_for("graph"));
        let most = sheet.reply_holds(TOKENS_PER_HEADING, MOST_SECTIONS.min(graph.evidence().len()));
        let schema = Schema::object([("headings", Schema::list(Schema::Text(80), 1, most))]);
        sheet.with_all("graph", &view.text).draft(schema, 0.0)
    };
    let outline = scope.ask::<Outline>(Role::Navigator, write).await?.value;
    Ok(outline.headings.iter().map(|heading| text::one_line(heading)).collect())
}

pub(super) async fn write(
    case: &Case,
    scope: &Scope,
    graph: &GraphBuilder,
    brief: &Brief,
) -> Result<Passage, Failure> {
    let least = LEAST_CONTEXT + 2 * tokens::estimate(&case.question);
    let affordable = usize::try_from(scope.remaining().tokens).unwrap_or(usize::MAX).max(least);
    let write = |context: usize| {
        let (sheet, focus, most) = match brief {
            Brief::Answer | Brief::Traces(_) => {
                let sheet = case.sheet(
                    Task::ANSWER,
                    context.min(affordable),
                    TOKENS_PER_SENTENCE * (ANSWER_SENTENCES + 1),
                );
                (sheet.with("question", &case.question), &case.question, ANSWER_SENTENCES)
            }
            Brief::Section { outline, index } => {
                let sheet = case.sheet(Task::SECTION, context, TOKENS_PER_SENTENCE * (SECTION_SENTENCES + 1));
                let sheet = sheet.with("question", &case.question).with("heading", &outline[*index]);
                (sheet.with("outline", &outline.join("; ")), &outline[*index], SECTION_SENTENCES)
            }
        };
        let room = sheet.room_for("graph");
        let view = match brief {
            Brief::Traces(answers) => view::of_traces(&case.method, graph, answers, focus, room),
            _ => view::for_writing(&case.method, graph, focus, room),
        };
        let mut fields = match brief {
            Brief::Answer | Brief::Traces(_) => {
                vec![("thought", Schema::Thought(THOUGHT_CHARACTERS)), Passage::SHORT]
            }
            Brief::Section { .. } => Vec::new(),
        };
        fields.push(Passage::sentences_field(&sheet, &view.evidence, most));
        sheet.with_all("graph", &view.text).draft(Schema::object(fields), 0.0)
    };
    Ok(Passage::tidied(scope.ask(Role::Navigator, write).await?, &case.method.prompts, graph))
}
