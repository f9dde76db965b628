//! A run's settings in the journal.

use std::path::{Path, PathBuf};

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::sharing;
use corrobora_runtime::journal::StoredRun;
use corrobora_runtime::{FIRST_RELEASE, RELEASE};
use serde::de::Error as _;
use serde::{Deserialize, Serialize};

use super::StoredSettings;
use super::snapshot::Snapshot;
use crate::settings::Settings;
use crate::{Error, Outcome};

const FORMAT: u32 = 2;

/// What a run is resumed and replayed with.
#[derive(Clone)]
pub(crate) struct RunConfig {
    pub settings: Settings,
    pub research: ResearchConfig,
    pub source_warnings: Vec<String>,
    /// What `with` had set, if the run was submitted. The handle that works through the backlog cannot know that.
    pub submitted_with: Option<Settings>,
    /// The [ids](crate::settings::sources::SourceSettings::id) of all the sources that it and the runs it follows have read. The
    /// last is that of its settings.
    pub source_ids: Vec<String>,
    /// The releases that have worked on the run, in order.
    pub releases: Vec<String>,
    pub is_sealed: bool,
}

/// Format 1 has only the first four fields.
#[derive(Serialize, Deserialize)]
struct Record {
    settings: StoredSettings,
    method: ResearchConfig,
    source_warnings: Vec<String>,
    submitted_with: Option<StoredSettings>,
    format: Option<u32>,
    command_folder: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    withheld: Vec<PathBuf>,
    #[serde(default)]
    source_ids: Vec<String>,
    #[serde(default)]
    releases: Vec<String>,
    #[serde(default)]
    sealed: bool,
}

impl RunConfig {
    /// The config of a new run. `settings` must be pinned.
    pub fn new(settings: Settings, research: ResearchConfig, source_warnings: Vec<String>) -> Self {
        Self {
            source_ids: vec![settings.sources.id()],
            releases: vec![RELEASE.into()],
            submitted_with: None,
            is_sealed: false,
            settings,
            research,
            source_warnings,
        }
    }

    /// Adds what the same run had recorded before it was resumed.
    pub fn continuing(mut self, earlier: Self) -> Self {
        self.releases.splice(..0, earlier.releases);
        self.releases.dedup();
        let is_sealed = self.is_sealed || earlier.is_sealed;
        Self { submitted_with: earlier.submitted_with, is_sealed, ..self.after_reading(&earlier.source_ids) }
    }

    /// Records that the run also holds text from these sources.
    pub fn after_reading(mut self, source_ids: &[String]) -> Self {
        self.source_ids.splice(..0, source_ids.iter().cloned());
        self.source_ids.dedup();
        self
    }

    pub fn source_id(&self) -> &str {
        self.source_ids.last().map_or("", String::as_str)
    }

    /// The warnings that come before those of the run itself.
    pub fn warnings(&self) -> Vec<String> {
        let spans = (self.releases.len() > 1)
            .then(|| format!("this run was made by releases {} of Corrobora", self.releases.join(" and ")));
        spans.into_iter().chain(self.source_warnings.iter().cloned()).collect()
    }

    /// Adds to a result what an export needs to know of its run.
    pub fn annotate(&self, mut outcome: Outcome) -> Outcome {
        outcome.sealed = self.is_sealed;
        outcome.corpus = self.settings.sources.corpus_urls();
        outcome
            .corpus
            .retain(|root| outcome.graph.evidence.iter().any(|it| sharing::is_under(&it.url, root)));
        outcome
    }

    pub fn to_json(&self) -> Result<String, Error> {
        let write = || {
            serde_json::to_string(&Record {
                settings: StoredSettings::of(&self.settings)?,
                method: self.research.clone(),
                source_warnings: self.source_warnings.clone(),
                submitted_with: self.submitted_with.as_ref().map(StoredSettings::of).transpose()?,
                format: Some(FORMAT),
                command_folder: self
                    .settings
                    .sources
                    .command_folder
                    .clone()
                    .filter(|_| self.settings.sources.has_command()),
                withheld: self.settings.sources.withheld.clone(),
                source_ids: self.source_ids.clone(),
                releases: self.releases.clone(),
                sealed: self.is_sealed,
            })
        };
        write().map_err(|error| Error::input(format!("cannot store these settings: {error}")))
    }

    /// `home` is the data folder.
    pub fn of(run: &StoredRun, home: &Path) -> Result<Self, Error> {
        Self::from_json(&run.settings, home).map_err(|error| Error::unreadable_run(&run.record.id, &error))
    }

    fn from_json(json: &str, home: &Path) -> serde_json::Result<Self> {
        let record: Record = serde_json::from_str(json)?;
        let mut config = Self {
            settings: StoredSettings::load(record.settings)?,
            research: record.method,
            source_warnings: record.source_warnings,
            submitted_with: record.submitted_with.map(StoredSettings::load).transpose()?,
            source_ids: record.source_ids,
            releases: record.releases,
            is_sealed: record.sealed,
        };
        // Where no folder was stored, a command runs in one that holds nobody else's scripts.
        config.settings.sources.command_folder =
            Some(record.command_folder.unwrap_or_else(|| home.to_owned()));
        config.settings.sources.withheld = record.withheld;
        match record.format {
            Some(FORMAT) => Ok(config),
            Some(format) => Err(serde_json::Error::custom(format!("its settings have format {format}"))),
            None => {
                config.settings = config.settings.pinned_to(&Snapshot::of_format_1().defaults);
                config.source_ids = vec![config.settings.sources.id()];
                config.releases = vec![FIRST_RELEASE.into()];
                Ok(config)
            }
        }
    }
}
