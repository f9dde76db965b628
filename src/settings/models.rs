//! The options of one model.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use corrobora_agents::profile::Profile;
use corrobora_runtime::budget::Price;
use corrobora_runtime::model;
use serde::{Deserialize, Serialize};

use super::devices::{Device, Placement, Precision};
use super::durations::HumanDuration;
use super::group::setting_group;
use crate::model::HostModel;
use crate::{Error, Model};

pub(super) const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// The prefix of the stored name of a host program's own model, so that no other program takes it for a folder or a download.
const HOSTED: &str = "host:";
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MAX_REASONING_TOKENS: usize = 1 << 20;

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

setting_group! {
    /// A model and how to reach it. An option that is left unset keeps its default.
    #[serde(deny_unknown_fields)]
    pub struct ModelOptions {
        model: String = (NeedsTrust, MustMatch);
        adapter: PathBuf = (NeedsTrust, MustMatch);
        base_url: String = (NeedsTrust, MayChange);
        api: Api = (NeedsTrust, MayChange);
        key_variable: String = (NeedsTrust, MayChange);
        input_price: f64 = (NeedsTrust, MayChange);
        output_price: f64 = (NeedsTrust, MayChange);
        profile: Profile = (Harmless, MustMatch);
        context_tokens: usize = (Harmless, MustMatch);
        reasoning_tokens: usize = (Harmless, MustMatch);
        reasoning_effort: String = (Harmless, MustMatch);
        extra_body: serde_json::Map<String, serde_json::Value> = (NeedsTrust, MustMatch);
        concurrency: usize = (Harmless, MayChange);
        requests_per_minute: u32 = (Harmless, MayChange);
        timeout: HumanDuration = (Harmless, MayChange);
        device: Device = (Harmless, MayChange);
        precision: Precision = (Harmless, MustMatch);
        kv_cache_mb: usize = (Harmless, MayChange);
    } and {
        #[serde(skip)]
        pub(super) hosted: Option<Arc<HostModel>>,
    }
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
        let hosted = Some(Arc::new(HostModel { name: name.clone(), model: Box::new(model) }));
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

    /// The price of a million prompt tokens, and of a million completion tokens.
    pub fn prices(self, input: f64, output: f64) -> Self {
        Self { input_price: Some(input), output_price: Some(output), ..self }
    }

    /// The prompts, limits and repairs that suit the model. By default, one of under about 3B parameters is small.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// The most tokens that a request may take, with its reply. By default, this follows the profile and the model's window.
    pub fn context_tokens(self, tokens: usize) -> Self {
        Self { context_tokens: Some(tokens), ..self }
    }

    /// How many tokens a reasoning model may think for before each reply.
    pub fn reasoning_tokens(self, tokens: usize) -> Self {
        Self { reasoning_tokens: Some(tokens), ..self }
    }

    /// How hard a reasoning model thinks, in its server's words: `none`, `low`, `medium`, `high` and so on.
    pub fn reasoning_effort(self, effort: impl Into<String>) -> Self {
        Self { reasoning_effort: Some(effort.into()), ..self }
    }

    /// Adds a field to the body of every request to the server. It is stored with each run, so it must hold no key.
    pub fn extra_field(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.extra_body.get_or_insert_default().insert(name.into(), value.into());
        self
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
        Self { timeout: Some(HumanDuration(silence)), ..self }
    }

    /// Where an embedded model runs.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The precision of an embedded model's weights. By default, the fastest that its device supports.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// The size of an embedded model's KV cache. Requests that do not fit wait their turn.
    pub fn kv_cache_mb(self, megabytes: usize) -> Self {
        Self { kv_cache_mb: Some(megabytes), ..self }
    }

    /// Fills the unset options from `lower`, except those that belong to another server (such as its key), model or device.
    pub(crate) fn over(mut self, lower: &Self) -> Self {
        let mut lower = lower.clone();
        if self.base_url.is_some() && lower.server().is_some() && self.server() != lower.server() {
            lower.api = None;
            lower.key_variable = None;
            lower.extra_body = None;
        }
        if self.model.is_some() && lower.model.is_some() && self.model != lower.model {
            lower.input_price = None;
            lower.output_price = None;
            lower.adapter = None;
        }
        if self.device.zip(lower.device).is_some_and(|(own, lower)| own != lower) {
            lower.precision = None;
        }
        lower.hosted.take_if(|_| self.model.is_some() && self.model != lower.model);
        self.fill_from(&lower);
        self.hosted = self.hosted.or(lower.hosted);
        self
    }

    pub(crate) fn server(&self) -> Option<&str> {
        self.base_url.as_deref().map(|url| url.trim().trim_end_matches('/')).filter(|url| !url.is_empty())
    }

    /// Whether it is embedded, given the options that it inherits from.
    pub(super) fn is_embedded_under(&self, shared: &Self) -> bool {
        if self.base_url.is_some() { self } else { shared }.server().is_none()
    }

    fn hosted_name(&self) -> Option<&str> {
        self.model.as_deref().filter(|name| name.starts_with(HOSTED) && self.server().is_none())
    }

    /// The name that a server or the host program has for the model, or `None` if it is embedded.
    #[cfg(feature = "nats")]
    pub(crate) fn served_name(&self) -> Option<&str> {
        self.endpoint_name().and(self.model.as_deref())
    }

    /// The server or host model whose limits it shares, or `None` if it is embedded.
    pub(crate) fn endpoint_name(&self) -> Option<&str> {
        self.server().or(self.hosted_name())
    }

    pub(crate) fn host_model(&self) -> Result<Option<Arc<dyn model::Model>>, Error> {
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
        self.model.as_deref().filter(|_| self.endpoint_name().is_none())
    }

    pub(crate) fn adapter_folder(&self) -> Option<&Path> {
        self.adapter.as_deref().filter(|folder| !folder.as_os_str().is_empty())
    }

    /// If the adapter cannot be read, loading it reports that later.
    pub(super) fn base_model_of_adapter(&self) -> Option<String> {
        #[cfg(feature = "local")]
        return corrobora_policy::PeftConfig::read(self.adapter_folder()?).ok()?.base_model;
        #[cfg(not(feature = "local"))]
        None
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement::new(self.device, self.precision, self.kv_cache_mb)
    }

    pub(crate) fn reasoning(&self) -> usize {
        self.reasoning_tokens.unwrap_or(0).min(MAX_REASONING_TOKENS)
    }

    pub(crate) fn price(&self) -> Price {
        Price { input: self.input_price.unwrap_or(0.0), output: self.output_price.unwrap_or(0.0) }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let prices = [self.input_price, self.output_price];
        if prices.into_iter().flatten().any(|price| !price.is_finite() || price < 0.0) {
            Err(Error::input("input_price and output_price must be amounts of money for a million tokens"))
        } else if self.endpoint_name().is_some() && self.adapter_folder().is_some() {
            Err(Error::input(
                "--adapter is for an embedded model; load it into the server, and give its name there as --model",
            ))
        } else if self.concurrency == Some(0) || self.requests_per_minute == Some(0) {
            Err(Error::input("concurrency and requests_per_minute must be at least 1"))
        } else if self
            .timeout
            .is_some_and(|HumanDuration(timeout)| timeout.is_zero() || timeout > MAX_TIMEOUT)
        {
            Err(Error::input("--timeout must be above zero and at most a day"))
        } else {
            Ok(())
        }
    }
}
