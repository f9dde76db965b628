//! The runs that this server has accepted: waiting, at work, or lately ended.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use corrobora::{Corrobora, Error, ErrorKind, Event, Outcome, RunStatus, RunSummary};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::ServerFlags;
use super::metrics::Metrics;
use crate::cli::http::Refusal;

/// The events of so many ended runs are kept, for clients that come late.
const ENDED_KEPT: usize = 256;

pub struct Desk {
    pub corrobora: Corrobora,
    pub max_k: usize,
    pub metrics: Metrics,
    /// One for each run that may be waiting or at work.
    places: Arc<Semaphore>,
    turns: Semaphore,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    by_id: HashMap<String, Arc<File>>,
    ended: VecDeque<String>,
}

#[derive(Default)]
pub struct File {
    pub log: watch::Sender<Log>,
    pub cancel: CancellationToken,
}

#[derive(Default)]
pub struct Log {
    pub events: Vec<Event>,
    pub stage: Stage,
}

#[derive(Clone, Default, PartialEq)]
pub enum Stage {
    #[default]
    Queued,
    Running,
    /// With its error, which the journal lacks if the run could not begin.
    Ended(Option<String>),
}

impl Desk {
    pub fn new(corrobora: Corrobora, flags: &ServerFlags) -> Arc<Self> {
        let jobs = usize::from(flags.jobs.get());
        Arc::new(Self {
            corrobora,
            max_k: flags.max_k,
            metrics: Metrics::default(),
            places: Arc::new(Semaphore::new(jobs + flags.queue as usize)),
            turns: Semaphore::new(jobs),
            files: Mutex::default(),
        })
    }

    /// Once this has given an id, the run is in the journal.
    pub async fn accept(self: Arc<Self>, settings: Corrobora, question: String) -> Result<String, Refusal> {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            self.metrics.refused.inc();
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, "the queue is full; ask again later".into()));
        };
        // In a task of its own, so that a client who hangs up leaves no run stored and forgotten.
        let accepted = tokio::spawn(async move {
            let id = settings.submit(&question).await?;
            self.enqueue(id.clone(), Some(place));
            Ok(id)
        });
        accepted.await.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }

    /// A run that an earlier server accepted, for which there is always room.
    pub fn take_up(self: &Arc<Self>, id: String) {
        self.enqueue(id, self.places.clone().try_acquire_owned().ok());
    }

    fn enqueue(self: &Arc<Self>, id: String, place: Option<OwnedSemaphorePermit>) {
        let (desk, file) = (self.clone(), Arc::<File>::default());
        self.files().by_id.insert(id.clone(), file.clone());
        self.metrics.queued.inc();
        tokio::spawn(async move {
            // A cancelled run goes ahead of the queue, only to be stored as ended.
            let turn = file.cancel.run_until_cancelled(desk.turns.acquire()).await;
            desk.metrics.queued.dec();
            desk.metrics.running.inc();
            let ended = desk.conduct(&id, &file).await;
            desk.metrics.running.dec();
            desk.metrics.count(&ended);
            drop((turn, place));
            file.log.send_modify(|log| log.stage = Stage::Ended(ended.err().map(|error| error.to_string())));
            desk.retire(id);
        });
    }

    async fn conduct(&self, id: &str, file: &File) -> Result<Outcome, Error> {
        file.log.send_modify(|log| log.stage = Stage::Running);
        let (mut work, mut is_stopping) = (self.corrobora.resume(id), false);
        loop {
            tokio::select! {
                biased;
                () = file.cancel.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    work.stop();
                }
                event = work.next_event() => match event {
                    Some(event) => file.log.send_modify(|log| log.events.push(event)),
                    None => return work.await,
                },
            }
        }
    }

    fn retire(&self, id: String) {
        let mut files = self.files();
        files.ended.push_back(id);
        if files.ended.len() > ENDED_KEPT
            && let Some(oldest) = files.ended.pop_front()
        {
            files.by_id.remove(&oldest);
        }
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn file(&self, id: &str) -> Option<Arc<File>> {
        self.files().by_id.get(id).cloned()
    }

    fn stage(&self, id: &str) -> Option<Stage> {
        self.file(id).map(|file| file.log.borrow().stage.clone())
    }

    /// Only a whole id names a run here, and only a run over this server's sources.
    pub async fn find(&self, id: &str) -> Result<RunSummary, Refusal> {
        match self.corrobora.run(id).await {
            Ok(run) if run.run_id == id && self.corrobora.is_over_own_sources(id).await? => Ok(run),
            Err(error) if error.kind() != ErrorKind::Input => Err(error.into()),
            _ => Err(Refusal(StatusCode::NOT_FOUND, "there is no run of that id".into())),
        }
    }

    /// Its outcome, or else how it stands.
    pub async fn view(&self, id: &str) -> Result<Value, Refusal> {
        // Before the journal is read, since a run is stored as ended before its stage says so.
        let stage = self.stage(id);
        let run = self.find(id).await?;
        Ok(match run.status {
            RunStatus::Complete | RunStatus::Partial => json!(self.corrobora.outcome(id).await?),
            _ => summary(run, stage),
        })
    }

    /// Newest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<Value>, Refusal> {
        let runs = self.corrobora.runs_over_own_sources().await?.into_iter().take(limit);
        Ok(runs.map(|run| (self.stage(&run.run_id), run)).map(|(stage, run)| summary(run, stage)).collect())
    }
}

/// The journal cannot tell a run that waits here, or that could not begin, from one whose process died.
fn summary(mut run: RunSummary, stage: Option<Stage>) -> Value {
    let is_queued = stage == Some(Stage::Queued);
    match stage.filter(|_| run.status == RunStatus::Interrupted) {
        Some(Stage::Ended(Some(error))) => (run.status, run.error) = (RunStatus::Failed, Some(error)),
        Some(Stage::Queued | Stage::Running) => run.status = RunStatus::Running,
        Some(Stage::Ended(None)) | None => {}
    }
    let mut summary = json!(run);
    summary["queued"] = is_queued.into();
    summary
}
