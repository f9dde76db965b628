//! File locks that show which runs are active. The operating system releases them however a process ends.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) const FOLDER: &str = "locks";

/// The exclusive right to write a run.
pub struct Lease {
    run_id: String,
    path: PathBuf,
    _file: File,
}

impl Lease {
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// Returns `None` if the lease is held elsewhere.
    pub(super) fn try_acquire(folder: &Path, run_id: &str) -> io::Result<Option<Self>> {
        let path = lease_path(folder, run_id);
        // Listing the runs takes the lock briefly, so a failure to lock is retried.
        for _ in 0..5 {
            let file = open(&path)?;
            match file.try_lock() {
                Ok(()) if is_still_linked(&file, &path) => {
                    return Ok(Some(Self { run_id: run_id.to_owned(), path, _file: file }));
                }
                Ok(()) | Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    pub(super) fn is_held(folder: &Path, run_id: &str) -> bool {
        File::open(lease_path(folder, run_id))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A leftover file is harmless, because only the lock on it matters.
        let _ = fs::remove_file(&self.path);
    }
}

/// Takes the lock that a process holds while it creates or migrates the journal.
pub(super) fn setup_lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder.join(FOLDER))?;
    let file = open(&folder.join(FOLDER).join("journal"))?;
    file.lock()?;
    Ok(file)
}

fn lease_path(folder: &Path, run_id: &str) -> PathBuf {
    folder.join(FOLDER).join(format!("run-{run_id}"))
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).open(path)
}

/// The last holder may have removed the file between our opening and locking it.
#[cfg(unix)]
fn is_still_linked(file: &File, _path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

#[cfg(not(unix))]
fn is_still_linked(_file: &File, path: &Path) -> bool {
    path.exists()
}
