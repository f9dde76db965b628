//! The output folder, which one training holds at a time.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use corrobora_agents::prompts::TRAINED_WITH;
use corrobora_policy::{Adapter, NaiveDate};
use corrobora_runtime::RELEASE;
use corrobora_runtime::journal::Journal;
use serde::Serialize;
use serde_json::Value;

use crate::checkpoint::weights::{BEST, Best};
use crate::checkpoint::{self, Header};
use crate::{Error, metrics};

const LOCK: &str = "training.lock";
/// Training replaces these, so it refuses a folder in which they are someone else's.
const OWN_NAMES: [&str; 10] = [
    "world",
    "lessons",
    TRAINED_WITH,
    "corrobora.toml",
    "best.toml",
    checkpoint::folder::CHECKPOINTS,
    metrics::METRICS_FILE,
    metrics::RUBRICS_FILE,
    metrics::PLOT_FILE,
    metrics::EVENTS_FOLDER,
];
/// These are written only after a checkpoint.
const WEIGHT_FOLDERS: [&str; 4] = ["model", "adapter", "stages", BEST];

#[derive(Clone)]
pub struct Output {
    folder: PathBuf,
    /// The header of the checkpoint that the folder already had.
    pub(crate) resumed: Option<Header>,
    pub warnings: Vec<String>,
    _lock: Arc<File>,
}

pub fn holds_training(folder: &Path) -> bool {
    folder.join(LOCK).exists()
}

/// Returns the files and folders that a training writes in this folder.
pub fn outputs(folder: &Path) -> Vec<PathBuf> {
    let names = OWN_NAMES.iter().chain(&WEIGHT_FOLDERS).chain(&["teachers", LOCK]);
    let former_best = entries(folder).filter(|path| Best::is_at(path));
    names.map(|name| folder.join(name)).chain(Journal::paths_in(folder)).chain(former_best).collect()
}

/// A folder that cannot be read has no entries.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn write_error(path: &Path) -> impl Fn(std::io::Error) -> Error + '_ {
    move |error| Error::Failed(format!("cannot write {}: {error}", path.display()))
}

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    corrobora_runtime::files::write_atomic(path, bytes).map_err(write_error(path))
}

pub(crate) fn json_lines(rows: &[impl Serialize]) -> String {
    rows.iter().map(|row| serde_json::json!(row).to_string() + "\n").collect()
}

pub(crate) fn write_rows(path: &Path, rows: &[impl Serialize]) -> Result<(), Error> {
    write_file(path, json_lines(rows).as_bytes())
}

impl Output {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let unusable =
            |problem: &str| Error::Input(format!("cannot train into {}: {problem}", folder.display()));
        if checkpoint::folder::saved_steps(folder).is_empty() {
            let foreign = if holds_training(folder) { &[][..] } else { &OWN_NAMES };
            if let Some(name) = WEIGHT_FOLDERS.iter().chain(foreign).find(|name| folder.join(name).exists()) {
                return Err(unusable(&format!(
                    "it has no training to resume, and its `{name}` would be replaced; give another output folder"
                )));
            }
        }
        if folder.join(BEST).exists() && !Best::is_at(&folder.join(BEST)) {
            return Err(unusable("its `best` is not this training's, and would be replaced; move it away"));
        }
        let io_error = |error: std::io::Error| unusable(&error.to_string());
        fs::create_dir_all(folder).map_err(io_error)?;
        let lock = File::create(folder.join(LOCK)).map_err(io_error)?;
        let folder = folder.canonicalize().map_err(io_error)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => unusable("another training is at work there"),
            TryLockError::Error(error) => io_error(error),
        })?;
        let (resumed, warnings) = checkpoint::folder::newest_intact(&folder)?;
        Ok(Self { resumed, warnings, folder, _lock: Arc::new(lock) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns `None` if there is no checkpoint, and otherwise its snapshot, if it has one.
    pub fn snapshot(&self) -> Option<Option<Value>> {
        self.resumed.as_ref().map(|header| header.snapshot.clone())
    }

    /// Returns the day that the training began, which its prompts give as today's date throughout.
    pub fn date(&self) -> NaiveDate {
        self.resumed.as_ref().map_or_else(corrobora_policy::today, |header| header.date)
    }

    /// Returns the releases that have made the training's first `steps`.
    pub(crate) fn releases(&self, steps: usize) -> Vec<String> {
        let Some(header) = &self.resumed else { return vec![RELEASE.into()] };
        let mut releases = header.releases.clone();
        if steps > header.position.steps && !releases.iter().any(|release| release == RELEASE) {
            releases.push(RELEASE.into());
        }
        releases
    }

    pub(crate) fn sft_examples_file(&self, stage: &str) -> PathBuf {
        self.folder.join("lessons").join(format!("{stage}.jsonl"))
    }

    pub(crate) fn weights_folder(&self, adapter: &Adapter) -> PathBuf {
        self.folder.join(if adapter.is_full_fine_tune() { "model" } else { "adapter" })
    }

    pub(crate) fn stage_folder(&self, stage: &str) -> PathBuf {
        self.folder.join("stages").join(stage)
    }
}
