//! `experiment.json`: the set-up that all of a folder's runs share.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use corrobora_agents::sharing;
use corrobora_runtime::files::write_whole;
use corrobora_runtime::fingerprint::{self, Fingerprints, Inputs};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FORMAT_VERSION, HEADER, refused};
use crate::experiment::Error;

/// The settings that results depend on, by name.
pub type SettingValues = BTreeMap<String, Value>;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub version: u32,
    pub terms: SettingValues,
    /// The defaults and prompts that it began with. Format 1 has none.
    #[serde(default)]
    pub snapshot: Option<Value>,
    /// Of the corpus and the weights, under the names of their terms. Format 1 has none.
    #[serde(default)]
    pub fingerprints: Fingerprints,
}

/// All that results depend on.
#[derive(Clone, Default)]
pub struct Setup {
    pub terms: SettingValues,
    /// The contents of those of its files that have been read.
    pub inputs: Inputs,
}

impl Header {
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let Ok(bytes) = fs::read(folder.join(HEADER)) else { return Ok(None) };
        let mut header: Self =
            serde_json::from_slice(&bytes).map_err(|error| refused(folder, format!("{HEADER}: {error}")))?;
        if header.version > FORMAT_VERSION {
            return Err(refused(folder, "a later release made it; upgrade Corrobora"));
        }
        if header.version == 1 {
            migrate_format_1(&mut header.terms);
        }
        Ok(Some(header))
    }

    /// The first difference, in words.
    pub fn change(&self, setup: &Setup) -> Option<String> {
        // Files with the same contents may have been moved.
        let has_contents =
            |name: &str| setup.inputs.contains_key(name) && self.fingerprints.contains_key(name);
        let differs = |name: &str, was: &Value| setup.terms.get(name).is_some_and(|now| now != was);
        match self.terms.iter().find(|(name, was)| differs(name, was) && !has_contents(name)) {
            Some((name, was)) => Some(format!("`{name}` has changed from {was}")),
            None => fingerprint::first_change(&setup.inputs, &self.fingerprints),
        }
    }

    pub fn write(&self, folder: &Path) -> std::io::Result<()> {
        write_whole(&folder.join(HEADER), format!("{:#}\n", json!(self)).as_bytes())
    }
}

/// Format 1 held absolute paths, and left out the defaults of the sources.
fn migrate_format_1(terms: &mut SettingValues) {
    let is_unset =
        |terms: &SettingValues, name: &str| terms.get(name).is_none_or(|it| it.is_null() || *it == json!([]));
    if is_unset(terms, "corpus") && is_unset(terms, "search") {
        terms.insert("search".into(), json!(["wikipedia"]));
    }
    for (name, default) in [("open_results", true), ("jina", false)] {
        if is_unset(terms, name) {
            terms.insert(name.into(), default.into());
        }
    }
    terms.values_mut().for_each(label_paths);
}

/// Replaces each absolute path by its [label](sharing::path_label), since the folder is passed on.
pub fn label_paths(term: &mut Value) {
    match term {
        Value::String(text) => *text = sharing::path_label(text),
        Value::Array(items) => items.iter_mut().for_each(label_paths),
        _ => {}
    }
}
