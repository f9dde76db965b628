//! Results on disk, a JSON file for each request.
//!
//! `recent/` expires. `kept/` is what experiments saw: ordinary runs neither read nor change it.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Found;
use crate::{Document, SourceError};

const RECENT: &str = "recent";
const KEPT: &str = "kept";
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// How searches and pages from the network are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CacheMode {
    /// A result is reused until it expires.
    #[default]
    On,
    /// Nothing is reused or stored.
    Off,
    /// What a run sees is kept for good, and is seen again by runs in this mode or frozen.
    Keep,
    /// Nothing is sent: a request gets what the cache holds, however old, or fails.
    Frozen,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub folder: PathBuf,
    pub mode: CacheMode,
    pub expiry: Duration,
}

/// Users keep these: a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Entry {
    request: String,
    documents: Vec<Document>,
}

impl Cache {
    pub(super) async fn get(&self, request: &str) -> Result<Option<Vec<Document>>, SourceError> {
        self.blocking(request, |cache, request| {
            let recent = cache.path(RECENT, request);
            let is_usable =
                cache.mode == CacheMode::Frozen || age(&recent).is_some_and(|age| age < cache.expiry);
            let recent = || is_usable.then(|| read(&recent).ok()).flatten();
            match cache.mode {
                CacheMode::Off => Ok(None),
                CacheMode::On => Ok(recent()),
                CacheMode::Keep | CacheMode::Frozen => match read(&cache.path(KEPT, request)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        recent().map(|documents| cache.store(request, documents)).transpose()
                    }
                    kept => kept.map(Some),
                },
            }
        })
        .await
    }

    /// Gives back the documents, or those that another process kept first.
    pub(super) async fn put(&self, request: &str, documents: Vec<Document>) -> Found {
        self.blocking(request, |cache, request| cache.store(request, documents)).await
    }

    fn store(&self, request: &str, documents: Vec<Document>) -> io::Result<Vec<Document>> {
        let entry = Entry { request: request.to_owned(), documents };
        let kept = self.path(KEPT, request);
        match self.mode {
            CacheMode::Off => {}
            CacheMode::On => {
                let path = self.path(RECENT, request);
                // A result is no worse for not being stored.
                if let Err(error) = draft(&path, &entry).and_then(|file| Ok(file.persist(&path)?)) {
                    tracing::warn!(%error, "the cache cannot be written");
                }
                self.sweep();
            }
            CacheMode::Keep | CacheMode::Frozen => {
                let durable = draft(&kept, &entry).and_then(|file| file.as_file().sync_data().map(|()| file));
                match durable.and_then(|file| Ok(file.persist_noclobber(&kept)?)) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return read(&kept),
                    // A frozen cache may well be read-only.
                    Err(error) if self.mode == CacheMode::Keep => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(entry.documents)
    }

    fn sweep(&self) {
        let marker = self.folder.join(RECENT).join("last-sweep");
        if age(&marker).is_some_and(|age| age < SWEEP_EVERY) || fs::write(&marker, "\n").is_err() {
            return;
        }
        let files = walkdir::WalkDir::new(self.folder.join(RECENT)).min_depth(2).max_depth(2);
        // The folder is the user's choice, so only files named as ours are touched.
        let is_ours = |path: &Path| {
            blake3::Hash::from_hex(path.file_stem().unwrap_or_default().as_encoded_bytes()).is_ok()
        };
        for path in files.into_iter().flatten().map(walkdir::DirEntry::into_path) {
            if is_ours(&path) && age(&path).is_some_and(|age| age > self.expiry) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn path(&self, shelf: &str, request: &str) -> PathBuf {
        let name = blake3::hash(request.as_bytes()).to_hex();
        self.folder.join(shelf).join(&name[..2]).join(format!("{name}.json"))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        request: &str,
        work: impl FnOnce(&Self, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<T, SourceError> {
        let (cache, request) = (self.clone(), request.to_owned());
        let done =
            tokio::task::spawn_blocking(move || work(&cache, &request)).await.map_err(SourceError::new)?;
        done.map_err(|error| {
            SourceError::new(format!("cannot use the cache in {}: {error}", self.folder.display()))
        })
    }
}

fn age(path: &Path) -> Option<Duration> {
    Some(fs::metadata(path).ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn read(path: &Path) -> io::Result<Vec<Document>> {
    let damaged = |_| io::Error::other(format!("{} is damaged; delete it", path.display()));
    Ok(serde_json::from_slice::<Entry>(&fs::read(path)?).map_err(damaged)?.documents)
}

/// Beside its place, to be moved there whole.
fn draft(path: &Path, entry: &Entry) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(entry)?)?;
    Ok(file)
}
