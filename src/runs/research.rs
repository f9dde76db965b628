//! Asking, resuming and replaying.

use corrobora_agents::swarm::RunRequest;
use corrobora_runtime::journal::{JournalError, Lease, RunState};

use crate::handle::Inner;
use crate::settings::Settings;
use crate::stored::run::RunConfig;
use crate::{Corrobora, Error, Event, Outcome, Status, Work};

impl Corrobora {
    /// Researches a question.
    pub fn ask(&self, question: impl Into<String>) -> Work<Outcome> {
        let inner = self.0.clone();
        let question = question.into().trim().to_owned();
        self.0.tasks.spawn(|events, stop| async move {
            let research = inner.research_config_for(&question)?;
            let (config, resources) = inner.prepare(&inner.settings, research, &events).await?;
            // The models' windows are known now.
            config.research.check(&question).map_err(Error::input)?;
            let (lease, config) = inner.start_run(&question, config).await?;
            let request = inner.run_request(lease.run_id(), &question, &config)?;
            let request =
                RunRequest { resources: Some(resources), events: events.adapt(Event::from), stop, ..request };
            Ok(config.annotate(inner.research_and_store(lease, request).await?))
        })
    }

    /// Continues a run that was interrupted, failed or ended partial, and repeats no finished call.
    ///
    /// `run` is an id, the start of one, or `last`. The run keeps its stored settings, except for
    /// the models, filters and budgets that the builder's methods or its config file set. It searches its own
    /// sources, unless this handle was given others by [`with`](Self::with).
    pub fn resume(&self, run: impl Into<String>) -> Work<Outcome> {
        let inner = self.0.clone();
        let name = run.into();
        self.0.tasks.spawn(|events, stop| async move {
            let stored = inner.find_run(&name).await?;
            let id = stored.record.id.clone();
            match stored.record.state {
                RunState::Complete => return inner.outcome_of(stored),
                RunState::Running => return Err(Error::journal(JournalError::InProgress(id))),
                _ => {}
            }
            let earlier = RunConfig::of(&stored, &inner.home)?;
            let settings = inner.settings_to_resume(&earlier);
            let (config, resources) = inner.prepare(&settings, earlier.research.clone(), &events).await?;
            if earlier.research.sources.is_empty() {
                config.research.check(&stored.record.question).map_err(Error::input)?;
            }
            let config = config.continuing(earlier);
            let lease = inner.journal.reopen_run(&id, config.to_json()?).await.map_err(Error::journal)?;
            let request = inner.run_request(&id, &stored.record.question, &config)?;
            let request =
                RunRequest { resources: Some(resources), events: events.adapt(Event::from), stop, ..request };
            Ok(config.annotate(inner.research_and_store(lease, request).await?))
        })
    }

    /// Rebuilds a finished run's outcome from its steps, with no model, corpus or network.
    pub fn replay(&self, run: impl Into<String>) -> Work<Outcome> {
        let inner = self.0.clone();
        let name = run.into();
        self.0.tasks.spawn(|events, stop| async move {
            let stored = inner.find_run(&name).await?;
            if !matches!(stored.record.state, RunState::Complete | RunState::Partial) {
                return Err(Error::unfinished_run(&stored.record));
            }
            let config = RunConfig::of(&stored, &inner.home)?;
            let request = inner.run_request(&stored.record.id, &stored.record.question, &config)?;
            let request = RunRequest { events: events.adapt(Event::from), stop, ..request };
            Ok(config.annotate(inner.swarm.research(request).await.map_err(Error::failure)?))
        })
    }
}

impl Inner {
    /// Puts a new run in the journal, and returns its config as it was stored.
    pub async fn start_run(
        &self,
        question: &str,
        mut config: RunConfig,
    ) -> Result<(Lease, RunConfig), Error> {
        if let Some(parent) = &self.parent {
            // A follow-up holds its parent's text, so it is as private as that run.
            config = RunConfig { is_sealed: parent.is_sealed, ..config.after_reading(&parent.source_ids) };
        }
        if let Some(age) = config.settings.files.keep_runs {
            self.prune(age.0).await?;
        }
        let lease = self.journal.start_run(question, config.to_json()?).await.map_err(Error::journal)?;
        Ok((lease, config))
    }

    /// The layers are, from the top: what `with` set, what the run was submitted with, the builder, and what the run stored.
    fn settings_to_resume(&self, stored: &RunConfig) -> Settings {
        let mut given = stored.submitted_with.clone().unwrap_or_default().over(&self.explicit);
        if self.overrides.sources.are_unnamed() {
            given.sources.take_sources();
        } else {
            given.sources.services = self.settings.sources.services.clone();
        }
        let mut kept = stored.settings.clone();
        kept.sources.recall_keys(stored.source_id(), &self.settings.pinned().sources);
        let mut settings = self.overrides.clone().over(&given).over(&kept);
        settings.nats.recall_login(&self.settings.nats);
        settings
    }

    async fn research_and_store(&self, lease: Lease, request: RunRequest) -> Result<Outcome, Error> {
        let outcome = match self.swarm.research(request).await {
            Ok(outcome) => outcome,
            Err(failure) => {
                // If the disk is what failed, the run is left as interrupted, and resumes in the same way.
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
