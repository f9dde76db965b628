//! The runs that this server has accepted: queued, running or recently ended.
//!
//! Each run has a task of its own, which takes these steps:
//! 1. It waits for one of the `--jobs` slots, unless the run is cancelled first.
//! 2. It resumes the run from the journal, and appends the run's events to a log that clients can stream.
//! 3. It frees its slot and marks the log as ended.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use corrobora::{Corrobora, Error, ErrorKind, Event, Outcome, RunStatus, RunSummary};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::flags::ServerFlags;
use super::metrics::Metrics;
use crate::cli::http::ApiError;

/// How many ended runs keep their events, for clients that connect late.
const MAX_ENDED_RUNS: usize = 256;

pub struct RunQueue {
    pub corrobora: Corrobora,
    pub max_k: usize,
    pub metrics: Metrics,
    /// A run holds one of these permits while it is queued or running.
    capacity: Arc<Semaphore>,
    /// A run holds one of these permits while it is running.
    slots: Semaphore,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_id: HashMap<String, Arc<RunEntry>>,
    ended: VecDeque<String>,
}

#[derive(Default)]
pub struct RunEntry {
    pub log: watch::Sender<EventLog>,
    pub cancel: CancellationToken,
}

#[derive(Default)]
pub struct EventLog {
    pub events: Vec<Event>,
    pub stage: Stage,
}

#[derive(Clone, Default, PartialEq)]
pub enum Stage {
    #[default]
    Queued,
    Running,
    /// This holds the run's error, which the journal lacks if the run could not start.
    Ended(Option<String>),
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Summary")]
pub struct ListedRun {
    #[serde(flatten)]
    run: RunSummary,
    queued: bool,
}

/// A run's outcome if it has an answer, and otherwise its status.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Run")]
#[serde(untagged)]
pub enum RunView {
    Answered(Box<Outcome>),
    Unanswered(ListedRun),
}

impl RunView {
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Unanswered(listed) if listed.run.status == RunStatus::Running)
    }
}

impl RunQueue {
    pub fn new(corrobora: Corrobora, flags: &ServerFlags) -> Arc<Self> {
        let jobs = usize::from(flags.jobs.get());
        Arc::new(Self {
            corrobora,
            max_k: flags.max_k,
            metrics: Metrics::default(),
            capacity: Arc::new(Semaphore::new(jobs + flags.queue as usize)),
            slots: Semaphore::new(jobs),
            entries: Mutex::default(),
        })
    }

    /// Stores a new run in the journal, queues it and returns its id.
    pub async fn submit(self: Arc<Self>, handle: Corrobora, question: String) -> Result<String, ApiError> {
        let Ok(permit) = self.capacity.clone().try_acquire_owned() else {
            self.metrics.refused.inc();
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; ask again later"));
        };
        // This is a task of its own, so that a client that disconnects cannot leave a run stored but not queued.
        let task = tokio::spawn(async move {
            let id = handle.submit(&question).await?;
            self.enqueue(id.clone(), Some(permit));
            Ok(id)
        });
        task.await.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }

    /// Queues a run that an earlier server accepted, even if the queue is full.
    pub fn restore(self: &Arc<Self>, id: String) {
        self.enqueue(id, self.capacity.clone().try_acquire_owned().ok());
    }

    fn enqueue(self: &Arc<Self>, id: String, permit: Option<OwnedSemaphorePermit>) {
        let queue = self.clone();
        let entry = Arc::<RunEntry>::default();
        self.entries().by_id.insert(id.clone(), entry.clone());
        self.metrics.queued.inc();
        tokio::spawn(async move {
            // A cancelled run skips the queue, since it only has to be stored as ended.
            let slot = entry.cancel.run_until_cancelled(queue.slots.acquire()).await;
            queue.metrics.queued.dec();
            queue.metrics.running.inc();
            let result = queue.execute(&id, &entry).await;
            queue.metrics.running.dec();
            queue.metrics.record(&result);
            drop((slot, permit));
            let error = result.err().map(|error| error.to_string());
            entry.log.send_modify(|log| log.stage = Stage::Ended(error));
            queue.record_ended(id);
        });
    }

    async fn execute(&self, id: &str, entry: &RunEntry) -> Result<Outcome, Error> {
        entry.log.send_modify(|log| log.stage = Stage::Running);
        let mut work = self.corrobora.resume(id);
        let mut is_stopping = false;
        loop {
            tokio::select! {
                biased;
                () = entry.cancel.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    work.stop();
                }
                event = work.next_event() => match event {
                    Some(event) => entry.log.send_modify(|log| log.events.push(event)),
                    None => return work.await,
                },
            }
        }
    }

    fn record_ended(&self, id: String) {
        let mut entries = self.entries();
        entries.ended.push_back(id);
        if entries.ended.len() > MAX_ENDED_RUNS
            && let Some(oldest) = entries.ended.pop_front()
        {
            entries.by_id.remove(&oldest);
        }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn entry(&self, id: &str) -> Option<Arc<RunEntry>> {
        self.entries().by_id.get(id).cloned()
    }

    fn stage(&self, id: &str) -> Option<Stage> {
        self.entry(id).map(|entry| entry.log.borrow().stage.clone())
    }

    /// Finds a run by its whole id. Runs over other sources than this server's are hidden.
    pub async fn find(&self, id: &str) -> Result<RunSummary, ApiError> {
        match self.corrobora.run(id).await {
            Ok(run) if run.run_id == id && self.corrobora.is_over_own_sources(id).await? => Ok(run),
            Err(error) if error.kind() != ErrorKind::Input => Err(error.into()),
            _ => Err(ApiError::new(StatusCode::NOT_FOUND, "there is no run of that id")),
        }
    }

    pub async fn view(&self, id: &str) -> Result<RunView, ApiError> {
        // The stage is read before the journal, since the journal is the first to record that a run has ended.
        let stage = self.stage(id);
        let run = self.find(id).await?;
        if matches!(run.status, RunStatus::Complete | RunStatus::Partial) {
            return Ok(RunView::Answered(Box::new(self.corrobora.outcome(id).await?)));
        }
        Ok(RunView::Unanswered(ListedRun::new(stage, run)))
    }

    /// Lists runs, newest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<ListedRun>, ApiError> {
        let runs = self.corrobora.runs_over_own_sources().await?.into_iter().take(limit);
        Ok(runs.map(|run| ListedRun::new(self.stage(&run.run_id), run)).collect())
    }
}

impl ListedRun {
    /// In the journal, a run that is queued here or could not start looks like one whose process died. The stage
    /// tells them apart.
    fn new(stage: Option<Stage>, mut run: RunSummary) -> Self {
        let queued = stage == Some(Stage::Queued);
        match stage.filter(|_| run.status == RunStatus::Interrupted) {
            Some(Stage::Ended(Some(error))) => {
                run.status = RunStatus::Failed;
                run.error = Some(error);
            }
            Some(Stage::Queued | Stage::Running) => run.status = RunStatus::Running,
            Some(Stage::Ended(None)) | None => {}
        }
        Self { run, queued }
    }
}
