//! The side that has the journal: it posts tickets, and sees each task through.

mod roster;
mod session;
mod shelf;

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

use crate::protocol::{ACK_WAIT, BEAT, Call, DESK, Denial, Need, STREAM, TASKS, Ticket, encoded};
use crate::{Link, Profile};
use roster::Roster;
use session::{Session, Standing};
use shelf::Shelf;

/// Between looks at a task.
const TICK: Duration = Duration::from_secs(1);

type Sessions = Mutex<HashMap<u64, Arc<Session>>>;

/// Shared by all of a process's runs on one server.
pub struct Coordinator {
    link: Arc<Link>,
    sessions: Arc<Sessions>,
    shelf: Shelf,
    rosters: Mutex<HashMap<Profile, Weak<Roster>>>,
    _desk: AbortOnDropHandle<()>,
}

/// What a run asks of its workers.
pub struct QueueConfig {
    pub profile: Profile,
    /// Their rate limits hold for the workers.
    pub sources: Arc<Sources>,
    /// How long a task waits while there is no worker or no server.
    pub patience: Duration,
    /// The command that would start a worker.
    pub remedy: &'static str,
    pub warnings: Sink<String>,
}

impl Coordinator {
    pub async fn on(link: Link) -> Result<Arc<Self>, String> {
        let calls =
            link.client.subscribe(format!("{DESK}.{}", link.id)).await.map_err(|error| link.failed(error))?;
        let (link, sessions) = (Arc::new(link), Arc::<Sessions>::default());
        let _desk = AbortOnDropHandle::new(tokio::spawn(desk(link.clone(), sessions.clone(), calls)));
        Ok(Arc::new(Self {
            shelf: Shelf::new(link.clone()),
            link,
            sessions,
            rosters: Mutex::default(),
            _desk,
        }))
    }

    pub fn queue(self: &Arc<Self>, engagement: QueueConfig) -> Arc<dyn Queue> {
        let mut rosters = lock(&self.rosters);
        rosters.retain(|_, roster| roster.strong_count() > 0);
        let known = rosters.get(&engagement.profile).and_then(Weak::upgrade);
        let roster =
            known.unwrap_or_else(|| Arc::new(Roster::new(self.link.clone(), engagement.profile.clone())));
        rosters.insert(engagement.profile.clone(), Arc::downgrade(&roster));
        let subject = format!("{TASKS}.{}", engagement.profile.digest());
        Arc::new(JetStream { coordinator: self.clone(), engagement, subject, roster, told: Mutex::default() })
    }
}

async fn desk(link: Arc<Link>, sessions: Arc<Sessions>, mut calls: Subscriber) {
    let mut answering = JoinSet::new();
    while let Some(message) = calls.next().await {
        while answering.try_join_next().is_some() {}
        if message.reply.is_some() {
            answering.spawn(answer(link.clone(), sessions.clone(), message));
        } else if let Ok(Call { task, claim, need: Need::Note(note) }) =
            serde_json::from_slice(&message.payload)
        {
            // In line, so that events keep their order.
            let session = lock(&sessions).get(&task).cloned();
            session.into_iter().zip([note]).for_each(|(session, note)| session.note(&claim, note));
        }
    }
}

async fn answer(link: Arc<Link>, sessions: Arc<Sessions>, Message { payload, reply, .. }: Message) {
    let answer = match link.unpack(&payload).await {
        Ok(Call { task, claim, need }) => {
            let session = lock(&sessions).get(&task).cloned();
            match session {
                Some(session) => session.answer(claim, need).await,
                None => Err(Denial::Over),
            }
        }
        Err(error) => {
            tracing::warn!(error, "a worker's call was lost");
            Err(if Link::is_reference(&payload) { Denial::Later } else { Denial::Void })
        }
    };
    if let (Some(reply), Ok(payload)) = (reply, link.pack(&encoded(&answer)).await) {
        let _or_else_it_asks_again = link.client.publish(reply, payload.into()).await;
    }
}

struct JetStream {
    coordinator: Arc<Coordinator>,
    engagement: QueueConfig,
    subject: String,
    roster: Arc<Roster>,
    /// Each warning is given once, however many tasks meet its cause.
    told: Mutex<HashSet<String>>,
}

/// Dropping it withdraws the task.
struct Listing<'a>(&'a Sessions, u64);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(&self.1).iter().for_each(|session| session.close());
    }
}

#[async_trait]
impl Queue for JetStream {
    async fn submit(&self, Task { scope, here, order }: Task<'_>) -> Result<Option<Value>, Failure> {
        let (Coordinator { link, sessions, shelf, .. }, _waiting) = (&*self.coordinator, scope.waiting());
        let (order, task) = (order(), link.serial());
        let is_resumable = order.is_resumable;
        let (session, report) = Session::new(scope.clone(), order, shelf, &self.engagement);
        lock(sessions).insert(task, session.clone());
        let listing = Listing(sessions, task);
        let ticket = encoded(&Ticket { coordinator: link.id.clone(), task });
        let ended = tokio::select! {
            biased;
            Ok(report) = report => Some(Ok(report)),
            _ = scope.stopped(), if is_resumable => None,
            failure = self.watch(&session) => Some(Err(failure)),
            () = self.keep_posted(&session, ticket) => unreachable!("it never ends"),
        };
        drop(listing);
        let spent = session.spent().await;
        self.tell_of_refusals();
        match ended {
            Some(Ok(report)) => scope.settle(report).map(Some),
            Some(Err(Failure::Permanent(reason))) => Err(scope.escalate(reason, spent).await),
            Some(Err(failure)) => Err(failure),
            // No new step will be made, and the journal has what the worker had found.
            None => {
                here.await;
                Ok(None)
            }
        }
    }
}

impl JetStream {
    /// Resolves only if the task must be given up.
    async fn watch(&self, session: &Session) -> Failure {
        let (link, mut attended) = (&self.coordinator.link, Instant::now());
        loop {
            sleep(TICK).await;
            self.tell_of_refusals();
            let is_up = link.is_up();
            let lack = match session.standing(is_up) {
                Standing::GivenUp(failure) => return failure,
                _ if !is_up => Some(format!("the NATS server at {} does not answer", link.address)),
                Standing::Claimed => None,
                Standing::Open => {
                    self.roster.lack(self.engagement.remedy).or_else(|| session.posting_error())
                }
            };
            let patience = self.engagement.patience;
            match lack {
                None => attended = Instant::now(),
                Some(lack) if attended.elapsed() >= patience => return Failure::Transient(lack),
                Some(lack) => self.tell(format!("{lack} (waiting up to {patience:?})")),
            }
        }
    }

    /// A ticket goes missing if the server loses its disk, or a worker takes this process for dead.
    async fn keep_posted(&self, session: &Session, ticket: Vec<u8>) {
        let link = &self.coordinator.link;
        loop {
            link.up().await;
            let posted =
                timeout(ACK_WAIT, self.post(&ticket)).await.unwrap_or_else(|late| Err(link.failed(late)));
            session.set_posting_error(posted.clone().err());
            let Ok(sequence) = posted else {
                sleep(TICK).await;
                let _or_else_posting_fails = link.tickets().await;
                continue;
            };
            loop {
                sleep(2 * BEAT).await;
                link.up().await;
                if !session.is_claimed() && !self.is_posted(sequence, &ticket).await {
                    break;
                }
            }
        }
    }

    async fn post(&self, ticket: &[u8]) -> Result<u64, String> {
        let link = &self.coordinator.link;
        let sent = link.jetstream.publish(self.subject.clone(), ticket.to_vec().into()).await;
        Ok(sent.map_err(|error| link.failed(error))?.await.map_err(|error| link.failed(error))?.sequence)
    }

    async fn is_posted(&self, sequence: u64, ticket: &[u8]) -> bool {
        let Ok(stream) = self.coordinator.link.jetstream.get_stream_no_info(STREAM).await else {
            return false;
        };
        stream.get_raw_message(sequence).await.is_ok_and(|stored| stored.payload == ticket)
    }

    fn tell_of_refusals(&self) {
        self.roster.refusals().into_iter().for_each(|refusal| self.tell(refusal));
    }

    fn tell(&self, warning: String) {
        if lock(&self.told).insert(warning.clone()) {
            self.engagement.warnings.send(warning);
        }
    }
}
