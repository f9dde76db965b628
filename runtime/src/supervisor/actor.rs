//! The actor behind a [`Supervisor`](super::Supervisor). It runs no role's code, so it cannot fail with one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::RestartPolicy;
use crate::Failure;
use crate::scope::Pulse;

/// A service that ran this long before failing starts its count of restarts afresh.
const HEALTHY_LIFE: Duration = Duration::from_secs(60);

pub(super) struct SupervisorActor(pub(super) RestartPolicy);

pub(super) enum Order {
    Adopt(u64, Box<Child>),
    Restart(u64),
    Dismiss(u64),
    Patrol,
}

pub(super) struct Life {
    pub(super) cell: ActorCell,
    /// Jobs have one; a service may rightly sit idle.
    pub(super) pulse: Option<Arc<Pulse>>,
}

pub(super) struct Child {
    start: Box<dyn Fn(ActorCell) -> Option<Life> + Send>,
    on_restart: Box<dyn Fn(String, Duration) + Send>,
    escalate: Box<dyn FnOnce(String) + Send>,
    life: Option<(Life, Instant)>,
    fruitless_restarts: u32,
    backoff: Option<AbortOnDropHandle<()>>,
}

impl Child {
    pub(super) fn new(
        start: impl Fn(ActorCell) -> Option<Life> + Send + 'static,
        on_restart: impl Fn(String, Duration) + Send + 'static,
        escalate: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        let (start, on_restart, escalate) = (Box::new(start), Box::new(on_restart), Box::new(escalate));
        Self { start, on_restart, escalate, life: None, fruitless_restarts: 0, backoff: None }
    }
}

pub(super) struct Family {
    myself: ActorRef<Order>,
    policy: RestartPolicy,
    children: HashMap<u64, Box<Child>>,
    by_actor: HashMap<ActorId, u64>,
    patrol: Option<AbortOnDropHandle<()>>,
}

impl Family {
    fn start(&mut self, id: u64) {
        let Some(child) = self.children.get_mut(&id) else { return };
        let Some(life) = (child.start)(self.myself.get_cell()) else {
            return self.recover(id, "it could not be started".into());
        };
        self.by_actor.insert(life.cell.get_id(), id);
        let is_watched = life.pulse.is_some();
        child.life = Some((life, Instant::now()));
        if is_watched && self.patrol.is_none() {
            self.patrol = Some(self.later(self.policy.stall / 2, Order::Patrol));
        }
    }

    /// Kills the child's actor, and says whether that life got anywhere.
    fn end_life(&mut self, id: u64) -> bool {
        let Some((life, began)) = self.children.get_mut(&id).and_then(|child| child.life.take()) else {
            return false;
        };
        self.by_actor.remove(&life.cell.get_id());
        life.cell.kill();
        life.pulse.map_or_else(|| began.elapsed() >= HEALTHY_LIFE, |pulse| pulse.has_progressed())
    }

    fn recover(&mut self, id: u64, reason: String) {
        let progressed = self.end_life(id);
        let Some(mut child) = self.children.remove(&id) else { return };
        if progressed {
            child.fruitless_restarts = 0;
        }
        if child.fruitless_restarts >= self.policy.limit {
            return (child.escalate)(reason);
        }
        let wait = self.policy.backoff * 2u32.saturating_pow(child.fruitless_restarts);
        child.fruitless_restarts += 1;
        (child.on_restart)(reason, wait);
        child.backoff = Some(self.later(wait, Order::Restart(id)));
        self.children.insert(id, child);
    }

    fn patrol(&mut self) {
        let limit = self.policy.stall;
        let pulses =
            self.children.iter().filter_map(|(id, child)| Some((*id, child.life.as_ref()?.0.pulse.clone()?)));
        let pulses: Vec<_> = pulses.collect();
        self.patrol = (!pulses.is_empty()).then(|| self.later(limit / 2, Order::Patrol));
        for (id, _) in pulses.into_iter().filter(|(_, pulse)| pulse.is_stalled(limit)) {
            self.recover(id, format!("it stalled for {limit:?}"));
        }
    }

    fn later(&self, wait: Duration, order: Order) -> AbortOnDropHandle<()> {
        let myself = self.myself.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            let _ = myself.cast(order);
        }))
    }
}

impl Actor for SupervisorActor {
    type Msg = Order;
    type State = Family;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Order>, (): ()) -> Result<Family, ActorProcessingErr> {
        Ok(Family {
            myself,
            policy: self.0,
            children: HashMap::new(),
            by_actor: HashMap::new(),
            patrol: None,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<Order>,
        order: Order,
        family: &mut Family,
    ) -> Result<(), ActorProcessingErr> {
        match order {
            Order::Adopt(id, child) => {
                family.children.insert(id, child);
                family.start(id);
            }
            Order::Restart(id) => family.start(id),
            Order::Dismiss(id) => {
                family.end_life(id);
                family.children.remove(&id);
                if family.children.is_empty() {
                    family.patrol = None;
                }
            }
            Order::Patrol => family.patrol(),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Order>,
        event: SupervisionEvent,
        family: &mut Family,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, reason) = match event {
            SupervisionEvent::ActorFailed(cell, error) if error.is::<Failure>() => (cell, error.to_string()),
            SupervisionEvent::ActorFailed(cell, panic) => (cell, format!("it panicked: {panic}")),
            SupervisionEvent::ActorTerminated(cell, ..) => (cell, "it ended unexpectedly".into()),
            _ => return Ok(()),
        };
        if let Some(&id) = family.by_actor.get(&cell.get_id()) {
            family.recover(id, reason);
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        myself: ActorRef<Order>,
        family: &mut Family,
    ) -> Result<(), ActorProcessingErr> {
        let mut actors = myself.get_children();
        actors.extend(family.children.drain().filter_map(|(_, child)| Some(child.life?.0.cell)));
        family.patrol = None;
        actors.iter().for_each(ActorCell::kill);
        for actor in actors {
            let _ = actor.wait(None).await;
        }
        Ok(())
    }
}
