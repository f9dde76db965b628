//! Plan: the question becomes K queries.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use futures::future::try_join_all;
use serde::Deserialize;

use crate::outcome::Query;
use crate::prompts::Task;
use crate::run_context::RunContext;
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

#[derive(Deserialize)]
struct Plan {
    questions: Vec<String>,
}

/// The first Searcher gets the question itself, as does any for which planning gave nothing.
pub(super) async fn queries(run_context: &Arc<RunContext>, scope: &Scope) -> Result<Vec<Query>, Failure> {
    let builder =
        run_context.prompt_builder(Task::PLAN, scope.context_tokens(), TOKENS_PER_QUERY * QUERIES_PER_CALL);
    let (wanted, per_call) =
        (run_context.method.k - 1, builder.reply_holds(TOKENS_PER_QUERY, QUERIES_PER_CALL));
    let useful = scope.cost_of(Role::Navigator, scope.context_tokens(), 0);
    let places = scope.allot("plan", wanted.div_ceil(per_call), useful);
    let calls = places.iter().enumerate().map(|(call, place)| async move {
        let task = PlanTask {
            run_context: run_context.clone(),
            call,
            count: per_call.min(wanted - call * per_call),
        };
        place.tolerate("planning", run_context.supervisor.run(place, task).await)
    });
    let planned = try_join_all(calls.collect::<Vec<_>>()).await?.into_iter().flatten().flatten();
    let planned = planned.filter(|query| {
        query.contains(char::is_alphanumeric)
            && !is_copied_query(query, [&*run_context.question], &run_context.method.prompts)
    });

    let question = || run_context.question.clone();
    let texts = [question()].into_iter().chain(planned).chain(std::iter::repeat_with(question));
    Ok(texts.take(run_context.method.k).map(|query| Query::new(1, &query, None)).collect())
}

/// One call's part of the plan: `count` queries.
#[derive(Clone)]
struct PlanTask {
    run_context: Arc<RunContext>,
    call: usize,
    count: usize,
}

impl ActorTask for PlanTask {
    type Output = Vec<String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, call, count } = self;
        let write = |context| {
            let schema =
                Schema::object([("questions", Schema::list(Schema::Text(QUERY_CHARACTERS), count, count))]);
            run_context
                .prompt_builder(Task::PLAN, context, TOKENS_PER_QUERY * (count + 1))
                .with("question", &run_context.question)
                .with("count", &count.to_string())
                .with("angle", ANGLES[call % ANGLES.len()])
                .draft(schema, if call < ANGLES.len() { 0.0 } else { 0.9 })
        };
        Ok(scope.ask::<Plan>(Role::Navigator, write).await?.value.questions)
    }
}
