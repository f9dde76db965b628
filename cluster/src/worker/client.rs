//! A worker's RPC client for one task.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::RequestErrorKind;
use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use corrobora_retrieval::web::{Limit, Permit, SharedRateLimiter};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::StepRecord;
use corrobora_runtime::lock;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{StepId, StepStore};
use serde_json::Value;
use tokio::sync::{SetOnce, mpsc};
use tokio::time::{Instant, sleep, timeout};

use crate::protocol::{self, ClaimedTask, Envelope, Limiter, Notification, Permits, Ticket};
use crate::protocol::{Reply, Request, Response, RpcError};
use crate::{Error, NatsConnection};

const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The timeout doubles while the server stays connected, since a large message takes longer.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_secs(protocol::HEARTBEAT_INTERVAL.as_secs() + 1);
/// How long a coordinator may be off the server, as when both reconnect, before its task is dropped.
const MAX_ABSENCE: Duration = Duration::from_secs(5);
/// How many times a transfer through the object store is attempted while the server stays connected.
const MAX_ATTEMPTS: usize = 5;

pub(super) type Notifications = mpsc::Receiver<Notification>;

/// Each request is retried until it gets a reply. One that fails never returns, and the worker drops the task.
pub struct CoordinatorClient {
    nats: Arc<NatsConnection>,
    subject: String,
    task: u64,
    claim_id: String,
    first_error: SetOnce<RpcError>,
    is_finishing: SetOnce<()>,
    notifications: Sink<Notification>,
    rate_limited_roles: SetOnce<BTreeSet<Role>>,
    permits: Arc<Mutex<Permits>>,
}

struct PermitGuard {
    id: u64,
    permits: Arc<Mutex<Permits>>,
    notifications: Sink<Notification>,
}

impl Drop for PermitGuard {
    fn drop(&mut self) {
        lock(&self.permits).held.remove(&self.id);
        self.notifications.send(Notification::PermitReleased(self.id));
    }
}

impl CoordinatorClient {
    pub(super) fn new(nats: Arc<NatsConnection>, ticket: &Ticket) -> (Arc<Self>, Notifications) {
        let (notifications, receiver) = Sink::channel();
        let client = Self {
            subject: format!("{}.{}", protocol::RPC_PREFIX, ticket.coordinator),
            task: ticket.task,
            claim_id: nats.unique_name(),
            first_error: SetOnce::new(),
            is_finishing: SetOnce::new(),
            rate_limited_roles: SetOnce::new(),
            permits: Arc::default(),
            notifications,
            nats,
        };
        (Arc::new(client), receiver)
    }

    /// Returns a sink whose events go to the coordinator.
    pub fn event_sink(&self) -> Sink<Value> {
        self.notifications.adapt(Notification::Event)
    }

    pub async fn attachment(&self, name: String) -> Result<Vec<u8>, String> {
        let fetch = || async {
            match self.request(Request::StoreAttachment(name.clone())).await {
                Response::AttachmentStored(object_name) => self.nats.get_object(&object_name).await,
                _ => self.abandon(RpcError::InvalidClaim).await,
            }
        };
        let backoff = ConstantBuilder::new().with_delay(RETRY_DELAY).with_max_times(MAX_ATTEMPTS - 1);
        fetch.retry(backoff).await.map_err(|error| error.to_string())
    }

    pub(super) async fn claim(&self) -> ClaimedTask {
        let Response::Claimed(mut task) = self.request(Request::Claim(self.nats.name.clone())).await else {
            return self.abandon(RpcError::InvalidClaim).await;
        };
        let _ = self.rate_limited_roles.set(std::mem::take(&mut task.remote_scope.rate_limited_roles));
        *task
    }

    pub(super) async fn send_heartbeats(&self) -> Infallible {
        loop {
            let permits = lock(&self.permits).clone();
            match self.request_with_retries(Request::Heartbeat(permits)).await {
                Ok(_) => {}
                // The last request ends the claim, and its own reply says how that went.
                Err(RpcError::TaskEnded | RpcError::InvalidClaim) if self.is_finishing.initialized() => {
                    return pending().await;
                }
                Err(error) => return self.abandon(error).await,
            }
        }
    }

    /// Sends the task's last request, which completes it or hands it back.
    pub(super) async fn finish(&self, request: Request) {
        let _ = self.is_finishing.set(());
        self.request(request).await;
    }

    /// Wakes [`Self::abandoned`], and never returns.
    async fn abandon<T>(&self, error: RpcError) -> T {
        let _ = self.first_error.set(error);
        pending().await
    }

    pub(super) async fn abandoned(&self) -> RpcError {
        *self.first_error.wait().await
    }

    /// Runs `work` while sending its notifications, and returns once all of them are sent.
    pub(super) async fn forward_notifications<T>(
        &self,
        notifications: &mut Notifications,
        mut work: impl Future<Output = T> + Unpin,
    ) -> T {
        let output = loop {
            tokio::select! {
                biased;
                Some(notification) = notifications.recv() => self.notify(notification).await,
                output = &mut work => break output,
            }
        };
        while let Ok(notification) = notifications.try_recv() {
            self.notify(notification).await;
        }
        output
    }

    /// No result depends on a notification, so one that cannot be sent is dropped.
    async fn notify(&self, notification: Notification) {
        let message = self.encode(Request::Notify(notification));
        if self.nats.is_connected() && self.nats.fits_max_payload(&message) {
            let _ = self.nats.client.publish(self.subject.clone(), message.into()).await;
        }
    }

    fn encode(&self, request: Request) -> Vec<u8> {
        protocol::encode(&Envelope { task: self.task, claim_id: self.claim_id.clone(), request })
    }

    async fn request(&self, request: Request) -> Response {
        match self.request_with_retries(request).await {
            Ok(response) => response,
            Err(error) => self.abandon(error).await,
        }
    }

    async fn request_with_retries(&self, request: Request) -> Reply {
        // The ticket of an absent coordinator is dropped at once. If it comes back, it publishes another.
        let max_absence = if matches!(request, Request::Claim(_)) { Duration::ZERO } else { MAX_ABSENCE };
        // Other requests may be slow. The heartbeats beside them detect a hung coordinator.
        let must_be_fast = matches!(request, Request::Claim(_) | Request::Heartbeat(_));
        let message = self.encode(request);
        let mut reply_timeout = FIRST_REPLY_TIMEOUT;
        let mut absent_since = None;
        let mut failures = 0;
        while failures < MAX_ATTEMPTS {
            self.nats.wait_until_connected().await;
            let connect_count = self.nats.connect_count();
            let result = self.request_once(&message, reply_timeout).await;
            let stayed_connected = self.nats.is_connected() && self.nats.connect_count() == connect_count;
            match result {
                Ok(reply) => return reply,
                Err(Error::Request(error)) if error.kind() == RequestErrorKind::NoResponders => {
                    if absent_since.get_or_insert_with(Instant::now).elapsed() >= max_absence {
                        return Err(RpcError::TaskEnded);
                    }
                }
                Err(_) if !stayed_connected => {}
                Err(Error::ReplyTimeout(_))
                    if must_be_fast && reply_timeout >= protocol::HEARTBEAT_TIMEOUT =>
                {
                    return Err(RpcError::Unresponsive);
                }
                Err(Error::ReplyTimeout(_)) => reply_timeout *= 2,
                Err(error) => {
                    tracing::warn!(%error, "a call to the coordinator failed");
                    failures += 1;
                }
            }
            if !stayed_connected {
                reply_timeout = FIRST_REPLY_TIMEOUT;
                absent_since = None;
            }
            sleep(RETRY_DELAY).await;
        }
        Err(RpcError::InvalidClaim)
    }

    async fn request_once(&self, message: &[u8], reply_timeout: Duration) -> Result<Reply, Error> {
        let payload = self.nats.pack(message).await?;
        let request = self.nats.client.request(self.subject.clone(), payload.into());
        let reply = timeout(reply_timeout, request).await.map_err(Error::ReplyTimeout)??;
        match self.nats.unpack(&reply.payload).await? {
            Err(RpcError::RetryLater) => Err(Error::RequestNotFetched),
            reply => Ok(reply),
        }
    }

    async fn acquire_permit(&self, limiter: Limiter) -> Result<PermitGuard, String> {
        let guard = {
            let mut permits = lock(&self.permits);
            let id = permits.next_id;
            permits.next_id += 1;
            permits.held.insert(id);
            PermitGuard { id, permits: self.permits.clone(), notifications: self.notifications.clone() }
        };
        loop {
            match self.request(Request::AcquirePermit(guard.id, limiter.clone())).await {
                Response::Permit(None) => {}
                Response::Permit(Some(granted)) => return granted.map(|()| guard),
                _ => return self.abandon(RpcError::InvalidClaim).await,
            }
        }
    }
}

#[async_trait]
impl StepStore for CoordinatorClient {
    async fn outcome(&self, step: &StepId) -> Result<(String, u64), String> {
        match self.request(Request::StepOutcome(step.clone())).await {
            Response::StepOutcome(outcome) => Ok(outcome),
            _ => self.abandon(RpcError::InvalidClaim).await,
        }
    }

    async fn record(&self, step: StepRecord) -> Result<(), String> {
        self.request(Request::RecordStep(step)).await;
        Ok(())
    }

    async fn reuse_step(&self, step: &StepId) -> Result<bool, String> {
        match self.request(Request::ReuseStep(step.clone())).await {
            Response::StepReused(is_reused) => Ok(is_reused),
            _ => self.abandon(RpcError::InvalidClaim).await,
        }
    }

    async fn wait_for_rate_limit(&self, role: Role) {
        if self.rate_limited_roles.get().is_some_and(|roles| roles.contains(&role)) {
            // A model's limiter never refuses.
            let _ = self.acquire_permit(Limiter::Model(role)).await;
        }
    }
}

#[async_trait]
impl SharedRateLimiter for CoordinatorClient {
    async fn admit(&self, limit: &Limit) -> Result<Permit, String> {
        Ok(Box::new(self.acquire_permit(Limiter::Source(limit.clone())).await?))
    }

    fn hold_back(&self, limit: &Limit, wait: Duration) {
        self.notifications.send(Notification::HoldBack(limit.clone(), wait));
    }
}
