//! Deleting runs, with the text that they left in the journal's file and in the cache.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use corrobora_retrieval::address;
use corrobora_retrieval::web::Cache;
use corrobora_runtime::journal::{JournalError, RunRecord, RunState};
use serde_json::Value;

use crate::research::Shared;
use crate::{Corrobora, Error, passages};

/// A search that was in flight when its run was killed may be cached this long after the run's last step.
const LATE_RESULTS: Duration = Duration::from_secs(600);

/// What deleted runs searched for and opened, in one cache.
struct Traces {
    cache: Cache,
    subjects: HashSet<String>,
    until: SystemTime,
}

impl Corrobora {
    /// Deletes a run with all its steps and its cached searches and pages, and gives its id. It rewrites the journal's
    /// file, which takes time in proportion to its size.
    pub async fn delete(&self, run: &str) -> Result<String, Error> {
        let record = self.0.journal.find_run(run).await.map_err(Error::journal)?.record;
        let id = record.id.clone();
        let deleted =
            self.0.erase(vec![record]).await?.pop().ok_or(Error::journal(JournalError::InProgress(id)))?;
        self.0.journal.rewrite().await.map_err(Error::journal)?;
        Ok(deleted)
    }

    /// [Deletes](Self::delete) the runs that nothing has touched for `age`, and gives their ids.
    pub async fn delete_older_than(&self, age: Duration) -> Result<Vec<String>, Error> {
        let deleted =
            self.0.erase(self.0.journal.runs_older_than(age).await.map_err(Error::journal)?).await?;
        if !deleted.is_empty() {
            self.0.journal.rewrite().await.map_err(Error::journal)?;
        }
        Ok(deleted)
    }
}

impl Shared {
    /// Deletes the runs that nothing has touched for `age`, but for those that wait in any backlog.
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

    /// Passes over the runs that a process is working on, and gives the ids of the rest.
    async fn erase(&self, mut runs: Vec<RunRecord>) -> Result<Vec<String>, Error> {
        runs.retain(|run| run.state != RunState::Running);
        let mut by_folder = HashMap::<PathBuf, Traces>::new();
        for run in &runs {
            let Some(config) = self.config_of(&run.id).await? else { continue };
            let cache = config.settings.sources.cache(&self.home);
            let none =
                Traces { cache: cache.clone(), subjects: HashSet::new(), until: SystemTime::UNIX_EPOCH };
            let traces = by_folder.entry(cache.folder).or_insert(none);
            traces.subjects.extend(self.subjects_of(run).await.map_err(Error::journal)?);
            traces.until = traces.until.max(run.updated + LATE_RESULTS);
        }
        // The cache goes first, since only the journal tells which of its entries are these runs'.
        for Traces { cache, subjects, until } in by_folder.into_values() {
            let folder = cache.folder.clone();
            let forgotten = tokio::task::spawn_blocking(move || cache.forget(subjects, until))
                .await
                .map_err(Error::failed)?;
            forgotten.map_err(|error| {
                Error::failed(format!("cannot delete from {}: {error}", folder.display()))
            })?;
        }
        self.journal.delete_ended(runs).await.map_err(Error::journal)
    }

    /// Its queries, and the URLs that it opened or was given.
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
