//! The output folder, which one training holds at a time.

pub(crate) mod checkpoint;
mod curves;
mod log;
pub(crate) mod metrics;
mod plot;
pub(crate) mod shelf;
mod tensorboard;
pub(crate) mod weights;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use corrobora_agents::prompts::TRAINED_WITH;
use corrobora_policy::{Adapter, NaiveDate};
use corrobora_runtime::RELEASE;
use corrobora_runtime::journal::Journal;
use serde::Serialize;
use serde_json::Value;

use crate::Error;
use checkpoint::Header;
pub use curves::{Curve, curves};
pub use metrics::rubric_history;

const LOCK: &str = "training.lock";
/// What training would replace, were it someone else's.
const OWN_NAMES: [&str; 10] = [
    "world",
    "lessons",
    TRAINED_WITH,
    "corrobora.toml",
    "best.toml",
    shelf::FOLDER,
    metrics::FILE,
    metrics::RUBRICS,
    metrics::PLOT,
    metrics::EVENTS,
];
/// These are written only after a checkpoint.
const WEIGHTS: [&str; 4] = ["model", "adapter", "stages", weights::BEST];

/// Settings by their dotted keys.
pub(crate) type Terms = BTreeMap<String, Value>;

#[derive(Clone)]
pub struct Output {
    folder: PathBuf,
    /// Of the checkpoint that was there.
    pub(crate) resumed: Option<Header>,
    pub warnings: Vec<String>,
    _lock: Arc<File>,
}

pub fn holds_training(folder: &Path) -> bool {
    folder.join(LOCK).exists()
}

/// The files and folders that a training writes in this folder.
pub fn outputs(folder: &Path) -> Vec<PathBuf> {
    let names = OWN_NAMES.iter().chain(&WEIGHTS).chain(&["teachers", LOCK]);
    let present = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let former_best = present.filter(|path| weights::Best::is_at(path));
    names.map(|name| folder.join(name)).chain(Journal::paths_in(folder)).chain(former_best).collect()
}

pub(crate) fn unwritable(path: &Path) -> impl Fn(std::io::Error) -> Error + '_ {
    move |error| Error::Failed(format!("cannot write {}: {error}", path.display()))
}

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    corrobora_runtime::files::write_whole(path, bytes).map_err(unwritable(path))
}

pub(crate) fn write_rows(path: &Path, rows: &[impl Serialize]) -> Result<(), Error> {
    let text: String = rows.iter().map(|row| serde_json::json!(row).to_string() + "\n").collect();
    write_file(path, text.as_bytes())
}

impl Output {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let unusable =
            |problem: String| Error::Input(format!("cannot train into {}: {problem}", folder.display()));
        let stray = |names: &[&'static str], is_ours: bool| {
            names.iter().copied().find(|name| !is_ours && folder.join(name).exists())
        };
        let has_checkpoint = !shelf::list(folder).is_empty();
        if let Some(name) = stray(&WEIGHTS, has_checkpoint)
            .or(stray(&OWN_NAMES, has_checkpoint || folder.join(LOCK).exists()))
        {
            return Err(unusable(format!(
                "it has no training to resume, and its `{name}` would be replaced; give another --out"
            )));
        }
        if folder.join(weights::BEST).exists() && !weights::Best::is_in(folder) {
            return Err(unusable(
                "its `best` is not this training's, and would be replaced; move it away".into(),
            ));
        }
        let opened = fs::create_dir_all(folder)
            .and_then(|()| Ok((File::create(folder.join(LOCK))?, folder.canonicalize()?)));
        let (lock, folder) = opened.map_err(|error| unusable(error.to_string()))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => unusable("another training is at work there".into()),
            TryLockError::Error(error) => unusable(error.to_string()),
        })?;
        let (resumed, warnings) = shelf::newest(&folder)?;
        Ok(Self { resumed, warnings, folder, _lock: Arc::new(lock) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `None` if there is no checkpoint, and otherwise its snapshot, if it has one.
    pub fn snapshot(&self) -> Option<Option<Value>> {
        self.resumed.as_ref().map(|header| header.snapshot.clone())
    }

    /// The day that the training began, which its prompts keep to.
    pub fn date(&self) -> NaiveDate {
        self.resumed.as_ref().map_or_else(corrobora_policy::today, |header| header.date)
    }

    /// The releases that have had a part in a training that has made this many steps.
    pub(crate) fn releases(&self, steps: usize) -> Vec<String> {
        let Some(header) = &self.resumed else { return vec![RELEASE.into()] };
        let mut releases = header.releases.clone();
        if steps > header.position.steps && !releases.iter().any(|release| release == RELEASE) {
            releases.push(RELEASE.into());
        }
        releases
    }

    pub(crate) fn lessons(&self, stage: &str) -> PathBuf {
        self.folder.join("lessons").join(format!("{stage}.jsonl"))
    }

    pub(crate) fn weights(&self, adapter: &Adapter) -> PathBuf {
        self.folder.join(if adapter.is_whole() { "model" } else { "adapter" })
    }

    pub(crate) fn stage(&self, name: &str) -> PathBuf {
        self.folder.join("stages").join(name)
    }
}
