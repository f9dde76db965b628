//! Starts, ends, lists, reopens and deletes runs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Row, TransactionBehavior, params};

use super::{Journal, JournalError, Lease, Result, storage_error};

/// This name selects the newest run wherever an id is expected.
const NEWEST: &str = "last";
const RECORD_COLUMNS: &str = "id, question, started_ms, updated_ms, state, error";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// The run's process died before the run ended.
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

/// The settings and the result are JSON that is opaque to the journal.
#[derive(Clone, Debug)]
pub struct StoredRun {
    pub record: RunRecord,
    pub settings: String,
    pub result: Option<String>,
}

impl Journal {
    pub async fn start_run(&self, question: &str, settings: String) -> Result<Lease> {
        let id = format!("{:012x}", random_bits() >> 16);
        let lease = self.acquire_lease(&id).await?;
        let sql = "INSERT INTO runs VALUES (?1, ?2, ?3, ?3, 'running', ?4, NULL, NULL)";
        self.execute(sql, (id, question.to_owned(), now_ms(), settings)).await?;
        Ok(lease)
    }

    /// Reopens a run for resuming. Stopped and failed steps are retired, so that they are tried again. They stay in
    /// the journal because they were paid for.
    pub async fn reopen_run(&self, id: &str, settings: String) -> Result<Lease> {
        let lease = self.acquire_lease(id).await?;
        let id = id.to_owned();
        self.with_connection(move |connection| {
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

    pub async fn complete_run(&self, lease: &Lease, result: String) -> Result<()> {
        self.end_run(lease, "complete", Some(result), None).await
    }

    pub async fn end_run_partial(&self, lease: &Lease, result: String) -> Result<()> {
        self.end_run(lease, "partial", Some(result), None).await
    }

    /// Keeps any result that the run had before it was resumed.
    pub async fn fail_run(&self, lease: &Lease, error: String) -> Result<()> {
        self.end_run(lease, "failed", None, Some(error)).await
    }

    async fn end_run(
        &self,
        lease: &Lease,
        state: &'static str,
        result: Option<String>,
        error: Option<String>,
    ) -> Result<()> {
        let id = lease.run_id().to_owned();
        let sql = "UPDATE runs SET state = ?2, result = coalesce(?3, result), error = ?4, updated_ms = ?5 WHERE id = ?1";
        self.execute(sql, (id, state, result, error, now_ms())).await.map(drop)
    }

    /// Returns all runs, newest first.
    pub async fn runs(&self) -> Result<Vec<RunRecord>> {
        let journal = self.clone();
        self.with_connection(move |connection| {
            let sql = format!("SELECT {RECORD_COLUMNS} FROM runs ORDER BY rowid DESC");
            connection.prepare(&sql)?.query_map([], |row| journal.read_record(row))?.collect()
        })
        .await
    }

    /// Finds a run by its id, a prefix of its id, or `last`.
    pub async fn find_run(&self, name: &str) -> Result<StoredRun> {
        let journal = self.clone();
        // A prefix is matched as a range so that the index is used, because the server runs this at every poll.
        let condition = match name {
            NEWEST => "?1 != '' ORDER BY rowid DESC LIMIT 1",
            _ => "?1 != '' AND id >= ?1 AND id < ?1 || '~' LIMIT 2",
        };
        let sql = format!("SELECT {RECORD_COLUMNS}, settings, result FROM runs WHERE {condition}");
        let parameters = [name.to_owned()];
        let read_run = move |row: &Row| {
            Ok(StoredRun { record: journal.read_record(row)?, settings: row.get(6)?, result: row.get(7)? })
        };
        let mut found: Vec<StoredRun> = self
            .with_connection(move |connection| {
                connection.prepare(&sql)?.query_map(parameters, read_run)?.collect()
            })
            .await?;
        match found.len() {
            0 => Err(JournalError::UnknownRun(name.to_owned())),
            1 => Ok(found.remove(0)),
            _ => Err(JournalError::AmbiguousRun(name.to_owned())),
        }
    }

    /// Returns the result of each complete run, oldest first.
    pub async fn results(&self) -> Result<Vec<String>> {
        let sql = "SELECT result FROM runs WHERE state = 'complete' ORDER BY rowid";
        self.with_connection(|connection| connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect())
            .await
    }

    pub async fn delete_run(&self, id: &str) -> Result<()> {
        let _lease = self.acquire_lease(id).await?;
        let id = id.to_owned();
        self.with_connection(move |connection| {
            connection.execute("DELETE FROM runs WHERE id = ?1", [id])?;
            // Each row of this statement frees one page.
            let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
            let mut pages = vacuum.query([])?;
            while pages.next()?.is_some() {}
            Ok(())
        })
        .await
    }

    /// Empties the write-ahead log, which still holds the pages of deleted runs.
    pub async fn truncate_log(&self) -> Result<()> {
        self.with_connection(|connection| {
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
        })
        .await
    }

    /// Rewrites the database file. Deleting zeroes a row, but not the copies that SQLite left when it moved the row
    /// between pages.
    pub async fn vacuum(&self) -> Result<()> {
        self.with_connection(|connection| connection.execute_batch("VACUUM")).await?;
        self.truncate_log().await
    }

    pub async fn runs_older_than(&self, age: Duration) -> Result<Vec<RunRecord>> {
        let is_old = |run: &RunRecord| run.updated.elapsed().unwrap_or_default() >= age;
        Ok(self.runs().await?.into_iter().filter(is_old).collect())
    }

    pub async fn keep_newest_runs(&self, count: usize) -> Result<()> {
        self.delete_ended(self.runs().await?.into_iter().skip(count).collect()).await.map(drop)
    }

    /// Deletes the runs that are not in progress, and returns their ids.
    pub async fn delete_ended(&self, runs: Vec<RunRecord>) -> Result<Vec<String>> {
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

    async fn acquire_lease(&self, id: &str) -> Result<Lease> {
        let folder = self.0.folder.clone();
        let run_id = id.to_owned();
        let acquired = tokio::task::spawn_blocking(move || Lease::try_acquire(&folder, &run_id)).await;
        let acquired = acquired.unwrap_or_else(|error| Err(error.into()));
        let lease = acquired.map_err(|error| storage_error(&self.0.folder, error))?;
        lease.ok_or_else(|| JournalError::InProgress(id.to_owned()))
    }

    fn read_record(&self, row: &Row) -> rusqlite::Result<RunRecord> {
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

/// The standard hasher is keyed from the system's entropy, which a host program cannot reseed.
fn random_bits() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(SystemTime::now())
}
