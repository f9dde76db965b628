//! Settings from `corrobora.toml` and from the environment.

use std::path::{Path, PathBuf};

use super::layer::Settings;
use super::models::ModelOptions;
use super::trust;
use crate::{Error, home};

const PREFIX: &str = "CORROBORA_";
/// TOML reads `2024` and `2024-03-09` as a number and a date, and these keys take them as text.
const DATE_KEYS: [&str; 2] = ["since", "until"];

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(format!("{PREFIX}{}", name.to_uppercase())).filter(|value| !value.is_empty())
}

/// Reads a config file. The paths in it are relative to its folder.
pub(crate) fn from_file(path: &Path) -> Result<Settings, Error> {
    from_table(read_table(path)?.1, path, "")
}

/// The file's text, and the table that it holds.
pub(super) fn read_table(path: &Path) -> Result<(String, toml::Table), Error> {
    let unusable = |problem: String| Error::input(format!("cannot use {}: {problem}", path.display()));
    let whole = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    let text = whole.trim_start_matches('\u{feff}');
    let table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            error.span().and_then(|span| text.get(..span.start)).unwrap_or_default().matches('\n').count()
                + 1;
        unusable(format!("line {line}: {}", error.message()))
    })?;
    Ok((whole, table))
}

/// Reads the file that `CORROBORA_CONFIG` names, or else the working folder's, or else the data folder's.
fn from_default_file(named: &[PathBuf]) -> Result<Settings, Error> {
    if let Some(named) = variable("config") {
        return from_file(Path::new(&named));
    }
    let local = Path::new(home::CONFIG_FILE);
    let own = home::default().ok().map(|home| home.join(home::CONFIG_FILE));
    let own_settings =
        || own.as_deref().filter(|path| path.exists()).map_or(Ok(Settings::default()), from_file);
    let is_own = own.as_ref().is_some_and(|own| own.canonicalize().ok() == local.canonicalize().ok());
    if !local.exists() || is_own {
        return own_settings();
    }
    let (text, table) = read_table(local)?;
    let settings = from_table(table.clone(), local, "")?;
    let is_named = named.iter().any(|path| path.canonicalize().ok() == local.canonicalize().ok());
    if is_named || trust::is_trusted(local, &text) {
        return Ok(settings);
    }
    trust::check_harmless(&table, &settings)?;
    // An untrusted file hides none of the user's own settings, and lifts none of their limits.
    let own = own_settings()?;
    let limits =
        Settings { sources: own.sources.filters(), budget: own.budget.clone(), ..Settings::default() };
    Ok(limits.over(&settings).over(&own))
}

/// Reads one table of the file at `path`. Errors name its keys with `prefix` before them.
pub(crate) fn from_table(table: toml::Table, path: &Path, prefix: &str) -> Result<Settings, Error> {
    let unusable =
        |(key, problem)| Error::input(format!("cannot use {}: `{prefix}{key}`: {problem}", path.display()));
    let mut settings = deserialize(table).map_err(unusable)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    for path in settings.paths() {
        *path = folder.join(&path);
    }
    for options in settings.all_model_options() {
        // Without its leading dot, a name could as well be the hub's or a server's.
        let beside = options.model.iter().filter(|name| name.starts_with('.') && !Path::new(name).exists());
        let beside = beside.map(|name| folder.join(name)).find(|path| path.is_dir());
        options.model = beside.and_then(|path| path.to_str().map(str::to_owned)).or(options.model.take());
    }
    Ok(settings)
}

/// An error holds the key that is wrong, and its problem.
fn deserialize(mut table: toml::Table) -> Result<Settings, (String, String)> {
    for (_, value) in table.iter_mut().filter(|(key, _)| DATE_KEYS.contains(&key.as_str())) {
        match value {
            toml::Value::Integer(year) => *value = year.to_string().into(),
            toml::Value::Datetime(date) => *value = date.to_string().into(),
            _ => {}
        }
    }
    let read = |key: &str, table: toml::Table| {
        table.try_into().map_err(|error: toml::de::Error| (key.to_owned(), error.message().to_owned()))
    };
    // Each key is first read alone, so that an error can name the key.
    for (key, value) in &table {
        read(key, toml::Table::from_iter([(key.clone(), value.clone())]))?;
    }
    read("", table)
}

/// Reads the `CORROBORA_` variables, over the first `corrobora.toml` that is found. The files that the user has `named`
/// need no trust.
pub(crate) fn from_environment(named: &[PathBuf]) -> Result<Settings, Error> {
    let file = from_default_file(named)?;

    let mut table = toml::Table::new();
    for key in Settings::keys().chain(ModelOptions::KEYS) {
        let Some(text) = variable(key.name) else { continue };
        let value = match key.name {
            // Its items are separated as in `PATH`, since a path may have a comma.
            "corpus" => toml::Value::from(Vec::from_iter(
                std::env::split_paths(&text).map(|path| path.display().to_string()),
            )),
            _ => (key.parse)(&text.to_string_lossy()),
        };
        table.insert(key.name.into(), value);
    }
    let unusable = |(key, problem): (String, String)| {
        Error::input(format!("cannot use {PREFIX}{}: {problem}", key.to_uppercase()))
    };
    Ok(deserialize(table).map_err(unusable)?.over(&file))
}
