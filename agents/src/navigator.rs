//! The Navigator: it owns the graph, and plans, observes, labels, verifies and synthesises.
//!
//! One actor leads the run and alone changes the graph. Each decision that needs a model is a job
//! for another, so decisions run side by side and a failing one costs only itself.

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
use corrobora_runtime::supervisor::Job;
use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::case::Case;
use crate::citations::Passage;
use crate::graph::{ClaimStatus, GraphBuilder};
use crate::method::Earlier;
use crate::outcome::Query;
use crate::rollout::{self, Attempt, Findings};
use crate::searcher::{Finding, Trace};

pub(crate) async fn lead(case: &Arc<Case>, scope: &Scope) -> Result<Findings, Failure> {
    delegate(case, scope, NavigatorMessage::Lead).await
}

pub(crate) async fn roll_out(case: &Arc<Case>, scope: &Scope, size: usize) -> Vec<Result<Attempt, Failure>> {
    let opening = match research::open(case, scope).await {
        Ok(Ok(opening)) => Arc::new(opening),
        Ok(Err(lapse)) => return vec![Ok(Err(lapse)); size],
        Err(failure) => return vec![Err(failure); size],
    };
    let places = scope.allot(rollout::PLACE, size, Cost::default());
    let rollouts = places.iter().zip(1..).map(|(place, number)| {
        let opening = opening.clone();
        delegate(case, place, move |job| NavigatorMessage::RollOut(job, opening.clone(), number))
    });
    join_all(rollouts.collect::<Vec<_>>()).await
}

async fn delegate<T: Send + 'static>(
    case: &Arc<Case>,
    scope: &Scope,
    message: impl Fn(Job<T>) -> NavigatorMessage + Send + Sync + 'static,
) -> Result<T, Failure> {
    case.supervisor.call(scope, Navigator(case.clone()), message).await
}

#[derive(Clone)]
struct Navigator(Arc<Case>);

enum NavigatorMessage {
    Lead(Job<Findings>),
    RollOut(Job<Attempt>, Arc<research::Opening>, usize),
    Restate(Job<String>, Arc<Earlier>),
    Plan(Job<Vec<String>>, plan::Share),
    Observe(Job<Vec<Finding>>, Arc<Trace>),
    Settle(Job<ClaimStatus>, Arc<GraphBuilder>, usize),
    Verify(Job<Vec<Query>>, Arc<GraphBuilder>, Arc<[Query]>),
    Outline(Job<Vec<String>>, Arc<GraphBuilder>),
    Write(Job<Passage>, Arc<GraphBuilder>, synthesise::Brief),
}

impl Actor for Navigator {
    type Msg = NavigatorMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<NavigatorMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<NavigatorMessage>,
        message: NavigatorMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        use NavigatorMessage::*;
        let case = &self.0;
        match message {
            Lead(job) => {
                job.run(|scope| async move { Box::pin(research::conduct(case, &scope)).await }).await
            }
            RollOut(job, opening, number) => {
                job.run(
                    |scope| async move { Box::pin(research::roll_out(case, &scope, &opening, number)).await },
                )
                .await
            }
            Restate(job, earlier) => {
                job.run(|scope| async move { restate::ask(case, &scope, &earlier).await }).await
            }
            Plan(job, share) => job.run(|scope| async move { plan::ask(case, &scope, share).await }).await,
            Observe(job, trace) => {
                job.run(|scope| async move { observe::ask(case, &scope, &trace).await }).await
            }
            Settle(job, graph, claim) => {
                job.run(|scope| async move { label::settle(case, &scope, &graph, claim).await }).await
            }
            Verify(job, graph, sent) => {
                job.run(|scope| async move { verify::ask(case, &scope, &graph, &sent).await }).await
            }
            Outline(job, graph) => {
                job.run(|scope| async move { synthesise::outline(case, &scope, &graph).await }).await
            }
            Write(job, graph, brief) => {
                job.run(|scope| async move { synthesise::write(case, &scope, &graph, &brief).await }).await
            }
        }
    }
}
