//! Asking, resuming and replaying.

use std::path::PathBuf;
use std::sync::Arc;

use corrobora_agents::method::ResearchConfig;
use corrobora_agents::swarm::{RunRequest, RunResources, Swarm};
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{Journal, JournalError, Lease, RunState};
use corrobora_runtime::model::Role;
use corrobora_runtime::queue::{InProcess, Queue};
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};

use tokio_util::sync::CancellationToken;

use crate::equipment::{Equipment, Labour};
use crate::follow_up::{self, Parent};
use crate::settings::{Age, Settings, Span};
use crate::shelves::{HostSources, Shelves};
use crate::stored::run::RunConfig;
use crate::work::Crew;
use crate::{Builder, Error, Event, Outcome, Status, Work, cluster, history};

/// Endpoints limit the calls. A resumed run may have a wider one than these settings name.
const LEAST_READERS: usize = 1024;

/// A journal, a swarm, and the models and sources that they use. Clones share them, and any number
/// of runs may go on at once.
#[derive(Clone)]
pub struct Corrobora(pub(crate) Arc<Shared>);

#[derive(Clone)]
pub(crate) struct Shared {
    pub home: PathBuf,
    pub journal: Journal,
    pub equipment: Arc<Equipment>,
    pub shelves: Shelves,
    pub settings: Settings,
    /// The part of the settings that also outranks a resumed run's own.
    pub explicit: Settings,
    /// The part of those that `with` set.
    pub own: Settings,
    pub swarm: Swarm,
    pub root: Supervisor,
    pub crew: Crew,
    /// What this handle's questions follow.
    pub parent: Option<Arc<Parent>>,
    pub source_ids: history::SourceIds,
}

impl Corrobora {
    /// Starts from the defaults. Only `CORROBORA_HOME` and keys come from the environment unasked.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) async fn open(
        home: PathBuf,
        explicit: Settings,
        ambient: &Settings,
        own: HostSources,
    ) -> Result<Self, Error> {
        let settings = explicit.clone().over(ambient);
        let folder = home.clone();
        tokio::task::spawn_blocking(move || crate::home::prepare(&folder)).await.map_err(Error::failed)??;
        let journal = Journal::open(&home).await.map_err(Error::journal)?;
        let root = Supervisor::root(RestartPolicy::default()).await.map_err(Error::failure)?;
        let equipment = Arc::new(Equipment::new(root.clone()));
        let crew = Crew::default();
        let shelves = Shelves::new(home.clone(), own, crew.tasks.clone());
        let swarm =
            Swarm::under(root.clone(), LEAST_READERS.max(settings.limits_of(Role::Reader).concurrency))
                .await
                .map_err(Error::failure)?;
        Ok(Self(Arc::new(Shared {
            home,
            journal,
            equipment,
            shelves,
            settings,
            explicit,
            own: Settings::default(),
            swarm,
            root,
            crew,
            parent: None,
            source_ids: Default::default(),
        })))
    }

    /// Researches a question.
    pub fn ask(&self, question: impl Into<String>) -> Work<Outcome> {
        let (shared, question) = (self.0.clone(), question.into().trim().to_owned());
        self.0.crew.spawn(|events, stop| async move {
            let method = shared.method_for(&question)?;
            let (config, resources) = shared.prepare(shared.settings.clone(), method, &events).await?;
            let config = shared.with_parent(config);
            let lease = shared.enter(&question, &config).await?;
            let run_request =
                shared.run_request(lease.run_id(), question, &config, Some(resources), events, stop)?;
            Ok(config.annotate(shared.see_through(lease, run_request).await?))
        })
    }

    /// Ends the work of this and every related handle, stops the actors, and lets go of models, indexes and
    /// connections. Unfinished runs stay in the journal to be resumed. It waits for an index that is being written.
    ///
    /// New work then fails, but past runs can still be read.
    pub async fn shut_down(&self) {
        self.0.crew.dismiss().await;
        self.0.root.shut_down().await;
        self.0.equipment.release().await;
        self.0.shelves.release();
    }

    /// Takes up a run that was interrupted, failed or ended partial, repeating no finished call.
    ///
    /// `run` is an id, the start of one, or `last`. The run keeps its stored settings, except for
    /// the models, filters and budgets that the builder's methods or its config file set. It searches its own
    /// sources, unless this handle was given others by [`with`](Self::with).
    pub fn resume(&self, run: impl Into<String>) -> Work<Outcome> {
        let (shared, name) = (self.0.clone(), run.into());
        self.0.crew.spawn(|events, stop| async move {
            let stored = shared.journal.find_run(&name).await.map_err(Error::journal)?;
            let id = stored.record.id.clone();
            match stored.record.state {
                RunState::Complete => return shared.outcome_of(stored),
                RunState::Running => return Err(Error::journal(JournalError::InProgress(id))),
                _ => {}
            }
            let earlier = RunConfig::of(&stored, &shared.home)?;
            let settings = shared.settings_to_resume(&earlier);
            let (config, resources) = shared.prepare(settings, earlier.method.clone(), &events).await?;
            let config = config.continuing(earlier);
            let lease = shared.journal.reopen_run(&id, config.to_json()?).await.map_err(Error::journal)?;
            let run_request =
                shared.run_request(&id, stored.record.question, &config, Some(resources), events, stop)?;
            Ok(config.annotate(shared.see_through(lease, run_request).await?))
        })
    }

    /// Rebuilds a finished run's outcome from its steps, with no model, corpus or network.
    pub fn replay(&self, run: impl Into<String>) -> Work<Outcome> {
        let (shared, name) = (self.0.clone(), run.into());
        self.0.crew.spawn(|events, stop| async move {
            let stored = shared.journal.find_run(&name).await.map_err(Error::journal)?;
            if !matches!(stored.record.state, RunState::Complete | RunState::Partial) {
                return Err(history::unfinished(&stored.record));
            }
            let config = RunConfig::of(&stored, &shared.home)?;
            let run_request =
                shared.run_request(&stored.record.id, stored.record.question, &config, None, events, stop)?;
            Ok(config.annotate(shared.swarm.research(run_request).await.map_err(Error::failure)?))
        })
    }
}

impl Shared {
    pub fn method_for(&self, question: &str) -> Result<ResearchConfig, Error> {
        let earlier = self.parent.as_ref().map(|parent| parent.earlier.clone());
        let method = ResearchConfig { earlier, ..self.settings.method()? };
        method.check(question).map_err(Error::input)?;
        let filter = self.settings.sources.filter()?;
        self.parent.as_ref().map_or(Ok(()), |parent| parent.check(&filter))?;
        Ok(method)
    }

    /// What `with` set outranks what the run was submitted with, then comes the builder, and last what the run stored.
    fn settings_to_resume(&self, stored: &RunConfig) -> Settings {
        let mut given = stored.submitted_with.clone().unwrap_or_default().over(&self.explicit);
        if self.own.sources.are_unnamed() {
            given.sources.take_sources();
        } else {
            given.sources.services = self.settings.sources.services.clone();
        }
        let mut kept = stored.settings.clone();
        kept.sources.recall_keys(stored.source_id(), &self.settings.clone().pinned().sources);
        let mut settings = self.own.clone().over(&given).over(&kept);
        settings.nats.recall_login(&self.settings.nats);
        settings
    }

    /// Quick checks come first, so that a slip in a flag does not wait for a download.
    pub async fn prepare(
        &self,
        settings: Settings,
        method: ResearchConfig,
        events: &Sink<Event>,
    ) -> Result<(RunConfig, RunResources), Error> {
        let settings = settings.pinned();
        settings.budget()?;
        self.reach_queue(&settings).await?;
        let (sources, mut warnings) = self.shelves.sources(&settings.sources, events).await?;
        let mut method = ResearchConfig { sources: sources.source_infos(), ..method };
        if let Some(earlier) = &mut method.earlier {
            let has_only_corpus = settings.sources.searched()?.is_empty();
            warnings.extend(follow_up::drop_stale_quotes(earlier, &sources, has_only_corpus).await?);
        }
        let mut models = self.equipment.models(&settings, events).await?;
        if method.check_citations {
            models.insert(Role::Judge, self.equipment.binding(&settings, Role::Judge, events).await?);
        }
        let sources = Arc::new(sources);
        let queue = self.queue(&settings, Labour::Searchers, &sources, events).await?;
        Ok((RunConfig::new(settings, method, warnings), RunResources { models, sources, queue }))
    }

    pub async fn reach_queue(&self, settings: &Settings) -> Result<(), Error> {
        if settings.nats.urls().is_some() {
            Box::pin(self.equipment.coordinators.reach(&settings.nats)).await?;
        }
        Ok(())
    }

    pub async fn queue(
        &self,
        settings: &Settings,
        labour: Labour,
        sources: &Arc<Sources>,
        events: &Sink<Event>,
    ) -> Result<Arc<dyn Queue>, Error> {
        match settings.nats.urls() {
            Some(_) => Box::pin(cluster::queue(self, settings, labour, sources, events)).await,
            None => Ok(Arc::new(InProcess)),
        }
    }

    /// Puts a new run in the journal.
    pub async fn enter(&self, question: &str, config: &RunConfig) -> Result<Lease, Error> {
        if let Some(Age(age)) = config.settings.keep_runs {
            self.prune(age).await?;
        }
        self.journal.start_run(question, config.to_json()?).await.map_err(Error::journal)
    }

    pub fn run_request(
        &self,
        run_id: &str,
        question: String,
        config: &RunConfig,
        resources: Option<RunResources>,
        events: Sink<Event>,
        stop: CancellationToken,
    ) -> Result<RunRequest, Error> {
        Ok(RunRequest {
            journal: self.journal.clone(),
            run_id: run_id.to_owned(),
            budget: config.settings.budget()?,
            time_limit: config.settings.max_time.map(|Span(limit)| limit),
            method: config.method.clone(),
            warnings: config.warnings(),
            reuse_from: Vec::new(),
            question,
            resources,
            events: events.adapt(Event::from),
            stop,
        })
    }

    async fn see_through(&self, lease: Lease, run_request: RunRequest) -> Result<Outcome, Error> {
        let outcome = match self.swarm.research(run_request).await {
            Ok(outcome) => outcome,
            Err(failure) => {
                // If the disk is what failed, the run is left as interrupted, which resumes alike.
                let _ = self.journal.fail_run(&lease, failure.to_string()).await;
                return Err(Error::failure(failure).in_run(lease.run_id()));
            }
        };
        let result = serde_json::to_string(&outcome).map_err(Error::failed)?;
        let stored = match outcome.status {
            Status::Complete => self.journal.complete_run(&lease, result).await,
            _ => self.journal.end_run_partial(&lease, result).await,
        };
        stored.map(|()| outcome).map_err(|error| Error::journal(error).in_run(lease.run_id()))
    }
}

impl std::fmt::Debug for Corrobora {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Corrobora").field("home", &self.0.home).finish_non_exhaustive()
    }
}
