//! Restate: a follow-up becomes a question that can be understood alone, since Searchers know nothing else.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use serde::Deserialize;

use crate::config::ParentRun;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::support::grounding::is_copied_query;
use crate::text::one_line;

/// How many characters the question may grow by, when names replace its pronouns.
const ADDED_CHARACTERS: usize = 200;
/// The reply budget for that growth.
const ADDED_TOKENS: usize = 80;

#[derive(Deserialize)]
struct RestateReply {
    question: String,
}

/// Returns the run with its question restated if it is a follow-up, and otherwise as it is.
pub(super) async fn restate_follow_up(
    run: &Arc<RunContext>,
    scope: &Scope,
) -> Result<Arc<RunContext>, Failure> {
    let Some(earlier) = run.config.earlier.clone() else { return Ok(run.clone()) };
    let known = [run.question.clone(), earlier.question.clone(), earlier.answer.clone()];
    let task = RestateTask { run: run.clone(), earlier };
    let restated = run.supervisor.run(&scope.child("restate"), task).await;
    let restated = scope.tolerate("restating the question", restated)?;
    let is_usable = |question: &String| {
        run.config.check(question).is_ok()
            && !is_copied_query(question, known.iter().map(String::as_str), &run.config.prompts)
    };
    Ok(match restated.filter(is_usable) {
        Some(question) => Arc::new(RunContext { question, ..RunContext::clone(run) }),
        None => run.clone(),
    })
}

/// Rewrites the question so that it needs no earlier one.
#[derive(Clone)]
struct RestateTask {
    run: Arc<RunContext>,
    earlier: Arc<ParentRun>,
}

impl ActorTask for RestateTask {
    type Output = String;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, earlier } = &self;
        let max_characters = run.question.chars().count() + ADDED_CHARACTERS;
        let build_draft = |context: Context| {
            run.question_prompt(Task::RESTATE, context, context.rates.estimate(&run.question) + ADDED_TOKENS)
                .with("earlier", &earlier.question)
                .with("answer", &earlier.answer)
                .draft(Schema::object([("question", Schema::Text(max_characters))]), 0.0)
        };
        Ok(one_line(&scope.ask::<RestateReply>(Role::Navigator, build_draft).await?.value.question))
    }
}
