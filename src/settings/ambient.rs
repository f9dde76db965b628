//! Settings from `corrobora.toml` and from the environment.

use std::path::{Path, PathBuf};

use super::Settings;
use crate::Error;

const FILE_NAME: &str = "corrobora.toml";
const PREFIX: &str = "CORROBORA_";
/// Keys whose values are text even when they look like numbers.
const TEXT_KEYS: [&str; 4] = ["model", "base_url", "key_variable", "prompts"];

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(format!("{PREFIX}{}", name.to_uppercase())).filter(|value| !value.is_empty())
}

pub(crate) fn default_home() -> Result<PathBuf, Error> {
    let home =
        variable("home").map(PathBuf::from).or_else(|| Some(dirs::data_local_dir()?.join("corrobora")));
    home.ok_or_else(|| Error::input("there is no folder to keep data in; set CORROBORA_HOME"))
}

/// Paths in the file are relative to it.
pub(crate) fn from_file(path: &Path) -> Result<Settings, Error> {
    let unusable = |problem: String| Error::input(format!("cannot use {}: {problem}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    let text = text.trim_start_matches('\u{feff}');
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            error.span().and_then(|span| text.get(..span.start)).unwrap_or_default().matches('\n').count()
                + 1;
        unusable(format!("line {line}: {}", error.message()))
    })?;
    let mut settings = Settings::default();
    // Key by key, so that an error can name the key.
    for (key, value) in table {
        let one = with_key(&key, value).map_err(|problem| unusable(format!("`{key}`: {problem}")))?;
        settings = one.over(&settings);
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    settings
        .corpus
        .iter_mut()
        .flatten()
        .chain(&mut settings.prompts)
        .for_each(|path| *path = folder.join(&path));
    Ok(settings)
}

fn with_key(key: &str, value: toml::Value) -> Result<Settings, String> {
    let table = toml::Table::from_iter([(key.to_owned(), value)]);
    table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())
}

/// `CORROBORA_` variables, over the first `corrobora.toml` that is found.
pub(crate) fn from_environment() -> Result<Settings, Error> {
    let usual = [Some(PathBuf::from(FILE_NAME)), default_home().ok().map(|home| home.join(FILE_NAME))];
    let file = variable("config")
        .map(PathBuf::from)
        .or_else(|| usual.into_iter().flatten().find(|path| path.exists()));
    let mut settings = file.as_deref().map(from_file).transpose()?.unwrap_or_default();

    let unset = serde_json::to_value(Settings::default()).unwrap_or_default();
    for (key, _) in unset.as_object().into_iter().flatten().filter(|(_, value)| value.is_null()) {
        let Some(written) = variable(key) else { continue };
        let text = written.to_string_lossy().into_owned();
        let value = match key.as_str() {
            "corpus" => std::env::split_paths(&written)
                .map(|path| path.to_string_lossy().into_owned())
                .collect::<Vec<_>>()
                .into(),
            key if TEXT_KEYS.contains(&key) => text.into(),
            _ => text.parse().unwrap_or_else(|_| text.into()),
        };
        let unusable =
            |problem| Error::input(format!("cannot use {PREFIX}{}: {problem}", key.to_uppercase()));
        settings = with_key(key, value).map_err(unusable)?.over(&settings);
    }
    Ok(settings)
}
