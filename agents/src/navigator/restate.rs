//! Restate: a follow-up becomes a question that can be understood alone, since Searchers know nothing else.

use std::sync::Arc;

use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::{Failure, tokens};
use serde::Deserialize;

use crate::method::ParentRun;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::support::grounding::is_copied_query;
use crate::text::one_line;

/// How much longer it may grow by the names that are put in.
const ADDED_CHARACTERS: usize = 200;
const ADDED_TOKENS: usize = 80;

#[derive(Deserialize)]
struct Restated {
    question: String,
}

/// The case to research: the same, unless it follows another.
pub(super) async fn run_context(
    run_context: &Arc<RunContext>,
    scope: &Scope,
) -> Result<Arc<RunContext>, Failure> {
    let Some(earlier) = run_context.method.earlier.clone() else { return Ok(run_context.clone()) };
    let known = [run_context.question.clone(), earlier.question.clone(), earlier.answer.clone()];
    let task = RestateTask { run_context: run_context.clone(), earlier };
    let restated = run_context.supervisor.run(&scope.child("restate"), task).await;
    let restated = scope.tolerate("restating the question", restated)?;
    let is_usable = |question: &String| {
        run_context.method.check(question).is_ok()
            && !is_copied_query(question, known.iter().map(String::as_str), &run_context.method.prompts)
    };
    Ok(match restated.filter(is_usable) {
        Some(question) => Arc::new(RunContext { question, ..RunContext::clone(run_context) }),
        None => run_context.clone(),
    })
}

/// Rewrites the question so that it needs no earlier one.
#[derive(Clone)]
struct RestateTask {
    run_context: Arc<RunContext>,
    earlier: Arc<ParentRun>,
}

impl ActorTask for RestateTask {
    type Output = String;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, earlier } = &self;
        let write = |context| {
            let longest = run_context.question.chars().count() + ADDED_CHARACTERS;
            let builder = run_context
                .prompt_builder(
                    Task::RESTATE,
                    context,
                    tokens::estimate(&run_context.question) + ADDED_TOKENS,
                )
                .with("question", &run_context.question)
                .with("earlier", &earlier.question)
                .with("answer", &earlier.answer);
            builder.draft(Schema::object([("question", Schema::Text(longest))]), 0.0)
        };
        Ok(one_line(&scope.ask::<Restated>(Role::Navigator, write).await?.value.question))
    }
}
