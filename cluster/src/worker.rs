//! The process that does the work. Whenever it has a free slot, it:
//! 1. pulls a ticket, and claims the task from the ticket's coordinator;
//! 2. runs the task, sending heartbeats to JetStream and the coordinator;
//! 3. sends the result and acknowledges the ticket, or hands the task back and pauses.

mod client;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use async_trait::async_trait;
use corrobora_runtime::events::Sink;
use corrobora_runtime::scope::{RemoteScope, TaskResult};
use corrobora_runtime::{Failure, lock};
use futures::StreamExt;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::protocol::{self, ACK_WAIT, ClaimedTask, HEARTBEAT_INTERVAL, Hello, Request, RpcError, Ticket};
use crate::{Error, NatsConnection, Profile};
pub use client::CoordinatorClient;

/// How long one pull request stays open. Draining waits for it, since a ticket may be on its way.
const PULL_EXPIRY: Duration = Duration::from_secs(1);
/// A worker pauses after a fault of its own, so that it does not fail every task in the queue.
const FAULT_PAUSE: Duration = Duration::from_secs(60);
/// The server removes a profile's consumer after this long without a worker.
const CONSUMER_EXPIRY: Duration = Duration::from_secs(24 * 3600);
const MAX_WORKERS: i64 = 1 << 16;
/// The server sends no reply to a request that it forbids.
const PULL_UNANSWERED: &str = "a request for a task got no answer; check this login's permissions";

#[async_trait]
pub trait TaskExecutor: Send + Sync {
    /// An error is this worker's own fault, so another worker may succeed.
    async fn execute(&self, task: WorkerTask) -> Result<TaskResult, String>;
}

pub struct WorkerTask {
    pub remote_scope: RemoteScope,
    pub payload: Value,
    /// The locations of the coordinator's copy of the corpus.
    pub corpus_roots: Vec<String>,
    pub client: Arc<CoordinatorClient>,
}

pub enum WorkerEvent {
    Ready { name: String },
    Finished { run_id: String, place: String },
    Warning(String),
}

struct Worker {
    nats: Arc<NatsConnection>,
    profile: Profile,
    executor: Arc<dyn TaskExecutor>,
    events: Sink<WorkerEvent>,
    /// The worker's latest fault, and when its pause ends.
    pause: Mutex<Option<(String, Instant)>>,
    pull_error: Mutex<Option<String>>,
    /// When each coordinator was found hung. Its tickets are dropped, since each would hold a slot in turn.
    hung_coordinators: Mutex<HashMap<String, Instant>>,
}

/// Works until `stop`, and then finishes the running tasks. Returns how many tasks it completed.
pub async fn serve(
    nats: NatsConnection,
    profile: Profile,
    executor: Arc<dyn TaskExecutor>,
    slots: usize,
    events: Sink<WorkerEvent>,
    stop: CancellationToken,
) -> Result<u64, Error> {
    let nats = Arc::new(nats);
    let worker = Arc::new(Worker {
        nats: nats.clone(),
        profile,
        executor,
        events,
        pause: Mutex::default(),
        pull_error: Mutex::default(),
        hung_coordinators: Mutex::default(),
    });
    let hellos =
        nats.client.subscribe(protocol::DISCOVERY_SUBJECT).await.map_err(|error| nats.error(error))?;
    let consumer = worker.consumer().await?;
    worker.events.send(WorkerEvent::Ready { name: nats.name.clone() });

    let mut tasks = JoinSet::new();
    let mut completed = 0;
    tokio::select! {
        () = worker.pull_tickets(consumer, slots, &mut tasks, &mut completed, &stop) => {}
        () = worker.answer_discovery(hellos) => {}
    }
    // Draining gives up without a server, since no result can be sent and the tasks will be redelivered.
    let mut last_connected = Instant::now();
    while !tasks.is_empty() && last_connected.elapsed() < ACK_WAIT {
        completed += u64::from(matches!(timeout(PULL_EXPIRY, tasks.join_next()).await, Ok(Some(Ok(true)))));
        if nats.is_connected() {
            last_connected = Instant::now();
        }
    }
    let _ = timeout(PULL_EXPIRY, nats.client.flush()).await;
    Ok(completed)
}

impl Worker {
    /// Workers of one profile share a consumer. It has no limit on deliveries: the coordinator counts them, since
    /// only it knows which ones made progress.
    async fn consumer(&self) -> Result<PullConsumer, Error> {
        let name = self.profile.digest();
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: format!("{}.{name}", protocol::TASKS_PREFIX),
            ack_wait: ACK_WAIT,
            max_ack_pending: -1,
            max_waiting: MAX_WORKERS,
            inactive_threshold: CONSUMER_EXPIRY,
            ..Default::default()
        };
        let stream = self.nats.ticket_stream().await?;
        stream.get_or_create_consumer(&name, config).await.map_err(|error| self.nats.error(error))
    }

    async fn answer_discovery(&self, mut hellos: async_nats::Subscriber) {
        let mut warned = HashSet::new();
        while let Some(message) = hellos.next().await {
            let Some(inbox) = message.reply else { continue };
            let Ok(coordinator) = serde_json::from_slice::<Hello>(&message.payload) else { continue };
            if let Some(reason) = self.profile.mismatch(&coordinator.profile)
                && warned.insert(reason.clone())
            {
                self.warn(format!("this worker is refused by {}: {reason}", coordinator.name));
            }
            let fault = self.current_pause().map(|(fault, _)| fault);
            let unavailable_reason = fault.or_else(|| lock(&self.pull_error).clone());
            let hello =
                Hello { name: self.nats.name.clone(), profile: self.profile.clone(), unavailable_reason };
            let _ = self.nats.client.publish(inbox, protocol::encode(&hello).into()).await;
        }
    }

    fn current_pause(&self) -> Option<(String, Instant)> {
        lock(&self.pause).clone().filter(|(_, until)| *until > Instant::now())
    }

    fn warn(&self, warning: String) {
        self.events.send(WorkerEvent::Warning(warning));
    }

    async fn pull_tickets(
        self: &Arc<Self>,
        mut consumer: PullConsumer,
        slots: usize,
        tasks: &mut JoinSet<bool>,
        completed: &mut u64,
        stop: &CancellationToken,
    ) {
        let mut last_pull_failed = false;
        while stop.run_until_cancelled(self.wait_until_ready(slots, tasks, completed)).await.is_some() {
            let pulled = timeout(3 * PULL_EXPIRY, pull_one(&consumer)).await;
            let error = match pulled.unwrap_or_else(|_| Err(PULL_UNANSWERED.into())) {
                Ok(message) => {
                    if let Some(message) = message {
                        tasks.spawn(self.clone().process_message(message));
                    }
                    *lock(&self.pull_error) = None;
                    last_pull_failed = false;
                    continue;
                }
                Err(_) if !self.nats.is_connected() => continue,
                Err(error) => self.nats.error(error),
            };
            // The server may have restarted without its consumers, so only a second failure is reported.
            let error = self.consumer().await.map(|recreated| consumer = recreated).err().unwrap_or(error);
            if std::mem::replace(&mut last_pull_failed, true) {
                if lock(&self.pull_error).replace(error.to_string()).is_none() {
                    self.warn(error.to_string());
                }
                stop.run_until_cancelled(sleep(PULL_EXPIRY)).await;
            }
        }
    }

    /// Waits for a free slot, the end of any pause, and the server.
    async fn wait_until_ready(&self, slots: usize, tasks: &mut JoinSet<bool>, completed: &mut u64) {
        while let Some(ended) =
            if tasks.len() < slots { tasks.try_join_next() } else { tasks.join_next().await }
        {
            *completed += u64::from(ended.unwrap_or_default());
        }
        while let Some((_, until)) = self.current_pause() {
            sleep_until(until).await;
        }
        if !self.nats.is_connected() {
            self.warn(format!("the NATS server at {} does not answer; waiting for it", self.nats.address));
            self.nats.wait_until_connected().await;
            self.events.send(WorkerEvent::Ready { name: self.nats.name.clone() });
        }
    }

    /// Returns whether the message's task was completed.
    async fn process_message(self: Arc<Self>, message: Message) -> bool {
        let result = self.process_ticket(&message).await;
        let ack = match result {
            Ok(()) | Err(RpcError::TaskEnded | RpcError::Unresponsive) => AckKind::Ack,
            Err(RpcError::InvalidClaim) => AckKind::Nak(Some(HEARTBEAT_INTERVAL)),
            Err(RpcError::RetryLater) => AckKind::Nak(Some(PULL_EXPIRY)),
        };
        // A lost acknowledgement only causes a redelivery.
        let _ = timeout(HEARTBEAT_INTERVAL, message.ack_with(ack)).await;
        result.is_ok()
    }

    async fn process_ticket(&self, message: &Message) -> Result<(), RpcError> {
        lock(&self.hung_coordinators).retain(|_, since| since.elapsed() < ACK_WAIT);
        let ticket: Ticket = serde_json::from_slice(&message.payload).or(Err(RpcError::TaskEnded))?;
        if lock(&self.hung_coordinators).contains_key(&ticket.coordinator) {
            return Err(RpcError::TaskEnded);
        }
        let (client, notifications) = CoordinatorClient::new(self.nats.clone(), &ticket);
        let extend_ack_wait = async {
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                self.nats.wait_until_connected().await;
                let _ = message.ack_with(AckKind::Progress).await;
            }
        };
        tokio::select! {
            biased;
            result = self.run_task(&client, notifications) => result,
            error = client.abandoned() => {
                if error == RpcError::Unresponsive {
                    lock(&self.hung_coordinators).insert(ticket.coordinator, Instant::now());
                }
                Err(error)
            }
            never = extend_ack_wait => never,
        }
    }

    /// Fails with [`RpcError::RetryLater`] if it handed the task back.
    async fn run_task(
        &self,
        client: &Arc<CoordinatorClient>,
        mut notifications: client::Notifications,
    ) -> Result<(), RpcError> {
        let ClaimedTask { remote_scope, payload, corpus_roots } = client.claim().await;
        let finished =
            WorkerEvent::Finished { run_id: remote_scope.run_id.clone(), place: remote_scope.key.clone() };
        let task = WorkerTask { remote_scope, payload, corpus_roots, client: client.clone() };
        let work = async {
            match client.forward_notifications(&mut notifications, self.executor.execute(task)).await {
                Ok(TaskResult { result: Err(Failure::Fatal(fault)), .. }) | Err(fault) => {
                    let previous = lock(&self.pause).replace((fault.clone(), Instant::now() + FAULT_PAUSE));
                    if previous.is_none_or(|(_, until)| until <= Instant::now()) {
                        self.warn(format!("{fault}; taking no task for {FAULT_PAUSE:?}"));
                    }
                    client.finish(Request::HandBack(fault)).await;
                    Err(RpcError::RetryLater)
                }
                Ok(result) => {
                    client.finish(Request::Complete(result)).await;
                    self.events.send(finished);
                    Ok(())
                }
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            never = client.send_heartbeats() => match never {},
        }
    }
}

async fn pull_one(consumer: &PullConsumer) -> Result<Option<Message>, async_nats::Error> {
    consumer.batch().max_messages(1).expires(PULL_EXPIRY).messages().await?.next().await.transpose()
}
