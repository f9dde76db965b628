//! One search service's settings: a `[services.NAME]` table, and the key in the environment.

use corrobora_retrieval::secrets::{self, REDACTED};
use corrobora_retrieval::services::{JINA, Kind, Profile, Service, Tool};
use corrobora_retrieval::web::{Account, CacheMode, Web};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::sources::SourceSettings;
use crate::Error;

const MAX_CONCURRENCY: usize = 4096;
/// A shorter value of a variable is not hidden in errors, where it would match ordinary words.
const MIN_KEY_LENGTH: usize = 8;
/// The placeholder for the URL of an MCP server that is a command.
const STDIO: &str = "stdio:";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServiceOptions {
    /// The kind of service, which by default is the table's name.
    kind: Option<String>,
    url: Option<String>,
    description: Option<String>,
    key_variable: Option<String>,
    requests_per_minute: Option<u32>,
    concurrency: Option<usize>,
    command: Vec<String>,
    /// The variables that the command is given, by name.
    env: Vec<String>,
    tool: Option<String>,
    query_argument: Option<String>,
    arguments: serde_json::Map<String, Value>,
}

impl SourceSettings {
    /// A service's table. A frozen cache sends no request, so it needs no key, and anyone can repeat an experiment.
    pub(super) fn options_of(&self, name: &str) -> ServiceOptions {
        let mut options = self.services.get(name).cloned().unwrap_or_default();
        if self.cache == Some(CacheMode::Frozen) {
            options.key_variable.take_if(|name| key_in(name).is_none());
        }
        options
    }

    /// A copy that is safe to store: it has no key in an address, a command or an argument, and only the tables that are used.
    pub fn redacted(&self) -> Self {
        let searched = self.searched().unwrap_or_default();
        let is_used =
            |table: &str| table == JINA.name || searched.iter().any(|(name, _)| self.table_of(name) == table);
        let used = self.services.iter().filter(|(table, _)| is_used(table));
        Self {
            search: self
                .search
                .as_ref()
                .map(|entries| entries.iter().map(|it| secrets::redacted(it)).collect()),
            services: used.map(|(table, options)| (table.clone(), options.redacted())).collect(),
            ..self.clone()
        }
    }

    /// The settings that decide which documents a service has, or null for a host program's own source.
    pub(super) fn service_identity(&self, name: &str, address: Option<&str>) -> Value {
        let Ok((kind, options)) = self.resolve(name, address) else { return Value::Null };
        let tool = self.tool(&options);
        json!([
            kind.profile().name,
            options.url,
            tool,
            tool.folder_if_relative().map(|it| it.to_string_lossy())
        ])
    }

    /// Maps each searched service's name to its kind and a digest of its address or command, without any key.
    pub fn service_terms(&self) -> Value {
        let redacted = self.redacted();
        let mut terms = serde_json::Map::new();
        for (name, address) in redacted.searched().unwrap_or_default() {
            if let Value::Array(identity) = redacted.service_identity(name, address) {
                let digest = blake3::hash(json!(identity[1..3]).to_string().as_bytes()).to_hex();
                terms.insert(name.into(), json!({"kind": identity[0], "address": digest[..12]}));
            }
        }
        terms.into()
    }

    pub fn has_command(&self) -> bool {
        let searched = self.searched().unwrap_or_default();
        searched
            .into_iter()
            .any(|(name, address)| self.resolve(name, address).is_ok_and(|(_, it)| !it.command.is_empty()))
    }

    fn table_of<'a>(&self, name: &'a str) -> &'a str {
        Kind::named(name)
            .filter(|_| !self.services.contains_key(name))
            .map_or(name, |kind| kind.profile().name)
    }

    fn tool(&self, options: &ServiceOptions) -> Tool {
        let given = options.env.iter().chain(&options.key_variable).filter(|_| !options.command.is_empty());
        Tool {
            command: options.command.clone(),
            name: options.tool.clone(),
            query_argument: options.query_argument.clone(),
            arguments: options.arguments.clone(),
            folder: self.command_folder.clone().or(std::env::current_dir().ok()),
            variables: given.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect(),
        }
    }

    /// A service's kind and its table, in which `address` replaces the URL or the command.
    fn resolve(&self, name: &str, address: Option<&str>) -> Result<(Kind, ServiceOptions), Error> {
        let mut options = self.options_of(self.table_of(name));
        let kind_name = options.kind.as_deref().unwrap_or(name);
        let kind = Kind::named(kind_name).ok_or_else(|| {
            let known = Kind::ALL.map(|kind| kind.profile().name).join(", ");
            Error::input(format!("there is no search service called `{kind_name}`; give one of {known}"))
        })?;
        match address {
            Some(command)
                if kind == Kind::Mcp
                    && !command.starts_with("http://")
                    && !command.starts_with("https://") =>
            {
                let unclosed =
                    || Error::input(format!("the command of {name} has a quotation mark that is not closed"));
                (options.url, options.command) = (None, shlex::split(command).ok_or_else(unclosed)?);
            }
            Some(url) => (options.url, options.command) = (Some(url.to_owned()), Vec::new()),
            None => {}
        }
        if !options.command.is_empty() && (kind != Kind::Mcp || options.url.is_some()) {
            return Err(Error::input(format!(
                "{name} has a `command`, which is for kind = \"mcp\" with no `url`"
            )));
        }
        Ok((kind, options))
    }

    pub fn service(&self, name: &str, address: Option<&str>, web: &Web) -> Result<Service, Error> {
        let (kind, options) = self.resolve(name, address)?;
        if options.texts().iter().any(|text| text.contains(REDACTED)) {
            return Err(Error::input(format!(
                "the key in the address, command or arguments of {name} was not stored; name the service again with --search or --config"
            )));
        }
        let needs_key = kind.profile().needs_key && self.cache != Some(CacheMode::Frozen);
        let profile = Profile { needs_key, ..kind.profile() };
        let mut account =
            options.account(name, &profile, kind == Kind::Wikipedia && self.contact().is_some())?;
        if kind == Kind::Wikipedia {
            account.remedy = "set `contact` to your email address or URL".into();
        }
        let tool = self.tool(&options);
        account
            .secrets
            .extend(tool.variables.values().filter(|value| value.len() >= MIN_KEY_LENGTH).cloned());
        let description = options.description.unwrap_or_else(|| profile.description.to_owned());
        Ok(Service { kind, account, description, tool, web: web.clone() })
    }
}

fn key_in(variable: &str) -> Option<String> {
    Some(std::env::var(variable).ok()?.trim().to_owned()).filter(|key| !key.is_empty())
}

fn redact_strings(value: &mut Value, found: &[String]) {
    match value {
        Value::String(text) => *text = secrets::redact(text, found),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_strings(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact_strings(field, found)),
        _ => {}
    }
}

impl ServiceOptions {
    /// The parts in which a key may have been written.
    fn texts(&self) -> [String; 3] {
        [self.url.clone().unwrap_or_default(), self.command.join(" "), json!(self.arguments).to_string()]
    }

    fn secrets(&self) -> Vec<String> {
        self.texts().iter().flat_map(|text| secrets::find(text)).collect()
    }

    fn redacted(&self) -> Self {
        let found = self.secrets();
        let mut redacted = self.clone();
        for text in redacted.url.iter_mut().chain(&mut redacted.command) {
            *text = secrets::redact(text, &found);
        }
        redacted.arguments.values_mut().for_each(|value| redact_strings(value, &found));
        redacted
    }

    /// `is_identified` earns the higher rate from a service that identifies its callers by something other than a key.
    pub fn account(&self, name: &str, profile: &Profile, is_identified: bool) -> Result<Account, Error> {
        if self.requests_per_minute == Some(0) || self.concurrency == Some(0) {
            return Err(Error::input(format!(
                "concurrency and requests_per_minute of {name} must be at least 1"
            )));
        }
        let variables =
            self.key_variable.as_deref().map_or(profile.key_variables.to_vec(), |name| vec![name]);
        let (variable, key) = variables.iter().find_map(|&name| Some((name, key_in(name)?))).unzip();
        if key.is_none() && self.key_variable.is_some() {
            // The name is not shown, in case the key itself was written there.
            return Err(Error::input(format!(
                "the variable that key_variable of {name} names is not set; export the key in it"
            )));
        }
        let variable = variable.or(profile.key_variables.first().copied());
        match (&key, variable) {
            (None, Some(variable)) if profile.needs_key => {
                return Err(Error::input(format!("{name} needs a key; export it as {variable}")));
            }
            (Some(key), Some(variable)) if !key.chars().all(|c| c.is_ascii_graphic()) => {
                return Err(Error::input(format!(
                    "{variable} holds characters that no key has; set it again"
                )));
            }
            _ => {}
        }
        let default_rate =
            profile.rates.map(
                |(anonymous, identified)| if is_identified || key.is_some() { identified } else { anonymous },
            );
        Ok(Account {
            name: name.to_owned(),
            base: self.base(name, profile)?,
            key,
            secrets: self.secrets(),
            remedy: variable.map_or(format!("check [services.{name}]"), |variable| {
                format!("check {variable} and its account")
            }),
            requests_per_minute: self.requests_per_minute.or(default_rate),
            concurrency: self.concurrency.unwrap_or(profile.concurrency).min(MAX_CONCURRENCY),
        })
    }

    fn base(&self, name: &str, profile: &Profile) -> Result<Url, Error> {
        if !self.command.is_empty() {
            return Url::parse(STDIO).map_err(Error::input);
        }
        let url = self.url.as_deref().or(profile.url).and_then(|url| Url::parse(url.trim()).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            let or_command =
                if Kind::named(profile.name) == Some(Kind::Mcp) { ", or a command after the =" } else { "" };
            Error::input(format!(
                "{name} needs an http or https address; give --search {name}=http://HOST:PORT{or_command}"
            ))
        })?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(Error::input(format!(
                "the address of {name} may hold no password or query; name the key's variable in key_variable"
            )));
        }
        Ok(url)
    }
}
