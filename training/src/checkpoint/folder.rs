//! The folder of checkpoints: which to resume from, and which to keep.

use std::fs;
use std::path::{Path, PathBuf};

use corrobora_runtime::files::PARTIAL_EXTENSION;

use super::{Header, ReadError};
use crate::Error;
use crate::output::{entries, write_error};

pub(crate) const CHECKPOINTS: &str = "checkpoints";

pub(crate) fn path(out: &Path, step: usize) -> PathBuf {
    out.join(CHECKPOINTS).join(format!("step-{step:08}.safetensors"))
}

/// Returns the steps that have a checkpoint, newest first.
pub(crate) fn saved_steps(out: &Path) -> Vec<usize> {
    let step = |path: PathBuf| {
        path.file_name()?.to_str()?.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok()
    };
    let mut steps: Vec<usize> = entries(&out.join(CHECKPOINTS)).filter_map(step).collect();
    steps.sort_unstable_by(|a, b| b.cmp(a));
    steps
}

/// Returns the header of the newest intact checkpoint. Each newer one is set aside, with a warning.
pub(crate) fn newest_intact(out: &Path) -> Result<(Option<Header>, Vec<String>), Error> {
    let mut damaged = Vec::new();
    for step in saved_steps(out) {
        let file = path(out, step);
        match Header::read(&file) {
            Err(ReadError::Fatal(problem)) => {
                return Err(Error::Input(format!("cannot use {}: {problem}", file.display())));
            }
            Err(ReadError::Damaged) => damaged.push(file),
            Ok(header) => {
                let mut warnings = Vec::new();
                for file in &damaged {
                    fs::rename(file, file.with_extension("damaged")).map_err(write_error(file))?;
                    let file = file.display();
                    warnings
                        .push(format!("the checkpoint {file} is damaged; going on from that of step {step}"));
                }
                return Ok((Some(header), warnings));
            }
        }
    }
    if damaged.is_empty() {
        return Ok((None, Vec::new()));
    }
    Err(Error::Input(format!(
        "every checkpoint in {} is damaged; restore one, or give another output folder",
        out.join(CHECKPOINTS).display()
    )))
}

/// Deletes all but the newest `count` checkpoints and the best, and any file that a killed process left half written.
pub(crate) fn prune(out: &Path, count: usize, best: Option<usize>) -> Result<(), Error> {
    let old = saved_steps(out).into_iter().skip(count).filter(|&step| Some(step) != best);
    let partial = entries(&out.join(CHECKPOINTS))
        .filter(|it| it.extension().is_some_and(|end| end == PARTIAL_EXTENSION));
    let mut files = old.map(|step| path(out, step)).chain(partial);
    files.try_for_each(|file| fs::remove_file(&file).map_err(write_error(&file)))
}
