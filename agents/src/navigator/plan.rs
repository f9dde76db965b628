//! Plan: the question becomes K queries.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;
use serde::Deserialize;

use super::{NavigatorMessage, delegate};
use crate::case::Case;
use crate::outcome::Query;
use crate::prompts::Task;
use crate::searcher::QUERY_CHARACTERS;
use crate::support::grounding::is_copied_query;

const QUERIES_PER_CALL: usize = 8;
const TOKENS_PER_QUERY: usize = 64;
/// Calls that run side by side cannot see each other's queries, so each is pointed elsewhere.
const ANGLES: [&str; 8] = [
    "the separate facts that the answer depends on",
    "the people and organisations involved",
    "dates, and the order of events",
    "places",
    "other names and wordings for the same things",
    "official records and primary sources",
    "figures and comparisons",
    "disputes, corrections and exceptions",
];

/// One call's part of the plan.
#[derive(Clone, Copy)]
pub(super) struct Share {
    call: usize,
    count: usize,
}

#[derive(Deserialize)]
struct Plan {
    questions: Vec<String>,
}

/// The first Searcher gets the question itself, as does any for which planning gave nothing.
pub(super) async fn queries(case: &Arc<Case>, scope: &Scope) -> Result<Vec<Query>, Failure> {
    let sheet = case.sheet(Task::PLAN, scope.context_tokens(), TOKENS_PER_QUERY * QUERIES_PER_CALL);
    let (wanted, per_call) = (case.method.k - 1, sheet.reply_holds(TOKENS_PER_QUERY, QUERIES_PER_CALL));
    let useful = scope.cost_of(Role::Navigator, scope.context_tokens(), 0);
    let places = scope.allot("plan", wanted.div_ceil(per_call), useful);
    let calls = places.iter().enumerate().map(|(call, place)| async move {
        let share = Share { call, count: per_call.min(wanted - call * per_call) };
        place.tolerate("planning", delegate(case, place, move |job| NavigatorMessage::Plan(job, share)).await)
    });
    let planned = try_join_all(calls.collect::<Vec<_>>()).await?.into_iter().flatten().flatten();
    let planned = planned.filter(|query| {
        query.contains(char::is_alphanumeric)
            && !is_copied_query(query, [&*case.question], &case.method.prompts)
    });

    let question = || case.question.clone();
    let texts = [question()].into_iter().chain(planned).chain(std::iter::repeat_with(question));
    Ok(texts.take(case.method.k).map(|query| Query::new(1, &query, None)).collect())
}

pub(super) async fn ask(
    case: &Case,
    scope: &Scope,
    Share { call, count }: Share,
) -> Result<Vec<String>, Failure> {
    let write = |context| {
        let schema =
            Schema::object([("questions", Schema::list(Schema::Text(QUERY_CHARACTERS), count, count))]);
        case.sheet(Task::PLAN, context, TOKENS_PER_QUERY * (count + 1))
            .with("question", &case.question)
            .with("count", &count.to_string())
            .with("angle", ANGLES[call % ANGLES.len()])
            .draft(schema, if call < ANGLES.len() { 0.0 } else { 0.9 })
    };
    Ok(scope.ask::<Plan>(Role::Navigator, write).await?.value.questions)
}
