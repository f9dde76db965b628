//! Which files a corpus holds.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;
use walkdir::WalkDir;

/// Word's lock files and the shadow folder of archives made on a Mac count as hidden too.
const HIDDEN: [&str; 3] = [".", "~$", "__MACOSX"];

pub(super) struct File {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// Differs whenever a file's contents may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub bytes: u64,
    changed: String,
}

/// The files by their URLs, and warnings about paths that cannot be followed.
pub(super) fn scan(roots: &[PathBuf]) -> (BTreeMap<String, File>, Vec<String>) {
    let (mut files, mut warnings) = (BTreeMap::new(), Vec::new());
    let is_visible = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !HIDDEN.iter().any(|start| name.starts_with(start))
    };
    for entry in roots.iter().flat_map(|root| {
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible)
    }) {
        let (metadata, path) = match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
            Ok((metadata, _)) if !metadata.is_file() => continue,
            Ok(found) => found,
            Err(error) => {
                warnings.push(format!("skipped a path: {error}"));
                continue;
            }
        };
        if let Ok(url) = Url::from_file_path(&path) {
            files.insert(url.into(), File { path, stamp: Stamp::of(&metadata) });
        }
    }
    (files, warnings)
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        // Copying tools set the modification time back; only the system sets the change time.
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            format!("{}.{}", metadata.ctime(), metadata.ctime_nsec())
        };
        #[cfg(not(unix))]
        let changed = format!("{:?}", metadata.modified().ok());
        Self { bytes: metadata.len(), changed }
    }
}
