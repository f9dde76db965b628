//! Sets up a [`Corrobora`].

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::settings::{self, Settings, Span};
use crate::{Corrobora, Error, ModelOptions};

/// Settings for a [`Corrobora`]. Those set by method outrank a [file's](Self::config_file). Both outrank the
/// [environment's](Self::environment), and those stored with a run that is resumed.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    home: Option<PathBuf>,
    explicit: Settings,
    file: Settings,
    ambient: Settings,
}

impl Builder {
    /// Reads `CORROBORA_` variables and `corrobora.toml`, as the command line does.
    pub fn environment(mut self) -> Result<Self, Error> {
        self.ambient = settings::from_environment()?.over(&self.ambient);
        Ok(self)
    }

    /// Reads a file in the format of `corrobora.toml`.
    pub fn config_file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.file = settings::from_file(path.as_ref())?.over(&self.file);
        Ok(self)
    }

    /// The folder for the journal and the indexes. By default `CORROBORA_HOME`, or the user's data folder.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Adds a file or a folder of JSON Lines, Markdown and text to search.
    pub fn corpus(self, path: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.corpus.get_or_insert_default().push(path.into()))
    }

    /// Short for [`every_role`](Self::every_role) with [`ModelOptions::model`].
    pub fn model(self, name: impl Into<String>) -> Self {
        self.every_role(ModelOptions::default().model(name))
    }

    /// Short for [`every_role`](Self::every_role) with [`ModelOptions::base_url`].
    pub fn base_url(self, url: impl Into<String>) -> Self {
        self.every_role(ModelOptions::default().base_url(url))
    }

    /// The model for each role that has none of its own.
    pub fn every_role(self, options: ModelOptions) -> Self {
        self.with(|settings| settings.every_role = options.over(&settings.every_role))
    }

    /// The model that plans, weighs claims and writes the answer.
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

    /// How many Searchers set out in the first round.
    pub fn k(self, searchers: usize) -> Self {
        self.with(|settings| settings.k = Some(searchers))
    }

    /// The most rounds of verification. Zero skips it.
    pub fn rounds(self, rounds: usize) -> Self {
        self.with(|settings| settings.rounds = Some(rounds))
    }

    /// Each step's sampling seed comes from this and the step's place in the run.
    pub fn seed(self, seed: u64) -> Self {
        self.with(|settings| settings.seed = Some(seed))
    }

    /// The most that any request may take, with its reply.
    pub fn context_tokens(self, tokens: usize) -> Self {
        self.with(|settings| settings.context_tokens = Some(tokens))
    }

    /// Whether a report with sections follows the short answer.
    pub fn report(self, is_wanted: bool) -> Self {
        self.with(|settings| settings.report = Some(is_wanted))
    }

    /// A folder of prompt files that replace the built-in ones of the same name.
    pub fn prompts(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.prompts = Some(folder.into()))
    }

    /// Each run's budget of prompt and completion tokens.
    pub fn max_tokens(self, tokens: u64) -> Self {
        self.with(|settings| settings.max_tokens = Some(tokens))
    }

    /// Each run's budget of money, at the models' [prices](ModelOptions::prices).
    pub fn max_cost(self, money: f64) -> Self {
        self.with(|settings| settings.max_cost = Some(money))
    }

    /// Each run's budget of searches and visits.
    pub fn max_tool_calls(self, calls: u64) -> Self {
        self.with(|settings| settings.max_tool_calls = Some(calls))
    }

    /// How long each run may search before it writes its answer.
    pub fn max_time(self, limit: Duration) -> Self {
        self.with(|settings| settings.max_time = Some(Span(limit)))
    }

    /// Has each new run first delete those that nothing has touched for this long.
    pub fn keep_runs(self, age: Duration) -> Self {
        self.with(|settings| settings.keep_runs = Some(Span(age)))
    }

    /// Opens the journal. Models and the corpus are loaded when they are first needed.
    pub async fn build(self) -> Result<Corrobora, Error> {
        let home = self.home.map_or_else(settings::default_home, Ok)?;
        Corrobora::open(home, self.explicit.over(&self.file), &self.ambient).await
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.explicit);
        self
    }
}
