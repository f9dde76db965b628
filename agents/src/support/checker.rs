//! The model calls that check one statement against quotes. They go to the model of the role that writes the answer.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Scope, Typed};
use corrobora_runtime::supervisor::ActorTask;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::premise::Premise;
use crate::graph::ClaimStatus;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::text;

const REPLY_TOKENS: usize = 24;

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub status: ClaimStatus,
    pub probability: Option<f32>,
}

pub(super) async fn label(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    premise: &Premise,
    statement: &str,
) -> Result<Label, Failure> {
    let pair = Pair {
        run_context: run_context.clone(),
        lines: premise.lines.clone(),
        statement: statement.to_owned(),
    };
    run_context.supervisor.run(scope, LabelTask(pair)).await
}

/// The probability that the model answers "Yes" when it is asked whether the quotes support the statement.
pub(super) async fn confirm(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    premise: &Premise,
    statement: &str,
) -> Result<f32, Failure> {
    let pair = Pair {
        run_context: run_context.clone(),
        lines: premise.passages.clone(),
        statement: statement.to_owned(),
    };
    run_context.supervisor.run(scope, ConfirmTask(pair)).await
}

#[derive(Clone)]
struct Pair {
    run_context: Arc<RunContext>,
    lines: Vec<String>,
    statement: String,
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

impl Pair {
    async fn ask<T: DeserializeOwned>(
        &self,
        scope: &Scope,
        task: Task,
        schema: Schema,
    ) -> Result<Typed<T>, Failure> {
        let write = |context| {
            let builder =
                self.run_context.prompt_builder(task, context, REPLY_TOKENS).with("claim", &self.statement);
            let evidence = text::fitted(self.lines.clone(), builder.room_for("evidence"));
            builder.with_all("evidence", &evidence).draft(schema.clone(), 0.0)
        };
        scope.ask(self.run_context.method.author(), write).await
    }
}

#[derive(Clone)]
struct LabelTask(Pair);

impl ActorTask for LabelTask {
    type Output = Label;

    async fn run(self, scope: Scope) -> Result<Label, Failure> {
        let schema = Schema::object([("status", Schema::choice(ClaimStatus::ALL))]);
        let reply = self.0.ask::<LabelReply>(&scope, Task::LABEL, schema).await?;
        Ok(Label { status: reply.value.status, probability: reply.probability })
    }
}

#[derive(Clone)]
struct ConfirmTask(Pair);

impl ActorTask for ConfirmTask {
    type Output = f32;

    async fn run(self, scope: Scope) -> Result<f32, Failure> {
        let schema = Schema::object([("answer", Schema::choice(["Yes", "No"]))]);
        let reply = self.0.ask::<ConfirmReply>(&scope, Task::CONFIRM, schema).await?;
        let probability = reply.probability.unwrap_or(1.0);
        Ok(match reply.value.answer {
            YesOrNo::Yes => probability,
            YesOrNo::No => 1.0 - probability,
        })
    }
}
