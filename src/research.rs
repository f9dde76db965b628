//! Asking, resuming and replaying.

use std::path::PathBuf;
use std::sync::Arc;

use corrobora_agents::method::{Earlier, Method};
use corrobora_agents::swarm::{Inquiry, Means, Swarm};
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{Journal, JournalError, Lease, RunState};
use corrobora_runtime::model::Role;
use corrobora_runtime::queue::{InProcess, Queue};
use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::equipment::{Equipment, Labour};
use crate::settings::{Settings, Span};
use crate::shelves::{HostSources, Shelves};
use crate::work::Crew;
use crate::{Builder, Document, Error, Event, Evidence, Outcome, Status, Work, cluster, history};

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
    earlier: Option<Arc<Earlier>>,
}

/// What a run is resumed and replayed with. Stored in the journal: new fields need a default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub settings: Settings,
    pub method: Method,
    #[serde(alias = "corpus_warnings")]
    pub source_warnings: Vec<String>,
    /// If it was submitted, what `with` had set. Whoever works through the backlog cannot know that.
    #[serde(default)]
    pub submitted_with: Option<Box<Settings>>,
}

impl Terms {
    pub fn to_json(&self) -> Result<String, Error> {
        serde_json::to_string(self)
            .map_err(|error| Error::input(format!("cannot store these settings: {error}")))
    }

    fn from_json(run_id: &str, json: &str) -> Result<Self, Error> {
        serde_json::from_str(json).map_err(|error| history::unreadable(run_id, &error))
    }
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
            earlier: None,
        })))
    }

    /// Researches a question.
    pub fn ask(&self, question: impl Into<String>) -> Work<Outcome> {
        let (shared, question) = (self.0.clone(), question.into().trim().to_owned());
        self.0.crew.spawn(|events, stop| async move {
            let method = shared.method_for(&question)?;
            let (terms, means) = shared.prepare(shared.settings.clone(), method, &events).await?;
            let lease = shared.enter(&question, &terms).await?;
            let inquiry = shared.inquiry(lease.run_id(), question, terms, Some(means), events, stop)?;
            shared.see_through(lease, inquiry).await
        })
    }

    /// A handle whose questions follow up a run: each starts from that run's graph, and may say "it" or "she" of
    /// what that run was about. `run` is an id, the start of one, or `last`.
    ///
    /// ```no_run
    /// # async fn example(corrobora: corrobora::Corrobora) -> Result<(), corrobora::Error> {
    /// let first = corrobora.ask("Who built the ferry?").await?;
    /// let second = corrobora.following(&first.run_id).await?.ask("And who owns them now?").await?;
    /// # Ok(()) }
    /// ```
    pub async fn following(&self, run: &str) -> Result<Self, Error> {
        let stored = self.0.journal.find_run(run).await.map_err(Error::journal)?;
        if stored.result.is_none() {
            return Err(Error::input(format!("run {} has no answer to follow up", stored.record.id)));
        }
        let had_sources = Terms::from_json(&stored.record.id, &stored.settings)
            .is_ok_and(|terms| !terms.settings.sources.are_unnamed());
        if had_sources && self.0.settings.sources.are_unnamed() {
            // The default service would be sent names from an answer that may be private.
            return Err(Error::input("that run had sources of its own; give --corpus or --search again"));
        }
        let earlier = Some(Arc::new(history::outcome_of(stored)?.into()));
        Ok(Self(Arc::new(Shared { earlier, ..Shared::clone(&self.0) })))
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
    /// the models, sources and budgets that the builder's methods or its config file set.
    pub fn resume(&self, run: impl Into<String>) -> Work<Outcome> {
        let (shared, name) = (self.0.clone(), run.into());
        self.0.crew.spawn(|events, stop| async move {
            let stored = shared.journal.find_run(&name).await.map_err(Error::journal)?;
            let id = stored.record.id.clone();
            match stored.record.state {
                RunState::Complete => return history::outcome_of(stored),
                RunState::Running => return Err(Error::journal(JournalError::InProgress(id))),
                _ => {}
            }
            let Terms { settings, method, submitted_with, .. } = Terms::from_json(&id, &stored.settings)?;
            let own = submitted_with.iter().fold(shared.own.clone(), |own, stored| own.over(stored));
            let mut settings = own.over(&shared.explicit).over(&settings);
            settings.nats.recall_login(&shared.settings.nats);
            let (terms, means) = shared.prepare(settings, method, &events).await?;
            let terms = Terms { submitted_with, ..terms };
            let lease = shared.journal.reopen_run(&id, terms.to_json()?).await.map_err(Error::journal)?;
            let inquiry = shared.inquiry(&id, stored.record.question, terms, Some(means), events, stop)?;
            shared.see_through(lease, inquiry).await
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
            let terms = Terms::from_json(&stored.record.id, &stored.settings)?;
            let inquiry =
                shared.inquiry(&stored.record.id, stored.record.question, terms, None, events, stop)?;
            shared.swarm.research(inquiry).await.map_err(Error::failure)
        })
    }
}

impl Shared {
    pub fn method_for(&self, question: &str) -> Result<Method, Error> {
        let method = Method { earlier: self.earlier.clone(), ..self.settings.method()? };
        method.check(question).map_err(Error::input)?;
        let filter = self.settings.sources.filter()?;
        let mut inherited = self.earlier.iter().flat_map(|earlier| &earlier.graph.evidence);
        match inherited.find(|source| !filter.admits(&Document::new(&source.url, "", ""))) {
            Some(Evidence { url, .. }) => Err(Error::input(format!(
                "the earlier run quotes {url}, which is outside these domains; ask it as a new question"
            ))),
            None => Ok(method),
        }
    }

    /// Quick checks come first, so that a slip in a flag does not wait for a download.
    pub async fn prepare(
        &self,
        settings: Settings,
        method: Method,
        events: &Sink<Event>,
    ) -> Result<(Terms, Means), Error> {
        let settings = settings.pinned();
        settings.budget()?;
        self.reach_queue(&settings).await?;
        let (sources, source_warnings) = self.shelves.sources(&settings.sources, events).await?;
        let method = Method { sources: sources.listings(), ..method };
        let mut models = self.equipment.models(&settings, events).await?;
        if method.check_citations {
            models.insert(Role::Judge, self.equipment.seat(&settings, Role::Judge, events).await?);
        }
        let sources = Arc::new(sources);
        let queue = self.queue(&settings, Labour::Searchers, &sources, events).await?;
        let terms = Terms { settings, method, source_warnings, submitted_with: None };
        Ok((terms, Means { models, sources, queue }))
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
    pub async fn enter(&self, question: &str, terms: &Terms) -> Result<Lease, Error> {
        if let Some(Span(age)) = terms.settings.keep_runs {
            self.prune(age).await?;
        }
        self.journal.start_run(question, terms.to_json()?).await.map_err(Error::journal)
    }

    pub fn inquiry(
        &self,
        run_id: &str,
        question: String,
        terms: Terms,
        means: Option<Means>,
        events: Sink<Event>,
        stop: CancellationToken,
    ) -> Result<Inquiry, Error> {
        Ok(Inquiry {
            journal: self.journal.clone(),
            run_id: run_id.to_owned(),
            budget: terms.settings.budget()?,
            time_limit: terms.settings.max_time.map(|Span(limit)| limit),
            method: terms.method,
            warnings: terms.source_warnings,
            lenders: Vec::new(),
            question,
            means,
            events,
            stop,
        })
    }

    async fn see_through(&self, lease: Lease, inquiry: Inquiry) -> Result<Outcome, Error> {
        let outcome = match self.swarm.research(inquiry).await {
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
