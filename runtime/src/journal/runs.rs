//! Runs: starting, ending, listing, reopening and deleting them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Row, TransactionBehavior, params};

use super::{Journal, JournalError, Lease, storage};

/// Stands for the newest run wherever an id is expected.
const NEWEST: &str = "last";
const RECORD_COLUMNS: &str = "id, question, started_ms, updated_ms, state, error";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// Its process died before the end.
    Interrupted,
    Complete,
    Partial,
    Failed,
}

#[derive(Clone, Debug)]
pub struct RunRecord {
    pub id: String,
    pub question: String,
    pub started: SystemTime,
    pub updated: SystemTime,
    pub state: RunState,
    pub error: Option<String>,
}

/// Settings and result are JSON that the journal does not look into.
#[derive(Clone, Debug)]
pub struct StoredRun {
    pub record: RunRecord,
    pub settings: String,
    pub result: Option<String>,
}

impl Journal {
    pub async fn start_run(&self, question: &str, settings: String) -> Result<Lease, JournalError> {
        let id = format!("{:012x}", fresh_bits() >> 16);
        let lease = self.lease(&id).await?;
        let question = question.to_owned();
        let sql = "INSERT INTO runs VALUES (?1, ?2, ?3, ?3, 'running', ?4, NULL, NULL)";
        self.with(move |connection| connection.execute(sql, params![id, question, now_ms(), settings]))
            .await?;
        Ok(lease)
    }

    /// Takes a run over. What was stopped or failed is retired, so that it is tried afresh; it
    /// stays in the journal because it was paid for.
    pub async fn reopen_run(&self, id: &str, settings: String) -> Result<Lease, JournalError> {
        let lease = self.lease(id).await?;
        let id = id.to_owned();
        self.with(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute(
                "UPDATE steps SET state = 'retired' WHERE rowid IN (
                     SELECT attempt.rowid FROM steps AS step JOIN steps AS attempt
                         ON attempt.run_id = ?1 AND attempt.key > step.key || '#' AND attempt.key < step.key || '$'
                     WHERE step.run_id = ?1 AND step.state = 'gave_up')",
                [&id],
            )?;
            transaction.execute(
                "UPDATE steps SET state = 'retired' WHERE run_id = ?1 AND state IN ('halted', 'gave_up')",
                [&id],
            )?;
            transaction.execute(
                "UPDATE runs SET state = 'running', error = NULL, settings = ?2, updated_ms = ?3 WHERE id = ?1",
                params![id, settings, now_ms()],
            )?;
            transaction.commit()
        })
        .await?;
        Ok(lease)
    }

    pub async fn complete_run(&self, lease: &Lease, result: String) -> Result<(), JournalError> {
        self.end_run(lease, "complete", Some(result), None).await
    }

    pub async fn end_run_partial(&self, lease: &Lease, result: String) -> Result<(), JournalError> {
        self.end_run(lease, "partial", Some(result), None).await
    }

    /// Keeps any result that the run had before it was resumed.
    pub async fn fail_run(&self, lease: &Lease, error: String) -> Result<(), JournalError> {
        self.end_run(lease, "failed", None, Some(error)).await
    }

    async fn end_run(
        &self,
        lease: &Lease,
        state: &'static str,
        result: Option<String>,
        error: Option<String>,
    ) -> Result<(), JournalError> {
        let id = lease.run_id().to_owned();
        let sql = "UPDATE runs SET state = ?2, result = coalesce(?3, result), error = ?4, updated_ms = ?5 WHERE id = ?1";
        self.with(move |connection| {
            connection.execute(sql, params![id, state, result, error, now_ms()]).map(drop)
        })
        .await
    }

    /// Newest first.
    pub async fn runs(&self) -> Result<Vec<RunRecord>, JournalError> {
        let journal = self.clone();
        self.with(move |connection| {
            let sql = format!("SELECT {RECORD_COLUMNS} FROM runs ORDER BY rowid DESC");
            connection.prepare(&sql)?.query_map([], |row| journal.record_from(row))?.collect()
        })
        .await
    }

    /// The run named by an id, the start of one, or `last`.
    pub async fn find_run(&self, name: &str) -> Result<StoredRun, JournalError> {
        let (journal, wanted) = (self.clone(), name.to_owned());
        let mut found: Vec<StoredRun> = self
            .with(move |connection| {
                // A range, so that the index is used: a server asks this at every poll.
                let choice = match &*wanted {
                    NEWEST => "?1 != '' ORDER BY rowid DESC LIMIT 1",
                    _ => "?1 != '' AND id >= ?1 AND id < ?1 || '~' LIMIT 2",
                };
                let sql = format!("SELECT {RECORD_COLUMNS}, settings, result FROM runs WHERE {choice}");
                let stored = |row: &Row| {
                    Ok(StoredRun {
                        record: journal.record_from(row)?,
                        settings: row.get(6)?,
                        result: row.get(7)?,
                    })
                };
                connection.prepare(&sql)?.query_map([wanted], stored)?.collect()
            })
            .await?;
        match found.len() {
            0 => Err(JournalError::UnknownRun(name.to_owned())),
            1 => Ok(found.remove(0)),
            _ => Err(JournalError::AmbiguousRun(name.to_owned())),
        }
    }

    /// Of each complete run, oldest first.
    pub async fn results(&self) -> Result<Vec<String>, JournalError> {
        let sql = "SELECT result FROM runs WHERE state = 'complete' ORDER BY rowid";
        self.with(|connection| connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect()).await
    }

    pub async fn delete_run(&self, id: &str) -> Result<(), JournalError> {
        let _lease = self.lease(id).await?;
        let id = id.to_owned();
        self.with(move |connection| {
            connection.execute("DELETE FROM runs WHERE id = ?1", [id])?;
            // Each step of this statement gives one page back to the disk.
            let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
            let mut pages = vacuum.query([])?;
            while pages.next()?.is_some() {}
            Ok(())
        })
        .await
    }

    /// Empties the write-ahead log, which still holds the pages of deleted runs.
    pub async fn truncate_log(&self) -> Result<(), JournalError> {
        self.with(|connection| connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))).await
    }

    /// Rewrites the file. Deleting zeroes a row, but not the copies that SQLite left when it moved the row between pages.
    pub async fn rewrite(&self) -> Result<(), JournalError> {
        self.with(|connection| connection.execute_batch("VACUUM")).await?;
        self.truncate_log().await
    }

    pub async fn runs_older_than(&self, age: Duration) -> Result<Vec<RunRecord>, JournalError> {
        let is_old = |run: &RunRecord| run.updated.elapsed().unwrap_or_default() >= age;
        Ok(self.runs().await?.into_iter().filter(is_old).collect())
    }

    pub async fn keep_newest_runs(&self, count: usize) -> Result<(), JournalError> {
        self.delete_ended(self.runs().await?.into_iter().skip(count).collect()).await.map(drop)
    }

    /// Passes over those that a process is working on, and gives the ids of the rest.
    pub async fn delete_ended(&self, runs: Vec<RunRecord>) -> Result<Vec<String>, JournalError> {
        let mut deleted = Vec::new();
        for run in runs.into_iter().filter(|run| run.state != RunState::Running) {
            match self.delete_run(&run.id).await {
                Ok(()) => deleted.push(run.id),
                Err(JournalError::InProgress(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(deleted)
    }

    async fn lease(&self, id: &str) -> Result<Lease, JournalError> {
        let (folder, owned) = (self.0.folder.clone(), id.to_owned());
        let taken = tokio::task::spawn_blocking(move || Lease::take(&folder, &owned)).await;
        let taken = taken
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| storage(&self.0.folder, error))?;
        taken.ok_or_else(|| JournalError::InProgress(id.to_owned()))
    }

    fn record_from(&self, row: &Row) -> rusqlite::Result<RunRecord> {
        let id: String = row.get(0)?;
        let time =
            |column| row.get(column).map(|ms: i64| UNIX_EPOCH + Duration::from_millis(ms.unsigned_abs()));
        let state = match row.get_ref(4)?.as_str()? {
            "complete" => RunState::Complete,
            "partial" => RunState::Partial,
            "failed" => RunState::Failed,
            _ if Lease::is_held(&self.0.folder, &id) => RunState::Running,
            _ => RunState::Interrupted,
        };
        Ok(RunRecord {
            question: row.get(1)?,
            started: time(2)?,
            updated: time(3)?,
            state,
            error: row.get(5)?,
            id,
        })
    }
}

pub(super) fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// The standard hasher is keyed from the system's entropy, which a host cannot reseed.
fn fresh_bits() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(SystemTime::now())
}
