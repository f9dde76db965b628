//! How a role's model server is reached: its address, its key and its limits.

use std::sync::OnceLock;

use corrobora_runtime::client::{self, ServerConfig, parse_base_url};
use corrobora_runtime::endpoint::Limits;
use corrobora_runtime::model::Role;

use super::devices::Device;
use super::layer::Settings;
use super::models::{Api, ModelOptions};
use crate::Error;

const KEY_VARIABLE: &str = "CORROBORA_API_KEY";
/// A provider's own variable is sent to that provider alone.
const PROVIDER_KEY_VARIABLES: [(&str, &str); 3] = [
    ("api.openai.com", "OPENAI_API_KEY"),
    ("api.anthropic.com", "ANTHROPIC_API_KEY"),
    ("openrouter.ai", "OPENROUTER_API_KEY"),
];
/// A larger batch is no faster on a CPU, and a call's time in the engine's queue counts against its deadline.
const CPU_CONCURRENCY: usize = 16;
const GPU_CONCURRENCY: usize = 64;

/// Remembers the one server that `CORROBORA_API_KEY` goes to.
#[derive(Default)]
pub(crate) struct GeneralKey(OnceLock<String>);

impl GeneralKey {
    pub fn admit(&self, server: &ServerConfig) -> Result<(), Error> {
        let is_sent = server.key.is_some() && server.key_variable == KEY_VARIABLE;
        if is_sent && *self.0.get_or_init(|| server.base_url.clone()) != server.base_url {
            return Err(Error::input(format!(
                "{KEY_VARIABLE} would go to several servers; set key_variable beside each base_url"
            )));
        }
        Ok(())
    }
}

/// The limits that all users of one server share. Each is `None` until one of them sets it.
#[derive(Clone, Copy, Default)]
pub(crate) struct SharedLimits {
    concurrency: Option<usize>,
    requests_per_minute: Option<u32>,
}

impl SharedLimits {
    pub fn strictest(self, other: Self) -> Self {
        Self {
            concurrency: self.concurrency.into_iter().chain(other.concurrency).min(),
            requests_per_minute: self.requests_per_minute.into_iter().chain(other.requests_per_minute).min(),
        }
    }
}

impl Settings {
    /// The strictest limits that any role sets for this role's server.
    pub fn shared_limits_of(&self, role: Role) -> SharedLimits {
        let given = |options: ModelOptions| SharedLimits {
            concurrency: options.concurrency,
            requests_per_minute: options.requests_per_minute,
        };
        self.sharing_with(role).map(given).fold(SharedLimits::default(), SharedLimits::strictest)
    }

    fn sharing_with(&self, role: Role) -> impl Iterator<Item = ModelOptions> {
        let own = self.options_of(role);
        let all = Role::RESEARCH.into_iter().chain([Role::Judge]).map(|role| self.options_of(role));
        all.filter(move |other| other.endpoint_name() == own.endpoint_name())
    }

    pub fn limits_of(&self, role: Role) -> Limits {
        self.limits_under(role, self.shared_limits_of(role))
    }

    /// Adds to `shared` the role's own timeout, or else the shortest that another role sets for its server.
    pub fn limits_under(&self, role: Role, shared: SharedLimits) -> Limits {
        let own = self.options_of(role);
        let default = Limits::default();
        let concurrency = match (own.endpoint_name(), own.placement().device) {
            (Some(_), _) => default.concurrency,
            (None, Device::Cpu) => CPU_CONCURRENCY,
            (None, _) => GPU_CONCURRENCY,
        };
        let timeout_of = |options: ModelOptions| options.timeout.map(|timeout| timeout.0);
        let shortest = self.sharing_with(role).filter_map(timeout_of).min();
        Limits {
            concurrency: shared.concurrency.unwrap_or(concurrency),
            requests_per_minute: shared.requests_per_minute,
            timeout: timeout_of(own).or(shortest).unwrap_or(default.timeout),
        }
    }

    /// The role's server, or `None` if its model is embedded. `variable` reads the environment.
    pub fn server_of(
        &self,
        role: Role,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<ServerConfig>, Error> {
        let options = self.options_of(role);
        options.check()?;
        let Some(base_url) = options.server() else { return Ok(None) };
        let url = parse_base_url(base_url).map_err(Error::input)?;
        let model = options.model.clone().filter(|name| !name.trim().is_empty()).ok_or_else(|| {
            Error::input(format!("no model is named for {base_url}; give --model that server's name for it"))
        })?;

        let host = url.host_str().unwrap_or_default();
        let providers = PROVIDER_KEY_VARIABLES
            .iter()
            .filter(|(provider, _)| *provider == host && url.scheme() == "https");
        let is_only_server = Role::RESEARCH
            .iter()
            .all(|&other| self.options_of(other).endpoint_name().is_none_or(|url| url == base_url));
        let general = (is_only_server || self.every_role.server() == Some(base_url)).then_some(KEY_VARIABLE);
        let candidates: Vec<&str> = match &options.key_variable {
            Some(name) => vec![name],
            None => general.into_iter().chain(providers.map(|(_, name)| *name)).collect(),
        };
        let key_in = |name: &str| Some(variable(name)?.trim().to_owned()).filter(|key| !key.is_empty());
        let found = candidates.iter().find_map(|name| Some((*name, key_in(name)?)));
        if let (Some(name), None) = (&options.key_variable, &found) {
            // The name is not shown in full, in case the key itself was written there.
            let start: String = name.chars().take(6).collect();
            return Err(Error::input(format!(
                "the variable that key_variable names ({start}…) is not set; export the key in it"
            )));
        }
        let named = found.as_ref().map(|(name, _)| *name).or(candidates.first().copied());
        let is_anthropic = options.api.map_or(host == "api.anthropic.com", |api| api == Api::Anthropic);
        Ok(Some(ServerConfig {
            api: if is_anthropic { client::Api::Anthropic } else { client::Api::OpenAi },
            base_url: base_url.to_owned(),
            model,
            key_variable: named
                .map_or_else(|| format!("key_variable under [{}]", role.name()), str::to_owned),
            key: found.map(|(_, key)| key),
            reasoning_tokens: options.reasoning(),
            reasoning_effort: options.reasoning_effort.as_ref().map(|effort| effort.trim().to_lowercase()),
            extra_body: options.extra_body.clone().unwrap_or_default(),
        }))
    }

    /// Checks that `CORROBORA_API_KEY` goes to at most one server when several sets of settings are used side by side,
    /// although each set sees only its own.
    pub fn check_keys<'a>(all: impl IntoIterator<Item = &'a Self>) -> Result<(), Error> {
        let general_key = GeneralKey::default();
        for settings in all {
            for role in Role::RESEARCH.into_iter().chain([Role::Judge]) {
                // Any other fault is reported when the model is first needed.
                if let Ok(Some(server)) = settings.server_of(role, |name| std::env::var(name).ok()) {
                    general_key.admit(&server)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_for(settings: &str, role: Role) -> Option<String> {
        let settings: Settings = toml::from_str(settings).unwrap();
        settings.server_of(role, |name| Some(format!("from {name}"))).unwrap().unwrap().key
    }

    #[test]
    fn a_key_goes_only_to_the_server_that_it_is_for() {
        let settings = "model = 'a'\nbase_url = 'https://a.example/v1'\n\
                        [reader]\nmodel = 'b'\nbase_url = 'https://b.example/v1'\n\
                        [navigator]\nmodel = 'c'\nbase_url = 'https://api.anthropic.com'";
        assert_eq!(key_for(settings, Role::Searcher).unwrap(), "from CORROBORA_API_KEY");
        assert_eq!(key_for(settings, Role::Reader), None);
        assert_eq!(key_for(settings, Role::Navigator).unwrap(), "from ANTHROPIC_API_KEY");

        let mut hosted: Settings = toml::from_str(settings).unwrap();
        hosted.navigator = ModelOptions::default();
        hosted.every_role = ModelOptions::default().model("host:own").base_url("").over(&hosted.every_role);
        assert_eq!(hosted.server_of(Role::Reader, |_| Some("key".into())).unwrap().unwrap().key, None);

        let stored: Settings =
            toml::from_str("base_url = 'https://a.example'\nkey_variable = 'A_KEY'").unwrap();
        let flags: Settings = toml::from_str("base_url = 'https://b.example'").unwrap();
        assert_eq!(flags.over(&stored).every_role.key_variable, None);
    }
}
