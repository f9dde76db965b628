//! The SQLite record of every run and every step in it.

mod lease;
mod migrations;
mod runs;
mod sharing;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};

use crate::lock;

pub use lease::Lease;
pub use migrations::FORMAT_VERSION;
pub use runs::{RunRecord, RunState, StoredRun};
pub use steps::{Exchange, RoleTotals, StepKind, StepRecord, StepState};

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

#[derive(Clone)]
pub struct Journal(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    connection: Mutex<Connection>,
    queue: Mutex<steps::Queue>,
}

impl Journal {
    /// Opens the journal in a data folder, creating or migrating it as needed.
    pub async fn open(folder: &Path) -> Result<Self, JournalError> {
        let owned = folder.to_owned();
        let opening = tokio::task::spawn_blocking(move || Self::open_blocking(owned));
        opening.await.map_err(|error| storage(folder, error))?
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(FILE_NAME).is_file()
    }

    /// The files and the folder that a journal keeps in this folder.
    pub fn paths_in(folder: &Path) -> Vec<PathBuf> {
        let files = ["", "-wal", "-shm"].map(|end| folder.join(format!("{FILE_NAME}{end}")));
        files.into_iter().chain([folder.join(lease::FOLDER)]).collect()
    }

    fn open_blocking(folder: PathBuf) -> Result<Self, JournalError> {
        // SQLite does not wait for the lock that a switch to write-ahead logging needs.
        let _setup = lease::setup_lock(&folder).map_err(|error| storage(&folder, error))?;
        let path = folder.join(FILE_NAME);
        let failed = |error| storage(&folder, describe(&error));
        let mut connection = Connection::open(&path).map_err(failed)?;
        // SQLite gives the log files that it makes later the permissions of the first.
        for suffix in ["", "-wal", "-shm"] {
            let file = folder.join(format!("{FILE_NAME}{suffix}"));
            crate::files::make_private(&file).map_err(|error| storage(&folder, error))?;
        }
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
        let found = migrations::version(&connection).map_err(failed)?;
        if found > FORMAT_VERSION {
            return Err(JournalError::TooNew { path, found });
        }
        // A commit survives the death of the process at once, and a power cut once checkpointed.
        let pragmas = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                       PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;";
        connection.execute_batch(pragmas).map_err(failed)?;
        migrations::migrate(&mut connection).map_err(failed)?;
        Ok(Self(Arc::new(Shared { folder, connection: Mutex::new(connection), queue: Mutex::default() })))
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        let shared = self.0.clone();
        let result = tokio::task::spawn_blocking(move || work(&mut lock(&shared.connection))).await;
        let folder = &self.0.folder;
        result.map_err(|error| storage(folder, error))?.map_err(|error| storage(folder, describe(&error)))
    }
}

fn storage(folder: &Path, reason: impl ToString) -> JournalError {
    JournalError::Storage { folder: folder.to_owned(), reason: reason.to_string() }
}

fn describe(error: &rusqlite::Error) -> String {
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
mod tests;
