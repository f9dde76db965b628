//! The Navigator, which owns the evidence graph.
//!
//! 1. `restate` makes a follow-up question stand alone.
//! 2. `plan` writes one query for each Searcher.
//! 3. `observe` turns each Searcher's trace into evidence and claims.
//! 4. `label` checks the claims against the evidence, and settles disputes.
//! 5. `verify` looks for gaps, which become the next round's queries.
//! 6. `synthesise` writes the answer from the graph.
//!
//! One actor runs `research`, which takes these steps and alone changes the graph. Each decision that needs a model is a
//! task for another actor, so decisions run side by side and a failure costs only that decision.

mod label;
mod observe;
mod plan;
mod research;
mod restate;
pub(crate) mod synthesise;
mod verify;

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::scope::Scope;
use futures::future::join_all;

use crate::cited_answer::ResearchResult;
use crate::rollout::{self, Attempt};
use crate::run_context::RunContext;
use research::{ResearchTask, RolloutTask};

pub(crate) async fn research(
    run_context: &Arc<RunContext>,
    scope: &Scope,
) -> Result<ResearchResult, Failure> {
    run_context.supervisor.run(scope, ResearchTask { run_context: run_context.clone() }).await
}

pub(crate) async fn roll_out(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    size: usize,
) -> Vec<Result<Attempt, Failure>> {
    let opening = match research::open(run_context, scope).await {
        Ok(Ok(opening)) => Arc::new(opening),
        Ok(Err(lapse)) => return vec![Ok(Err(lapse)); size],
        Err(failure) => return vec![Err(failure); size],
    };
    let places = scope.allot(rollout::PLACE, size, Cost::default());
    let rollouts = places.iter().zip(1..).map(|(place, number)| {
        run_context
            .supervisor
            .run(place, RolloutTask { run_context: run_context.clone(), opening: opening.clone(), number })
    });
    join_all(rollouts.collect::<Vec<_>>()).await
}
