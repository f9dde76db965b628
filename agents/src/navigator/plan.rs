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
use crate::profile::Limits;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::support::grounding::is_copied_query;

/// A call that reuses an angle samples at this temperature, so that it writes other queries.
const REPEATED_ANGLE_TEMPERATURE: f32 = 0.9;
/// Parallel calls cannot see each other's queries, so each is given a different angle on the question.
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
struct PlanReply {
    questions: Vec<String>,
}

/// A Searcher for which planning gave nothing gets the question itself. So does the first one of a small Navigator,
/// which often loses a part of the question when it rewrites it.
pub(super) async fn queries(run: &Arc<RunContext>, scope: &Scope) -> Result<Vec<Query>, Failure> {
    let navigator = run.config.roles[Role::Navigator];
    let Limits { tokens_per_query, queries_per_plan, .. } = *navigator.profile.limits();
    let builder = run.prompt(Task::PLAN, navigator.context, tokens_per_query * queries_per_plan);
    let unplanned = usize::from(navigator.profile.has_repairs());
    let wanted = run.config.k - unplanned;
    let per_call = builder.max_reply_items(tokens_per_query, queries_per_plan);
    let useful = scope.cost_of(Role::Navigator, navigator.budgeted_tokens(), 0);
    let scopes = scope.split_budget("plan", wanted.div_ceil(per_call), useful);
    let calls = scopes.iter().enumerate().map(|(call, child)| async move {
        let count = per_call.min(wanted - call * per_call);
        let task = PlanTask { run: run.clone(), call, count };
        child.tolerate("planning", run.supervisor.run(child, task).await)
    });
    let planned = try_join_all(calls.collect::<Vec<_>>()).await?.into_iter().flatten().flatten();
    let planned = planned.filter(|query| {
        query.contains(char::is_alphanumeric)
            && !is_copied_query(query, [&*run.question], &run.config.prompts)
    });

    let question = || run.question.clone();
    let texts = std::iter::repeat_with(question)
        .take(unplanned)
        .chain(planned)
        .chain(std::iter::repeat_with(question));
    Ok(texts.take(run.config.k).map(|query| Query::new(1, &query, None)).collect())
}

/// Writes one call's part of the plan, which is `count` queries.
#[derive(Clone)]
struct PlanTask {
    run: Arc<RunContext>,
    call: usize,
    count: usize,
}

impl ActorTask for PlanTask {
    type Output = Vec<String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, call, count } = self;
        let temperature = if call < ANGLES.len() { 0.0 } else { REPEATED_ANGLE_TEMPERATURE };
        let limits = run.profile(Role::Navigator).limits();
        let build_draft = |context| {
            let questions = Schema::list(Schema::Text(limits.query_characters), count, count);
            run.question_prompt(Task::PLAN, context, limits.tokens_per_query * (count + 1))
                .with("count", &count.to_string())
                .with("angle", ANGLES[call % ANGLES.len()])
                .draft(Schema::object([("questions", questions)]), temperature)
        };
        Ok(scope.ask::<PlanReply>(Role::Navigator, build_draft).await?.value.questions)
    }
}
