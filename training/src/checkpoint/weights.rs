//! Exports weights in the forms that other programs load: the latest, each stage's, and the best.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use corrobora_agents::prompts::TRAINED_WITH;
use corrobora_policy::Adapter;
use serde::{Deserialize, Serialize};

use super::folder::CHECKPOINTS;
use crate::Error;
use crate::output::write_error;
use crate::training_context::TrainingContext;

pub(crate) const BEST: &str = "best";
const RECORD_FILE: &str = "evaluation.json";
const REPLACED: &str = "old";

/// This record is stored in the best weights' folder, so the two always agree. A new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Best {
    pub step: usize,
    pub stage: String,
    pub eval_score: f64,
    /// Scores with different digests cannot be compared.
    #[serde(rename = "measure")]
    pub eval_digest: String,
}

impl Best {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(RECORD_FILE).exists()
    }

    pub fn read(out: &Path) -> Option<Self> {
        let folder = out.join(BEST);
        if !folder.exists() {
            // An export was killed between its two renames, or there has been none.
            fs::rename(staging_folder(out, &folder).join(REPLACED), &folder).ok()?;
        }
        serde_json::from_slice(&fs::read(folder.join(RECORD_FILE)).ok()?).ok()
    }

    pub fn set_aside(self, out: &Path) -> Result<PathBuf, Error> {
        let target = out.join(format!("{BEST}-{}-{}", self.step, self.eval_digest));
        fs::rename(out.join(BEST), &target).map_err(write_error(&target)).map(|()| target)
    }
}

/// The weights for `folder` are written here first. It is among the checkpoints, where no name is the user's.
fn staging_folder(out: &Path, folder: &Path) -> PathBuf {
    out.join(CHECKPOINTS).join("staging").join(folder.strip_prefix(out).unwrap_or(folder))
}

/// Writes the weights to `folder`, with the prompts that they were trained with. The old folder stays until the new
/// one is complete and on the disk, and whatever the user has added to it is carried over.
pub(crate) fn export(
    context: &TrainingContext,
    adapter: &Adapter,
    out: &Path,
    folder: &Path,
    best: Option<&Best>,
) -> Result<(), Error> {
    let staging = staging_folder(out, folder);
    let new = staging.join("new");
    let old = staging.join(REPLACED);
    let write = || {
        // A killed export may have left either folder behind.
        if old.exists() && folder.exists() {
            carry_over(&old, folder)?;
        }
        if new.exists() {
            fs::remove_dir_all(&new)?;
        }
        context.method.save_prompts(&new.join(TRAINED_WITH), &context.roles)?;
        adapter.save(&new, context.policy.network(), &context.base_model)?;
        context.policy.save_tokenizer(&new)?;
        if let Some(best) = best {
            fs::write(new.join(RECORD_FILE), serde_json::json!(best).to_string())?;
        }
        sync(&new)?;
        if folder.exists() {
            fs::rename(folder, &old)?;
        }
        folder.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(&new, folder)?;
        if old.exists() {
            carry_over(&old, folder)?;
        }
        fs::remove_dir_all(&staging)?;
        // The folders above it go too, unless another export's remains are in them.
        let mut parents = staging.ancestors().skip(1).take_while(|it| !it.ends_with(CHECKPOINTS));
        let _ = parents.try_for_each(fs::remove_dir);
        Ok(())
    };
    write().map_err(write_error(folder))
}

/// Moves what `new` lacks from `old`, and removes the rest of `old`.
fn carry_over(old: &Path, new: &Path) -> io::Result<()> {
    for entry in fs::read_dir(old)? {
        let entry = entry?;
        let target = new.join(entry.file_name());
        if !target.exists() {
            fs::rename(entry.path(), target)?;
        } else if entry.file_type()?.is_dir() {
            carry_over(&entry.path(), &target)?;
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
