//! The Judge, which grades one thing about an answer in each call.
//!
//! 1. It fills in the prompt for its [`JudgeRequest`], and fails if anything but quotes would have to be cut.
//! 2. It asks the model for one of the request's grades.
//! 3. It turns the grade into a [`Judgement`]. If quotes were cut, only a full score stands.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use futures::future::join_all;
use serde::Deserialize;

use crate::cited_answer::{CitedAnswer, Statement};
use crate::pool::Pool;
use crate::profile::Profile;
use crate::prompts::Task;
use crate::rollout::RolloutError;
use crate::run_context::RunContext;
use crate::source_text::join_quotes;
use crate::text::{join, one_line};

/// The reply budget for a grade, after the thought.
const GRADE_TOKENS: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JudgeRequest {
    /// Asks whether the answer is one of the accepted ones.
    Answer { accepted: Vec<String>, answer: String },
    /// Asks the same with no partial credit, and tells a wrong answer from no attempt.
    Verdict { accepted: Vec<String>, answer: String },
    /// Asks how far the rubric describes the answer, whether it names a merit or a flaw.
    Rubric { answer: String, rubric: String },
    /// Asks how far the quotes support the claim. Each string holds the quotes of one source.
    Cited { claim: String, quotes: Vec<String> },
    /// Asks whether the claim can stand with no source.
    Uncited { claim: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    /// The score is 0, 0.5 or 1.
    pub score: f64,
    /// This is false only for a claim with unrelated quotes, and for an answer that does not attempt the question.
    pub is_relevant: bool,
}

impl JudgeRequest {
    /// Returns one request for each sentence. Quotes come from the graph, and so from journalled tool calls.
    pub fn of_sentences(CitedAnswer { statements, graph, .. }: &CitedAnswer) -> Vec<Self> {
        let quotes_of = |&source: &usize| {
            let source = &graph.evidence[source];
            format!(
                "{}: {}",
                source.title,
                join_quotes(Profile::Small, (0..source.quotes.len()).map(|index| source.quote(index)))
            )
        };
        let request = |Statement { text, evidence }: &Statement| match evidence.as_slice() {
            [] => Self::Uncited { claim: text.clone() },
            cited => Self::Cited { claim: text.clone(), quotes: cited.iter().map(quotes_of).collect() },
        };
        statements.iter().map(request).collect()
    }

    /// Returns the grades that the model may give, each with its score and its `is_relevant`.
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

    /// Returns the draft, and whether it shows all of the quotes. Nothing else may be cut, since the end of an answer
    /// would then earn nothing and hide its flaws.
    fn draft(&self, run: &RunContext, context: Context) -> Result<(Draft, bool), Failure> {
        let limits = run.profile(Role::Judge).limits();
        let reply_tokens = limits.thought_tokens + GRADE_TOKENS;
        let mut has_all_quotes = true;
        let builder = |task| run.prompt(task, context, reply_tokens);
        let with_question = |task| run.question_prompt(task, context, reply_tokens);
        let comparison = |task, accepted: &[String], answer: &str| {
            let accepted = join(accepted.iter().map(|text| one_line(text)), " | ");
            with_question(task).with("accepted", &accepted).with_fitted("answer", &one_line(answer))
        };
        let builder = match self {
            Self::Answer { accepted, answer } => comparison(Task::JUDGE, accepted, answer),
            Self::Verdict { accepted, answer } => comparison(Task::VERDICT, accepted, answer),
            Self::Rubric { answer, rubric } => with_question(Task::SCORE)
                .with("rubric", &one_line(rubric))
                .with_fitted("answer", &one_line(answer)),
            Self::Cited { claim, quotes } => {
                let line = |(quote, number): (&String, usize)| format!("[{number}] {}", one_line(quote));
                let lines = Vec::from_iter(quotes.iter().zip(1..).map(line));
                let builder = builder(Task::SUPPORT).with("claim", &one_line(claim));
                let quotes = builder.room_for("quotes").clip_lines(&lines);
                has_all_quotes = quotes == lines.join("\n");
                builder.with_fitted("quotes", &quotes)
            }
            Self::Uncited { claim } => builder(Task::NEED).with("claim", &one_line(claim)),
        };
        if let Some(slot) = builder.clipped.iter().find(|slot| **slot != "quotes") {
            return Err(too_long(slot));
        }
        has_all_quotes &= builder.clipped.is_empty();
        let grade = Schema::choice(self.grades().iter().map(|(name, ..)| name));
        let schema =
            Schema::object([("thought", Schema::Thought(limits.thought_characters)), ("grade", grade)]);
        Ok((builder.draft(schema, 0.0), has_all_quotes))
    }
}

fn too_long(slot: &str) -> Failure {
    Failure::Permanent(format!(
        "the `{slot}` text is too long to judge; raise the Judge's context_tokens, or its server's window"
    ))
}

/// Grades the requests in parallel. An inner error is the Judge's own fault.
pub(crate) async fn judge_all(
    judges: &Pool,
    run: &Arc<RunContext>,
    scope: &Scope,
    requests: &[JudgeRequest],
) -> Vec<Result<Result<Judgement, String>, Failure>> {
    let scopes = scope.split_budget("matter", requests.len(), Cost::default());
    let tasks = requests.iter().map(|request| JudgeTask { run: run.clone(), request: request.clone() });
    let judgements = scopes.iter().zip(tasks).map(|(child, task)| judges.run(child, task));
    join_all(judgements.collect::<Vec<_>>()).await
}

#[derive(Deserialize)]
struct GradeReply {
    grade: String,
}

async fn judge_one(run: &RunContext, scope: &Scope, request: &JudgeRequest) -> Result<Judgement, Failure> {
    let mut has_all_quotes = true;
    let build_draft = |context| {
        let draft;
        (draft, has_all_quotes) = request.draft(run, context)?;
        Ok(draft)
    };
    let GradeReply { grade } = scope.try_ask(Role::Judge, build_draft).await?.value;
    let known = request.grades().iter().find(|(name, ..)| *name == grade);
    let &(_, score, is_relevant) =
        known.ok_or_else(|| Failure::Permanent(format!("`{grade}` is no grade")))?;
    // What is missing might have been in the part that was cut.
    if score < 1.0 && !has_all_quotes {
        return Err(too_long("quotes"));
    }
    Ok(Judgement { score, is_relevant })
}

/// Grades one request.
#[derive(Clone)]
struct JudgeTask {
    run: Arc<RunContext>,
    request: JudgeRequest,
}

impl ActorTask for JudgeTask {
    type Output = Result<Judgement, String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        RolloutError::split_own_fault(judge_one(&self.run, &scope, &self.request).await)
    }
}
