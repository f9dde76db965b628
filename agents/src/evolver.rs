//! The Rubric evolver, which takes one of two steps for each request.
//!
//! 1. `ground` searches for the question, and writes its persistent rubrics from the results.
//! 2. `evolve` compares a group's answers, and writes new rubrics that tell them apart.
//!
//! It keeps no state, so a restart loses nothing. The rubric buffers are in training's checkpoints.

use std::collections::HashSet;
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use serde::Deserialize;

use crate::cited_answer::CitedAnswer;
use crate::prompts::Task;
use crate::rollout::RolloutError;
use crate::rubric::Rubric;
use crate::run_context::RunContext;
use crate::searcher::search_source;
use crate::source_text::plain_title;
use crate::text::{dedup_key, join, one_line, source_id};

/// How many search results the persistent rubrics are written from.
const GROUNDING_RESULTS: usize = 10;
/// The most persistent rubrics for one question.
const MAX_GROUNDED: usize = 8;
/// The most rubrics that one `evolve` step adds.
const MAX_PROPOSED: usize = 5;
/// The longest rubric that the schema allows.
const RUBRIC_CHARACTERS: usize = 240;
/// The reply budget for one rubric.
const TOKENS_PER_RUBRIC: usize = 80;

#[derive(Clone)]
pub enum RubricRequest {
    /// Asks for persistent rubrics, written from the question's first search results.
    Ground,
    /// Asks for new rubrics on which these answers differ.
    Evolve { known: Vec<Rubric>, answers: Vec<CitedAnswer> },
}

#[derive(Deserialize)]
struct RubricsReply {
    #[serde(alias = "rubrics")]
    good: Vec<String>,
    #[serde(default)]
    bad: Vec<String>,
}

impl RubricsReply {
    /// Returns the rubrics that are not yet known. Good and bad ones alternate, so that a limit cuts neither kind off.
    fn new_rubrics(self, known: &[Rubric]) -> impl Iterator<Item = Rubric> {
        let weighed = |texts: Vec<String>, weight| {
            (0..).zip(texts).map(move |(turn, text)| (turn, Rubric { text: one_line(&text), weight }))
        };
        let mut all: Vec<(usize, Rubric)> = weighed(self.good, 1.0).chain(weighed(self.bad, -1.0)).collect();
        all.sort_by_key(|(turn, _)| *turn);
        let mut seen: HashSet<String> = known.iter().map(|rubric| dedup_key(&rubric.text)).collect();
        let is_new = move |rubric: &Rubric| {
            rubric.text.contains(char::is_alphanumeric) && seen.insert(dedup_key(&rubric.text))
        };
        all.into_iter().map(|(_, rubric)| rubric).filter(is_new)
    }
}

async fn ground(run: &RunContext, scope: &Scope) -> Result<Vec<Rubric>, Failure> {
    let mut ranked = Vec::new();
    for source in 0..run.source_count() {
        let child = scope.child(format_args!("source{}", source + 1));
        match search_source(run, &child, Role::Evolver, source, &run.question, GROUNDING_RESULTS).await? {
            Ok(results) => ranked.extend(results.into_iter().enumerate()),
            Err(error) => scope.record_outage(error),
        }
    }
    if ranked.is_empty() {
        return Err(Failure::Permanent("the question finds nothing to write rubrics from".into()));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut sources = Vec::new();
    for (_, result) in ranked.iter().take(GROUNDING_RESULTS) {
        sources.push(source_line(sources.len(), &result.title, &result.text));
    }
    let build_draft = |context| {
        let builder = run.question_prompt(Task::GROUND, context, TOKENS_PER_RUBRIC * MAX_GROUNDED);
        let limit = builder.max_reply_items(TOKENS_PER_RUBRIC, MAX_GROUNDED);
        let rubrics = Schema::list(Schema::Text(RUBRIC_CHARACTERS), 1, limit);
        builder.with_lines("sources", &sources).draft(Schema::object([("rubrics", rubrics)]), 0.0)
    };
    let reply = scope.child("write").ask::<RubricsReply>(Role::Evolver, build_draft).await?.value;
    let rubrics = Vec::from_iter(reply.new_rubrics(&[]));
    if rubrics.is_empty() { Err(Failure::Permanent("no rubric was written".into())) } else { Ok(rubrics) }
}

async fn evolve(
    run: &RunContext,
    scope: &Scope,
    known: &[Rubric],
    answers: &[CitedAnswer],
) -> Result<Vec<Rubric>, Failure> {
    let mut seen_quotes = HashSet::new();
    let mut sources = Vec::new();
    for source in answers.iter().flat_map(|cited| &cited.graph.evidence) {
        let quotes = Vec::from_iter(source.quotes.iter().filter(|quote| seen_quotes.insert(*quote)));
        if !quotes.is_empty() {
            sources.push(source_line(sources.len(), &source.title, &join(quotes, " ")));
        }
    }
    let mut seen_answers = HashSet::new();
    let mut distinct = Vec::new();
    for CitedAnswer { answer, statements, .. } in answers {
        if !statements.is_empty() && seen_answers.insert(&answer.text) {
            distinct.push(format!("[{}] {}", distinct.len() + 1, one_line(&answer.text)));
        }
    }
    if distinct.len() < 2 {
        return Ok(Vec::new());
    }
    let rubrics = Vec::from_iter(known.iter().map(|rubric| format!("- {}", one_line(&rubric.text))));
    let build_draft = |context| {
        let builder = run.question_prompt(Task::EVOLVE, context, TOKENS_PER_RUBRIC * MAX_PROPOSED);
        let rubrics = builder.room_for("rubrics").divided_by(5).clip_lines(&rubrics);
        let builder = builder.with_fitted("rubrics", &rubrics);
        let sources = builder.room_for("sources").divided_by(3).clip_lines(&sources);
        let builder = builder.with_fitted("sources", &sources).with_lines("answers", &distinct);
        let list = || Schema::list(Schema::Text(RUBRIC_CHARACTERS), 0, MAX_PROPOSED);
        builder.draft(Schema::object([("good", list()), ("bad", list())]), 0.0)
    };
    let reply = scope.ask::<RubricsReply>(Role::Evolver, build_draft).await?.value;
    Ok(reply.new_rubrics(known).take(MAX_PROPOSED).collect())
}

fn source_line(index: usize, title: &str, text: &str) -> String {
    format!("{} ({}): {}", source_id(index), plain_title(title), one_line(text))
}

/// Writes one batch of rubrics. The inner error of its output is the evolver's own fault.
#[derive(Clone)]
pub(crate) struct EvolverTask {
    pub run: Arc<RunContext>,
    pub request: Arc<RubricRequest>,
}

impl ActorTask for EvolverTask {
    type Output = Result<Vec<Rubric>, String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        RolloutError::split_own_fault(match &*self.request {
            RubricRequest::Ground => ground(&self.run, &scope).await,
            RubricRequest::Evolve { known, answers } => evolve(&self.run, &scope, known, answers).await,
        })
    }
}
