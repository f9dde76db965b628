//! Identifies a corpus or a model by the contents of its files, regardless of their names and locations.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

const MAX_FILES_LISTED: usize = 3;

/// The sorted digests of the files. It is stored, and reveals no file name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(Vec<String>);

/// Files with the digests of their contents.
#[derive(Clone, Debug)]
pub struct Contents(Vec<(PathBuf, String)>);

/// The files of each input, keyed by the name of its setting.
pub type Inputs = BTreeMap<String, Contents>;
pub type Fingerprints = BTreeMap<String, Fingerprint>;

impl Contents {
    /// Reads and hashes every file. This blocks.
    pub fn read(paths: Vec<PathBuf>) -> io::Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let mut hasher = blake3::Hasher::new();
            let read = std::fs::File::open(&path).and_then(|file| hasher.update_reader(file).map(drop));
            read.map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))?;
            files.push((path, hasher.finalize().to_hex()[..16].to_owned()));
        }
        Ok(Self(files))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let mut digests = Vec::from_iter(self.0.iter().map(|(_, digest)| digest.clone()));
        digests.sort();
        Fingerprint(digests)
    }

    /// Returns one digest of all the files.
    pub fn digest(&self) -> String {
        blake3::hash(self.fingerprint().0.concat().as_bytes()).to_hex()[..16].to_owned()
    }

    fn describe_change(&self, earlier: &Fingerprint) -> Option<String> {
        let mut unmatched = BTreeMap::<&str, usize>::new();
        for digest in &earlier.0 {
            *unmatched.entry(digest).or_default() += 1;
        }
        let mut new = Vec::new();
        for (path, digest) in &self.0 {
            match unmatched.get_mut(digest.as_str()) {
                Some(count @ 1..) => *count -= 1,
                _ => new.push(path.display().to_string()),
            }
        }
        let missing = earlier.0.len().saturating_sub(self.0.len());
        let mut changes = Vec::new();
        if !new.is_empty() {
            let more = new.len().saturating_sub(MAX_FILES_LISTED);
            new.truncate(MAX_FILES_LISTED);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            changes.push(format!("new or edited: {}{more}", new.join(", ")));
        }
        if missing > 0 {
            changes.push(format!("{missing} of its {} files missing", earlier.0.len()));
        }
        (!changes.is_empty()).then(|| changes.join("; "))
    }
}

pub fn fingerprints(inputs: &Inputs) -> Fingerprints {
    inputs.iter().map(|(name, contents)| (name.clone(), contents.fingerprint())).collect()
}

/// Describes the first input whose files have changed. An input that either side lacks is skipped.
pub fn first_change(inputs: &Inputs, earlier: &Fingerprints) -> Option<String> {
    inputs.iter().find_map(|(name, contents)| {
        let change = contents.describe_change(earlier.get(name)?)?;
        Some(format!("the contents of `{name}` have changed ({change})"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renamed_files_match_and_edited_or_missing_ones_are_reported() {
        let folder = tempfile::tempdir().unwrap();
        let contents = |files: &[(&str, &str)]| {
            let write = |(name, text): &(&str, &str)| {
                std::fs::write(folder.path().join(name), text).unwrap();
                folder.path().join(name)
            };
            Contents::read(files.iter().map(write).collect()).unwrap()
        };
        let earlier = contents(&[("a", "1"), ("b", "2"), ("c", "2")]).fingerprint();
        let change = |files| contents(files).describe_change(&earlier);
        assert_eq!(change(&[("x", "2"), ("y", "2"), ("z", "1")]), None);
        assert!(change(&[("a", "1"), ("b", "2"), ("c", "1")]).unwrap().ends_with('c'));
        assert_eq!(change(&[("a", "1"), ("b", "2")]).unwrap(), "1 of its 3 files missing");
    }
}
