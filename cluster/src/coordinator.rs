//! The process that owns the journal. For each task it:
//! 1. publishes a ticket, and publishes it again if it goes missing;
//! 2. serves the requests of the worker that claims it, and revokes the claim if the heartbeats stop;
//! 3. returns the worker's result, or fails if no worker is available for too long.

mod attachments;
mod registry;
mod session;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_nats::{Message, Subscriber};
use async_trait::async_trait;
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::{Queue, Task};
use corrobora_runtime::{Failure, lock};
use futures::StreamExt;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::connection::REFERENCE_PREFIX;
use crate::protocol::{self, Envelope, Request, RpcError, Ticket, encode};
use crate::{Error, NatsConnection, Profile};
use attachments::AttachmentStore;
use registry::WorkerRegistry;
use session::{Session, TaskStatus};

const MONITOR_INTERVAL: Duration = Duration::from_secs(1);

type Sessions = Mutex<HashMap<u64, Arc<Session>>>;

/// All of a process's runs on one server share a coordinator.
pub struct Coordinator {
    nats: Arc<NatsConnection>,
    sessions: Arc<Sessions>,
    attachments: AttachmentStore,
    registries: Mutex<HashMap<Profile, Weak<WorkerRegistry>>>,
    _rpc_server: AbortOnDropHandle<()>,
}

pub struct QueueConfig {
    pub profile: Profile,
    /// The rate limits of these sources apply to all the workers together.
    pub sources: Arc<Sources>,
    /// How long a task waits while there is no worker or no server.
    pub max_wait: Duration,
    /// The command that would start a worker.
    pub worker_command: &'static str,
    pub warnings: Sink<String>,
}

impl Coordinator {
    pub async fn start(nats: NatsConnection) -> Result<Arc<Self>, Error> {
        let nats = Arc::new(nats);
        let subject = format!("{}.{}", protocol::RPC_PREFIX, nats.id);
        let requests = nats.client.subscribe(subject).await.map_err(|error| nats.error(error))?;
        let sessions = Arc::<Sessions>::default();
        let _rpc_server =
            AbortOnDropHandle::new(tokio::spawn(serve_rpc(nats.clone(), sessions.clone(), requests)));
        let attachments = AttachmentStore::default();
        Ok(Arc::new(Self { nats, sessions, attachments, registries: Mutex::default(), _rpc_server }))
    }

    pub fn queue(self: &Arc<Self>, config: QueueConfig) -> Arc<dyn Queue> {
        let mut registries = lock(&self.registries);
        registries.retain(|_, registry| registry.strong_count() > 0);
        let existing = registries.get(&config.profile).and_then(Weak::upgrade);
        let workers =
            existing.unwrap_or_else(|| WorkerRegistry::start(self.nats.clone(), config.profile.clone()));
        registries.insert(config.profile.clone(), Arc::downgrade(&workers));
        let config = Arc::new(config);
        Arc::new(JetStreamQueue { coordinator: self.clone(), config, workers, warned: Mutex::default() })
    }
}

async fn serve_rpc(nats: Arc<NatsConnection>, sessions: Arc<Sessions>, mut requests: Subscriber) {
    let mut handlers = JoinSet::new();
    while let Some(message) = requests.next().await {
        while handlers.try_join_next().is_some() {}
        if message.reply.is_some() {
            handlers.spawn(reply_to(message, nats.clone(), sessions.clone()));
        } else if let Ok(Envelope { task, claim_id, request }) = serde_json::from_slice(&message.payload)
            && let Request::Notify(notification) = request
            && let Some(session) = find_session(&sessions, task)
        {
            // Notifications are handled inline, so that events keep their order.
            session.notify(&claim_id, notification);
        }
    }
}

fn find_session(sessions: &Sessions, task: u64) -> Option<Arc<Session>> {
    lock(sessions).get(&task).cloned()
}

async fn reply_to(message: Message, nats: Arc<NatsConnection>, sessions: Arc<Sessions>) {
    let reply = match nats.unpack(&message.payload).await {
        Ok(Envelope { task, claim_id, request }) => match find_session(&sessions, task) {
            Some(session) => session.reply(&claim_id, request).await,
            None => Err(RpcError::TaskEnded),
        },
        Err(error) => {
            tracing::warn!(%error, "a worker's call was lost");
            let is_reference = message.payload.starts_with(REFERENCE_PREFIX);
            Err(if is_reference { RpcError::RetryLater } else { RpcError::InvalidClaim })
        }
    };
    // If the reply is lost, the worker repeats its request.
    if let (Some(inbox), Ok(payload)) = (message.reply, nats.pack(&encode(&reply)).await) {
        let _ = nats.client.publish(inbox, payload.into()).await;
    }
}

struct JetStreamQueue {
    coordinator: Arc<Coordinator>,
    config: Arc<QueueConfig>,
    workers: Arc<WorkerRegistry>,
    /// Each warning is sent once, however many tasks meet its cause.
    warned: Mutex<HashSet<String>>,
}

/// Dropping the guard withdraws its task.
struct SessionGuard<'a>(&'a Sessions, u64);

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        if let Some(session) = lock(self.0).remove(&self.1) {
            session.close();
        }
    }
}

#[async_trait]
impl Queue for JetStreamQueue {
    async fn submit(&self, Task { scope, run_locally, payload }: Task<'_>) -> Result<Option<Value>, Failure> {
        let Coordinator { nats, sessions, attachments, .. } = &*self.coordinator;
        let _waiting = scope.waiting();
        let payload = payload();
        let task = nats.next_serial();
        let is_resumable = payload.is_resumable;
        let attachments = payload.attachments.iter().map(|it| attachments.register(nats, it)).collect();
        let (session, result) = Session::new(scope.clone(), payload, attachments, self.config.clone());
        lock(sessions).insert(task, session.clone());
        let guard = SessionGuard(sessions, task);
        let ticket = encode(&Ticket { coordinator: nats.id.clone(), task });
        let publish_error = Mutex::default();
        let outcome = tokio::select! {
            biased;
            Ok(result) = result => Some(Ok(result)),
            _ = scope.stopped(), if is_resumable => None,
            failure = self.monitor(&session, &publish_error) => Some(Err(failure)),
            () = self.keep_published(&session, &ticket, &publish_error) => unreachable!("it never ends"),
        };
        drop(guard);
        let spent = session.spent().await;
        self.warn_of_refused_workers();
        match outcome {
            Some(Ok(result)) => scope.merge_task_result(result).map(Some),
            Some(Err(Failure::Permanent(reason))) => Err(scope.escalate(reason, spent).await),
            Some(Err(failure)) => Err(failure),
            // The run has stopped, so running the task here only replays the worker's journalled steps.
            None => {
                run_locally.await;
                Ok(None)
            }
        }
    }
}

impl JetStreamQueue {
    /// Returns only if the task must be given up.
    async fn monitor(&self, session: &Session, publish_error: &Mutex<Option<String>>) -> Failure {
        let nats = &self.coordinator.nats;
        let QueueConfig { max_wait, worker_command, .. } = *self.config;
        let mut last_healthy = Instant::now();
        loop {
            sleep(MONITOR_INTERVAL).await;
            self.warn_of_refused_workers();
            let is_connected = nats.is_connected();
            let problem = match session.check_status(is_connected) {
                TaskStatus::Failed(failure) => return failure,
                _ if !is_connected => Some(format!("the NATS server at {} does not answer", nats.address)),
                TaskStatus::Claimed => None,
                TaskStatus::Queued => {
                    self.workers.why_unavailable(worker_command).or_else(|| lock(publish_error).clone())
                }
            };
            match problem {
                None => last_healthy = Instant::now(),
                Some(problem) if last_healthy.elapsed() >= max_wait => return Failure::Transient(problem),
                Some(problem) => self.warn_once(format!("{problem} (waiting up to {max_wait:?})")),
            }
        }
    }

    /// A ticket goes missing if the server loses its disk, or a worker takes this process for dead.
    async fn keep_published(&self, session: &Session, ticket: &[u8], last_error: &Mutex<Option<String>>) {
        let nats = &self.coordinator.nats;
        loop {
            nats.wait_until_connected().await;
            let published = self.publish(ticket).await.map_err(|error| nats.error(error));
            *lock(last_error) = published.as_ref().err().map(Error::to_string);
            let Ok(sequence) = published else {
                sleep(MONITOR_INTERVAL).await;
                // The stream may be gone. If it cannot be created, the next attempt fails too.
                let _ = nats.ticket_stream().await;
                continue;
            };
            loop {
                sleep(2 * protocol::HEARTBEAT_INTERVAL).await;
                nats.wait_until_connected().await;
                if !session.is_claimed() && !self.is_in_stream(sequence, ticket).await {
                    break;
                }
            }
        }
    }

    /// Returns the ticket's sequence number in the stream.
    async fn publish(&self, ticket: &[u8]) -> Result<u64, async_nats::Error> {
        let subject = format!("{}.{}", protocol::TASKS_PREFIX, self.config.profile.digest());
        let ack =
            async { self.coordinator.nats.jetstream.publish(subject, ticket.to_vec().into()).await?.await };
        Ok(timeout(protocol::ACK_WAIT, ack).await??.sequence)
    }

    async fn is_in_stream(&self, sequence: u64, ticket: &[u8]) -> bool {
        let Ok(stream) = self.coordinator.nats.jetstream.get_stream_no_info(protocol::STREAM).await else {
            return false;
        };
        stream.get_raw_message(sequence).await.is_ok_and(|stored| stored.payload == ticket)
    }

    fn warn_of_refused_workers(&self) {
        self.workers.refusals().into_iter().for_each(|refusal| self.warn_once(refusal));
    }

    fn warn_once(&self, warning: String) {
        if lock(&self.warned).insert(warning.clone()) {
            self.config.warnings.send(warning);
        }
    }
}
