//! The model calls that check one statement against quotes. They go to the model of the role that writes the answer.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Scope, Typed};
use corrobora_runtime::supervisor::ActorTask;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::graph::ClaimStatus;
use crate::prompts::Task;
use crate::run_context::RunContext;

/// The reply budget for a status, or for a yes or no.
pub(crate) const REPLY_TOKENS: usize = 24;

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub status: ClaimStatus,
    pub probability: Option<f32>,
}

/// A statement, and the quotes that it is checked against.
#[derive(Clone)]
pub(super) struct Pair {
    run: Arc<RunContext>,
    lines: Vec<String>,
    statement: String,
}

#[derive(Deserialize)]
pub(crate) struct StatusReply {
    pub status: ClaimStatus,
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
    pub fn new(run: &Arc<RunContext>, lines: &[String], statement: &str) -> Self {
        Self { run: run.clone(), lines: lines.to_vec(), statement: statement.to_owned() }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        scope: &Scope,
        task: Task,
        schema: Schema,
    ) -> Result<Typed<T>, Failure> {
        let build_draft = |context| {
            let builder = self.run.prompt(task, context, REPLY_TOKENS).with("claim", &self.statement);
            builder.with_lines("evidence", &self.lines).draft(schema.clone(), 0.0)
        };
        scope.ask(self.run.config.writer_role(), build_draft).await
    }
}

/// Asks for the statement's status.
#[derive(Clone)]
pub(super) struct LabelTask(pub Pair);

impl ActorTask for LabelTask {
    type Output = Label;

    async fn run(self, scope: Scope) -> Result<Label, Failure> {
        let schema = Schema::object([("status", Schema::choice(ClaimStatus::ALL))]);
        let reply = self.0.ask::<StatusReply>(&scope, Task::LABEL, schema).await?;
        Ok(Label { status: reply.value.status, probability: reply.probability })
    }
}

/// Asks whether the quotes support the statement, and returns the probability of "Yes".
#[derive(Clone)]
pub(super) struct ConfirmTask(pub Pair);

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
