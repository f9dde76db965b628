//! The list of files that an index holds. It is committed together with their passages, so the two always agree.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::files::{File, Files, Stamp};
use crate::documents::SUPPORTED_KINDS;

pub(super) const RETRY_AFTER: Duration = Duration::from_secs(3600);
const NAMES_IN_A_WARNING: usize = 3;

/// The entries by their file's URL.
pub(super) type Manifest = BTreeMap<String, Entry>;

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub stamp: Stamp,
    pub warnings: Vec<String>,
    pub is_other_kind: bool,
    /// When to retry a file after a transient failure. The retry is delayed, since a stalled parser costs a minute.
    pub retry_at: Option<SystemTime>,
}

impl Entry {
    pub fn is_current(&self, file: &File) -> bool {
        file.stamp == self.stamp && self.retry_at.is_none_or(|time| time > SystemTime::now())
    }
}

/// Collects the warnings. Files of unsupported kinds share one, since a folder may hold thousands of pictures.
pub(super) fn warnings(manifest: &Manifest, files: &Files) -> Vec<String> {
    let mut warnings: Vec<String> = manifest.values().flat_map(|entry| entry.warnings.clone()).collect();
    let mut others =
        manifest.iter().filter(|(_, entry)| entry.is_other_kind).filter_map(|(url, _)| files.get(url));
    let names: Vec<String> =
        others.by_ref().take(NAMES_IN_A_WARNING).map(|file| file.path.display().to_string()).collect();
    if !names.is_empty() {
        let more = Some(others.count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
        warnings.push(format!("skipped {}{}: {SUPPORTED_KINDS}", names.join(", "), more.unwrap_or_default()));
    }
    warnings
}
