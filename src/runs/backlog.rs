//! Runs that are submitted now and researched later, as a service does it.

use corrobora_runtime::journal::{RunRecord, RunState};

use crate::event::send_warnings;
use crate::handle::Inner;
use crate::stored::run::RunConfig;
use crate::{Corrobora, Error, Work};

impl Corrobora {
    /// Indexes the corpus and loads the models now, so that a wrong setting shows before the first question does.
    /// It calls no model and no service.
    pub fn load(&self) -> Work<()> {
        let inner = self.0.clone();
        self.0.tasks.spawn(|events, _| async move {
            let research = inner.research_config_for("Why?")?;
            let (config, _) = inner.prepare(&inner.settings, research, &events).await?;
            send_warnings(&events, config.source_warnings);
            Ok(())
        })
    }

    /// Stores a question with these settings, and returns its run's id. It counts as interrupted until
    /// [`resume`](Self::resume) starts it, and keeps what [`with`](Self::with) set whichever handle does so.
    pub async fn submit(&self, question: &str) -> Result<String, Error> {
        let settings = self.0.settings.pinned();
        let question = question.trim();
        let research = self.0.research_config_for(question)?;
        settings.budget()?;
        let submitted_with = Some(self.0.overrides.clone().with_absolute_paths());
        let config = RunConfig { submitted_with, ..RunConfig::new(settings, research, Vec::new()) };
        Ok(self.0.start_run(question, config).await?.0.run_id().to_owned())
    }

    /// The ids of the [submitted](Self::submit) runs that have not ended and that no process is working on, oldest first.
    /// Those that were submitted to a `Corrobora` built with other sources are left to that one.
    pub async fn backlog(&self) -> Result<Vec<String>, Error> {
        let own = self.0.source_id();
        let mut ids = Vec::new();
        for run in self.0.journal.runs().await.map_err(Error::journal)?.into_iter().rev() {
            let Some(config) = self.0.waiting(&run).await? else { continue };
            let brought_sources = config.research.earlier.is_some()
                || config.submitted_with.as_ref().is_some_and(|settings| !settings.sources.are_unnamed());
            if brought_sources || config.source_id() == own {
                ids.push(run.id);
            }
        }
        Ok(ids)
    }
}

impl Inner {
    /// A run's config, if the run was submitted and has not ended.
    pub async fn waiting(&self, run: &RunRecord) -> Result<Option<RunConfig>, Error> {
        if run.state != RunState::Interrupted {
            return Ok(None);
        }
        Ok(self.config_of(&run.id).await?.filter(|config| config.submitted_with.is_some()))
    }
}
