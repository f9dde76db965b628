//! Settings as `corrobora.toml` spells them. Each is optional, so that layers can be stacked.

mod ambient;
mod devices;
mod durations;
mod models;
mod nats;
mod services;
mod sources;
mod trust;

use std::path::{Path, PathBuf};

use corrobora_agents::method::{Approach, ResearchConfig};
use corrobora_agents::prompts::{Prompts, TRAINED_WITH};
use corrobora_runtime::budget::{Cost, NANOS_PER_UNIT};
use corrobora_runtime::model::Role;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Error;
#[cfg(feature = "train")]
pub(crate) use ambient::from_table;
pub(crate) use ambient::{default_home, from_environment, from_file};
pub(crate) use devices::Placement;
pub use devices::{Device, Precision};
pub(crate) use durations::{Age, Span};
pub use durations::{parse_age, parse_duration};
pub use models::{Api, ModelOptions};
pub(crate) use models::{GeneralKey, SharedLimits};
pub use nats::NatsOptions;
pub(crate) use sources::SourceSettings;
pub(crate) use trust::FOLDER as TRUST_FOLDER;
pub use trust::{distrust, trust};

/// Fills the fields that `$upper` leaves unset from `$lower`.
macro_rules! fill {
    ($upper:ident, $lower:ident: $($field:ident),+) => {
        $($upper.$field = $upper.$field.take().or_else(|| $lower.$field.clone());)+
    };
}
use fill;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(flatten)]
    pub sources: SourceSettings,
    pub method: Option<Approach>,
    pub k: Option<usize>,
    pub rounds: Option<usize>,
    pub seed: Option<u64>,
    pub context_tokens: Option<usize>,
    pub report: Option<bool>,
    pub check_citations: Option<bool>,
    pub tool_calls_per_searcher: Option<usize>,
    pub results_per_search: Option<usize>,
    pub follow_names: Option<bool>,
    pub prompts: Option<PathBuf>,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub max_tool_calls: Option<u64>,
    pub max_time: Option<Span>,
    pub keep_runs: Option<Age>,
    #[serde(flatten)]
    pub nats: NatsOptions,
    #[serde(flatten)]
    pub every_role: ModelOptions,
    pub navigator: ModelOptions,
    pub searcher: ModelOptions,
    pub reader: ModelOptions,
    pub judge: ModelOptions,
}

impl Settings {
    pub fn over(mut self, lower: &Self) -> Self {
        fill!(self, lower: method, k, rounds, seed, context_tokens, report, tool_calls_per_searcher, results_per_search);
        fill!(self, lower: follow_names, check_citations, prompts, max_tokens, max_cost, max_tool_calls, max_time, keep_runs);
        self.sources = self.sources.over(&lower.sources);
        self.nats = self.nats.over(&lower.nats);
        self.every_role = self.every_role.over(&lower.every_role);
        self.navigator = self.navigator.over(&lower.navigator);
        self.searcher = self.searcher.over(&lower.searcher);
        self.reader = self.reader.over(&lower.reader);
        self.judge = self.judge.over(&lower.judge);
        self
    }

    /// This release's defaults for the settings that decide a result.
    pub fn defaults() -> Self {
        let usual = ResearchConfig::default();
        Self {
            method: Some(usual.approach),
            k: Some(usual.k),
            rounds: Some(usual.rounds),
            seed: Some(usual.seed),
            context_tokens: Some(usual.context_tokens),
            report: Some(usual.report),
            check_citations: Some(usual.check_citations),
            tool_calls_per_searcher: Some(usual.tool_calls_per_searcher),
            results_per_search: Some(usual.results_per_search),
            follow_names: Some(usual.follow_names),
            sources: SourceSettings::defaults(),
            every_role: ModelOptions::default().model(models::DEFAULT_MODEL),
            ..Self::default()
        }
    }

    /// Fixes what the working folder and this release's defaults would otherwise decide on resuming.
    pub fn pinned(self) -> Self {
        self.pinned_to(&Self::defaults())
    }

    pub fn pinned_to(mut self, defaults: &Self) -> Self {
        // The default model is no name for a server to be asked by.
        self.name_embedded_models(&defaults.every_role);
        let mut settings = self.over(&Self { every_role: ModelOptions::default(), ..defaults.clone() });
        settings.sources.command_folder = settings.sources.command_folder.or(std::env::current_dir().ok());
        settings.with_absolute_paths()
    }

    pub fn method(&self) -> Result<ResearchConfig, Error> {
        self.method_over(Prompts::default())
    }

    /// `prompts` stand in for the built-in ones.
    pub fn method_over(&self, prompts: Prompts) -> Result<ResearchConfig, Error> {
        let usual = ResearchConfig::default();
        Ok(ResearchConfig {
            approach: self.method.unwrap_or(usual.approach),
            k: self.k.unwrap_or(usual.k),
            rounds: self.rounds.unwrap_or(usual.rounds),
            seed: self.seed.unwrap_or(usual.seed),
            context_tokens: self.context_tokens.unwrap_or(usual.context_tokens),
            report: self.report.unwrap_or(usual.report),
            tool_calls_per_searcher: self.tool_calls_per_searcher.unwrap_or(usual.tool_calls_per_searcher),
            results_per_search: self.results_per_search.unwrap_or(usual.results_per_search),
            follow_names: self.follow_names.unwrap_or(usual.follow_names),
            prompts: self.prompts(prompts).map_err(Error::input)?,
            check_citations: self.check_citations.unwrap_or(usual.check_citations),
            ..usual
        })
    }

    /// A trained model or adapter brings its role's. Those that the user names outrank them.
    fn prompts(&self, mut prompts: Prompts) -> Result<Prompts, String> {
        for role in Role::RESEARCH {
            let options = self.options_of(role);
            let model = options.embedded_name().map(Path::new);
            let folders =
                model.into_iter().chain(options.adapter_folder()).map(|folder| folder.join(TRAINED_WITH));
            for folder in folders.filter(|folder| folder.is_dir()) {
                prompts = prompts.overridden_by(&folder, Some(role))?;
            }
        }
        self.prompts.iter().try_fold(prompts, |prompts, folder| prompts.overridden_by(folder, None))
    }

    pub fn budget(&self) -> Result<Cost, Error> {
        if self.max_cost.is_some_and(|cost| !cost.is_finite() || cost < 0.0) {
            return Err(Error::input("--max-cost must be an amount of money, such as 0.50"));
        }
        if self.max_cost.is_some() {
            self.check_prices()?;
        }
        Ok(Cost {
            tokens: self.max_tokens.unwrap_or(u64::MAX),
            nanos: self.max_cost.map_or(u64::MAX, |cost| (cost * NANOS_PER_UNIT) as u64),
            tool_calls: self.max_tool_calls.unwrap_or(u64::MAX),
        })
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Written<T> {
        One(T),
        Many(Option<Vec<T>>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::One(one) => Some(vec![one]),
        Written::Many(many) => many,
    })
}
