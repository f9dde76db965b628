//! The model calls that check one statement against quotes. They go to the model of the role that writes the answer.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::Job;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::Deserialize;

use super::premise::Premise;
use crate::case::Case;
use crate::graph::ClaimStatus;
use crate::prompts::Task;
use crate::text;

const REPLY_TOKENS: usize = 24;

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub status: ClaimStatus,
    pub probability: Option<f32>,
}

pub(super) async fn label(
    case: &Arc<Case>,
    scope: &Scope,
    premise: &Premise,
    statement: &str,
) -> Result<Label, Failure> {
    let pair = Pair { lines: premise.lines.clone(), statement: statement.to_owned() };
    case.supervisor.call(scope, Checker(case.clone()), move |job| Check::Label(job, pair.clone())).await
}

/// The probability that the model answers "Yes" when it is asked whether the quotes support the statement.
pub(super) async fn confirm(
    case: &Arc<Case>,
    scope: &Scope,
    premise: &Premise,
    statement: &str,
) -> Result<f32, Failure> {
    let pair = Pair { lines: premise.passages.clone(), statement: statement.to_owned() };
    case.supervisor.call(scope, Checker(case.clone()), move |job| Check::Confirm(job, pair.clone())).await
}

#[derive(Clone)]
struct Checker(Arc<Case>);

#[derive(Clone)]
struct Pair {
    lines: Vec<String>,
    statement: String,
}

enum Check {
    Label(Job<Label>, Pair),
    Confirm(Job<f32>, Pair),
}

#[derive(Deserialize)]
struct LabelReply {
    status: ClaimStatus,
}

#[derive(Deserialize)]
struct ConfirmReply {
    answer: YesOrNo,
}

#[derive(Deserialize)]
enum YesOrNo {
    Yes,
    No,
}

impl Checker {
    fn draft(&self, task: Task, pair: &Pair, schema: Schema, context: usize) -> Draft {
        let sheet = self.0.sheet(task, context, REPLY_TOKENS).with("claim", &pair.statement);
        let evidence = text::fitted(pair.lines.clone(), sheet.room_for("evidence"));
        sheet.with_all("evidence", &evidence).draft(schema, 0.0)
    }
}

impl Actor for Checker {
    type Msg = Check;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Check>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Check>, check: Check, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let role = self.0.method.author();
        match check {
            Check::Label(job, pair) => {
                let schema = || Schema::object([("status", Schema::choice(ClaimStatus::ALL))]);
                let write = |context| self.draft(Task::LABEL, &pair, schema(), context);
                let reply = job.scope.ask::<LabelReply>(role, write).await;
                job.finish(
                    reply.map(|reply| Label { status: reply.value.status, probability: reply.probability }),
                )
            }
            Check::Confirm(job, pair) => {
                let schema = || Schema::object([("answer", Schema::choice(["Yes", "No"]))]);
                let write = |context| self.draft(Task::CONFIRM, &pair, schema(), context);
                let reply = job.scope.ask::<ConfirmReply>(role, write).await;
                job.finish(reply.map(|reply| match (reply.value.answer, reply.probability.unwrap_or(1.0)) {
                    (YesOrNo::Yes, probability) => probability,
                    (YesOrNo::No, probability) => 1.0 - probability,
                }))
            }
        }
    }
}
