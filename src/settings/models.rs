//! Which model plays each role, and how it is reached.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use corrobora_runtime::budget::Price;
use corrobora_runtime::client::{self, ServerConfig, parse_base_url};
use corrobora_runtime::endpoint::Limits;
use corrobora_runtime::model::{self, Role};
use serde::{Deserialize, Serialize};

use super::{Device, Placement, Precision, Settings, Span, fill};
use crate::model::Hosted;
use crate::{Error, Model};

pub(super) const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// Opens the stored name of a host's own model, so that no other program takes it for a folder or a download.
const HOSTED: &str = "host:";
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
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MOST_REASONING_TOKENS: usize = 1 << 20;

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

/// The limits that hold for all who use one server, as far as any of them has set one.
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

/// The protocol that a model server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// Chat completions, as OpenAI, Ollama, vLLM and llama.cpp serve them.
    OpenAi,
    /// Anthropic's Messages API.
    Anthropic,
}

/// A model and the way to it. What is left unset keeps its default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelOptions {
    pub(super) model: Option<String>,
    pub(super) adapter: Option<PathBuf>,
    base_url: Option<String>,
    api: Option<Api>,
    key_variable: Option<String>,
    input_price: Option<f64>,
    output_price: Option<f64>,
    reasoning_tokens: Option<usize>,
    concurrency: Option<usize>,
    requests_per_minute: Option<u32>,
    timeout: Option<Span>,
    device: Option<Device>,
    precision: Option<Precision>,
    kv_cache_mb: Option<usize>,
    #[serde(skip)]
    hosted: Option<Arc<Hosted>>,
}

impl ModelOptions {
    /// A Hugging Face name or a folder, to run embedded; or, with a base URL, the server's name for it.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), hosted: None, ..self }
    }

    /// A [`Model`] of your own, which the journal knows by `name`. Prices, limits and the timeout apply to it as to a
    /// server. A run that uses it, even one that is only submitted, is resumed only by a handle that has a model of that
    /// name. So give different models different names.
    pub fn own(self, name: &str, model: impl Model + 'static) -> Self {
        let name = format!("{HOSTED}{name}");
        let hosted = Some(Arc::new(Hosted { name: name.clone(), model: Box::new(model) }));
        Self { model: Some(name), hosted, ..self }.base_url("").adapter("")
    }

    /// A LoRA adapter for an embedded model, in a folder as PEFT saves it. With no model named, the
    /// one that it was trained on is used. An empty path means none.
    pub fn adapter(self, folder: impl Into<PathBuf>) -> Self {
        Self { adapter: Some(folder.into()), ..self }
    }

    /// The server's address, such as `http://localhost:11434/v1`. An empty one means embedded.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: Some(url.into()), ..self }
    }

    /// Needed only for a server other than Anthropic's own that speaks its protocol.
    pub fn api(self, api: Api) -> Self {
        Self { api: Some(api), ..self }
    }

    /// The environment variable that holds the server's key.
    pub fn key_variable(self, name: impl Into<String>) -> Self {
        Self { key_variable: Some(name.into()), ..self }
    }

    /// Money for a million prompt tokens, and for a million completion tokens.
    pub fn prices(self, input: f64, output: f64) -> Self {
        Self { input_price: Some(input), output_price: Some(output), ..self }
    }

    /// How long a reasoning model may think before each reply.
    pub fn reasoning_tokens(self, tokens: usize) -> Self {
        Self { reasoning_tokens: Some(tokens), ..self }
    }

    /// The most calls in flight to the server, over all roles and runs.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: Some(calls), ..self }
    }

    /// The most calls a minute to the server, over all roles and runs.
    pub fn requests_per_minute(self, calls: u32) -> Self {
        Self { requests_per_minute: Some(calls), ..self }
    }

    /// How long the server may stay silent.
    pub fn timeout(self, silence: Duration) -> Self {
        Self { timeout: Some(Span(silence)), ..self }
    }

    /// Where an embedded model runs.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// How an embedded model's weights are held. By default, the fastest way that its device has.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Memory for an embedded model's keys and values. Requests that do not fit wait their turn.
    pub fn kv_cache_mb(self, megabytes: usize) -> Self {
        Self { kv_cache_mb: Some(megabytes), ..self }
    }

    /// Nothing that says how to reach one server, its key least of all, is carried to another.
    pub(crate) fn over(mut self, lower: &Self) -> Self {
        let mut lower = lower.clone();
        if self.base_url.is_some() && lower.server().is_some() && self.server() != lower.server() {
            (lower.api, lower.key_variable) = (None, None);
        }
        if self.model.is_some() && lower.model.is_some() && self.model != lower.model {
            (lower.input_price, lower.output_price, lower.adapter) = (None, None, None);
        }
        if self.device.zip(lower.device).is_some_and(|(own, lower)| own != lower) {
            lower.precision = None;
        }
        lower.hosted.take_if(|_| self.model.is_some() && self.model != lower.model);
        fill!(self, lower: hosted, model, adapter, base_url, api, key_variable, input_price, output_price);
        fill!(self, lower: reasoning_tokens, concurrency, requests_per_minute, timeout, device, precision, kv_cache_mb);
        self
    }

    pub(crate) fn server(&self) -> Option<&str> {
        self.base_url.as_deref().map(|url| url.trim().trim_end_matches('/')).filter(|url| !url.is_empty())
    }

    fn is_embedded_under(&self, shared: &Self) -> bool {
        if self.base_url.is_some() { self } else { shared }.server().is_none()
    }

    fn hosted_name(&self) -> Option<&str> {
        self.model.as_deref().filter(|name| name.starts_with(HOSTED) && self.server().is_none())
    }

    /// What a server or the host calls it. `None` if it is embedded.
    #[cfg(feature = "nats")]
    pub(crate) fn served_name(&self) -> Option<&str> {
        self.place().and(self.model.as_deref())
    }

    /// What its limits are shared by. `None` if it is embedded.
    pub(crate) fn place(&self) -> Option<&str> {
        self.server().or(self.hosted_name())
    }

    pub(crate) fn hosts_model(&self) -> Result<Option<Arc<dyn model::Model>>, Error> {
        match (self.hosted_name(), &self.hosted) {
            (None, _) => Ok(None),
            (Some(_), Some(hosted)) => Ok(Some(hosted.clone())),
            (Some(name), None) => Err(Error::input(format!(
                "the model {name} belongs to another program; go on there, or give --model"
            ))),
        }
    }

    #[cfg(feature = "local")]
    pub(crate) fn name(&self) -> &str {
        self.model.as_deref().unwrap_or(DEFAULT_MODEL)
    }

    /// The model that was named to run embedded, if one was.
    pub(crate) fn embedded_name(&self) -> Option<&str> {
        self.model.as_deref().filter(|_| self.place().is_none())
    }

    pub(crate) fn adapter_folder(&self) -> Option<&Path> {
        self.adapter.as_deref().filter(|folder| !folder.as_os_str().is_empty())
    }

    /// A fault in the adapter is left for its loading to report.
    fn adapted_model(&self) -> Option<String> {
        #[cfg(feature = "local")]
        return corrobora_policy::Description::read(self.adapter_folder()?).ok()?.base_model;
        #[cfg(not(feature = "local"))]
        None
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement::new(self.device, self.precision, self.kv_cache_mb)
    }

    pub(crate) fn reasoning(&self) -> usize {
        self.reasoning_tokens.unwrap_or(0).min(MOST_REASONING_TOKENS)
    }

    pub(crate) fn price(&self) -> Price {
        Price { input: self.input_price.unwrap_or(0.0), output: self.output_price.unwrap_or(0.0) }
    }

    fn check(&self) -> Result<(), Error> {
        let prices = [self.input_price, self.output_price];
        if prices.into_iter().flatten().any(|price| !price.is_finite() || price < 0.0) {
            Err(Error::input("input_price and output_price must be amounts of money for a million tokens"))
        } else if self.place().is_some() && self.adapter_folder().is_some() {
            Err(Error::input(
                "--adapter is for an embedded model; load it into the server, and give its name there as --model",
            ))
        } else if self.concurrency == Some(0) || self.requests_per_minute == Some(0) {
            Err(Error::input("concurrency and requests_per_minute must be at least 1"))
        } else if self.timeout.is_some_and(|Span(timeout)| timeout.is_zero() || timeout > LONGEST_TIMEOUT) {
            Err(Error::input("--timeout must be more than nothing and at most a day"))
        } else {
            Ok(())
        }
    }
}

impl Settings {
    /// A role inherits nothing that belongs to another server, nor another model's prices or adapter.
    pub fn options_of(&self, role: Role) -> ModelOptions {
        let own = match role {
            Role::Navigator => &self.navigator,
            Role::Searcher => &self.searcher,
            Role::Reader => &self.reader,
            Role::Judge | Role::Evolver => &self.judge,
        };
        let mut shared = self.every_role.clone();
        // An adapter is tuned for the roles that research.
        shared.adapter.take_if(|_| !Role::RESEARCH.contains(&role));
        if own.base_url.is_some() && own.server() != shared.server() {
            let ModelOptions { device, precision, kv_cache_mb, .. } = shared;
            shared = ModelOptions { device, precision, kv_cache_mb, ..ModelOptions::default() };
        } else if own.model.is_some() && own.model != shared.model {
            (shared.input_price, shared.output_price) = (None, None);
            (shared.reasoning_tokens, shared.adapter) = (None, None);
        }
        own.clone().over(&shared)
    }

    #[cfg(feature = "train")]
    pub fn own_options(&mut self, role: Role) -> &mut ModelOptions {
        match role {
            Role::Navigator => &mut self.navigator,
            Role::Searcher => &mut self.searcher,
            Role::Reader => &mut self.reader,
            Role::Judge | Role::Evolver => &mut self.judge,
        }
    }

    /// The strictest that any role sets for this role's server.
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
        all.filter(move |other| other.place() == own.place())
    }

    pub fn limits_of(&self, role: Role) -> Limits {
        self.limits_under(role, self.shared_limits_of(role))
    }

    /// With the role's own timeout, or else the shortest that another role sets for its server.
    pub fn limits_under(&self, role: Role, shared: SharedLimits) -> Limits {
        let (own, usual) = (self.options_of(role), Limits::default());
        let concurrency = match (own.place(), own.placement().device) {
            (Some(_), _) => usual.concurrency,
            (None, Device::Cpu) => CPU_CONCURRENCY,
            (None, _) => GPU_CONCURRENCY,
        };
        let timeout_of = |options: ModelOptions| options.timeout.map(|Span(timeout)| timeout);
        let shortest = self.sharing_with(role).filter_map(timeout_of).min();
        Limits {
            concurrency: shared.concurrency.unwrap_or(concurrency),
            requests_per_minute: shared.requests_per_minute,
            timeout: timeout_of(own).or(shortest).unwrap_or(usual.timeout),
        }
    }

    /// `None` if the role's model is embedded. `variable` reads the environment.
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
            .all(|&other| self.options_of(other).place().is_none_or(|url| url == base_url));
        let general = (is_only_server || self.every_role.server() == Some(base_url)).then_some(KEY_VARIABLE);
        let candidates: Vec<&str> = match &options.key_variable {
            Some(name) => vec![name],
            None => general.into_iter().chain(providers.map(|(_, name)| *name)).collect(),
        };
        let key_in = |name: &str| Some(variable(name)?.trim().to_owned()).filter(|key| !key.is_empty());
        let found = candidates.iter().find_map(|name| Some((*name, key_in(name)?)));
        if let (Some(name), None) = (&options.key_variable, &found) {
            // It is not repeated in full, in case the key itself was written there.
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
        }))
    }

    /// Settings that are used side by side each take their own server for the only one. The general key must
    /// still go to one server at most.
    pub fn check_keys<'a>(
        all: impl Iterator<Item = &'a Self>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Error> {
        let general_key = GeneralKey::default();
        for settings in all {
            for role in Role::RESEARCH.into_iter().chain([Role::Judge]) {
                // Any other fault is reported when the model is first needed.
                if let Ok(Some(server)) = settings.server_of(role, &variable) {
                    general_key.admit(&server)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_prices(&self) -> Result<(), Error> {
        let is_unpriced = |role: &Role| {
            let options = self.options_of(*role);
            options.place().is_some() && (options.input_price.is_none() || options.output_price.is_none())
        };
        let judge = self.check_citations.filter(|&is_wanted| is_wanted).map(|_| Role::Judge);
        Role::RESEARCH.into_iter().chain(judge).find(is_unpriced).map_or(Ok(()), |role| {
            let role = role.name();
            Err(Error::input(format!("--max-cost needs prices; set input_price and output_price for the {role}'s model in corrobora.toml, or in --config FILE")))
        })
    }

    /// An embedded model with no name is that of its adapter, or else the default.
    pub(super) fn name_embedded_models(&mut self, defaults: &ModelOptions) {
        let shared = self.every_role.clone();
        let is_named = shared.server().is_none() && shared.model.is_some();
        for options in self.all_model_options() {
            if options.is_embedded_under(&shared) && !is_named && options.model.is_none() {
                options.model = options.adapted_model();
            }
        }
        if shared.server().is_none() {
            self.every_role.model = self.every_role.model.take().or(defaults.model.clone());
        }
    }

    /// It adds no setting, so it suits a layer that will lie over others.
    pub fn with_absolute_paths(mut self) -> Self {
        let absolute = |path: &Path| path.canonicalize().ok().filter(|path| path.to_str().is_some());
        self.sources.cache_folder =
            self.sources.cache_folder.map(|folder| std::path::absolute(&folder).unwrap_or(folder));
        self.sources
            .corpus
            .iter_mut()
            .flatten()
            .chain(self.nats.files())
            .for_each(|path| *path = absolute(path).unwrap_or_else(|| path.clone()));
        let shared = self.every_role.clone();
        for options in self.all_model_options() {
            options.adapter = options.adapter.take().map(|folder| absolute(&folder).unwrap_or(folder));
            let embedded = options.model.as_ref().filter(|_| options.is_embedded_under(&shared));
            if let Some(folder) = embedded.and_then(|name| absolute(name.as_ref())) {
                options.model = Some(folder.to_string_lossy().into_owned());
            }
        }
        self
    }

    pub(super) fn all_model_options(&mut self) -> [&mut ModelOptions; 5] {
        [&mut self.every_role, &mut self.navigator, &mut self.searcher, &mut self.reader, &mut self.judge]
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

    #[cfg(feature = "local")]
    #[test]
    fn an_adapter_brings_its_model_and_goes_to_no_other() {
        let pinned = |settings: &str| toml::from_str::<Settings>(settings).unwrap().pinned();
        let settings =
            pinned("adapter = 'policy/testdata/adapter'\n[reader]\nmodel = 'b'\n[searcher]\nadapter = ''");
        let [navigator, searcher, reader] = Role::RESEARCH.map(|role| settings.options_of(role));
        assert!(navigator.name().ends_with("llama") && navigator.adapter_folder().unwrap().is_absolute());
        assert_eq!((searcher.name(), searcher.adapter_folder()), (navigator.name(), None));
        assert_eq!((reader.name(), reader.adapter_folder()), ("b", None));
        let named = pinned("model = 'a'\n[navigator]\nadapter = 'policy/testdata/adapter'");
        assert_eq!(named.options_of(Role::Navigator).name(), "a");
    }

    #[test]
    fn roles_on_one_server_share_its_strictest_limit_but_not_their_prices() {
        let settings = "model = 'a'\nbase_url = 'http://a.example'\ninput_price = 3\nconcurrency = 9\n\
                        [reader]\nmodel = 'b'\nconcurrency = 2";
        let settings: Settings = toml::from_str(settings).unwrap();
        assert_eq!(settings.limits_of(Role::Navigator).concurrency, 2);
        let input_price = |role| settings.options_of(role).price().input;
        assert_eq!((input_price(Role::Navigator), input_price(Role::Reader)), (3.0, 0.0));
    }
}
