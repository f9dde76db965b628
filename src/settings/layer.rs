//! One layer of settings, and how it is stacked on another.

use std::path::PathBuf;

use corrobora_agents::config::ResearchConfig;
use corrobora_runtime::model::Role;
use serde::{Deserialize, Serialize};

use super::group::Key;
use super::models::{DEFAULT_MODEL, ModelOptions};
use super::nats::NatsOptions;
use super::research::{BudgetSettings, FileSettings, ResearchSettings};
use super::sources::SourceSettings;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(flatten)]
    pub sources: SourceSettings,
    #[serde(flatten)]
    pub research: ResearchSettings,
    #[serde(flatten)]
    pub budget: BudgetSettings,
    #[serde(flatten)]
    pub files: FileSettings,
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
    /// Every top-level setting, apart from those that a role's table may also have ([`ModelOptions::KEYS`]).
    pub fn keys() -> impl Iterator<Item = &'static Key> {
        [
            SourceSettings::KEYS,
            ResearchSettings::KEYS,
            BudgetSettings::KEYS,
            FileSettings::KEYS,
            NatsOptions::KEYS,
        ]
        .into_iter()
        .flatten()
    }

    pub fn over(mut self, lower: &Self) -> Self {
        let Self { sources, research, budget, files, nats, every_role, navigator, searcher, reader, judge } =
            lower;
        self.sources = self.sources.over(sources);
        self.research.fill_from(research);
        self.budget.fill_from(budget);
        self.files.fill_from(files);
        self.nats.fill_from(nats);
        for (own, lower) in
            self.all_model_options().into_iter().zip([every_role, navigator, searcher, reader, judge])
        {
            *own = std::mem::take(own).over(lower);
        }
        self
    }

    /// This release's defaults for the settings that decide a result. Some of them follow these settings' models.
    pub fn defaults(&self) -> Self {
        let mut defaults = Self {
            research: ResearchSettings::of(ResearchConfig::for_roles(self.roles())),
            sources: SourceSettings::defaults(),
            every_role: ModelOptions::default().model(DEFAULT_MODEL),
            ..Self::default()
        };
        for role in Role::ALL {
            defaults.own_options(role).profile = Some(self.profile_of(role));
        }
        defaults
    }

    /// Fills in this release's defaults and makes paths absolute, so that stored work resumes with the same settings.
    pub fn pinned(&self) -> Self {
        self.pinned_to(&self.defaults())
    }

    pub fn pinned_to(&self, defaults: &Self) -> Self {
        let mut settings = self.clone();
        // The default model is an embedded one, so a server must not be asked for it.
        settings.name_embedded_models(&defaults.every_role);
        settings.sources = settings.sources.over(&defaults.sources);
        settings.research.fill_from(&defaults.research);
        settings.every_role.context_tokens =
            settings.every_role.context_tokens.or(defaults.every_role.context_tokens);
        for role in Role::ALL {
            if settings.options_of(role).profile.is_none() {
                settings.own_options(role).profile = defaults.options_of(role).profile;
            }
        }
        settings.sources.command_folder = settings.sources.command_folder.or(std::env::current_dir().ok());
        settings.with_absolute_paths()
    }

    /// Gives each embedded model that has no name the name of its adapter's base model, or else the default one.
    fn name_embedded_models(&mut self, defaults: &ModelOptions) {
        let shared = self.every_role.clone();
        let is_named = shared.server().is_none() && shared.model.is_some();
        for options in self.all_model_options() {
            if options.is_embedded_under(&shared) && !is_named && options.model.is_none() {
                options.model = options.base_model_of_adapter();
            }
        }
        if shared.server().is_none() {
            self.every_role.model = self.every_role.model.take().or(defaults.model.clone());
        }
    }

    /// Unlike [`pinned`](Self::pinned), this sets nothing new, so the result can still be stacked on other layers.
    pub fn with_absolute_paths(mut self) -> Self {
        let canonical = |path: &PathBuf| path.canonicalize().ok().filter(|path| path.to_str().is_some());
        // The cache may not exist yet.
        let cache_folder = self.sources.cache_folder.take();
        for path in self.paths() {
            *path = canonical(path).unwrap_or_else(|| path.clone());
        }
        self.sources.cache_folder = cache_folder.map(|folder| std::path::absolute(&folder).unwrap_or(folder));
        let shared = self.every_role.clone();
        for options in self.all_model_options() {
            let embedded = options.model.as_ref().filter(|_| options.is_embedded_under(&shared));
            if let Some(folder) = embedded.and_then(|name| canonical(&name.into())) {
                options.model = Some(folder.to_string_lossy().into_owned());
            }
        }
        self
    }

    /// Every setting that is a path. An empty one, which means "none", is left out.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { sources, research, budget, files, nats, every_role, navigator, searcher, reader, judge } =
            self;
        let of_models = [every_role, navigator, searcher, reader, judge].map(ModelOptions::paths);
        let groups = [sources.paths(), research.paths(), budget.paths(), files.paths(), nats.paths()];
        groups.into_iter().chain(of_models).flatten().filter(|path| !path.as_os_str().is_empty())
    }

    pub(super) fn all_model_options(&mut self) -> [&mut ModelOptions; 5] {
        [&mut self.every_role, &mut self.navigator, &mut self.searcher, &mut self.reader, &mut self.judge]
    }
}
