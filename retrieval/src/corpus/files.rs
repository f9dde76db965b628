//! Which files a corpus holds, and reading each by its kind.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;
use walkdir::WalkDir;

use super::{json_lines, prose};
use crate::Document;

const NAMES_IN_A_WARNING: usize = 3;

pub(super) struct File {
    pub path: PathBuf,
    pub kind: Kind,
    pub stamp: Stamp,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    JsonLines,
    Markdown,
    Text,
}

/// Differs whenever a file's contents may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub bytes: u64,
    changed: String,
}

/// The readable files by their URLs, and warnings about the rest.
pub(super) fn scan(roots: &[PathBuf]) -> (BTreeMap<String, File>, Vec<String>) {
    let (mut files, mut warnings, mut unsupported) = (BTreeMap::new(), Vec::new(), Vec::new());
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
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
        match (Kind::of(&path), Url::from_file_path(&path)) {
            (Some(kind), Ok(url)) => {
                drop(files.insert(url.into(), File { path, kind, stamp: Stamp::of(&metadata) }))
            }
            _ => unsupported.push(path.display().to_string()),
        }
    }
    if !unsupported.is_empty() {
        let more = unsupported.len().saturating_sub(NAMES_IN_A_WARNING);
        unsupported.truncate(NAMES_IN_A_WARNING);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        warnings.push(format!(
            "skipped {}{more}: only .jsonl, .md and .txt files are read",
            unsupported.join(", ")
        ));
    }
    (files, warnings)
}

impl Kind {
    fn of(path: &Path) -> Option<Self> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "jsonl" | "ndjson" | "jsonlines" | "json" => Some(Self::JsonLines),
            "md" | "markdown" | "mdx" => Some(Self::Markdown),
            "txt" | "text" | "rst" | "" => Some(Self::Text),
            _ => None,
        }
    }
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

impl File {
    /// Hands over each document as it is read, and gives warnings about what was not.
    pub fn read<E>(
        &self,
        url: &str,
        mut each: impl FnMut(Document) -> Result<(), E>,
    ) -> Result<Vec<String>, E> {
        let document = match self.kind {
            Kind::JsonLines => return json_lines::read(&self.path, url, each),
            Kind::Markdown => prose::markdown(&self.path, url),
            Kind::Text => prose::plain(&self.path, url),
        };
        match document {
            Ok(document) => each(document).map(|()| Vec::new()),
            Err(problem) => Ok(vec![format!("skipped {}: {problem}", self.path.display())]),
        }
    }
}
