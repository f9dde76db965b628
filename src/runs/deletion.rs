//! Deleting runs, with the text that they left in the journal's file and in the cache.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use corrobora_retrieval::address;
use corrobora_retrieval::web::Cache;
use corrobora_runtime::journal::{JournalError, RunRecord, RunState};
use serde_json::Value;

use super::passages;
use crate::handle::Inner;
use crate::work::blocking;
use crate::{Corrobora, Error};

/// A search that was in flight when its run was killed may be cached this long after the run's last step.
const LATE_RESULTS: Duration = Duration::from_secs(600);

/// What deleted runs searched for and opened, in one cache.
struct CacheEntries {
    cache: Cache,
    subjects: HashSet<String>,
    until: SystemTime,
}

impl Corrobora {
    /// Deletes a run with all its steps and its cached searches and pages, and returns its id. It rewrites the journal's
    /// file, which takes time in proportion to its size.
    pub async fn delete(&self, run: &str) -> Result<String, Error> {
        let record = self.0.find_run(run).await?.record;
        let id = record.id.clone();
        let deleted =
            self.0.erase(vec![record]).await?.pop().ok_or(Error::journal(JournalError::InProgress(id)))?;
        self.0.journal.vacuum().await.map_err(Error::journal)?;
        Ok(deleted)
    }

    /// [Deletes](Self::delete) the runs that nothing has touched for `age`, and returns their ids.
    pub async fn delete_older_than(&self, age: Duration) -> Result<Vec<String>, Error> {
        let deleted =
            self.0.erase(self.0.journal.runs_older_than(age).await.map_err(Error::journal)?).await?;
        if !deleted.is_empty() {
            self.0.journal.vacuum().await.map_err(Error::journal)?;
        }
        Ok(deleted)
    }
}

impl Inner {
    /// Deletes the runs that nothing has touched for `age`, except those that wait in any backlog.
    pub async fn prune(&self, age: Duration) -> Result<(), Error> {
        let mut unwanted = Vec::new();
        for run in self.journal.runs_older_than(age).await.map_err(Error::journal)? {
            if self.waiting(&run).await?.is_none() {
                unwanted.push(run);
            }
        }
        if !self.erase(unwanted).await?.is_empty() {
            self.journal.truncate_log().await.map_err(Error::journal)?;
        }
        Ok(())
    }

    /// Deletes the runs that no process is working on, and returns their ids.
    async fn erase(&self, mut runs: Vec<RunRecord>) -> Result<Vec<String>, Error> {
        runs.retain(|run| run.state != RunState::Running);
        let mut by_folder = HashMap::<PathBuf, CacheEntries>::new();
        for run in &runs {
            let Some(config) = self.config_of(&run.id).await? else { continue };
            let cache = config.settings.sources.cache(&self.home);
            let empty = CacheEntries {
                cache: cache.clone(),
                subjects: HashSet::new(),
                until: SystemTime::UNIX_EPOCH,
            };
            let entries = by_folder.entry(cache.folder).or_insert(empty);
            entries.subjects.extend(self.subjects_of(run).await.map_err(Error::journal)?);
            entries.until = entries.until.max(run.updated + LATE_RESULTS);
        }
        // The cache goes first, since only the journal tells which of its entries are these runs'.
        for CacheEntries { cache, subjects, until } in by_folder.into_values() {
            let folder = cache.folder.display().to_string();
            let failed = move |error| Error::failed(format!("cannot delete from {folder}: {error}"));
            blocking(move || cache.forget(subjects, until).map_err(failed)).await?;
        }
        self.journal.delete_ended(runs).await.map_err(Error::journal)
    }

    /// A run's queries, and the URLs that it opened or was given.
    async fn subjects_of(&self, run: &RunRecord) -> Result<Vec<String>, JournalError> {
        let mut subjects = vec![Vec::from_iter(run.question.split_whitespace()).join(" ")];
        for request in self.journal.tool_requests(&run.id).await? {
            let request: Value = serde_json::from_str(&request).unwrap_or_default();
            let named = [&request["search"]["query"], &request["visit"]["url"]];
            subjects.extend(named.into_iter().filter_map(Value::as_str).map(str::to_owned));
        }
        let outcomes = self.journal.tool_outcomes(&run.id).await?;
        subjects.extend(passages::documents(&outcomes).map(|document| document.url));
        Ok(subjects.into_iter().flat_map(|subject| [address::identity(&subject), subject]).collect())
    }
}
