//! Settings from `corrobora.toml` and from the environment.

use std::path::{Path, PathBuf};

use super::{Settings, trust};
use crate::Error;

pub(super) const FILE_NAME: &str = "corrobora.toml";
const PREFIX: &str = "CORROBORA_";
/// Keys whose values are text even when they look like numbers.
const TEXT_KEYS: [&str; 10] = [
    "model",
    "adapter",
    "base_url",
    "key_variable",
    "prompts",
    "contact",
    "cache_folder",
    "since",
    "until",
    "nats",
];
/// In a variable, their items have commas between them.
const LIST_KEYS: [&str; 4] = ["search", "domain", "exclude_domain", "allow_host"];
const DATE_KEYS: [&str; 2] = ["since", "until"];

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

/// The file that `CORROBORA_CONFIG` names, or else the working folder's, or else the data folder's.
fn from_usual_file(named: &[PathBuf]) -> Result<Settings, Error> {
    if let Some(named) = variable("config") {
        return from_file(Path::new(&named));
    }
    let (local, own) = (Path::new(FILE_NAME), default_home().ok().map(|home| home.join(FILE_NAME)));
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
    // A stranger's file hides none of the user's own settings, and lifts none of their limits.
    let own = own_settings()?;
    let limits = Settings {
        sources: own.sources.filters(),
        max_tokens: own.max_tokens,
        max_cost: own.max_cost,
        max_tool_calls: own.max_tool_calls,
        max_time: own.max_time,
        ..Settings::default()
    };
    Ok(limits.over(&settings).over(&own))
}

/// A table of the file at `path`, whose keys start with `prefix` there.
pub(crate) fn from_table(table: toml::Table, path: &Path, prefix: &str) -> Result<Settings, Error> {
    let unusable =
        |(key, problem)| Error::input(format!("cannot use {}: `{prefix}{key}`: {problem}", path.display()));
    let mut settings = layer(table).map_err(unusable)?;
    let (folder, sources) = (path.parent().unwrap_or(Path::new("")), &mut settings.sources);
    let paths =
        sources.corpus.iter_mut().flatten().chain(&mut sources.cache_folder).chain(&mut settings.prompts);
    paths.chain(settings.nats.files()).for_each(|path| *path = folder.join(&path));
    for options in settings.all_model_options() {
        options.adapter = options.adapter_folder().map(|path| folder.join(path)).or(options.adapter.take());
        // Without its leading dot, a name could as well be the hub's or a server's.
        let beside = options.model.iter().filter(|name| name.starts_with('.') && !Path::new(name).exists());
        let beside = beside.map(|name| folder.join(name)).find(|path| path.is_dir());
        options.model = beside.and_then(|path| path.to_str().map(str::to_owned)).or(options.model.take());
    }
    Ok(settings)
}

/// The error is a key and its problem.
fn layer(mut table: toml::Table) -> Result<Settings, (String, String)> {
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
    // Key by key first, so that an error can name the key.
    for (key, value) in &table {
        read(key, toml::Table::from_iter([(key.clone(), value.clone())]))?;
    }
    read("", table)
}

/// `CORROBORA_` variables, over the first `corrobora.toml` that is found. The files that the user has `named`
/// need no trust.
pub(crate) fn from_environment(named: &[PathBuf]) -> Result<Settings, Error> {
    let file = from_usual_file(named)?;

    let mut table = toml::Table::new();
    let unset = serde_json::to_value(Settings::default()).unwrap_or_default();
    for (key, _) in unset.as_object().into_iter().flatten().filter(|(_, value)| value.is_null()) {
        let Some(written) = variable(key) else { continue };
        let text = written.to_string_lossy().into_owned();
        let value = match key.as_str() {
            "corpus" => std::env::split_paths(&written)
                .map(|path| path.to_string_lossy().into_owned())
                .collect::<Vec<_>>()
                .into(),
            key if LIST_KEYS.contains(&key) => text.split(',').map(str::trim).collect::<Vec<_>>().into(),
            key if TEXT_KEYS.contains(&key) => text.into(),
            _ => text.parse().unwrap_or_else(|_| text.into()),
        };
        table.insert(key.clone(), value);
    }
    let unusable = |(key, problem): (String, String)| {
        Error::input(format!("cannot use {PREFIX}{}: {problem}", key.to_uppercase()))
    };
    Ok(layer(table).map_err(unusable)?.over(&file))
}
