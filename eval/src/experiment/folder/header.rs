//! `experiment.json`: the set-up that all of a folder's runs share.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use corrobora_agents::sharing;
use corrobora_runtime::files::write_atomic;
use corrobora_runtime::fingerprint::{self, Fingerprints, Inputs};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FORMAT_VERSION, HEADER, unusable_folder};
use crate::experiment::Error;

/// The settings that results depend on, by name.
pub type SettingValues = BTreeMap<String, Value>;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub version: u32,
    pub terms: SettingValues,
    /// The defaults and prompts that the experiment began with. Format 1 has none.
    #[serde(default)]
    pub snapshot: Option<Value>,
    /// The fingerprints of the corpus and the weights, by the names of their settings. Format 1 has none.
    #[serde(default)]
    pub fingerprints: Fingerprints,
}

/// The settings and input files that results depend on.
#[derive(Clone, Default)]
pub struct Setup {
    pub terms: SettingValues,
    /// The contents of the input files that have been read so far.
    pub inputs: Inputs,
}

impl Header {
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let Ok(bytes) = fs::read(folder.join(HEADER)) else { return Ok(None) };
        let mut header: Self = serde_json::from_slice(&bytes)
            .map_err(|error| unusable_folder(folder, format!("{HEADER}: {error}")))?;
        if header.version > FORMAT_VERSION {
            return Err(unusable_folder(folder, "a later release made it; upgrade Corrobora"));
        }
        if header.version == 1 {
            migrate_format_1(&mut header.terms);
        }
        Ok(Some(header))
    }

    /// Describes the first difference between the stored set-up and `setup`.
    pub fn first_change(&self, setup: &Setup) -> Option<String> {
        // Files with the same contents may have been moved.
        let is_hashed = |name: &str| setup.inputs.contains_key(name) && self.fingerprints.contains_key(name);
        let differs = |name: &str, stored: &Value| setup.terms.get(name).is_some_and(|now| now != stored);
        match self.terms.iter().find(|(name, stored)| differs(name, stored) && !is_hashed(name)) {
            Some((name, stored)) => Some(format!("`{name}` has changed from {stored}")),
            None => fingerprint::first_change(&setup.inputs, &self.fingerprints),
        }
    }

    pub fn write(&self, folder: &Path) -> std::io::Result<()> {
        write_atomic(&folder.join(HEADER), format!("{:#}\n", json!(self)).as_bytes())
    }
}

/// Format 1 held absolute paths, left out the defaults of the sources, and had no profiles or steering.
fn migrate_format_1(terms: &mut SettingValues) {
    let is_unset = |value: Option<&Value>| value.is_none_or(|it| it.is_null() || *it == json!([]));
    if is_unset(terms.get("corpus")) && is_unset(terms.get("search")) {
        terms.insert("search".into(), json!(["wikipedia"]));
    }
    for (name, default) in [("open_results", true), ("jina", false)] {
        if is_unset(terms.get(name)) {
            terms.insert(name.into(), default.into());
        }
    }
    terms.extend(["instructions", "language"].map(|name| (name.into(), Value::Null)));
    for role in ["navigator", "searcher", "reader"] {
        terms.insert(format!("{role}.profile"), "small".into());
    }
    terms.values_mut().for_each(label_paths);
}

/// Replaces each absolute path by its [label](sharing::path_label), since the folder may be shared.
pub fn label_paths(value: &mut Value) {
    match value {
        Value::String(text) => *text = sharing::path_label(text),
        Value::Array(items) => items.iter_mut().for_each(label_paths),
        _ => {}
    }
}
