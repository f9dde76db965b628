//! Runs that are accepted now and made later, as a service's are.

use corrobora_runtime::journal::{RunRecord, RunState};

use crate::research::Shared;
use crate::stored::run::RunConfig;
use crate::{Corrobora, Error, Event, Work};

impl Corrobora {
    /// Indexes the corpus and loads the models now, so that a wrong setting shows before the first question does.
    /// It calls no model and no service.
    pub fn load(&self) -> Work<()> {
        let shared = self.0.clone();
        self.0.crew.spawn(|events, _| async move {
            let method = shared.method_for("Why?")?;
            let (config, _) = shared.prepare(shared.settings.clone(), method, &events).await?;
            config.source_warnings.into_iter().for_each(|warning| events.send(Event::warning(warning)));
            Ok(())
        })
    }

    /// Stores a question with these settings, and gives its run's id. It counts as interrupted until
    /// [`resume`](Self::resume) starts it, and keeps what [`with`](Self::with) set whichever handle does so.
    pub async fn submit(&self, question: &str) -> Result<String, Error> {
        let (settings, question) = (self.0.settings.clone().pinned(), question.trim());
        let method = self.0.method_for(question)?;
        settings.budget()?;
        let submitted_with = Some(self.0.own.clone().with_absolute_paths());
        let config = RunConfig { submitted_with, ..RunConfig::new(settings, method, Vec::new()) };
        Ok(self.0.enter(question, &self.0.with_parent(config)).await?.run_id().to_owned())
    }

    /// The ids of the [submitted](Self::submit) runs that have not ended and that no process is working on, oldest first.
    /// Those that were submitted to a `Corrobora` built with other sources are left to that one.
    pub async fn backlog(&self) -> Result<Vec<String>, Error> {
        let (own, mut ids) = (self.0.source_id(), Vec::new());
        for run in self.0.journal.runs().await.map_err(Error::journal)?.into_iter().rev() {
            let Some(config) = self.0.waiting(&run).await? else { continue };
            let brought_sources = config.method.earlier.is_some()
                || config.submitted_with.as_ref().is_some_and(|settings| !settings.sources.are_unnamed());
            if brought_sources || config.source_id() == own {
                ids.push(run.id);
            }
        }
        Ok(ids)
    }
}

impl Shared {
    /// Its settings, if it was submitted and has not ended.
    pub async fn waiting(&self, run: &RunRecord) -> Result<Option<RunConfig>, Error> {
        if run.state != RunState::Interrupted {
            return Ok(None);
        }
        Ok(self.config_of(&run.id).await?.filter(|config| config.submitted_with.is_some()))
    }
}
