//! The Judges: each has a model rule on one thing about an answer.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::Job;
use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::Deserialize;

use crate::case::Case;
use crate::pool::Pool;
use crate::prompts::Task;
use crate::rollout::{Lapse, Statement, Synthesis};
use crate::searcher::THOUGHT_CHARACTERS;
use crate::swarm::{Inquiry, Swarm};
use crate::text::{fitted, joined, one_line};

const REPLY_TOKENS: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Matter {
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
pub struct Ruling {
    /// 0, 0.5 or 1.
    pub score: f64,
    /// False only for a claim whose quotes are beside the point, and for an answer that does not attempt the question.
    pub is_relevant: bool,
}

impl Matter {
    /// One for each. Quotes come from the graph, and so from journalled tool calls.
    pub fn of_sentences(Synthesis { statements, graph, .. }: &Synthesis) -> Vec<Self> {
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
    fn draft(&self, case: &Case, context: usize) -> Result<(Draft, bool), Failure> {
        let mut has_all_quotes = true;
        let sheet = |task| case.sheet(task, context, REPLY_TOKENS);
        let compared = |task, accepted: &[String], answer: &str| {
            sheet(task)
                .with("question", &case.question)
                .with("accepted", &joined(accepted.iter().map(|it| one_line(it)), " | "))
                .with_all("answer", &one_line(answer))
        };
        let sheet = match self {
            Self::Answer { accepted, answer } => compared(Task::JUDGE, accepted, answer),
            Self::Verdict { accepted, answer } => compared(Task::VERDICT, accepted, answer),
            Self::Rubric { answer, rubric } => sheet(Task::SCORE)
                .with("question", &case.question)
                .with("rubric", &one_line(rubric))
                .with_all("answer", &one_line(answer)),
            Self::Cited { claim, quotes } => {
                let lines =
                    quotes.iter().zip(1..).map(|(quote, number)| format!("[{number}] {}", one_line(quote)));
                let sheet = sheet(Task::SUPPORT).with("claim", &one_line(claim));
                let lines = Vec::from_iter(lines);
                let quotes = fitted(lines.clone(), sheet.room_for("quotes"));
                has_all_quotes = quotes == lines.join("\n");
                sheet.with_all("quotes", &quotes)
            }
            Self::Uncited { claim } => sheet(Task::NEED).with("claim", &one_line(claim)),
        };
        if let Some(slot) = sheet.clipped().iter().find(|slot| **slot != "quotes") {
            return Err(too_long(slot));
        }
        has_all_quotes &= sheet.clipped().is_empty();
        let grade = Schema::choice(self.grades().iter().map(|(name, ..)| name));
        let schema = Schema::object([("thought", Schema::Thought(THOUGHT_CHARACTERS)), ("grade", grade)]);
        Ok((sheet.draft(schema, 0.0), has_all_quotes))
    }
}

fn too_long(slot: &str) -> Failure {
    Failure::Permanent(format!(
        "the `{slot}` text is too long to judge; raise the Judge's context_tokens, or its server's window"
    ))
}

impl Swarm {
    /// A ruling on each matter, or why there is none. `place` sets them apart from the run's other steps.
    pub async fn judge(
        &self,
        inquiry: Inquiry,
        place: &str,
        matters: &[Matter],
    ) -> Vec<Result<Ruling, Lapse>> {
        let rule_on_all = |case: Arc<Case>, scope: Scope| async move {
            Ok(rulings(&self.judges, &case, &scope.child(place), matters).await)
        };
        let rulings = self.host(inquiry, rule_on_all).await;
        rulings
            .unwrap_or_else(|failure| vec![Err(failure); matters.len()])
            .into_iter()
            .map(Lapse::of_job)
            .collect()
    }
}

/// The inner error is the Judge's own fault.
pub(crate) async fn rulings(
    judges: &Pool,
    case: &Arc<Case>,
    scope: &Scope,
    matters: &[Matter],
) -> Vec<Result<Result<Ruling, String>, Failure>> {
    let places = scope.allot("matter", matters.len(), Cost::default());
    let rulings = places.iter().zip(matters).map(|(place, matter)| {
        let matter = matter.clone();
        judges.call(place, Judge(case.clone()), move |job| JudgeMessage::Rule(job, matter.clone()))
    });
    join_all(rulings.collect::<Vec<_>>()).await
}

#[derive(Deserialize)]
struct Graded {
    grade: String,
}

async fn rule(case: &Case, scope: &Scope, matter: &Matter) -> Result<Ruling, Failure> {
    let mut has_all_quotes = true;
    let write = |context| {
        let draft;
        (draft, has_all_quotes) = matter.draft(case, context)?;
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
    Ok(Ruling { score, is_relevant })
}

#[derive(Clone)]
struct Judge(Arc<Case>);

enum JudgeMessage {
    Rule(Job<Result<Ruling, String>>, Matter),
}

impl Actor for Judge {
    type Msg = JudgeMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<JudgeMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<JudgeMessage>,
        JudgeMessage::Rule(job, matter): JudgeMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let ruling = rule(&self.0, &job.scope, &matter).await;
        job.finish(Lapse::own_fault(ruling))
    }
}
