//! Finds the files of a corpus.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;
use walkdir::WalkDir;

use super::credentials;

/// Word's lock files and the shadow folder of archives made on a Mac count as hidden too.
const HIDDEN_PREFIXES: [&str; 3] = [".", "~$", "__MACOSX"];

/// The files of a corpus by their URLs.
pub(super) type Files = BTreeMap<String, File>;

pub(super) struct File {
    pub path: PathBuf,
    /// Its folders below the corpus's root, and its name without the extension.
    pub names: String,
    pub stamp: Stamp,
}

/// A stamp changes whenever the file's contents may have changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub bytes: u64,
    changed: String,
}

/// Returns the files by their URLs, and warnings about the paths that are left out or cannot be followed.
pub(super) fn scan(roots: &[PathBuf], withheld: &[PathBuf]) -> (Files, Vec<String>) {
    let mut files = BTreeMap::new();
    let mut warnings = Vec::new();
    let withheld = HashSet::<&Path>::from_iter(withheld.iter().map(PathBuf::as_path));
    for root in roots {
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        let mut walk = walk.filter_entry(|entry| {
            (entry.depth() == 0 || !is_hidden(entry.file_name())) && !withheld.contains(entry.path())
        });
        while let Some(entry) = walk.next() {
            let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok(found) => found,
                Err(error) => {
                    warnings.push(format!("skipped a path: {error}"));
                    continue;
                }
            };
            let target = entry.path_is_symlink().then(|| entry.path().canonicalize().ok()).flatten();
            let mut names = target.as_deref().into_iter().chain([entry.path()]);
            let skipped = |cause| format!("skipped {}: {cause}", entry.path().display());
            if target.as_deref().is_some_and(|target| is_hidden_from(root, target)) {
                warnings.push(skipped("it is a link to a hidden file or folder"));
                if metadata.is_dir() {
                    walk.skip_current_dir();
                }
            } else if metadata.is_file() && names.any(credentials::matches_file_name) {
                warnings.push(skipped(credentials::CAUSE));
            } else if let (true, Ok(url)) = (metadata.is_file(), Url::from_file_path(entry.path())) {
                let below = entry.path().strip_prefix(root).ok().filter(|_| entry.depth() > 0);
                let names = below.unwrap_or(entry.file_name().as_ref()).with_extension("");
                let names = names.to_string_lossy().replace(std::path::MAIN_SEPARATOR, " ");
                files.insert(
                    url.into(),
                    File { names, path: entry.path().to_owned(), stamp: Stamp::of(&metadata) },
                );
            }
        }
    }
    (files, warnings)
}

fn is_hidden(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    HIDDEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Hidden folders that the root itself lies in do not count, since the user chose them.
fn is_hidden_from(root: &Path, target: &Path) -> bool {
    let shared = root.iter().zip(target).take_while(|(a, b)| a == b).count();
    target.iter().skip(shared).any(is_hidden)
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
