//! The actor that runs every role's tasks. Each task gets a new one.
//!
//! 1. It receives the task, with a scope of its own.
//! 2. It runs the task, whose recorded steps return at once.
//! 3. It sends the result to the caller. On a transient failure it fails instead, and its supervisor restarts it.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Child, Incarnation, Supervisor, shutdown_failure};
use crate::events::Notice;
use crate::scope::Scope;
use crate::{Failure, lock};

/// A message that holds all that an actor needs for one piece of work.
///
/// The actor keeps no state. If it fails, another gets a clone of the message and continues from the journal.
pub trait ActorTask: Clone + Send + Sync + 'static {
    type Output: Send + 'static;

    fn run(self, scope: Scope) -> impl Future<Output = Result<Self::Output, Failure>> + Send;
}

#[derive(Clone)]
pub(super) struct TaskActor<T>(pub(super) PhantomData<T>);

impl<T: ActorTask> Actor for TaskActor<T> {
    type Msg = (T, Scope, mpsc::Sender<Result<T::Output, Failure>>);
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        (task, scope, caller): Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match Box::pin(task.run(scope)).await {
            Err(failure @ Failure::Transient(_)) => return Err(failure.into()),
            result => drop(caller.try_send(result)),
        }
        Ok(())
    }
}

impl Supervisor {
    /// Runs a task in a new actor and waits for its result. If the actor panics, fails or stalls, another gets the
    /// same task and continues from the journal. Dropping the future stops the actor.
    pub async fn run<T: ActorTask>(&self, scope: &Scope, task: T) -> Result<T::Output, Failure> {
        let _waiting = scope.waiting();
        if let Some(failure) = scope.recorded_escalation().await? {
            return Err(failure);
        }

        // Only the first result is read, whether it comes from an actor or from an escalation.
        let (sender, mut results) = mpsc::channel(1);
        let latest_scope = Arc::new(Mutex::new(scope.new_incarnation()));
        let start = {
            let scope = scope.clone();
            let sender = sender.clone();
            let latest_scope = latest_scope.clone();
            let span = tracing::Span::current();
            move |supervisor| {
                let scope = scope.new_incarnation();
                *lock(&latest_scope) = scope.clone();
                let heartbeat = scope.heartbeat.clone();
                let actor = TaskActor::<T>(PhantomData);
                let (actor, _) = ActorRuntime::spawn_linked_instant(None, actor, (), supervisor).ok()?;
                span.in_scope(|| actor.cast((task.clone(), scope, sender.clone())).ok())?;
                Some(Incarnation {
                    cell: actor.get_cell(),
                    heartbeat: Some(heartbeat),
                    started: Instant::now(),
                })
            }
        };
        let on_restart = {
            let scope = scope.clone();
            move |reason, wait| scope.notify(Notice::Restarting { actor: scope.key().into(), reason, wait })
        };
        let escalate = move |reason| drop(sender.try_send(Err(Failure::Transient(reason))));
        let _guard = self.add_child(Child::new(start, on_restart, escalate));

        let result = results.recv().await.unwrap_or_else(|| Err(shutdown_failure()));
        let latest_scope = lock(&latest_scope).clone();
        if let Err(Failure::Transient(reason)) = result {
            return Err(scope.escalate(reason, latest_scope.spent()).await);
        }
        scope.merge(latest_scope.spent(), latest_scope.diagnostics());
        result
    }
}
