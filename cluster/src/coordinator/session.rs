//! The coordinator's state for one task, and its replies to the worker that has claimed the task.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use corrobora_retrieval::web::SharedRateLimiter;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::queue::TaskPayload;
use corrobora_runtime::scope::{Scope, TaskResult};
use corrobora_runtime::{Failure, lock};
use tokio::sync::{SetOnce, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::QueueConfig;
use super::attachments::SharedAttachment;
use crate::protocol::{ClaimedTask, Limiter, Notification, Permits, Reply, Request, Response, RpcError};
use crate::protocol::{HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT};

/// A task counts as a poison message after this many deliveries in a row add nothing to the journal.
const MAX_STALLED_DELIVERIES: u32 = 3;
/// After this many failures that were not the task's fault, it seems that no worker can do any task.
const MAX_WORKER_FAULTS: u32 = 8;

pub(super) struct Session {
    scope: Scope,
    payload: TaskPayload,
    attachments: Vec<Arc<SharedAttachment>>,
    config: Arc<QueueConfig>,
    state: Mutex<State>,
    /// The cost of the recorded steps. Each write and claim holds the lock, so a new worker sees every earlier step.
    spent: tokio::sync::Mutex<Cost>,
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    claim: Option<Claim>,
    /// Requests under these claims may still arrive.
    revoked_ids: Vec<String>,
    stalled_deliveries: u32,
    worker_faults: u32,
    last_revocation: String,
    result_sender: Option<oneshot::Sender<TaskResult>>,
}

struct Claim {
    id: String,
    worker: String,
    last_seen: Instant,
    has_progressed: bool,
    permits: HashMap<u64, RemotePermit>,
}

/// A rate-limit permit that the coordinator holds for a worker. Dropping it releases the permit.
struct RemotePermit {
    granted: Arc<SetOnce<Result<(), String>>>,
    _holder: AbortOnDropHandle<()>,
}

pub(super) enum TaskStatus {
    Queued,
    Claimed,
    Failed(Failure),
}

impl State {
    /// Checks that the claim is the valid one. Any request under it counts as a heartbeat.
    fn renew(&mut self, claim_id: &str) -> Result<&mut Claim, RpcError> {
        let claim = self.claim.as_mut().filter(|claim| claim.id == claim_id).ok_or(RpcError::InvalidClaim)?;
        claim.last_seen = Instant::now();
        Ok(claim)
    }
}

/// A journal failure ends the run, and so the task.
impl From<Failure> for RpcError {
    fn from(_: Failure) -> Self {
        Self::TaskEnded
    }
}

impl Session {
    pub fn new(
        scope: Scope,
        payload: TaskPayload,
        attachments: Vec<Arc<SharedAttachment>>,
        config: Arc<QueueConfig>,
    ) -> (Arc<Self>, oneshot::Receiver<TaskResult>) {
        let (sender, receiver) = oneshot::channel();
        let state = Mutex::new(State { result_sender: Some(sender), ..State::default() });
        let closed = CancellationToken::new();
        let session = Self { scope, payload, attachments, config, state, spent: Default::default(), closed };
        (Arc::new(session), receiver)
    }

    pub fn close(&self) {
        self.closed.cancel();
        lock(&self.state).claim = None;
    }

    /// Waits for any step that is being written, and returns the cost of all the steps.
    pub async fn spent(&self) -> Cost {
        *self.spent.lock().await
    }

    pub fn is_claimed(&self) -> bool {
        lock(&self.state).claim.is_some()
    }

    /// Revokes the claim of a worker whose heartbeats have stopped, unless the server is down.
    pub fn check_status(&self, is_connected: bool) -> TaskStatus {
        let state = &mut *lock(&self.state);
        match &mut state.claim {
            Some(claim) if !is_connected => claim.last_seen = Instant::now(),
            Some(claim) if claim.last_seen.elapsed() >= HEARTBEAT_TIMEOUT => {
                let keeps_progress = claim.has_progressed && self.payload.is_resumable;
                state.stalled_deliveries = if keeps_progress { 0 } else { state.stalled_deliveries + 1 };
                self.revoke_claim(state, "fell silent");
            }
            _ => {}
        }
        let cause = &state.last_revocation;
        match state.claim {
            Some(_) => TaskStatus::Claimed,
            None if state.worker_faults >= MAX_WORKER_FAULTS => {
                TaskStatus::Failed(Failure::Transient(cause.clone()))
            }
            None if state.stalled_deliveries < MAX_STALLED_DELIVERIES => TaskStatus::Queued,
            None => TaskStatus::Failed(Failure::Permanent(format!(
                "{} was given up after {MAX_STALLED_DELIVERIES} deliveries in a row came to nothing; at the last, {cause}",
                self.task_name()
            ))),
        }
    }

    fn task_name(&self) -> String {
        match self.scope.key() {
            "" => format!("run {}", self.scope.run().id()),
            key => format!("task {key}"),
        }
    }

    /// `reason` follows the worker's name in a sentence.
    fn revoke_claim(&self, state: &mut State, reason: &str) {
        let Some(Claim { id, worker, .. }) = state.claim.take() else { return };
        state.revoked_ids.push(id);
        state.last_revocation = format!("worker {worker} {reason}");
        let task = self.task_name();
        self.config.warnings.send(format!("{task} is taken back, since {}", state.last_revocation));
    }

    fn record_worker_fault(&self, claim_id: &str, reason: &str) -> Result<(), RpcError> {
        let state = &mut *lock(&self.state);
        state.renew(claim_id)?;
        state.worker_faults += 1;
        self.revoke_claim(state, reason);
        Ok(())
    }

    pub fn notify(&self, claim_id: &str, notification: Notification) {
        let mut state = lock(&self.state);
        let Ok(claim) = state.renew(claim_id) else { return };
        match notification {
            Notification::Event(event) => self.payload.event_sink.send(event),
            Notification::PermitReleased(id) => drop(claim.permits.remove(&id)),
            Notification::HoldBack(limit, wait) => self.config.sources.hold_back(&limit, wait),
        }
    }

    pub async fn reply(&self, claim_id: &str, request: Request) -> Reply {
        let reply = self.handle(claim_id, request).await;
        reply.map_err(|error| if self.closed.is_cancelled() { RpcError::TaskEnded } else { error })
    }

    async fn handle(&self, claim_id: &str, request: Request) -> Reply {
        if !matches!(request, Request::Claim(_)) {
            lock(&self.state).renew(claim_id)?;
        }
        match request {
            Request::Claim(worker) => return self.grant_claim(claim_id, worker).await,
            Request::StepOutcome(step) => {
                return Ok(Response::StepOutcome(self.scope.outcome_of(&step).await?));
            }
            Request::ReuseStep(step) => {
                let _write_lock = self.spent.lock().await;
                lock(&self.state).renew(claim_id)?;
                return Ok(Response::StepReused(self.scope.reuse_step(&step).await?));
            }
            Request::StoreAttachment(name) => return self.store_attachment(claim_id, &name).await,
            Request::AcquirePermit(id, limiter) => {
                let granted = {
                    let mut state = lock(&self.state);
                    let permit = state.renew(claim_id)?.permits.entry(id);
                    permit.or_insert_with(|| self.acquire_permit(limiter)).granted.clone()
                };
                return Ok(Response::Permit(timeout(HEARTBEAT_INTERVAL, granted.wait()).await.ok().cloned()));
            }
            Request::Heartbeat(Permits { held, next_id }) => {
                let is_live = |id: &u64| *id >= next_id || held.contains(id);
                lock(&self.state).renew(claim_id)?.permits.retain(|id, _| is_live(id));
                if timeout(HEARTBEAT_INTERVAL, self.closed.cancelled()).await.is_ok() {
                    return Err(RpcError::TaskEnded);
                }
            }
            Request::RecordStep(step) => {
                let mut spent = self.spent.lock().await;
                lock(&self.state).renew(claim_id)?;
                if let Some(cost) = self.scope.record_remote_step(step).await? {
                    *spent += cost;
                    lock(&self.state).renew(claim_id)?.has_progressed = true;
                }
            }
            Request::Complete(result) => {
                if let Some(sender) = lock(&self.state).result_sender.take() {
                    let _ = sender.send(result);
                }
            }
            Request::HandBack(reason) => {
                self.record_worker_fault(claim_id, &format!("handed it back: {reason}"))?
            }
            Request::Notify(notification) => self.notify(claim_id, notification),
        }
        Ok(Response::Done)
    }

    async fn grant_claim(&self, claim_id: &str, worker: String) -> Reply {
        let _write_lock = self.spent.lock().await;
        let is_redelivered = {
            let mut state = lock(&self.state);
            let id = claim_id.to_owned();
            let is_open = state.stalled_deliveries < MAX_STALLED_DELIVERIES && !self.closed.is_cancelled();
            if state.claim.is_none() && is_open && !state.revoked_ids.contains(&id) {
                let last_seen = Instant::now();
                state.claim =
                    Some(Claim { id, worker, last_seen, has_progressed: false, permits: HashMap::new() });
            }
            !state.renew(claim_id)?.has_progressed && !state.revoked_ids.is_empty()
        };
        if is_redelivered && !self.payload.is_resumable {
            self.scope.retire_steps().await?;
        }
        Ok(Response::Claimed(Box::new(ClaimedTask {
            remote_scope: self.scope.remote_scope(),
            payload: self.payload.body.clone(),
            corpus_roots: self.config.sources.corpus().map(|corpus| corpus.root_urls()).unwrap_or_default(),
        })))
    }

    async fn store_attachment(&self, claim_id: &str, name: &str) -> Reply {
        let shared = self.attachments.iter().find(|it| it.attachment.name == name);
        match shared.ok_or(RpcError::InvalidClaim)?.upload().await {
            Ok(object_name) => Ok(Response::AttachmentStored(object_name)),
            Err(error) => {
                // Counting the fault keeps a full object store from being retried for ever.
                self.record_worker_fault(claim_id, &format!("could not be sent {name}: {error}"))?;
                Err(RpcError::InvalidClaim)
            }
        }
    }

    fn acquire_permit(&self, limiter: Limiter) -> RemotePermit {
        let scope = self.scope.clone();
        let sources = self.config.sources.clone();
        let granted = Arc::new(SetOnce::new());
        let decision = granted.clone();
        let hold = async move {
            let permit = match limiter {
                Limiter::Source(limit) => sources.admit(&limit).await.map(Some),
                Limiter::Model(role) => {
                    scope.wait_for_rate_limit(role).await;
                    Ok(None)
                }
            };
            let _ = decision.set(permit.as_ref().map(drop).map_err(String::clone));
            // The task keeps `permit` until it is aborted.
            std::future::pending().await
        };
        RemotePermit { granted, _holder: AbortOnDropHandle::new(tokio::spawn(hold)) }
    }
}
