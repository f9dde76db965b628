//! Restate: a follow-up becomes a question that can be understood alone, since Searchers know nothing else.

use std::sync::Arc;

use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::{Failure, tokens};
use serde::Deserialize;

use super::{NavigatorMessage, delegate};
use crate::case::Case;
use crate::method::Earlier;
use crate::prompts::Task;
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
pub(super) async fn case(case: &Arc<Case>, scope: &Scope) -> Result<Arc<Case>, Failure> {
    let Some(earlier) = case.method.earlier.clone() else { return Ok(case.clone()) };
    let known = [case.question.clone(), earlier.question.clone(), earlier.answer.clone()];
    let (place, message) =
        (scope.child("restate"), move |job| NavigatorMessage::Restate(job, earlier.clone()));
    let restated = scope.tolerate("restating the question", delegate(case, &place, message).await)?;
    let is_usable = |question: &String| {
        case.method.check(question).is_ok()
            && !is_copied_query(question, known.iter().map(String::as_str), &case.method.prompts)
    };
    Ok(match restated.filter(is_usable) {
        Some(question) => Arc::new(Case { question, ..Case::clone(case) }),
        None => case.clone(),
    })
}

pub(super) async fn ask(case: &Case, scope: &Scope, earlier: &Earlier) -> Result<String, Failure> {
    let write = |context| {
        let longest = case.question.chars().count() + ADDED_CHARACTERS;
        let sheet = case
            .sheet(Task::RESTATE, context, tokens::estimate(&case.question) + ADDED_TOKENS)
            .with("question", &case.question)
            .with("earlier", &earlier.question)
            .with("answer", &earlier.answer);
        sheet.draft(Schema::object([("question", Schema::Text(longest))]), 0.0)
    };
    Ok(one_line(&scope.ask::<Restated>(Role::Navigator, write).await?.value.question))
}
