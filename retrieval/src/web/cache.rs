//! Caches results on disk, in one JSON file for each request.
//!
//! Entries in `recent/` expire. `kept/` holds what experiments saw, and ordinary runs neither read nor change it.
//!
//! A result that was fetched with an API key is served only to that key. The exception is a frozen run, which may read
//! all of `kept/`, since that folder is made to be shared.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::source::SearchResult;
use crate::{Document, SourceError, address};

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

/// Users keep these files, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: CacheKey,
    documents: Vec<Document>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CacheKey {
    /// The request as JSON.
    pub request: String,
    /// A digest of the credentials that the request is sent with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl Cache {
    pub(super) async fn get(&self, key: &CacheKey) -> Result<Option<Vec<Document>>, SourceError> {
        self.blocking(key, |cache, key| {
            let recent = cache.path(RECENT, &key.request, key.owner.as_deref());
            let is_usable =
                cache.mode == CacheMode::Frozen || age(&recent).is_some_and(|age| age < cache.expiry);
            let recent = || Some(is_usable.then(|| read(&recent).ok())??.documents);
            match cache.mode {
                CacheMode::Off => Ok(None),
                CacheMode::On => Ok(recent()),
                CacheMode::Keep | CacheMode::Frozen => match read(&cache.kept_path(key)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        recent().map(|documents| cache.store(key, documents)).transpose()
                    }
                    kept => kept.map(|entry| Some(entry.documents)),
                },
            }
        })
        .await
    }

    /// Stores the documents and returns them, or returns those that another process kept first.
    pub(super) async fn put(&self, key: &CacheKey, documents: Vec<Document>) -> SearchResult {
        self.blocking(key, |cache, key| cache.store(key, documents)).await
    }

    /// Deletes the recent entries that were written by `until` for any of these queries and URLs, and the entries of
    /// the pages that they led to. It blocks.
    pub fn forget(&self, mut subjects: HashSet<String>, until: SystemTime) -> io::Result<()> {
        let is_old_enough =
            |path: &PathBuf| fs::metadata(path).and_then(|it| it.modified()).is_ok_and(|at| at <= until);
        let mut remaining = Vec::from_iter(self.recent_files().filter(is_old_enough));
        // The first pass finds the searches, whose results name the pages that the second finds.
        for _ in 0..2 {
            for path in std::mem::take(&mut remaining) {
                let Ok(Entry { key, documents }) = read(&path) else { continue };
                let request = serde_json::from_str(&key.request).unwrap_or_default();
                if !mentions(&request, &subjects) {
                    remaining.push(path);
                    continue;
                }
                subjects.extend(documents.into_iter().flat_map(|it| [address::identity(&it.url), it.url]));
                match fs::remove_file(&path) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn store(&self, key: &CacheKey, documents: Vec<Document>) -> io::Result<Vec<Document>> {
        let entry = Entry { key: key.clone(), documents };
        match self.mode {
            CacheMode::Off => {}
            CacheMode::On => {
                let path = self.path(RECENT, &key.request, key.owner.as_deref());
                // The result is still usable if it cannot be stored.
                if let Err(error) = write_temporary(&path, &entry).and_then(|file| Ok(file.persist(&path)?)) {
                    tracing::warn!(%error, "the cache cannot be written");
                }
                self.delete_expired();
            }
            CacheMode::Keep | CacheMode::Frozen => {
                let kept = self.kept_path(key);
                let durable =
                    write_temporary(&kept, &entry).and_then(|file| file.as_file().sync_data().map(|()| file));
                match durable.and_then(|file| Ok(file.persist_noclobber(&kept)?)) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        // If the other writer had a different API key, this entry now has a path of its own.
                        return match self.kept_path(key) == kept {
                            true => Ok(read(&kept)?.documents),
                            false => self.store(key, entry.documents),
                        };
                    }
                    // A frozen cache may well be read-only.
                    Err(error) if self.mode == CacheMode::Keep => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(entry.documents)
    }

    fn delete_expired(&self) {
        let marker = self.folder.join(RECENT).join("last-sweep");
        if age(&marker).is_some_and(|age| age < SWEEP_EVERY) || fs::write(&marker, "\n").is_err() {
            return;
        }
        for path in self.recent_files().filter(|path| age(path).is_some_and(|age| age > self.expiry)) {
            let _ = fs::remove_file(path);
        }
    }

    /// Lists the recent entries. The user chose the folder, so files with other names are left alone.
    fn recent_files(&self) -> impl Iterator<Item = PathBuf> {
        let files = walkdir::WalkDir::new(self.folder.join(RECENT)).min_depth(2).max_depth(2);
        let is_entry = |path: &PathBuf| {
            blake3::Hash::from_hex(path.file_stem().unwrap_or_default().as_encoded_bytes()).is_ok()
        };
        files.into_iter().flatten().map(walkdir::DirEntry::into_path).filter(is_entry)
    }

    /// The first API key to keep a request gets the path that has no owner. Every other key gets a path of its own.
    fn kept_path(&self, CacheKey { request, owner }: &CacheKey) -> PathBuf {
        let own = self.path(KEPT, request, Some(owner.as_deref().unwrap_or_default()));
        let first = self.path(KEPT, request, None);
        let has_other_owner =
            || read(&first).is_ok_and(|entry| entry.key.owner.is_some() && entry.key.owner != *owner);
        if own.exists() || (self.mode == CacheMode::Keep && has_other_owner()) { own } else { first }
    }

    fn path(&self, subfolder: &str, request: &str, owner: Option<&str>) -> PathBuf {
        let owner = owner.map(|owner| format!(" {owner}")).unwrap_or_default();
        let name = blake3::hash(format!("{request}{owner}").as_bytes()).to_hex();
        self.folder.join(subfolder).join(&name[..2]).join(format!("{name}.json"))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        key: &CacheKey,
        work: impl FnOnce(&Self, &CacheKey) -> io::Result<T> + Send + 'static,
    ) -> Result<T, SourceError> {
        let cache = self.clone();
        let key = key.clone();
        let done = tokio::task::spawn_blocking(move || work(&cache, &key)).await.map_err(SourceError::new)?;
        done.map_err(|error| {
            SourceError::new(format!("cannot use the cache in {}: {error}", self.folder.display()))
        })
    }
}

/// Whether a request is for one of these queries or URLs. The first item of an array is only the request's kind.
fn mentions(request: &serde_json::Value, subjects: &HashSet<String>) -> bool {
    match request {
        serde_json::Value::String(text) => subjects.contains(text),
        serde_json::Value::Array(items) => items.iter().skip(1).any(|item| mentions(item, subjects)),
        request => request["query"].as_str().is_some_and(|query| subjects.contains(query)),
    }
}

fn age(path: &Path) -> Option<Duration> {
    Some(fs::metadata(path).ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn read(path: &Path) -> io::Result<Entry> {
    let damaged = |_| io::Error::other(format!("{} is damaged; delete it", path.display()));
    serde_json::from_slice(&fs::read(path)?).map_err(damaged)
}

/// Writes the entry to a temporary file beside `path`, so that it can be renamed into place atomically.
fn write_temporary(path: &Path, entry: &Entry) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(entry)?)?;
    Ok(file)
}
