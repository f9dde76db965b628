//! One task, and the calls of whichever worker has it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use corrobora_retrieval::sources::Sources;
use corrobora_retrieval::web::SharedRateLimiter;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::TaskPayload;
use corrobora_runtime::scope::{Scope, TaskResult};
use corrobora_runtime::{Failure, lock};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{SetOnce, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::QueueConfig;
use super::shelf::{Shelf, Shelved};
use crate::protocol::{Answer, BEAT, Commission, Denial, Gate, Need, Note, SILENCE};

/// So many in a row that add nothing to the journal make a task poisonous.
const DELIVERIES: u32 = 3;
/// After so many that were no fault of the task's, it seems that no worker can do any.
const MISHAPS: u32 = 8;

pub(super) struct Session {
    scope: Scope,
    order: TaskPayload,
    attachments: Vec<Arc<Shelved>>,
    sources: Arc<Sources>,
    warnings: Sink<String>,
    state: Mutex<State>,
    /// What the steps that were sent cost. Held through each write and each claim, so that a new
    /// worker knows every step of the last.
    spent: tokio::sync::Mutex<Cost>,
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    claim: Option<Claim>,
    /// Those that no longer stand, whose calls may still arrive.
    voided: Vec<String>,
    fruitless: u32,
    mishaps: u32,
    last_loss: String,
    /// Why its ticket cannot be put on the server.
    posting_error: Option<String>,
    report: Option<oneshot::Sender<TaskResult>>,
}

struct Claim {
    id: String,
    worker: String,
    heard: Instant,
    has_progressed: bool,
    turns: HashMap<u64, Turn>,
}

/// Dropping it gives the place back.
struct Turn {
    granted: Arc<SetOnce<Result<(), String>>>,
    _holder: AbortOnDropHandle<()>,
}

pub(super) enum Standing {
    Open,
    Claimed,
    GivenUp(Failure),
}

impl State {
    fn claim(&mut self, id: &str) -> Result<&mut Claim, Denial> {
        let claim = self.claim.as_mut().filter(|claim| claim.id == id).ok_or(Denial::Void)?;
        claim.heard = Instant::now();
        Ok(claim)
    }
}

/// A journal that fails has ended the run.
fn unless_ended(result: Result<impl Serialize, Failure>) -> Answer {
    result.map(|value| json!(value)).or(Err(Denial::Over))
}

impl Session {
    pub fn new(
        scope: Scope,
        order: TaskPayload,
        shelf: &Shelf,
        engagement: &QueueConfig,
    ) -> (Arc<Self>, oneshot::Receiver<TaskResult>) {
        let (sender, report) = oneshot::channel();
        let session = Self {
            attachments: order.attachments.iter().map(|attachment| shelf.hold(attachment.clone())).collect(),
            sources: engagement.sources.clone(),
            warnings: engagement.warnings.clone(),
            state: Mutex::new(State { report: Some(sender), ..State::default() }),
            spent: Default::default(),
            closed: CancellationToken::new(),
            scope,
            order,
        };
        (Arc::new(session), report)
    }

    pub fn close(&self) {
        self.closed.cancel();
        lock(&self.state).claim = None;
    }

    /// It waits for a step that is being written.
    pub async fn spent(&self) -> Cost {
        *self.spent.lock().await
    }

    pub fn is_claimed(&self) -> bool {
        lock(&self.state).claim.is_some()
    }

    pub fn posting_error(&self) -> Option<String> {
        lock(&self.state).posting_error.clone()
    }

    pub fn set_posting_error(&self, error: Option<String>) {
        lock(&self.state).posting_error = error;
    }

    /// Takes the task back from a worker that has fallen silent. While the server is down, that is no fault of the worker's.
    pub fn standing(&self, is_server_up: bool) -> Standing {
        let state = &mut *lock(&self.state);
        match &mut state.claim {
            Some(claim) if !is_server_up => claim.heard = Instant::now(),
            Some(claim) if claim.heard.elapsed() >= SILENCE => {
                state.fruitless =
                    if claim.has_progressed && self.order.is_resumable { 0 } else { state.fruitless + 1 };
                self.take_back(state, "fell silent");
            }
            _ => {}
        }
        match state.claim {
            Some(_) => Standing::Claimed,
            None if state.mishaps >= MISHAPS => {
                Standing::GivenUp(Failure::Transient(state.last_loss.clone()))
            }
            None if state.fruitless < DELIVERIES => Standing::Open,
            None => Standing::GivenUp(Failure::Permanent(format!(
                "{} was given up after {DELIVERIES} deliveries in a row came to nothing; at the last, {}",
                self.name(),
                state.last_loss
            ))),
        }
    }

    fn name(&self) -> String {
        match self.scope.key() {
            "" => format!("run {}", self.scope.run().id()),
            key => format!("task {key}"),
        }
    }

    fn take_back(&self, state: &mut State, deed: &str) {
        let Some(Claim { id, worker, .. }) = state.claim.take() else { return };
        state.voided.push(id);
        state.last_loss = format!("worker {worker} {deed}");
        self.warnings.send(format!("{} is taken back, since {}", self.name(), state.last_loss));
    }

    fn mishap(&self, claim: &str, deed: &str) -> Result<(), Denial> {
        let state = &mut *lock(&self.state);
        state.claim(claim)?;
        state.mishaps += 1;
        self.take_back(state, deed);
        Ok(())
    }

    pub fn note(&self, claim: &str, note: Note) {
        let mut state = lock(&self.state);
        let Ok(claim) = state.claim(claim) else { return };
        match note {
            Note::News(news) => self.order.news.send(news),
            Note::TurnOver(turn) => drop(claim.turns.remove(&turn)),
            Note::HoldBack(limit, wait) => self.sources.hold_back(&limit, wait),
        }
    }

    pub async fn answer(&self, claim: String, need: Need) -> Answer {
        let answer = self.serve(&claim, need).await;
        answer.map_err(|denial| if self.closed.is_cancelled() { Denial::Over } else { denial })
    }

    async fn serve(&self, claim: &str, need: Need) -> Answer {
        if !matches!(need, Need::Claim { .. }) {
            lock(&self.state).claim(claim)?;
        }
        match need {
            Need::Claim { worker } => return self.commission(claim, worker).await,
            Need::Outcome(step) => return unless_ended(self.scope.outcome_of(&step).await),
            Need::Borrow(step) => {
                let _writing = self.spent.lock().await;
                lock(&self.state).claim(claim)?;
                return unless_ended(self.scope.lend(&step).await);
            }
            Need::Attachment(name) => return self.attachment(claim, &name).await,
            Need::Turn(turn, gate) => {
                let granted = lock(&self.state)
                    .claim(claim)?
                    .turns
                    .entry(turn)
                    .or_insert_with(|| self.turn(gate))
                    .granted
                    .clone();
                return Ok(json!(timeout(BEAT, granted.wait()).await.ok()));
            }
            Need::Watch { held, next_turn } => {
                lock(&self.state)
                    .claim(claim)?
                    .turns
                    .retain(|turn, _| *turn >= next_turn || held.contains(turn));
                if timeout(BEAT, self.closed.cancelled()).await.is_ok() {
                    return Err(Denial::Over);
                }
            }
            Need::Record(step) => {
                let mut spent = self.spent.lock().await;
                lock(&self.state).claim(claim)?;
                if let Some(cost) = self.scope.accept(step).await.or(Err(Denial::Over))? {
                    *spent += cost;
                    lock(&self.state).claim(claim)?.has_progressed = true;
                }
            }
            Need::TaskResult(report) => {
                let _unless_withdrawn =
                    lock(&self.state).report.take().map(|sender| sender.send(report).is_ok());
            }
            Need::HandBack(reason) => self.mishap(claim, &format!("handed it back: {reason}"))?,
            Need::Note(note) => self.note(claim, note),
        }
        Ok(Value::Null)
    }

    async fn commission(&self, id: &str, worker: String) -> Answer {
        let _writing = self.spent.lock().await;
        let is_redelivered = {
            let mut state = lock(&self.state);
            let is_free = state.fruitless < DELIVERIES && !self.closed.is_cancelled();
            if state.claim.is_none() && is_free && !state.voided.iter().any(|voided| voided == id) {
                let (id, heard, turns) = (id.to_owned(), Instant::now(), HashMap::new());
                state.claim = Some(Claim { id, worker, heard, has_progressed: false, turns });
            }
            !state.claim(id)?.has_progressed && !state.voided.is_empty()
        };
        if is_redelivered && !self.order.is_resumable {
            unless_ended(self.scope.start_afresh().await)?;
        }
        Ok(json!(Commission {
            remote_scope: self.scope.remote_scope(),
            order: self.order.body.clone(),
            corpus_roots: self.sources.corpus().map(|corpus| corpus.root_urls()).unwrap_or_default(),
        }))
    }

    async fn attachment(&self, claim: &str, name: &str) -> Answer {
        let shelved = self.attachments.iter().find(|it| it.attachment.name == name).ok_or(Denial::Void)?;
        shelved.store().await.map(Value::from).map_err(|error| {
            // A full store would otherwise be asked for ever.
            let _void_either_way = self.mishap(claim, &format!("could not be sent {name}: {error}"));
            Denial::Void
        })
    }

    fn turn(&self, gate: Gate) -> Turn {
        let (scope, sources, granted) = (self.scope.clone(), self.sources.clone(), Arc::new(SetOnce::new()));
        let tell = granted.clone();
        let hold = async move {
            let pass = match gate {
                Gate::Source(limit) => sources.admit(&limit).await.map(Some),
                Gate::Model(role) => {
                    scope.turn_of(role).await;
                    Ok(None)
                }
            };
            let _set_only_here = tell.set(pass.as_ref().map(drop).map_err(String::clone));
            std::future::pending().await
        };
        Turn { granted, _holder: AbortOnDropHandle::new(tokio::spawn(hold)) }
    }
}
