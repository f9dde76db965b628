//! Supervision on ractor: restarts with backoff, a restart limit, then escalation.
//!
//! Actors stay unnamed, since ractor's names are process-wide.

mod actor;
mod task;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{oneshot, watch};

use crate::events::Notice;
use crate::scope::Scope;
use crate::{Failure, lock};
use actor::{Child, Life, Order, SupervisorActor};
pub use task::ActorTask;

#[derive(Clone, Copy, Debug)]
pub struct RestartPolicy {
    /// Restarts in a row that add nothing to the journal, before the failure escalates.
    pub limit: u32,
    /// Doubles with each of them.
    pub backoff: Duration,
    /// How long an actor may go neither stepping nor waiting on something with a deadline.
    pub stall: Duration,
}

impl Default for RestartPolicy {
    fn default() -> Self {
        Self { limit: 3, backoff: Duration::from_millis(200), stall: Duration::from_secs(60) }
    }
}

/// A handle to a supervisor. When the last is dropped it stops, with everything under it.
#[derive(Clone)]
pub struct Supervisor(Arc<Handle>);

struct Handle {
    actor: ActorRef<Order>,
    policy: RestartPolicy,
    next_child: AtomicU64,
    _parent: Option<Supervisor>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.actor.stop(None);
    }
}

/// One piece of work for an actor: where in the run it stands, and where its result goes.
pub struct Job<T> {
    pub scope: Scope,
    outbox: Outbox<T>,
}

type Outbox<T> = Arc<Mutex<Option<oneshot::Sender<Result<T, Failure>>>>>;

impl<T> Job<T> {
    /// Does the work at the job's place, and [finishes](Self::finish) with its result.
    pub async fn run<F>(self, work: impl FnOnce(Scope) -> F) -> Result<(), ActorProcessingErr>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let result = work(self.scope.clone()).await;
        self.finish(result)
    }

    /// Hands the result to the caller, or a failure that a restart may mend to the supervisor.
    pub fn finish(self, result: Result<T, Failure>) -> Result<(), ActorProcessingErr> {
        if let Err(failure @ Failure::Transient(_)) = result {
            return Err(failure.into());
        }
        deliver(&self.outbox, result);
        Ok(())
    }
}

fn deliver<T>(outbox: &Outbox<T>, result: Result<T, Failure>) {
    if let Some(sender) = lock(outbox).take() {
        let _ = sender.send(result);
    }
}

/// A long-lived actor, whichever life it is in.
pub struct Service<M> {
    current: watch::Receiver<Option<ActorRef<M>>>,
    _dismissal: Dismissal,
}

impl<M: ractor::Message> Service<M> {
    /// Waits out a restart. `None` once the supervisor has given up.
    pub async fn actor(&self) -> Option<ActorRef<M>> {
        let is_alive = |actor: &ActorRef<M>| actor.get_status() < ractor::ActorStatus::Draining;
        let mut current = self.current.clone();
        current.wait_for(|actor| actor.as_ref().is_some_and(is_alive)).await.ok()?.clone()
    }
}

/// Stops a child when nobody waits for it any more.
struct Dismissal(Supervisor, u64);

impl Drop for Dismissal {
    fn drop(&mut self) {
        let _ = self.0.0.actor.cast(Order::Dismiss(self.1));
    }
}

impl Supervisor {
    pub async fn root(policy: RestartPolicy) -> Result<Self, Failure> {
        let (actor, _) = Actor::spawn(None, SupervisorActor(policy), ()).await.map_err(|_| shut_down())?;
        Ok(Self(Arc::new(Handle { actor, policy, next_child: AtomicU64::new(0), _parent: None })))
    }

    /// A supervisor under this one. Its children's failures go no further than it.
    pub async fn branch(&self) -> Result<Self, Failure> {
        let policy = self.0.policy;
        let spawned = Actor::spawn_linked(None, SupervisorActor(policy), (), self.0.actor.get_cell()).await;
        let (actor, _) = spawned.map_err(|_| shut_down())?;
        Ok(Self(Arc::new(Handle {
            actor,
            policy,
            next_child: AtomicU64::new(0),
            _parent: Some(self.clone()),
        })))
    }

    /// Returns once every actor under this supervisor has ended.
    pub async fn shut_down(&self) {
        let _ = self.0.actor.stop_and_wait(None, None).await;
    }

    /// Gives one job to a new actor and waits for its result. If the actor panics, errors or
    /// stalls, another gets the same job and goes on from the journal. Dropping the future ends it.
    pub async fn call<A, T>(
        &self,
        scope: &Scope,
        actor: A,
        message: impl Fn(Job<T>) -> A::Msg + Send + Sync + 'static,
    ) -> Result<T, Failure>
    where
        A: Actor<Arguments = ()> + Clone,
        T: Send + 'static,
    {
        let _waiting = scope.waiting();
        if let Some(failure) = scope.escalated().await? {
            return Err(failure);
        }

        let (sender, result) = oneshot::channel();
        let outbox: Outbox<T> = Arc::new(Mutex::new(Some(sender)));
        let last_life = Arc::new(Mutex::new(scope.fresh_life()));
        let start = {
            let (scope, outbox, last_life) = (scope.clone(), outbox.clone(), last_life.clone());
            let span = tracing::Span::current();
            move |supervisor| {
                let life = scope.fresh_life();
                *lock(&last_life) = life.clone();
                let pulse = life.pulse();
                let (actor, _) =
                    ractor::ActorRuntime::spawn_linked_instant(None, actor.clone(), (), supervisor).ok()?;
                span.in_scope(|| actor.cast(message(Job { scope: life, outbox: outbox.clone() }))).ok()?;
                Some(Life { cell: actor.get_cell(), pulse: Some(pulse) })
            }
        };
        let on_restart = {
            let scope = scope.clone();
            move |reason, wait| {
                scope.notify(Notice::Restarting { actor: scope.key().to_owned(), reason, wait })
            }
        };
        let escalate = move |reason| deliver(&outbox, Err(Failure::Transient(reason)));
        let _dismissal = self.adopt(Child::new(start, on_restart, escalate));

        let result = result.await.unwrap_or_else(|_| Err(shut_down()));
        let life = lock(&last_life).clone();
        if let Err(Failure::Transient(reason)) = result {
            return Err(scope.escalate(reason, life.spent()).await);
        }
        scope.absorb(&life);
        result
    }

    /// Keeps an actor running for as long as the returned handle lives.
    pub fn keep<A: Actor<Arguments = ()> + Clone>(&self, name: &'static str, actor: A) -> Service<A::Msg> {
        let (publish, current) = watch::channel(None);
        let start = move |supervisor| {
            let (actor, _) =
                ractor::ActorRuntime::spawn_linked_instant(None, actor.clone(), (), supervisor).ok()?;
            publish.send_replace(Some(actor.clone()));
            Some(Life { cell: actor.get_cell(), pulse: None })
        };
        let on_restart = move |reason, wait| tracing::warn!(actor = name, reason, ?wait, "restarting");
        let escalate = move |reason| tracing::error!(actor = name, reason, "past its restart limit");
        Service { current, _dismissal: self.adopt(Child::new(start, on_restart, escalate)) }
    }

    fn adopt(&self, child: Child) -> Dismissal {
        let id = self.0.next_child.fetch_add(1, Ordering::Relaxed);
        // If the supervisor is gone, dropping the child tells its caller.
        let _ = self.0.actor.cast(Order::Adopt(id, Box::new(child)));
        Dismissal(self.clone(), id)
    }
}

fn shut_down() -> Failure {
    Failure::Fatal("the runtime has been shut down".into())
}

#[cfg(test)]
mod tests;
