//! The side that does the work: it takes a ticket whenever it has a slot free.

mod line;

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

use crate::protocol::{
    ACK_WAIT, BEAT, Commission, Denial, Greeting, Need, ROLL_CALL, TASKS, Ticket, encoded,
};
use crate::{Link, Profile};
pub use line::Line;

/// How long one request for a ticket stands. Draining waits for it, since a ticket may be on its way.
const PULL: Duration = Duration::from_secs(1);
/// After a fault of its own, so that it does not spoil every task in the queue.
const REST: Duration = Duration::from_secs(60);
/// The consumer of a profile that no worker has any more is then removed.
const DISUSE: Duration = Duration::from_secs(24 * 3600);
const MOST_WORKERS: i64 = 1 << 16;
/// The server sends no reply to a request that it forbids.
const UNANSWERED: &str = "a request for a task got no answer; check this login's permissions";

#[async_trait]
pub trait TaskExecutor: Send + Sync {
    /// An error is this worker's own fault, so another may succeed.
    async fn carry_out(&self, assignment: WorkerTask) -> Result<TaskResult, String>;
}

pub struct WorkerTask {
    pub remote_scope: RemoteScope,
    pub order: Value,
    /// Where the coordinator's copy of the corpus lies.
    pub corpus_roots: Vec<String>,
    pub line: Arc<Line>,
}

pub enum WorkerEvent {
    Ready { name: String },
    Finished { run_id: String, place: String },
    Warning(String),
}

struct Worker {
    link: Arc<Link>,
    profile: Profile,
    executor: Arc<dyn TaskExecutor>,
    remarks: Sink<WorkerEvent>,
    /// Its fault, and when it will try again.
    rest: Mutex<Option<(String, Instant)>>,
    /// Why it gets no tickets, if it cannot.
    pull_error: Mutex<Option<String>>,
    /// Coordinators that were found hung, and when. Each of their tickets would otherwise hold a slot in turn.
    mute: Mutex<HashMap<String, Instant>>,
}

/// Works until `stop`, and then finishes the tasks in hand. Gives how many it did in all.
pub async fn serve(
    link: Link,
    profile: Profile,
    executor: Arc<dyn TaskExecutor>,
    slots: usize,
    remarks: Sink<WorkerEvent>,
    stop: CancellationToken,
) -> Result<u64, String> {
    let worker = Arc::new(Worker {
        link: Arc::new(link),
        profile,
        executor,
        remarks,
        rest: Mutex::default(),
        pull_error: Mutex::default(),
        mute: Mutex::default(),
    });
    let roll_calls =
        worker.link.client.subscribe(ROLL_CALL).await.map_err(|error| worker.link.failed(error))?;
    let consumer = worker.consumer().await?;
    worker.remarks.send(WorkerEvent::Ready { name: worker.link.name.clone() });

    let (mut tasks, mut finished) = (JoinSet::new(), 0);
    tokio::select! {
        () = worker.take_tickets(consumer, slots, &mut tasks, &mut finished, &stop) => {}
        () = worker.answer(roll_calls) => {}
    }
    // Without a server nothing can be handed in, and the tasks will be delivered again.
    let mut was_up = Instant::now();
    while !tasks.is_empty() && was_up.elapsed() < ACK_WAIT {
        finished += u64::from(matches!(timeout(PULL, tasks.join_next()).await, Ok(Some(Ok(true)))));
        was_up = if worker.link.is_up() { Instant::now() } else { was_up };
    }
    let _or_else_they_are_delivered_again = timeout(PULL, worker.link.client.flush()).await;
    Ok(finished)
}

impl Worker {
    /// Workers of one profile share it. It has no limit on deliveries: the coordinator counts them, since only it
    /// knows which got anywhere.
    async fn consumer(&self) -> Result<PullConsumer, String> {
        let name = self.profile.digest();
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: format!("{TASKS}.{name}"),
            ack_wait: ACK_WAIT,
            max_ack_pending: -1,
            max_waiting: MOST_WORKERS,
            inactive_threshold: DISUSE,
            ..Default::default()
        };
        self.link
            .tickets()
            .await?
            .get_or_create_consumer(&name, config)
            .await
            .map_err(|error| self.link.failed(error))
    }

    async fn answer(&self, mut roll_calls: async_nats::Subscriber) {
        let mut told = HashSet::new();
        while let Some(call) = roll_calls.next().await {
            let (Some(reply), Ok(caller)) = (call.reply, serde_json::from_slice::<Greeting>(&call.payload))
            else {
                continue;
            };
            if let Some(reason) =
                self.profile.objection(&caller.profile).filter(|reason| told.insert(reason.clone()))
            {
                self.warn(format!("this worker is refused by {}: {reason}", caller.name));
            }
            let trouble =
                self.resting().map(|(trouble, _)| trouble).or_else(|| lock(&self.pull_error).clone());
            let greeting = Greeting { name: self.link.name.clone(), profile: self.profile.clone(), trouble };
            let _or_else_it_calls_again = self.link.client.publish(reply, encoded(&greeting).into()).await;
        }
    }

    fn resting(&self) -> Option<(String, Instant)> {
        lock(&self.rest).clone().filter(|(_, until)| *until > Instant::now())
    }

    fn warn(&self, warning: String) {
        self.remarks.send(WorkerEvent::Warning(warning));
    }

    async fn take_tickets(
        self: &Arc<Self>,
        mut consumer: PullConsumer,
        slots: usize,
        tasks: &mut JoinSet<bool>,
        finished: &mut u64,
        stop: &CancellationToken,
    ) {
        let mut has_failed = false;
        loop {
            let ready = async {
                while let Some(ended) =
                    if tasks.len() < slots { tasks.try_join_next() } else { tasks.join_next().await }
                {
                    *finished += u64::from(ended.unwrap_or_default());
                }
                while let Some((_, until)) = self.resting() {
                    sleep_until(until).await;
                }
                if !self.link.is_up() {
                    self.warn(format!(
                        "the NATS server at {} does not answer; waiting for it",
                        self.link.address
                    ));
                    self.link.up().await;
                    self.remarks.send(WorkerEvent::Ready { name: self.link.name.clone() });
                }
            };
            if stop.run_until_cancelled(ready).await.is_none() {
                return;
            }
            let pulled =
                timeout(3 * PULL, pull_one(&consumer)).await.unwrap_or_else(|_| Err(UNANSWERED.into()));
            let error = match pulled {
                Ok(ticket) => {
                    ticket.into_iter().for_each(|ticket| drop(tasks.spawn(self.clone().attend(ticket))));
                    (*lock(&self.pull_error), has_failed) = (None, false);
                    continue;
                }
                Err(_) if !self.link.is_up() => continue,
                Err(error) => self.link.failed(error),
            };
            // The server may have come back without its consumers.
            let error = self.consumer().await.map(|again| consumer = again).err().unwrap_or(error);
            if std::mem::replace(&mut has_failed, true) {
                if lock(&self.pull_error).replace(error.clone()).is_none() {
                    self.warn(error);
                }
                stop.run_until_cancelled(sleep(PULL)).await;
            }
        }
    }

    /// Whether it finished the task.
    async fn attend(self: Arc<Self>, ticket: Message) -> bool {
        lock(&self.mute).retain(|_, found| found.elapsed() < ACK_WAIT);
        let named = serde_json::from_slice::<Ticket>(&ticket.payload).ok();
        let ended = match named.filter(|named| !lock(&self.mute).contains_key(&named.coordinator)) {
            None => Err(Denial::Over),
            Some(named) => {
                let coordinator = named.coordinator.clone();
                let (line, notes) = Line::new(self.link.clone(), named);
                let keep_ticket = async {
                    loop {
                        sleep(BEAT).await;
                        self.link.up().await;
                        let _or_else_another_finds_it_claimed = ticket.ack_with(AckKind::Progress).await;
                    }
                };
                tokio::select! {
                    biased;
                    is_finished = self.work(&line, notes) => if is_finished { Ok(()) } else { Err(Denial::Later) },
                    denial = line.denied() => {
                        if matches!(denial, Denial::Mute) {
                            lock(&self.mute).insert(coordinator, Instant::now());
                        }
                        Err(denial)
                    }
                    never = keep_ticket => never,
                }
            }
        };
        let kind = match ended {
            Ok(()) | Err(Denial::Over | Denial::Mute) => AckKind::Ack,
            Err(Denial::Void) => AckKind::Nak(Some(BEAT)),
            Err(Denial::Later) => AckKind::Nak(Some(PULL)),
        };
        let _or_else_it_is_delivered_again = timeout(BEAT, ticket.ack_with(kind)).await;
        ended.is_ok()
    }

    /// False if it handed the task back.
    async fn work(&self, line: &Arc<Line>, mut notes: line::Notes) -> bool {
        let Commission { mut remote_scope, order, corpus_roots } =
            line.ask(Need::Claim { worker: self.link.name.clone() }).await;
        line.pace(std::mem::take(&mut remote_scope.paced));
        let (run_id, place) = (remote_scope.run_id.clone(), remote_scope.key.clone());
        let work = async {
            let assignment = WorkerTask { remote_scope, order, corpus_roots, line: line.clone() };
            let report = line.with_notes(&mut notes, self.executor.carry_out(assignment)).await;
            match report {
                Ok(TaskResult { result: Err(Failure::Fatal(trouble)), .. }) | Err(trouble) => {
                    if lock(&self.rest)
                        .replace((trouble.clone(), Instant::now() + REST))
                        .is_none_or(|(_, until)| until <= Instant::now())
                    {
                        self.warn(format!("{trouble}; taking no task for {REST:?}"));
                    }
                    line.hand_in(Need::HandBack(trouble)).await;
                    false
                }
                Ok(report) => {
                    line.hand_in(Need::TaskResult(report)).await;
                    self.remarks.send(WorkerEvent::Finished { run_id, place });
                    true
                }
            }
        };
        tokio::select! {
            biased;
            is_finished = work => is_finished,
            never = line.watch() => match never {},
        }
    }
}

async fn pull_one(consumer: &PullConsumer) -> Result<Option<Message>, async_nats::Error> {
    consumer.batch().max_messages(1).expires(PULL).messages().await?.next().await.transpose()
}
