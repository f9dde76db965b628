//! Sets up a [`Corrobora`].

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::handle::Inner;
use crate::registry::sources::HostSources;
use crate::settings::durations::{Age, HumanDuration};
use crate::settings::research::with_research_settings;
use crate::settings::{Settings, load};
use crate::{Approach, CacheMode, Corrobora, Error, ModelOptions, NatsOptions, Profile, Source, home};

/// Settings for a [`Corrobora`]. Those set by method outrank a [file's](Self::config_file). Both outrank the
/// [environment's](Self::environment), and those stored with a run that is resumed, other than its sources.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    home: Option<PathBuf>,
    explicit: Settings,
    file: Settings,
    config_files: Vec<PathBuf>,
    environment: Settings,
    host_sources: HostSources,
}

/// Makes a method for each row of the research settings.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident => $field:ident: $type:ty $(as $argument:ty)? = $properties:tt;)+) => {
        $(setters!($(#[$doc])* fn $name($($argument,)? $type));)+
    };
    ($(#[$doc:meta])* fn $name:ident($argument:ty $(, $type:ty)?)) => {
        $(#[$doc])*
        pub fn $name(self, value: $argument) -> Self {
            self.with(|settings| settings.research.$name = Some(value.into()))
        }
    };
}

impl Builder {
    /// Reads `CORROBORA_` variables and `corrobora.toml`, as the command line does. A file in the working folder that
    /// could start a command, send data away or delete it is refused until it is [trusted](crate::trust).
    pub fn environment(mut self) -> Result<Self, Error> {
        self.environment = load::from_environment(&self.config_files)?.over(&self.environment);
        Ok(self)
    }

    /// Reads a file in the format of `corrobora.toml`.
    pub fn config_file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.file = load::from_file(path.as_ref())?.over(&self.file);
        self.config_files.push(path.as_ref().to_owned());
        Ok(self)
    }

    /// The folder for the journal, the indexes and the cache. By default `CORROBORA_HOME`, or the user's data folder.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Adds a file or a folder of documents to search.
    pub fn corpus(self, path: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.sources.corpus.get_or_insert_default().push(path.into()))
    }

    /// Adds a search service, as `arxiv` or `searxng=http://localhost:8888`. With no source named
    /// anywhere, Wikipedia is searched.
    pub fn search(self, service: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.search.get_or_insert_default().push(service.into()))
    }

    /// Adds a source of your own. Its results are filtered and journalled, but not cached.
    ///
    /// ```
    /// use corrobora::{Corrobora, Document, SearchRequest, Source, SourceError, async_trait};
    ///
    /// struct Tickets;
    ///
    /// #[async_trait]
    /// impl Source for Tickets {
    ///     async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
    ///         let ticket = Document::new("https://tickets.example/7", "Ticket 7", "The pump leaks.");
    ///         Ok(request.query.contains("pump").then_some(ticket).into_iter().collect())
    ///     }
    /// }
    ///
    /// let builder = Corrobora::builder().source("tickets", Tickets);
    /// ```
    pub fn source(mut self, name: impl Into<String>, source: impl Source + 'static) -> Self {
        let name = name.into().trim().replace('=', "-");
        self.host_sources.0.insert(name.clone(), Arc::new(source));
        self.search(name)
    }

    /// Adds a domain that web results must come from.
    pub fn domain(self, domain: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.domain.get_or_insert_default().push(domain.into()))
    }

    /// Adds a domain that no result may come from.
    pub fn exclude_domain(self, domain: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.exclude_domain.get_or_insert_default().push(domain.into()))
    }

    /// Keeps only what is known to be published on or after a date such as `2024-03-09`, `2024-03` or `2024`.
    pub fn since(self, date: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.since = Some(date.into()))
    }

    /// Keeps only what is known to be published on or before a date.
    pub fn until(self, date: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.until = Some(date.into()))
    }

    /// Lets pages be fetched from a `host` or `host:port` whose address is not public.
    pub fn allow_host(self, host: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.allow_host.get_or_insert_default().push(host.into()))
    }

    /// Your email address or URL, which sites see in the `User-Agent`.
    pub fn contact(self, contact: impl Into<String>) -> Self {
        self.with(|settings| settings.sources.contact = Some(contact.into()))
    }

    /// Whether public pages are read through Jina Reader.
    pub fn jina(self, is_used: bool) -> Self {
        self.with(|settings| settings.sources.jina = Some(is_used))
    }

    /// How searches and pages from the network are cached.
    pub fn cache(self, mode: CacheMode) -> Self {
        self.with(|settings| settings.sources.cache = Some(mode))
    }

    /// Where that cache is kept. By default, `cache` in the [home](Self::home).
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.sources.cache_folder = Some(folder.into()))
    }

    /// Short for [`every_role`](Self::every_role) with [`ModelOptions::model`].
    pub fn model(self, name: impl Into<String>) -> Self {
        self.every_role(ModelOptions::default().model(name))
    }

    /// Short for [`every_role`](Self::every_role) with [`ModelOptions::base_url`].
    pub fn base_url(self, url: impl Into<String>) -> Self {
        self.every_role(ModelOptions::default().base_url(url))
    }

    /// Short for [`every_role`](Self::every_role) with [`ModelOptions::profile`].
    pub fn profile(self, profile: Profile) -> Self {
        self.every_role(ModelOptions::default().profile(profile))
    }

    /// Short for [`every_role`](Self::every_role) with [`ModelOptions::context_tokens`].
    pub fn context_tokens(self, tokens: usize) -> Self {
        self.every_role(ModelOptions::default().context_tokens(tokens))
    }

    /// The model for each role that has none of its own.
    pub fn every_role(self, options: ModelOptions) -> Self {
        self.with(|settings| settings.every_role = options.over(&settings.every_role))
    }

    /// The model that plans, labels claims and writes the answer.
    pub fn navigator(self, options: ModelOptions) -> Self {
        self.with(|settings| settings.navigator = options.over(&settings.navigator))
    }

    /// The model that chooses what to search for.
    pub fn searcher(self, options: ModelOptions) -> Self {
        self.with(|settings| settings.searcher = options.over(&settings.searcher))
    }

    /// The model that picks quotes.
    pub fn reader(self, options: ModelOptions) -> Self {
        self.with(|settings| settings.reader = options.over(&settings.reader))
    }

    /// The model that checks citations, and grades an [experiment's](crate::Experiment) answers.
    pub fn judge(self, options: ModelOptions) -> Self {
        self.with(|settings| settings.judge = options.over(&settings.judge))
    }

    with_research_settings!(setters);

    /// A folder of prompt files that replace the built-in ones of the same name.
    pub fn prompts(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.files.prompts = Some(folder.into()))
    }

    /// Each run's budget of prompt and completion tokens.
    pub fn max_tokens(self, tokens: u64) -> Self {
        self.with(|settings| settings.budget.max_tokens = Some(tokens))
    }

    /// Each run's budget of money, at the models' [prices](ModelOptions::prices).
    pub fn max_cost(self, money: f64) -> Self {
        self.with(|settings| settings.budget.max_cost = Some(money))
    }

    /// Each run's budget of searches and visits.
    pub fn max_tool_calls(self, calls: u64) -> Self {
        self.with(|settings| settings.budget.max_tool_calls = Some(calls))
    }

    /// How long each run may search before it writes its answer.
    pub fn max_time(self, limit: Duration) -> Self {
        self.with(|settings| settings.budget.max_time = Some(HumanDuration(limit)))
    }

    /// Has each new run first delete those that nothing has touched for this long.
    pub fn keep_runs(self, age: Duration) -> Self {
        self.with(|settings| settings.files.keep_runs = Some(Age(age)))
    }

    /// Sends Searchers and training's rollouts to [workers](Corrobora::work), through this server.
    pub fn nats(self, options: NatsOptions) -> Self {
        self.with(|settings| settings.nats = options.over(&settings.nats))
    }

    /// Opens the journal. Models and sources are loaded when they are first needed.
    pub async fn build(self) -> Result<Corrobora, Error> {
        let home = self.home.map_or_else(home::default, Ok)?;
        Corrobora::open(home, self.explicit.over(&self.file), &self.environment, self.host_sources).await
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.explicit);
        self
    }
}

impl Corrobora {
    /// Starts from the defaults. Only `CORROBORA_HOME` and keys come from the environment, unless
    /// [`Builder::environment`] is called.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle with other settings, such as one run's own sources or budget. It shares the journal, the loaded
    /// models, the indexes and all rate limits. A list that `change` adds to, such as the sources, starts
    /// empty; only excluded domains stay excluded.
    ///
    /// ```no_run
    /// # async fn example(corrobora: corrobora::Corrobora) -> Result<(), corrobora::Error> {
    /// let thrifty = corrobora.with(|settings| settings.corpus("minutes").max_tokens(20_000))?;
    /// let outcome = thrifty.ask("Who chaired in May?").await?;
    /// # Ok(()) }
    /// ```
    pub fn with(&self, change: impl FnOnce(Builder) -> Builder) -> Result<Self, Error> {
        let Builder { home, explicit, file, environment, host_sources, .. } = change(Builder::default());
        let mut inner = Inner::clone(&self.0);
        if home.is_some_and(|home| home != inner.home) {
            return Err(Error::input("`with` keeps the data folder; build another Corrobora for another"));
        }
        let mut changed = explicit.over(&file);
        if let Some(excluded) = &mut changed.sources.exclude_domain {
            excluded.extend(inner.settings.sources.exclude_domain.iter().flatten().cloned());
            excluded.sort();
            excluded.dedup();
        }
        inner.overrides = changed.clone().over(&inner.overrides);
        inner.settings = changed.clone().over(&inner.settings).over(&environment);
        inner.explicit = changed.over(&inner.explicit);
        Settings::check_keys([&self.0.settings, &inner.settings])?;
        inner.sources.host_sources.0.extend(host_sources.0);
        Ok(Self(Arc::new(inner)))
    }
}
