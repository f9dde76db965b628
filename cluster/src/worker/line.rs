//! A worker's line to the coordinator of one task.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::RequestErrorKind;
use async_trait::async_trait;
use corrobora_retrieval::web::{Limit, Permit, SharedRateLimiter};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::StepRecord;
use corrobora_runtime::lock;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{StepId, StepStore};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{SetOnce, mpsc};
use tokio::time::{Instant, sleep, timeout};

use crate::Link;
use crate::protocol::{Answer, BEAT, Call, DESK, Denial, Gate, Need, Note, SILENCE, Ticket, encoded};

const RETRY: Duration = Duration::from_millis(250);
/// For a reply. It doubles while the server is up, since a large message takes its time.
const FIRST_WAIT: Duration = Duration::from_secs(BEAT.as_secs() + 1);
/// How long a coordinator may be off the server, as when both reconnect, before its task is dropped.
const ABSENCE: Duration = Duration::from_secs(5);
/// Failures of the object store in a row, while the server is up.
const STORE_TRIES: u32 = 5;

pub(super) type Notes = mpsc::Receiver<Note>;

/// A call is repeated until it is answered. Once the claim is denied, no call returns: the task is to be dropped.
pub struct Line {
    link: Arc<Link>,
    desk: String,
    task: u64,
    claim: String,
    denial: SetOnce<Denial>,
    is_handing_in: SetOnce<()>,
    notes: Sink<Note>,
    paced: SetOnce<BTreeSet<Role>>,
    turns: Arc<Mutex<Turns>>,
}

#[derive(Default)]
struct Turns {
    held: BTreeSet<u64>,
    next: u64,
}

struct HeldTurn {
    number: u64,
    turns: Arc<Mutex<Turns>>,
    notes: Sink<Note>,
}

impl Drop for HeldTurn {
    fn drop(&mut self) {
        lock(&self.turns).held.remove(&self.number);
        self.notes.send(Note::TurnOver(self.number));
    }
}

impl Line {
    pub(super) fn new(link: Arc<Link>, Ticket { coordinator, task }: Ticket) -> (Arc<Self>, Notes) {
        let ((notes, unsent), desk, claim) =
            (Sink::channel(), format!("{DESK}.{coordinator}"), link.fresh_name());
        let (denial, paced, turns) = (SetOnce::new(), SetOnce::new(), Arc::default());
        (
            Arc::new(Self {
                link,
                desk,
                task,
                claim,
                denial,
                is_handing_in: SetOnce::new(),
                notes,
                paced,
                turns,
            }),
            unsent,
        )
    }

    pub fn news(&self) -> Sink<Value> {
        self.notes.adapt(Note::News)
    }

    pub async fn attachment(&self, name: String) -> Result<Vec<u8>, String> {
        let mut tries = 0;
        loop {
            let object: String = self.ask(Need::Attachment(name.clone())).await;
            tries += 1;
            match self.link.get(&object, SILENCE).await {
                Err(_) if tries < STORE_TRIES => sleep(RETRY).await,
                contents => return contents,
            }
        }
    }

    pub(super) fn pace(&self, roles: BTreeSet<Role>) {
        let _set_only_here = self.paced.set(roles);
    }

    pub(super) async fn denied(&self) -> Denial {
        *self.denial.wait().await
    }

    pub(super) async fn watch(&self) -> Infallible {
        loop {
            let need = {
                let Turns { held, next } = &*lock(&self.turns);
                Need::Watch { held: held.iter().copied().collect(), next_turn: *next }
            };
            if let Err(denial) = self.exchange(need).await {
                // A task is over once it is handed in, and that call's own reply says how it went.
                return if matches!(denial, Denial::Over | Denial::Void) && self.is_handing_in.initialized() {
                    pending().await
                } else {
                    self.deny(denial).await
                };
            }
        }
    }

    pub(super) async fn hand_in(&self, need: Need) {
        let _set_only_here = self.is_handing_in.set(());
        self.ask(need).await
    }

    async fn deny<T>(&self, denial: Denial) -> T {
        let _the_first_stands = self.denial.set(denial);
        pending().await
    }

    /// Sends the notes that the work makes, all of them before it returns.
    pub(super) async fn with_notes<T>(
        &self,
        notes: &mut Notes,
        mut work: impl Future<Output = T> + Unpin,
    ) -> T {
        let done = loop {
            tokio::select! {
                biased;
                Some(note) = notes.recv() => self.send(note).await,
                done = &mut work => break done,
            }
        };
        while let Ok(note) = notes.try_recv() {
            self.send(note).await;
        }
        done
    }

    /// No note is needed for a right result, so one that cannot be sent is dropped.
    async fn send(&self, note: Note) {
        let call = self.call(Need::Note(note));
        if self.link.is_up() && self.link.fits(&call) {
            let _ = self.link.client.publish(self.desk.clone(), call.into()).await;
        }
    }

    fn call(&self, need: Need) -> Vec<u8> {
        encoded(&Call { task: self.task, claim: self.claim.clone(), need })
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, need: Need) -> T {
        let answer = self.exchange(need).await;
        match answer.and_then(|value| serde_json::from_value(value).or(Err(Denial::Void))) {
            Ok(value) => value,
            Err(denial) => self.deny(denial).await,
        }
    }

    async fn exchange(&self, need: Need) -> Answer {
        // The ticket of a coordinator that has gone is dropped at once. If it has not, it posts another.
        let absence = if matches!(need, Need::Claim { .. }) { Duration::ZERO } else { ABSENCE };
        // Others may be slow, and end with the watch that goes on beside them.
        let is_prompt = matches!(need, Need::Claim { .. } | Need::Watch { .. });
        let call = &self.call(need);
        let (link, mut wait, mut absent_since, mut store_tries) = (&self.link, FIRST_WAIT, None, 0);
        while store_tries < STORE_TRIES {
            link.up().await;
            let connections = link.connections();
            let reply = match link.pack(call).await {
                Ok(payload) => timeout(wait, link.client.request(self.desk.clone(), payload.into()))
                    .await
                    .map_err(|_| None),
                Err(error) => Err(Some(error)),
            };
            let stored = match reply {
                Ok(Ok(reply)) => match link.unpack(&reply.payload).await {
                    Ok(Err(Denial::Later)) => Some("the coordinator could not fetch a message".into()),
                    Ok(answer) => return answer,
                    Err(error) => Some(error),
                },
                Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                    if absent_since.get_or_insert_with(Instant::now).elapsed() >= absence {
                        return Err(Denial::Over);
                    }
                    None
                }
                Err(None)
                    if is_prompt && wait >= SILENCE && link.is_up() && link.connections() == connections =>
                {
                    return Err(Denial::Mute);
                }
                Err(None) => {
                    wait *= 2;
                    None
                }
                Err(error) => error,
                Ok(Err(error)) => Some(error.to_string()),
            };
            if !link.is_up() || link.connections() != connections {
                (wait, absent_since) = (FIRST_WAIT, None);
            } else if let Some(error) = stored {
                tracing::warn!(error, "a call to the coordinator failed");
                store_tries += 1;
            }
            sleep(RETRY).await;
        }
        Err(Denial::Void)
    }

    async fn turn_at(&self, gate: impl Fn() -> Gate) -> Result<HeldTurn, String> {
        let held = {
            let Turns { held, next } = &mut *lock(&self.turns);
            let number = std::mem::replace(next, *next + 1);
            held.insert(number);
            HeldTurn { number, turns: self.turns.clone(), notes: self.notes.clone() }
        };
        loop {
            if let Some(granted) =
                self.ask::<Option<Result<(), String>>>(Need::Turn(held.number, gate())).await
            {
                return granted.map(|()| held);
            }
        }
    }
}

#[async_trait]
impl StepStore for Line {
    async fn outcome(&self, step: &StepId) -> Result<(String, u64), String> {
        Ok(self.ask(Need::Outcome(step.clone())).await)
    }

    async fn record(&self, step: StepRecord) -> Result<(), String> {
        self.ask::<()>(Need::Record(step)).await;
        Ok(())
    }

    async fn borrow(&self, step: &StepId) -> Result<bool, String> {
        Ok(self.ask(Need::Borrow(step.clone())).await)
    }

    async fn turn(&self, role: Role) {
        if self.paced.get().is_some_and(|paced| paced.contains(&role)) {
            let _never_refused = self.turn_at(|| Gate::Model(role)).await;
        }
    }
}

#[async_trait]
impl SharedRateLimiter for Line {
    async fn admit(&self, limit: &Limit) -> Result<Permit, String> {
        Ok(Box::new(self.turn_at(|| Gate::Source(limit.clone())).await?))
    }

    fn hold_back(&self, limit: &Limit, wait: Duration) {
        self.notes.send(Note::HoldBack(limit.clone(), wait));
    }
}
