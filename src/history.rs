//! Past runs: listing, opening and deleting them.

use std::time::{Duration, SystemTime};

use corrobora_runtime::journal::{JournalError, RunRecord, RunState, StoredRun};
use serde::{Serialize, Serializer};

use crate::{Corrobora, Error, Outcome};

/// A run in the journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// Names the run.
    pub run_id: String,
    /// How it stands.
    pub status: RunStatus,
    /// As it was asked.
    pub question: String,
    /// When it began. In JSON, an RFC 3339 time.
    #[serde(serialize_with = "rfc3339")]
    pub started: SystemTime,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// How a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// A process is working on it.
    Running,
    /// Its process ended first, or it is submitted and not yet begun.
    Interrupted,
    /// It did all its work.
    Complete,
    /// It has an answer, but left some work undone.
    Partial,
    /// An error ended it.
    Failed,
}

impl std::fmt::Display for RunStatus {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Complete => "complete",
            Self::Partial => "partial",
            Self::Failed => "failed",
        })
    }
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_seconds(*time))
}

impl Corrobora {
    /// A run's model calls as chat-format JSON Lines: `messages`, whose last is the reply, with `role` and `task`.
    /// Replies that broke their schema are left out.
    pub async fn traces(&self, run: &str) -> Result<String, Error> {
        let id = self.0.journal.find_run(run).await.map_err(Error::journal)?.record.id;
        let lessons =
            corrobora_agents::lessons::of_run(&self.0.journal, &id).await.map_err(Error::journal)?;
        Ok(lessons.iter().map(|lesson| format!("{}\n", serde_json::json!(lesson))).collect())
    }

    /// Every run in the journal, newest first.
    pub async fn runs(&self) -> Result<Vec<RunSummary>, Error> {
        Ok(self.0.journal.runs().await.map_err(Error::journal)?.into_iter().map(summarise).collect())
    }

    /// How one run stands. `run` is an id, the start of one, or `last`.
    pub async fn run(&self, run: &str) -> Result<RunSummary, Error> {
        Ok(summarise(self.0.journal.find_run(run).await.map_err(Error::journal)?.record))
    }

    /// A run's stored outcome. `run` is an id, the start of one, or `last`.
    pub async fn outcome(&self, run: &str) -> Result<Outcome, Error> {
        outcome_of(self.0.journal.find_run(run).await.map_err(Error::journal)?)
    }

    /// Deletes a run with all its steps, and gives its id.
    pub async fn delete(&self, run: &str) -> Result<String, Error> {
        let id = self.0.journal.find_run(run).await.map_err(Error::journal)?.record.id;
        self.0.journal.delete_run(&id).await.map_err(Error::journal)?;
        Ok(id)
    }

    /// Deletes the runs that nothing has touched for `age`, and gives their ids.
    pub async fn delete_older_than(&self, age: Duration) -> Result<Vec<String>, Error> {
        self.0.journal.delete_runs_older_than(age).await.map_err(Error::journal)
    }
}

fn summarise(record: RunRecord) -> RunSummary {
    RunSummary {
        status: match record.state {
            RunState::Running => RunStatus::Running,
            RunState::Interrupted => RunStatus::Interrupted,
            RunState::Complete => RunStatus::Complete,
            RunState::Partial => RunStatus::Partial,
            RunState::Failed => RunStatus::Failed,
        },
        run_id: record.id,
        question: record.question,
        started: record.started,
        error: record.error,
    }
}

pub(crate) fn outcome_of(StoredRun { record, result, .. }: StoredRun) -> Result<Outcome, Error> {
    let result = result.ok_or_else(|| unfinished(&record))?;
    serde_json::from_str(&result).map_err(|error| unreadable(&record.id, &error))
}

pub(crate) fn unfinished(RunRecord { id, state, error, .. }: &RunRecord) -> Error {
    match (state, error) {
        (RunState::Running, _) => Error::journal(JournalError::InProgress(id.clone())),
        (_, Some(error)) => Error::failed(format!("run {id} failed: {error}")).in_run(id),
        (_, None) => Error::failed(format!("run {id} was interrupted before its answer")).in_run(id),
    }
}

pub(crate) fn unreadable(run_id: &str, error: &serde_json::Error) -> Error {
    Error::failed(format!(
        "cannot read run {run_id} ({error}); if a later release made it, upgrade Corrobora"
    ))
}
