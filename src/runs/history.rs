//! Past runs: listing and opening them.

use std::time::SystemTime;

use corrobora_runtime::journal::{RunRecord, RunState, StoredRun};
use corrobora_runtime::lock;
use serde::{Serialize, Serializer};

use crate::handle::Inner;
use crate::stored::run::RunConfig;
use crate::{Corrobora, Error, Outcome};

/// A run in the journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's id.
    pub run_id: String,
    /// Its state.
    pub status: RunStatus,
    /// The question as it was asked.
    pub question: String,
    /// When it began. In JSON, an RFC 3339 time.
    #[serde(serialize_with = "rfc3339")]
    #[cfg_attr(feature = "cli", schemars(with = "String"))]
    pub started: SystemTime,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// The state of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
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
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_seconds(*time))
}

impl Corrobora {
    /// A run's model calls as chat-format JSON Lines: `messages`, whose last is the reply, with `role` and `task`.
    /// Replies that broke their schema are left out, and so is all of a [sealed](Outcome::sealed) run.
    pub async fn traces(&self, run: &str) -> Result<String, Error> {
        let id = self.0.find_run(run).await?.record.id;
        if self.0.config_of(&id).await?.is_some_and(|config| config.is_sealed) {
            return Ok(String::new());
        }
        let examples = corrobora_agents::sft::of_run(&self.0.journal, &id).await.map_err(Error::journal)?;
        Ok(examples.iter().map(|example| format!("{}\n", serde_json::json!(example))).collect())
    }

    /// Every run in the journal, newest first.
    pub async fn runs(&self) -> Result<Vec<RunSummary>, Error> {
        Ok(self.0.journal.runs().await.map_err(Error::journal)?.into_iter().map(summarise).collect())
    }

    /// One run's summary. `run` is an id, the start of one, or `last`.
    pub async fn run(&self, run: &str) -> Result<RunSummary, Error> {
        Ok(summarise(self.0.find_run(run).await?.record))
    }

    /// A run's stored outcome. `run` is an id, the start of one, or `last`.
    pub async fn outcome(&self, run: &str) -> Result<Outcome, Error> {
        self.0.outcome_of(self.0.find_run(run).await?)
    }

    /// The [runs](Self::runs) that have read this handle's sources and no others. A service shows only these.
    pub async fn runs_over_own_sources(&self) -> Result<Vec<RunSummary>, Error> {
        let own = self.0.source_id();
        let mut runs = Vec::new();
        for record in self.0.journal.runs().await.map_err(Error::journal)? {
            if self.0.source_ids_of(&record).await? == [own.as_str()] {
                runs.push(summarise(record));
            }
        }
        Ok(runs)
    }

    /// Whether a run is among [those](Self::runs_over_own_sources). `run` is an id, the start of one, or `last`.
    pub async fn is_over_own_sources(&self, run: &str) -> Result<bool, Error> {
        let record = self.0.find_run(run).await?.record;
        Ok(self.0.source_ids_of(&record).await? == [self.0.source_id()])
    }
}

impl Inner {
    /// The list is empty if the run has been deleted, or its settings cannot be read.
    async fn source_ids_of(&self, record: &RunRecord) -> Result<Vec<String>, Error> {
        if let Some((_, ids)) =
            lock(&self.source_ids).get(&record.id).filter(|(updated, _)| *updated == record.updated)
        {
            return Ok(ids.clone());
        }
        let ids = self.config_of(&record.id).await?.map(|config| config.source_ids).unwrap_or_default();
        lock(&self.source_ids).insert(record.id.clone(), (record.updated, ids.clone()));
        Ok(ids)
    }

    pub fn outcome_of(&self, run: StoredRun) -> Result<Outcome, Error> {
        let result = run.result.as_ref().ok_or_else(|| Error::unfinished_run(&run.record))?;
        let outcome =
            serde_json::from_str(result).map_err(|error| Error::unreadable_run(&run.record.id, &error))?;
        Ok(match RunConfig::of(&run, &self.home) {
            Ok(config) => config.annotate(outcome),
            Err(_) => outcome,
        })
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
