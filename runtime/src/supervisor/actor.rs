//! The actor behind a [`Supervisor`](super::Supervisor). It runs no role's code, so a role's failure cannot stop it.
//!
//! 1. It starts an actor for each child that is added.
//! 2. It kills an actor that fails or stalls, and starts another after a backoff.
//! 3. It escalates the failure after too many restarts without progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, MessagingErr, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::RestartPolicy;
use crate::Failure;
use crate::scope::Heartbeat;

/// A service's restart count is reset if it ran this long before failing.
const HEALTHY_UPTIME: Duration = Duration::from_secs(60);

type Timer = AbortOnDropHandle<Result<(), MessagingErr<SupervisorMessage>>>;

pub(super) struct SupervisorActor(pub(super) RestartPolicy);

pub(super) enum SupervisorMessage {
    AddChild(u64, Box<Child>),
    Restart(u64),
    RemoveChild(u64),
    CheckStall(u64),
}

/// One actor of a child. Each restart makes a new one.
pub(super) struct Incarnation {
    pub(super) cell: ActorCell,
    /// Only a task has a heartbeat, because a service may be idle.
    pub(super) heartbeat: Option<Arc<Heartbeat>>,
    pub(super) started: Instant,
}

pub(super) struct Child {
    start: Box<dyn Fn(ActorCell) -> Option<Incarnation> + Send>,
    on_restart: Box<dyn Fn(String, Duration) + Send>,
    escalate: Box<dyn FnOnce(String) + Send>,
    incarnation: Option<Incarnation>,
    restarts_without_progress: usize,
    /// The pending restart or stall check. Dropping it cancels it.
    timer: Option<Timer>,
}

impl Child {
    pub(super) fn new(
        start: impl Fn(ActorCell) -> Option<Incarnation> + Send + 'static,
        on_restart: impl Fn(String, Duration) + Send + 'static,
        escalate: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        Self {
            start: Box::new(start),
            on_restart: Box::new(on_restart),
            escalate: Box::new(escalate),
            incarnation: None,
            restarts_without_progress: 0,
            timer: None,
        }
    }
}

pub(super) struct SupervisorState {
    myself: ActorRef<SupervisorMessage>,
    policy: RestartPolicy,
    children: HashMap<u64, Box<Child>>,
    child_ids: HashMap<ActorId, u64>,
}

impl SupervisorState {
    fn start_child(&mut self, id: u64) {
        let Some(child) = self.children.get_mut(&id) else { return };
        let Some(incarnation) = (child.start)(self.myself.get_cell()) else {
            return self.handle_failure(id, "it could not be started".into());
        };
        self.child_ids.insert(incarnation.cell.get_id(), id);
        child.incarnation = Some(incarnation);
        self.check_stall(id);
    }

    /// Treats a stalled actor as failed. For one that has not stalled, it schedules the next check.
    fn check_stall(&mut self, id: u64) {
        let Some(child) = self.children.get_mut(&id) else { return };
        let Some(Incarnation { heartbeat: Some(heartbeat), .. }) = &child.incarnation else { return };
        let timeout = self.policy.stall_timeout;
        if heartbeat.is_stalled(timeout) {
            return self.handle_failure(id, format!("it stalled for {timeout:?}"));
        }
        child.timer =
            Some(Timer::new(self.myself.send_after(timeout / 2, move || SupervisorMessage::CheckStall(id))));
    }

    /// Kills the child's actor, and returns whether it had made progress.
    fn kill_child(&mut self, id: u64) -> bool {
        let Some(incarnation) = self.children.get_mut(&id).and_then(|child| child.incarnation.take()) else {
            return false;
        };
        self.child_ids.remove(&incarnation.cell.get_id());
        incarnation.cell.kill();
        match incarnation.heartbeat {
            Some(heartbeat) => heartbeat.has_progressed(),
            None => incarnation.started.elapsed() >= HEALTHY_UPTIME,
        }
    }

    fn handle_failure(&mut self, id: u64, reason: String) {
        let has_progressed = self.kill_child(id);
        let Some(mut child) = self.children.remove(&id) else { return };
        if has_progressed {
            child.restarts_without_progress = 0;
        }
        let backoff = ExponentialBuilder::new().with_min_delay(self.policy.backoff).without_max_delay();
        let mut waits = backoff.with_max_times(self.policy.limit).build();
        let Some(wait) = waits.nth(child.restarts_without_progress) else {
            return (child.escalate)(reason);
        };
        // The library computes in `f32`, and its rounding error would show in events.
        let wait = Duration::from_millis(wait.as_millis() as u64);
        child.restarts_without_progress += 1;
        (child.on_restart)(reason, wait);
        child.timer = Some(Timer::new(self.myself.send_after(wait, move || SupervisorMessage::Restart(id))));
        self.children.insert(id, child);
    }
}

impl Actor for SupervisorActor {
    type Msg = SupervisorMessage;
    type State = SupervisorState;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(SupervisorState { myself, policy: self.0, children: HashMap::new(), child_ids: HashMap::new() })
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: SupervisorMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SupervisorMessage::AddChild(id, child) => {
                state.children.insert(id, child);
                state.start_child(id);
            }
            SupervisorMessage::Restart(id) => state.start_child(id),
            SupervisorMessage::RemoveChild(id) => {
                state.kill_child(id);
                state.children.remove(&id);
            }
            SupervisorMessage::CheckStall(id) => state.check_stall(id),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, reason) = match event {
            SupervisionEvent::ActorFailed(cell, error) if error.is::<Failure>() => (cell, error.to_string()),
            SupervisionEvent::ActorFailed(cell, panic) => (cell, format!("it panicked: {panic}")),
            SupervisionEvent::ActorTerminated(cell, ..) => (cell, "it ended unexpectedly".into()),
            _ => return Ok(()),
        };
        if let Some(&id) = state.child_ids.get(&cell.get_id()) {
            state.handle_failure(id, reason);
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        myself: ActorRef<Self::Msg>,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let mut actors = myself.get_children();
        actors.extend(state.children.drain().filter_map(|(_, child)| Some(child.incarnation?.cell)));
        actors.iter().for_each(ActorCell::kill);
        for actor in actors {
            let _ = actor.wait(None).await;
        }
        Ok(())
    }
}
