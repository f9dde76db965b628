//! Weights as other programs load them: the latest, each stage's, and the best.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use corrobora_agents::prompts::TRAINED_WITH;
use corrobora_policy::Adapter;
use serde::{Deserialize, Serialize};

use super::{shelf, unwritable};
use crate::Error;
use crate::training_context::TrainingContext;

pub(crate) const BEST: &str = "best";
const RECORD: &str = "evaluation.json";
const REPLACED: &str = "old";

/// It lies with the weights, so the two always agree. New fields need a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Best {
    pub step: usize,
    pub stage: String,
    pub eval_score: f64,
    /// A digest of how it was scored. Scores under another do not compare.
    pub measure: String,
}

impl Best {
    pub fn is_in(out: &Path) -> bool {
        Self::is_at(&out.join(BEST))
    }

    pub fn is_at(folder: &Path) -> bool {
        folder.join(RECORD).exists()
    }

    pub fn read(out: &Path) -> Option<Self> {
        let folder = out.join(BEST);
        if !folder.exists() {
            // An export was killed between its two renames, or there has been none.
            fs::rename(staging(out, &folder).join(REPLACED), &folder).ok()?;
        }
        serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()
    }

    pub fn set_aside(self, out: &Path) -> Result<PathBuf, Error> {
        let place = out.join(format!("{BEST}-{}-{}", self.step, self.measure));
        fs::rename(out.join(BEST), &place).map_err(unwritable(&place)).map(|()| place)
    }
}

/// Where the weights for `folder` are written first. It is among the checkpoints, where no name is the user's.
fn staging(out: &Path, folder: &Path) -> PathBuf {
    out.join(shelf::FOLDER).join("staging").join(folder.strip_prefix(out).unwrap_or(folder))
}

/// With the prompts that it was trained with. The old folder stays until the new one is whole and on the disk, and
/// whatever the user has added to it is carried over.
pub(crate) fn export(
    training_context: &TrainingContext,
    adapter: &Adapter,
    out: &Path,
    folder: &Path,
    best: Option<&Best>,
) -> Result<(), Error> {
    let [new, old] = ["new", REPLACED].map(|name| staging(out, folder).join(name));
    let write = || {
        // What a killed export left.
        if old.exists() && folder.exists() {
            carry_over(&old, folder)?;
        }
        if new.exists() {
            fs::remove_dir_all(&new)?;
        }
        training_context.method.prompts.save(&new.join(TRAINED_WITH), &training_context.roles)?;
        adapter.save(&new, training_context.policy.network(), &training_context.base_model)?;
        training_context.policy.save_tokenizer(&new)?;
        best.map(|best| fs::write(new.join(RECORD), serde_json::json!(best).to_string())).transpose()?;
        sync(&new)?;
        if folder.exists() {
            fs::rename(folder, &old)?;
        }
        folder.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(&new, folder)?;
        if old.exists() {
            carry_over(&old, folder)?;
        }
        fs::remove_dir_all(staging(out, folder))?;
        // The folders above it go too, unless another export's remains are in them.
        let above = staging(out, folder);
        let _ = above
            .ancestors()
            .skip(1)
            .take_while(|it| !it.ends_with(shelf::FOLDER))
            .try_for_each(fs::remove_dir);
        Ok(())
    };
    write().map_err(unwritable(folder))
}

/// Moves what `new` lacks from `old`, and removes the rest of `old`.
fn carry_over(old: &Path, new: &Path) -> io::Result<()> {
    for entry in fs::read_dir(old)? {
        let entry = entry?;
        let place = new.join(entry.file_name());
        if !place.exists() {
            fs::rename(entry.path(), place)?;
        } else if entry.file_type()?.is_dir() {
            carry_over(&entry.path(), &place)?;
        }
    }
    fs::remove_dir_all(old)
}

fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync(&entry?.path()))
    } else {
        File::open(path)?.sync_all()
    }
}
