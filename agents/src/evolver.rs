//! The Rubric evolver: a model writes rubrics from a question's search results, and then more that tell its
//! answers apart. It keeps nothing, so a restart loses nothing: the buffers are in training's checkpoints.

use std::collections::HashSet;
use std::sync::Arc;

use corrobora_retrieval::Document;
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
use crate::searcher::{ToolRequest, call_tool};
use crate::text::source_id;
use crate::text::source_label;
use crate::text::{fitted, joined, one_line, wording};

const GROUNDING_RESULTS: usize = 10;
const MOST_GROUNDED: usize = 8;
const MOST_PROPOSED: usize = 5;
const RUBRIC_CHARACTERS: usize = 240;
const TOKENS_PER_RUBRIC: usize = 80;

#[derive(Clone)]
pub enum RubricRequest {
    /// Persistent rubrics, from the question's first search results.
    Ground,
    /// New ones, on which these answers differ.
    Evolve { known: Vec<Rubric>, answers: Vec<CitedAnswer> },
}

#[derive(Deserialize)]
struct Written {
    #[serde(alias = "rubrics")]
    good: Vec<String>,
    #[serde(default)]
    bad: Vec<String>,
}

impl Written {
    /// The two kinds take turns, so that a limit cuts neither off.
    fn new_to(self, known: &[Rubric]) -> impl Iterator<Item = Rubric> {
        let weighed = |texts: Vec<String>, weight| {
            (0..).zip(texts).map(move |(turn, text)| (turn, Rubric { text: one_line(&text), weight }))
        };
        let mut all: Vec<(usize, Rubric)> = weighed(self.good, 1.0).chain(weighed(self.bad, -1.0)).collect();
        all.sort_by_key(|(turn, _)| *turn);
        let mut seen: HashSet<String> = known.iter().map(|rubric| wording(&rubric.text)).collect();
        let is_new = move |rubric: &Rubric| {
            rubric.text.contains(char::is_alphanumeric) && seen.insert(wording(&rubric.text))
        };
        all.into_iter().map(|(_, rubric)| rubric).filter(is_new)
    }
}

async fn ground(run_context: &RunContext, scope: &Scope) -> Result<Vec<Rubric>, Failure> {
    let (query, limit, mut by_source) = (&*run_context.question, GROUNDING_RESULTS, Vec::new());
    for source in 0..run_context.choices().len().max(1) {
        let request = ToolRequest::Search {
            query,
            limit,
            source: run_context.choices().get(source).map(|it| &*it.name),
        };
        let place = scope.child(format_args!("source{}", source + 1));
        match call_tool(&place, Role::Evolver, request, run_context.sources.search(source, query, limit))
            .await?
        {
            Ok(found) => by_source.extend((0..).zip(found)),
            Err(error) => scope.note_outage(error),
        }
    }
    by_source.sort_by_key(|(rank, _): &(usize, Document)| *rank);
    let found = by_source.iter().take(limit).map(|(_, it)| (&*it.title, it.text.clone())).collect::<Vec<_>>();
    if found.is_empty() {
        return Err(Failure::Permanent("the question finds nothing to write rubrics from".into()));
    }
    let write = |context| {
        let builder = run_context
            .prompt_builder(Task::GROUND, context, TOKENS_PER_RUBRIC * MOST_GROUNDED)
            .with("question", query);
        let (sources, most) = (
            fitted(source_lines(&found), builder.room_for("sources")),
            builder.reply_holds(TOKENS_PER_RUBRIC, MOST_GROUNDED),
        );
        let rubrics = Schema::list(Schema::Text(RUBRIC_CHARACTERS), 1, most);
        builder.with_all("sources", &sources).draft(Schema::object([("rubrics", rubrics)]), 0.0)
    };
    let written = scope.child("write").ask::<Written>(Role::Evolver, write).await?.value;
    let rubrics = Some(Vec::from_iter(written.new_to(&[]))).filter(|rubrics| !rubrics.is_empty());
    rubrics.ok_or_else(|| Failure::Permanent("no rubric was written".into()))
}

async fn evolve(
    run_context: &RunContext,
    scope: &Scope,
    known: &[Rubric],
    answers: &[CitedAnswer],
) -> Result<Vec<Rubric>, Failure> {
    let mut seen = HashSet::new();
    let evidence = answers.iter().flat_map(|it| &it.graph.evidence);
    let quoted = evidence.filter_map(|source| {
        let new: Vec<&String> = source.quotes.iter().filter(|quote| seen.insert(*quote)).collect();
        (!new.is_empty()).then(|| (&*source.title, joined(new, " ")))
    });
    let (quoted, mut texts) = (quoted.collect::<Vec<_>>(), HashSet::new());
    let distinct: Vec<&String> = answers
        .iter()
        .filter(|it| !it.statements.is_empty())
        .map(|it| &it.answer.text)
        .filter(|text| texts.insert(*text))
        .collect();
    if distinct.len() < 2 {
        return Ok(Vec::new());
    }
    let write = |context| {
        let builder = run_context
            .prompt_builder(Task::EVOLVE, context, TOKENS_PER_RUBRIC * MOST_PROPOSED)
            .with("question", &run_context.question);
        let rubrics = fitted(
            known.iter().map(|it| format!("- {}", one_line(&it.text))).collect(),
            builder.room_for("rubrics") / 5,
        );
        let builder = builder.with_all("rubrics", &rubrics);
        let sources = fitted(source_lines(&quoted), builder.room_for("sources") / 3);
        let builder = builder.with_all("sources", &sources);
        let numbered =
            distinct.iter().zip(1..).map(|(text, number)| format!("[{number}] {}", one_line(text)));
        let shown = fitted(numbered.collect(), builder.room_for("answers"));
        let list = || Schema::list(Schema::Text(RUBRIC_CHARACTERS), 0, MOST_PROPOSED);
        builder.with_all("answers", &shown).draft(Schema::object([("good", list()), ("bad", list())]), 0.0)
    };
    Ok(scope.ask::<Written>(Role::Evolver, write).await?.value.new_to(known).take(MOST_PROPOSED).collect())
}

fn source_lines(sources: &[(&str, String)]) -> Vec<String> {
    let line = |(at, (title, text)): (usize, &(&str, String))| {
        format!("{} {}", source_label(&source_id(at), title), one_line(text))
    };
    sources.iter().enumerate().map(line).collect()
}

/// One batch of rubrics. The inner error is the evolver's own fault.
#[derive(Clone)]
pub(crate) struct EvolverTask {
    pub run_context: Arc<RunContext>,
    pub rubric_request: Arc<RubricRequest>,
}

impl ActorTask for EvolverTask {
    type Output = Result<Vec<Rubric>, String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        RolloutError::own_fault(match &*self.rubric_request {
            RubricRequest::Ground => ground(&self.run_context, &scope).await,
            RubricRequest::Evolve { known, answers } => {
                evolve(&self.run_context, &scope, known, answers).await
            }
        })
    }
}
