//! One search service's settings: a `[services.NAME]` table, and the key in the environment.

use corrobora_retrieval::services::{Kind, Profile, Service, Tool};
use corrobora_retrieval::web::{Account, CacheMode, Web};
use serde::{Deserialize, Serialize};
use url::Url;

use super::SourceSettings;
use crate::Error;

const MOST_CONCURRENCY: usize = 4096;
/// Stands in for the URL of an MCP server that is a command.
const STDIO: &str = "stdio:";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServiceOptions {
    /// By default, the table's name.
    kind: Option<String>,
    url: Option<String>,
    description: Option<String>,
    key_variable: Option<String>,
    requests_per_minute: Option<u32>,
    concurrency: Option<usize>,
    command: Vec<String>,
    tool: Option<String>,
    query_argument: Option<String>,
    arguments: serde_json::Map<String, serde_json::Value>,
}

impl SourceSettings {
    /// A frozen cache sends nothing, so an experiment can be repeated by someone with no key.
    pub(super) fn options_of(&self, name: &str) -> ServiceOptions {
        let mut options = self.services.get(name).cloned().unwrap_or_default();
        options.key_variable.take_if(|_| self.cache == Some(CacheMode::Frozen));
        options
    }

    pub fn service(&self, name: &str, address: Option<&str>, web: &Web) -> Result<Service, Error> {
        let usual_name = Kind::named(name).map_or(name, |kind| kind.profile().name);
        let mut options = self.options_of(if self.services.contains_key(name) { name } else { usual_name });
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
        let needs_key = kind.profile().needs_key && self.cache != Some(CacheMode::Frozen);
        let profile = Profile { needs_key, ..kind.profile() };
        let mut account =
            options.account(name, &profile, kind == Kind::Wikipedia && self.contact().is_some())?;
        if kind == Kind::Wikipedia {
            account.remedy = "set `contact` to your email address or URL".into();
        }
        let ServiceOptions { description, command, tool, query_argument, arguments, .. } = options;
        Ok(Service {
            kind,
            account,
            description: description.unwrap_or_else(|| profile.description.to_owned()),
            tool: Tool { command, name: tool, query_argument, arguments },
            web: web.clone(),
        })
    }
}

impl ServiceOptions {
    /// `is_known` is for a service that tells its callers apart by something other than a key.
    pub fn account(&self, name: &str, profile: &Profile, is_known: bool) -> Result<Account, Error> {
        if self.requests_per_minute == Some(0) || self.concurrency == Some(0) {
            return Err(Error::input(format!(
                "concurrency and requests_per_minute of {name} must be at least 1"
            )));
        }
        let variables =
            self.key_variable.as_deref().map_or(profile.key_variables.to_vec(), |name| vec![name]);
        let key_in =
            |name: &str| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|key| !key.is_empty());
        let (variable, key) = variables.iter().find_map(|&name| Some((name, key_in(name)?))).unzip();
        if key.is_none() && self.key_variable.is_some() {
            // It is not repeated, in case the key itself was written there.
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
        let usual_rate =
            profile.rates.map(|(stranger, known)| if is_known || key.is_some() { known } else { stranger });
        Ok(Account {
            name: name.to_owned(),
            base: self.base(name, profile)?,
            key,
            remedy: variable.map_or(format!("check [services.{name}]"), |variable| {
                format!("check {variable} and its account")
            }),
            requests_per_minute: self.requests_per_minute.or(usual_rate),
            concurrency: self.concurrency.unwrap_or(profile.concurrency).min(MOST_CONCURRENCY),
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
