//! Supervision on ractor: restarts with backoff, a restart limit, then escalation.
//!
//! Actors are unnamed, because ractor's names are process-wide.

mod actor;
mod task;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ractor::{Actor, ActorRef, ActorRuntime};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Failure;
use actor::{Child, Incarnation, SupervisorActor, SupervisorMessage};
pub use task::ActorTask;

#[derive(Clone, Copy, Debug)]
pub struct RestartPolicy {
    /// The failure escalates after this many restarts in a row that add nothing to the journal.
    pub limit: usize,
    /// The first wait before a restart. It doubles with each of those restarts.
    pub backoff: Duration,
    /// How long an actor may go without making a step or waiting on something that has a deadline.
    pub stall_timeout: Duration,
}

impl Default for RestartPolicy {
    fn default() -> Self {
        Self { limit: 3, backoff: Duration::from_millis(200), stall_timeout: Duration::from_secs(60) }
    }
}

/// A handle to a supervisor. Dropping the last handle stops the supervisor and everything under it.
#[derive(Clone)]
pub struct Supervisor(Arc<Handle>);

struct Handle {
    actor: ActorRef<SupervisorMessage>,
    policy: RestartPolicy,
    next_child_id: AtomicU64,
    _parent: Option<Supervisor>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.actor.stop(None);
    }
}

/// A handle to a long-lived actor that stays valid across restarts.
pub struct Service<M> {
    current: watch::Receiver<Option<ActorRef<M>>>,
    _guard: ChildGuard,
}

impl<M: ractor::Message> Service<M> {
    /// Returns the actor, waiting for any restart. Returns `None` once the supervisor has given up.
    pub async fn actor(&self) -> Option<ActorRef<M>> {
        let is_alive = |actor: &ActorRef<M>| actor.get_status() < ractor::ActorStatus::Draining;
        let mut current = self.current.clone();
        current.wait_for(|actor| actor.as_ref().is_some_and(is_alive)).await.ok()?.clone()
    }
}

/// Dropping this guard stops the child.
struct ChildGuard {
    supervisor: Supervisor,
    id: u64,
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.supervisor.0.actor.cast(SupervisorMessage::RemoveChild(self.id));
    }
}

impl Supervisor {
    pub async fn root(policy: RestartPolicy) -> Result<Self, Failure> {
        let (actor, _) =
            Actor::spawn(None, SupervisorActor(policy), ()).await.map_err(|_| shutdown_failure())?;
        Ok(Self::new(actor, policy, None))
    }

    /// Starts a child supervisor. Failures under it do not reach this one.
    pub async fn child(&self) -> Result<Self, Failure> {
        let policy = self.0.policy;
        let spawned = Actor::spawn_linked(None, SupervisorActor(policy), (), self.0.actor.get_cell()).await;
        let (actor, _) = spawned.map_err(|_| shutdown_failure())?;
        Ok(Self::new(actor, policy, Some(self.clone())))
    }

    fn new(actor: ActorRef<SupervisorMessage>, policy: RestartPolicy, parent: Option<Self>) -> Self {
        Self(Arc::new(Handle { actor, policy, next_child_id: AtomicU64::new(0), _parent: parent }))
    }

    /// Returns once every actor under this supervisor has ended.
    pub async fn shut_down(&self) {
        let _ = self.0.actor.stop_and_wait(None, None).await;
    }

    /// Keeps an actor running for as long as the returned handle lives.
    pub fn spawn_service<A: Actor<Arguments = ()> + Clone>(
        &self,
        name: &'static str,
        actor: A,
    ) -> Service<A::Msg> {
        let (publish, current) = watch::channel(None);
        let start = move |supervisor| {
            let (actor, _) = ActorRuntime::spawn_linked_instant(None, actor.clone(), (), supervisor).ok()?;
            publish.send_replace(Some(actor.clone()));
            Some(Incarnation { cell: actor.get_cell(), heartbeat: None, started: Instant::now() })
        };
        let on_restart = move |reason, wait| tracing::warn!(actor = name, reason, ?wait, "restarting");
        let escalate = move |reason| tracing::error!(actor = name, reason, "past its restart limit");
        Service { current, _guard: self.add_child(Child::new(start, on_restart, escalate)) }
    }

    fn add_child(&self, child: Child) -> ChildGuard {
        let id = self.0.next_child_id.fetch_add(1, Ordering::Relaxed);
        // If the supervisor has stopped, the child is dropped, which wakes its caller.
        let _ = self.0.actor.cast(SupervisorMessage::AddChild(id, Box::new(child)));
        ChildGuard { supervisor: self.clone(), id }
    }
}

fn shutdown_failure() -> Failure {
    Failure::Fatal("the runtime has been shut down".into())
}

#[cfg(test)]
mod tests;
