//! Whether the `corrobora.toml` of the working folder may start commands, send data away or delete it.
//!
//! The file may have come with a download, so those keys count only once the user has trusted its exact text.

use std::path::{Path, PathBuf};

use corrobora_runtime::files::{make_private, write_atomic};

use super::group::Trust;
use super::layer::Settings;
use super::load::read_table;
use super::models::ModelOptions;
use crate::Error;
use crate::home::{self, CONFIG_FILE, TRUST_FOLDER};

const ROLES: [&str; 4] = ["navigator", "searcher", "reader", "judge"];

/// Lets a `corrobora.toml`, as it is now, set any key when it is found in the working folder. An edit withdraws that.
///
/// `path` is the file or its folder. It returns the file's absolute path.
pub fn trust(path: impl AsRef<Path>) -> Result<PathBuf, Error> {
    let (file, record) = locate(path.as_ref())?;
    let (text, _) = read_table(&file)?;
    let write = || {
        write_atomic(&record, blake3::hash(text.as_bytes()).to_hex().as_bytes())?;
        record.parent().map_or(Ok(()), make_private)
    };
    write().map_err(|error| Error::failed(format!("cannot write {}: {error}", record.display())))?;
    Ok(file)
}

/// Withdraws [`trust`], and returns the file's absolute path.
pub fn distrust(path: impl AsRef<Path>) -> Result<PathBuf, Error> {
    let (file, record) = locate(path.as_ref())?;
    if record.exists() {
        std::fs::remove_file(&record)
            .map_err(|error| Error::failed(format!("cannot remove {}: {error}", record.display())))?;
    }
    Ok(file)
}

pub(super) fn is_trusted(path: &Path, text: &str) -> bool {
    let trusted = locate(path).ok().and_then(|(_, record)| std::fs::read_to_string(record).ok());
    trusted == Some(blake3::hash(text.as_bytes()).to_string())
}

/// Refuses the file in the working folder if any key of it needs trust. Ignoring such a key instead could send a
/// private question to the default service.
pub(super) fn check_harmless(table: &toml::Table, settings: &Settings) -> Result<(), Error> {
    let folder = Path::new(".").canonicalize().unwrap_or_default();
    let is_inside =
        |path: &PathBuf| path.canonicalize().is_ok_and(|path| path.starts_with(&folder)) || !path.exists();
    let is_harmless = |key: &str, value: &toml::Value| match key {
        "corpus" => settings.sources.corpus.iter().flatten().all(is_inside),
        // A model's folder brings prompts with it.
        "model" => value.as_str().is_some_and(|name| !Path::new(name).exists()),
        name => Settings::keys()
            .chain(ModelOptions::KEYS)
            .any(|key| key.name == name && key.trust == Trust::Harmless),
    };
    let mut keys = Vec::new();
    for (key, value) in table {
        match value.as_table().filter(|_| ROLES.contains(&key.as_str())) {
            Some(role) => {
                let of_role = role.iter().filter(|(key, value)| !is_harmless(key, value));
                keys.extend(of_role.map(|(inner, _)| format!("`{key}.{inner}`")));
            }
            None if !is_harmless(key, value) => keys.push(format!("`{key}`")),
            None => {}
        }
    }
    if keys.is_empty() {
        return Ok(());
    }
    Err(Error::input(format!(
        "{} sets {}, and is new or has changed since you trusted it; read it, then run `corrobora trust`",
        folder.join(CONFIG_FILE).display(),
        keys.join(", ")
    )))
}

/// The config file, and the file that records the digest of its trusted text. A link is not followed, since the file's commands and paths are relative to
/// the folder that it is found in.
fn locate(path: &Path) -> Result<(PathBuf, PathBuf), Error> {
    let file = if path.is_dir() { path.join(CONFIG_FILE) } else { path.to_owned() };
    let folder = Path::new(".").join(&file).with_file_name(".").canonicalize();
    let folder = folder.map_err(|error| Error::input(format!("cannot use {}: {error}", file.display())))?;
    let file = folder.join(file.file_name().unwrap_or_default());
    let record = home::default()?
        .join(TRUST_FOLDER)
        .join(blake3::hash(file.as_os_str().as_encoded_bytes()).to_string());
    Ok((file, record))
}
