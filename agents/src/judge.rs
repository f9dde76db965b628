//! The Judges: each has a model rule on one thing about an answer.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use futures::future::join_all;
use serde::Deserialize;

use crate::cited_answer::{CitedAnswer, Statement};
use crate::pool::Pool;
use crate::prompts::Task;
use crate::rollout::RolloutError;
use crate::run_context::RunContext;
use crate::searcher::THOUGHT_CHARACTERS;
use crate::text::{fitted, joined, one_line};

const REPLY_TOKENS: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JudgeRequest {
    /// Whether it is one of those that are accepted.
    Answer { accepted: Vec<String>, answer: String },
    /// The same with no middle grade, but telling a wrong answer from none.
    Verdict { accepted: Vec<String>, answer: String },
    /// How far the answer is as the rubric describes, be that good or bad.
    Rubric { answer: String, rubric: String },
    /// How far the quotes, which are by source, bear the claim out.
    Cited { claim: String, quotes: Vec<String> },
    /// Whether it can stand with no source.
    Uncited { claim: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    /// 0, 0.5 or 1.
    pub score: f64,
    /// False only for a claim whose quotes are beside the point, and for an answer that does not attempt the question.
    pub is_relevant: bool,
}

impl JudgeRequest {
    /// One for each. Quotes come from the graph, and so from journalled tool calls.
    pub fn of_sentences(CitedAnswer { statements, graph, .. }: &CitedAnswer) -> Vec<Self> {
        let quotes_of =
            |&at: &usize| format!("{}: {}", graph.evidence[at].title, graph.evidence[at].quotes.join(" "));
        let matter = |Statement { text, evidence }: &Statement| match evidence.as_slice() {
            [] => Self::Uncited { claim: text.clone() },
            cited => Self::Cited { claim: text.clone(), quotes: cited.iter().map(quotes_of).collect() },
        };
        statements.iter().map(matter).collect()
    }

    /// What the model may say, with the ruling that each comes to.
    fn grades(&self) -> &'static [(&'static str, f64, bool)] {
        match self {
            Self::Answer { .. } => &[("right", 1.0, true), ("partly", 0.5, true), ("wrong", 0.0, true)],
            Self::Verdict { .. } => {
                &[("correct", 1.0, true), ("incorrect", 0.0, true), ("not attempted", 0.0, false)]
            }
            Self::Rubric { .. } => &[("yes", 1.0, true), ("partly", 0.5, true), ("no", 0.0, true)],
            Self::Cited { .. } => &[
                ("supported", 1.0, true),
                ("partly", 0.5, true),
                ("unsupported", 0.0, true),
                ("unrelated", 0.0, false),
            ],
            Self::Uncited { .. } => &[("yes", 0.0, true), ("no", 1.0, true)],
        }
    }

    /// With whether it shows all of the quotes. Nothing else may be cut: an answer's end would earn nothing, and hide
    /// its flaws.
    fn draft(&self, run_context: &RunContext, context: usize) -> Result<(Draft, bool), Failure> {
        let mut has_all_quotes = true;
        let builder = |task| run_context.prompt_builder(task, context, REPLY_TOKENS);
        let compared = |task, accepted: &[String], answer: &str| {
            builder(task)
                .with("question", &run_context.question)
                .with("accepted", &joined(accepted.iter().map(|it| one_line(it)), " | "))
                .with_all("answer", &one_line(answer))
        };
        let builder = match self {
            Self::Answer { accepted, answer } => compared(Task::JUDGE, accepted, answer),
            Self::Verdict { accepted, answer } => compared(Task::VERDICT, accepted, answer),
            Self::Rubric { answer, rubric } => builder(Task::SCORE)
                .with("question", &run_context.question)
                .with("rubric", &one_line(rubric))
                .with_all("answer", &one_line(answer)),
            Self::Cited { claim, quotes } => {
                let lines =
                    quotes.iter().zip(1..).map(|(quote, number)| format!("[{number}] {}", one_line(quote)));
                let builder = builder(Task::SUPPORT).with("claim", &one_line(claim));
                let lines = Vec::from_iter(lines);
                let quotes = fitted(lines.clone(), builder.room_for("quotes"));
                has_all_quotes = quotes == lines.join("\n");
                builder.with_all("quotes", &quotes)
            }
            Self::Uncited { claim } => builder(Task::NEED).with("claim", &one_line(claim)),
        };
        if let Some(slot) = builder.clipped().iter().find(|slot| **slot != "quotes") {
            return Err(too_long(slot));
        }
        has_all_quotes &= builder.clipped().is_empty();
        let grade = Schema::choice(self.grades().iter().map(|(name, ..)| name));
        let schema = Schema::object([("thought", Schema::Thought(THOUGHT_CHARACTERS)), ("grade", grade)]);
        Ok((builder.draft(schema, 0.0), has_all_quotes))
    }
}

fn too_long(slot: &str) -> Failure {
    Failure::Permanent(format!(
        "the `{slot}` text is too long to judge; raise the Judge's context_tokens, or its server's window"
    ))
}

/// The inner error is the Judge's own fault.
pub(crate) async fn rulings(
    judges: &Pool,
    run_context: &Arc<RunContext>,
    scope: &Scope,
    matters: &[JudgeRequest],
) -> Vec<Result<Result<Judgement, String>, Failure>> {
    let places = scope.allot("matter", matters.len(), Cost::default());
    let rulings = places.iter().zip(matters).map(|(place, matter)| {
        judges.run(place, JudgeTask { run_context: run_context.clone(), matter: matter.clone() })
    });
    join_all(rulings.collect::<Vec<_>>()).await
}

#[derive(Deserialize)]
struct Graded {
    grade: String,
}

async fn rule(run_context: &RunContext, scope: &Scope, matter: &JudgeRequest) -> Result<Judgement, Failure> {
    let mut has_all_quotes = true;
    let write = |context| {
        let draft;
        (draft, has_all_quotes) = matter.draft(run_context, context)?;
        Ok(draft)
    };
    let Graded { grade } = scope.try_ask(Role::Judge, write).await?.value;
    let known = matter.grades().iter().find(|(name, ..)| *name == grade);
    let &(_, score, is_relevant) =
        known.ok_or_else(|| Failure::Permanent(format!("`{grade}` is no grade")))?;
    // What is missing might have been in the part that was cut.
    if score < 1.0 && !has_all_quotes {
        return Err(too_long("quotes"));
    }
    Ok(Judgement { score, is_relevant })
}

/// One ruling. The inner error is the Judge's own fault.
#[derive(Clone)]
struct JudgeTask {
    run_context: Arc<RunContext>,
    matter: JudgeRequest,
}

impl ActorTask for JudgeTask {
    type Output = Result<Judgement, String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        RolloutError::own_fault(rule(&self.run_context, &scope, &self.matter).await)
    }
}
