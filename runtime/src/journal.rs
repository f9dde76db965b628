//! The SQLite record of every run and every step in it.

mod lease;
mod migrations;
mod reuse;
mod runs;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Params, Row};

use crate::lock;

pub use lease::Lease;
pub use migrations::FORMAT_VERSION;
pub use runs::{RunRecord, RunState, StoredRun};
pub use steps::{Exchange, RoleTotals, StepId, StepKind, StepRecord, StepState};

pub const FILE_NAME: &str = "journal.sqlite";
/// How long to wait for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum JournalError {
    #[error(
        "the journal {path} has format {found}, and this release reads up to {FORMAT_VERSION}; \
         upgrade Corrobora, or point CORROBORA_HOME at another folder"
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error("no run matches `{0}`; `corrobora runs` lists them")]
    UnknownRun(String),
    #[error("several runs start with `{0}`; give more of the id")]
    AmbiguousRun(String),
    #[error("run {0} is still in progress; wait for it or stop it first")]
    InProgress(String),
    #[error("cannot use the journal in {folder}: {reason}")]
    Storage { folder: PathBuf, reason: String },
}

type Result<T> = std::result::Result<T, JournalError>;

#[derive(Clone)]
pub struct Journal(Arc<Inner>);

struct Inner {
    folder: PathBuf,
    connection: Mutex<Connection>,
    write_queue: Mutex<steps::WriteQueue>,
}

impl Journal {
    /// Opens the journal in a data folder, creating or migrating it as needed.
    pub async fn open(folder: &Path) -> Result<Self> {
        let owned = folder.to_owned();
        let opening = tokio::task::spawn_blocking(move || Self::open_blocking(owned));
        opening.await.map_err(|error| storage_error(folder, error))?
    }

    pub fn exists_in(folder: &Path) -> bool {
        folder.join(FILE_NAME).is_file()
    }

    /// Returns every path that a journal uses in this folder.
    pub fn paths_in(folder: &Path) -> Vec<PathBuf> {
        database_files(folder).into_iter().chain([folder.join(lease::FOLDER)]).collect()
    }

    fn open_blocking(folder: PathBuf) -> Result<Self> {
        // SQLite does not wait for the lock that a switch to write-ahead logging needs.
        let _setup = lease::setup_lock(&folder).map_err(|error| storage_error(&folder, error))?;
        let path = folder.join(FILE_NAME);
        let failed = |error| storage_error(&folder, describe_error(&error));
        let mut connection = Connection::open(&path).map_err(failed)?;
        // SQLite gives the log files that it creates later the database file's permissions.
        for file in database_files(&folder) {
            crate::files::make_private(&file).map_err(|error| storage_error(&folder, error))?;
        }
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
        let found = migrations::version(&connection).map_err(failed)?;
        if found > FORMAT_VERSION {
            return Err(JournalError::TooNew { path, found });
        }
        // A commit survives a process crash at once, and a power cut after the next checkpoint.
        let pragmas = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                       PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;";
        connection.execute_batch(pragmas).map_err(failed)?;
        migrations::migrate(&mut connection).map_err(failed)?;
        Ok(Self(Arc::new(Inner {
            folder,
            connection: Mutex::new(connection),
            write_queue: Mutex::default(),
        })))
    }

    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = self.0.clone();
        let result = tokio::task::spawn_blocking(move || work(&mut lock(&inner.connection))).await;
        let folder = &self.0.folder;
        result
            .map_err(|error| storage_error(folder, error))?
            .map_err(|error| storage_error(folder, describe_error(&error)))
    }

    /// Runs a statement, and returns how many rows it changed.
    async fn execute(&self, sql: &'static str, parameters: impl Params + Send + 'static) -> Result<usize> {
        self.with_connection(move |connection| connection.prepare_cached(sql)?.execute(parameters)).await
    }

    /// Runs a query whose only parameter is a run's id.
    async fn query_run<T: Send + 'static>(
        &self,
        sql: &'static str,
        run_id: &str,
        read_row: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let run_id = run_id.to_owned();
        self.with_connection(move |connection| {
            connection.prepare_cached(sql)?.query_map([run_id], read_row)?.collect()
        })
        .await
    }
}

/// Reads a count that SQLite's `total` returns as a float.
fn read_total(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, f64>(column).map(|total| total as u64)
}

fn database_files(folder: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| folder.join(format!("{FILE_NAME}{suffix}")))
}

fn storage_error(folder: &Path, reason: impl ToString) -> JournalError {
    JournalError::Storage { folder: folder.to_owned(), reason: reason.to_string() }
}

fn describe_error(error: &rusqlite::Error) -> String {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "the disk is full; free some space".into(),
        Some(ErrorCode::SystemIoFailure) => format!("{error}; check the disk and its free space"),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            format!("{FILE_NAME} is damaged; move it aside to start a new one")
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
pub(crate) mod tests;
