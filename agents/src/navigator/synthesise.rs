//! Synthesise: from the question and a view of the graph alone, an answer or a report.

use std::sync::Arc;

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;
use serde::{Deserialize, Deserializer};

use super::citations::Citer;
use super::{NavigatorMessage, delegate, view};
use crate::case::Case;
use crate::event::Event;
use crate::graph::{ClaimStatus, GraphBuilder, Node, Sign};
use crate::outcome::Answer;
use crate::prompts::Task;
use crate::searcher::THOUGHT_CHARACTERS;
use crate::text;

const NO_EVIDENCE: &str = "No evidence was found, so this question has no answer here.";
const ANSWER_SENTENCES: usize = 3;
const SECTION_SENTENCES: usize = 8;
const MOST_SECTIONS: usize = 6;
const SENTENCE_CHARACTERS: usize = 400;
const SHORT_CHARACTERS: usize = 120;
const TOKENS_PER_SENTENCE: usize = 120;
const TOKENS_PER_HEADING: usize = 32;
/// An answer is written even when the budget is spent, in this much context.
const LEAST_CONTEXT: usize = 768;

#[derive(Clone)]
pub(super) enum Brief {
    Answer,
    Section { outline: Arc<[String]>, index: usize },
}

#[derive(Deserialize)]
pub(super) struct Passage {
    #[serde(deserialize_with = "at_least_one")]
    sentences: Vec<Sentence>,
    #[serde(default)]
    short: String,
}

/// Refused while it is read, so that the model is asked again.
fn at_least_one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Sentence>, D::Error> {
    let sentences = Some(Vec::deserialize(deserializer)?).filter(|sentences| !sentences.is_empty());
    sentences.ok_or_else(|| serde::de::Error::custom("it has no sentence"))
}

#[derive(Deserialize)]
struct Sentence {
    text: String,
    evidence: Vec<String>,
}

#[derive(Deserialize)]
struct Outline {
    headings: Vec<String>,
}

/// What research leaves unspent for this stage.
pub(super) fn reserve(case: &Case, scope: &Scope) -> Cost {
    let tokens = scope.context_tokens() * if case.method.report { 2 + MOST_SECTIONS } else { 1 };
    scope.cost_of(Role::Navigator, tokens - tokens / 8, tokens / 8)
}

pub(super) async fn answer(
    case: &Arc<Case>,
    scope: &Scope,
    graph: &Arc<GraphBuilder>,
) -> Result<Answer, Failure> {
    if graph.evidence().is_empty() {
        return Ok(Answer { text: NO_EVIDENCE.into(), ..Answer::default() });
    }
    case.events.send(Event::Synthesising {});
    let summary = commission(case, &scope.child("answer").closing(), graph, Brief::Answer).await?;
    let mut citer = Citer::new(graph);
    let mut text = summary.as_ref().map(|summary| paragraph(&mut citer, summary)).unwrap_or_default();
    let short = summary.map(|summary| citer.plain(&summary.short)).unwrap_or_default();
    if text.is_empty() {
        text = stand_in(case, graph, &mut citer);
    }
    if case.method.report {
        for (heading, section) in sections(case, scope, graph).await? {
            let body = paragraph(&mut citer, &section);
            if !body.is_empty() {
                text += &format!("\n\n## {}\n\n{body}", citer.plain(&heading).trim_start_matches(['#', ' ']));
            }
        }
    }
    let (citations, warnings) = citer.finish();
    warnings.into_iter().for_each(|warning| scope.warn(warning));
    if citations.is_empty() {
        scope.warn("the answer cites no evidence");
    }
    Ok(Answer { text, short, citations })
}

fn paragraph(citer: &mut Citer, passage: &Passage) -> String {
    let sentences =
        passage.sentences.iter().filter_map(|sentence| citer.cite(&sentence.text, &sentence.evidence));
    text::joined(sentences, " ")
}

/// When the model writes nothing, the claim that stands best, or else the sources.
fn stand_in(case: &Case, graph: &GraphBuilder, citer: &mut Citer) -> String {
    let id = |source| Node::Evidence(source).to_string();
    let claims = view::claims_in_order(graph, &case.question).into_iter();
    let best =
        claims.filter(|&claim| graph.claims()[claim].status != ClaimStatus::Contradicted).find_map(|claim| {
            let sources: Vec<String> = view::sources_of(graph, claim, Sign::For).take(4).map(id).collect();
            let claim = &graph.claims()[claim];
            let lead = format!("No answer was written. The closest claim is {}:", claim.status);
            (!sources.is_empty()).then(|| citer.cite(&format!("{lead} {}", claim.text), &sources))?
        });
    let sources: Vec<String> = (0..graph.evidence().len().min(4)).map(id).collect();
    best.or_else(|| citer.cite("No answer was written, but some evidence was found.", &sources))
        .unwrap_or_default()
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
    let affordable = usize::try_from(scope.remaining().tokens).unwrap_or(usize::MAX).max(LEAST_CONTEXT);
    let write = |context: usize| {
        let (sheet, focus, most) = match brief {
            Brief::Answer => {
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
        let view = view::of_graph(graph, focus, sheet.room_for("graph"));
        let ids: Vec<Node> = view.evidence.iter().copied().map(Node::Evidence).collect();
        let evidence = if ids.is_empty() {
            Schema::list(Schema::Text(8), 0, 0)
        } else {
            Schema::list(Schema::choice(&ids), 0, ids.len().min(4))
        };
        let sentence = Schema::object([("text", Schema::Text(SENTENCE_CHARACTERS)), ("evidence", evidence)]);
        let mut fields = match brief {
            Brief::Answer => vec![
                ("thought", Schema::Thought(THOUGHT_CHARACTERS)),
                ("short", Schema::Thought(SHORT_CHARACTERS)),
            ],
            Brief::Section { .. } => Vec::new(),
        };
        // One sentence's room is kept for the other fields.
        let most = sheet.reply_holds(TOKENS_PER_SENTENCE, most + 1).saturating_sub(1).max(1);
        fields.push(("sentences", Schema::list(sentence, 1, most)));
        sheet.with_all("graph", &view.text).draft(Schema::object(fields), 0.0)
    };
    let mut written = scope.ask::<Passage>(Role::Navigator, write).await?;
    for id in written.dropped.iter().filter_map(|dropped| dropped.as_str()) {
        scope.warn(super::citations::dropped(id));
    }
    // Small models copy a sentence from the prompt's examples, whatever the evidence is about.
    let is_stray = |text: &str| {
        case.method.prompts.is_in_an_example(text)
            && Ranker::new(graph.evidence().iter().map(view::searchable)).best(text, 1).is_empty()
    };
    written.value.sentences.retain(|sentence| !is_stray(&sentence.text));
    // They also say one thing again for each source.
    written.value.sentences.dedup_by(|again, first| {
        let is_repeat = text::wording(&again.text) == text::wording(&first.text);
        if is_repeat {
            first.evidence.append(&mut again.evidence);
        }
        is_repeat
    });
    Ok(written.value)
}
