//! The folder of checkpoints: which to resume from, and which to keep.

use std::fs;
use std::path::{Path, PathBuf};

use super::checkpoint::{self, Header, Unreadable};
use super::unwritable;
use crate::Error;

pub(super) const FOLDER: &str = "checkpoints";

pub(crate) fn path(out: &Path, steps: usize) -> PathBuf {
    out.join(FOLDER).join(format!("step-{steps:08}.safetensors"))
}

/// Their steps, newest first.
pub(super) fn list(out: &Path) -> Vec<usize> {
    let steps = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok()
    };
    let mut all: Vec<usize> =
        fs::read_dir(out.join(FOLDER)).into_iter().flatten().flatten().filter_map(steps).collect();
    all.sort_unstable_by(|a, b| b.cmp(a));
    all
}

/// Of the newest that is whole, with a warning for each newer one, which is set aside.
pub(super) fn newest(out: &Path) -> Result<(Option<Header>, Vec<String>), Error> {
    let mut damaged = Vec::new();
    for steps in list(out) {
        match checkpoint::header(&path(out, steps)) {
            Err(Unreadable::Refused(error)) => return Err(error),
            Err(Unreadable::Damaged) => damaged.push(path(out, steps)),
            Ok(header) => {
                let set_aside = |path: &PathBuf| {
                    fs::rename(path, path.with_extension("damaged")).map_err(unwritable(path))?;
                    Ok(format!(
                        "the checkpoint {} is damaged; going on from that of step {steps}",
                        path.display()
                    ))
                };
                return Ok((Some(header), damaged.iter().map(set_aside).collect::<Result<_, Error>>()?));
            }
        }
    }
    let none = || {
        format!(
            "every checkpoint in {} is damaged; restore one, or give another --out",
            out.join(FOLDER).display()
        )
    };
    damaged.is_empty().then_some((None, Vec::new())).ok_or_else(|| Error::Input(none()))
}

/// Leaves the newest `count`, and the best. What a killed process left half written goes too.
pub(crate) fn prune(out: &Path, count: usize, best: Option<usize>) -> Result<(), Error> {
    let old =
        list(out).into_iter().skip(count).filter(|&steps| Some(steps) != best).map(|steps| path(out, steps));
    let all = fs::read_dir(out.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    let partial =
        all.filter(|path| path.extension().is_some_and(|end| end == corrobora_runtime::files::PARTIAL));
    old.chain(partial).try_for_each(|path| fs::remove_file(&path).map_err(unwritable(&path)))
}
