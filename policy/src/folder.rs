//! The files of a model folder, with errors that name them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::adapter::peft;
use crate::{LoadError, tokenizer_files, weights};

/// Returns the files that decide a model's replies.
pub fn model_files(folder: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let names = weights::file_names(folder)?.into_iter().chain(["config.json".into()]);
    Ok(names.map(|name| folder.join(name)).chain(tokenizer_files::found_in(folder)).collect())
}

/// Returns the files that decide what an adapter does to them.
pub fn adapter_files(folder: &Path) -> Vec<PathBuf> {
    let own = [peft::TENSORS, peft::SETTINGS].map(|name| folder.join(name));
    own.into_iter().chain(tokenizer_files::found_in(folder)).collect()
}

pub(crate) fn unusable(path: &Path, problem: impl Display) -> LoadError {
    LoadError::Unusable(format!("cannot load the model: {}: {problem}", path.display()))
}

pub(crate) fn read_json(path: &Path) -> Result<Value, LoadError> {
    let bytes = std::fs::read(path).map_err(|error| {
        unusable(path, format_args!("{error}; the setting `model` needs a whole Hugging Face model folder"))
    })?;
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes))
        .map_err(|error| unusable(path, error))
}

/// Returns `Null` if the file is absent.
pub(crate) fn read_optional_json(path: &Path) -> Result<Value, LoadError> {
    if path.exists() { read_json(path) } else { Ok(Value::Null) }
}

pub(crate) fn write_json(path: &Path, json: &Value) -> std::io::Result<()> {
    std::fs::write(path, format!("{json:#}\n"))
}

/// Returns the files that `model.safetensors.index.json` names, each once. None may be outside the folder.
pub(crate) fn shard_names(index_path: &Path) -> Result<Vec<String>, LoadError> {
    let index = read_json(index_path)?;
    let map =
        index["weight_map"].as_object().ok_or_else(|| unusable(index_path, "it has no `weight_map`"))?;
    let mut names: Vec<String> = map.values().filter_map(Value::as_str).map(str::to_owned).collect();
    names.sort();
    names.dedup();
    match names.iter().find(|name| !is_plain_name(name)) {
        Some(name) => Err(unusable(index_path, format_args!("the shard {name:?} is not a plain file name"))),
        None => Ok(names),
    }
}

/// Whether the name is safe as one component of a path and of a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_plain)
}
