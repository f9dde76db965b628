//! The [`Corrobora`] handle and the state behind it. Its other methods are in the modules whose job they do.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use corrobora_agents::swarm::Swarm;
use corrobora_runtime::journal::{Journal, JournalError, StoredRun};
use corrobora_runtime::model::Role;
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};

use crate::registry::models::ModelRegistry;
use crate::registry::queues::QueueRegistry;
use crate::registry::sources::{HostSources, SourceRegistry};
use crate::runs::parent::Parent;
use crate::settings::Settings;
use crate::stored::run::RunConfig;
use crate::work::{TaskSet, blocking};
use crate::{Error, home};

/// The Reader pool is large, since endpoints limit the calls, and a resumed run may allow more than these settings do.
const MIN_READER_POOL: usize = 1024;

/// A journal, a swarm, and the models and sources that they use. Clones share them, and any number
/// of runs may go on at once.
#[derive(Clone)]
pub struct Corrobora(pub(crate) Arc<Inner>);

#[derive(Clone)]
pub(crate) struct Inner {
    pub home: PathBuf,
    pub journal: Journal,
    pub models: Arc<ModelRegistry>,
    pub sources: SourceRegistry,
    pub queues: Arc<QueueRegistry>,
    /// All the layers of settings, stacked.
    pub settings: Settings,
    /// The layers from the builder and its config file, which also outrank a resumed run's own settings.
    pub explicit: Settings,
    /// The part of `explicit` that [`Corrobora::with`] set.
    pub overrides: Settings,
    pub swarm: Swarm,
    pub root: Supervisor,
    pub tasks: TaskSet,
    /// The run that this handle's questions follow up.
    pub parent: Option<Arc<Parent>>,
    /// The page lists the runs every few seconds, so the ids of each run's sources are cached.
    pub source_ids: Arc<Mutex<HashMap<String, CachedSourceIds>>>,
}

/// The ids, with the time at which their run had last changed.
type CachedSourceIds = (SystemTime, Vec<String>);

impl Corrobora {
    pub(crate) async fn open(
        home: PathBuf,
        explicit: Settings,
        environment: &Settings,
        host_sources: HostSources,
    ) -> Result<Self, Error> {
        let settings = explicit.clone().over(environment);
        let folder = home.clone();
        blocking(move || home::prepare(&folder)).await?;
        let root = Supervisor::root(RestartPolicy::default()).await.map_err(Error::failure)?;
        let tasks = TaskSet::default();
        let readers = MIN_READER_POOL.max(settings.limits_of(Role::Reader).concurrency);
        Ok(Self(Arc::new(Inner {
            journal: Journal::open(&home).await.map_err(Error::journal)?,
            models: Arc::new(ModelRegistry::new(root.clone())),
            sources: SourceRegistry::new(home.clone(), host_sources, tasks.tracker.clone()),
            queues: Arc::default(),
            overrides: Settings::default(),
            swarm: Swarm::new(root.clone(), readers).await.map_err(Error::failure)?,
            parent: None,
            source_ids: Arc::default(),
            home,
            settings,
            explicit,
            root,
            tasks,
        })))
    }

    /// Ends the work of this and every related handle, stops the actors, and releases models, indexes and
    /// connections. Unfinished runs stay in the journal to be resumed. It waits for an index that is being written.
    ///
    /// New work then fails, but past runs can still be read.
    pub async fn shut_down(&self) {
        self.0.tasks.shut_down().await;
        self.0.root.shut_down().await;
        self.0.queues.release().await;
        self.0.models.release().await;
        self.0.sources.release();
    }
}

impl Inner {
    /// `name` is an id, the start of one, or `last`.
    pub async fn find_run(&self, name: &str) -> Result<StoredRun, Error> {
        self.journal.find_run(name).await.map_err(Error::journal)
    }

    /// Returns `None` if the run has been deleted.
    pub async fn find_run_if_kept(&self, id: &str) -> Result<Option<StoredRun>, Error> {
        match self.journal.find_run(id).await {
            Err(JournalError::UnknownRun(_)) => Ok(None),
            found => found.map(Some).map_err(Error::journal),
        }
    }

    /// Returns `None` if the run has been deleted or belongs to a training, whose runs have no settings of their own.
    pub async fn config_of(&self, id: &str) -> Result<Option<RunConfig>, Error> {
        Ok(self.find_run_if_kept(id).await?.and_then(|run| RunConfig::of(&run, &self.home).ok()))
    }

    /// Identifies this handle's sources.
    pub fn source_id(&self) -> String {
        self.settings.pinned().sources.id()
    }
}

impl std::fmt::Debug for Corrobora {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Corrobora").field("home", &self.0.home).finish_non_exhaustive()
    }
}
