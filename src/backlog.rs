//! Runs that are accepted now and made later, as a service's are.

use std::time::Duration;

use corrobora_agents::event;
use corrobora_runtime::journal::{JournalError, RunRecord, RunState};

use crate::research::{Shared, Terms};
use crate::{Corrobora, Error, Work};

impl Corrobora {
    /// Indexes the corpus and loads the models now, so that a wrong setting shows before the first question does.
    /// It calls no model and no service.
    pub fn load(&self) -> Work<()> {
        let shared = self.0.clone();
        self.0.crew.spawn(|events, _| async move {
            let method = shared.method_for("Why?")?;
            let (terms, _) = shared.prepare(shared.settings.clone(), method, &events).await?;
            terms.source_warnings.into_iter().for_each(|warning| events.send(event::skipped(warning)));
            Ok(())
        })
    }

    /// Stores a question with these settings, and gives its run's id. It counts as interrupted until
    /// [`resume`](Self::resume) starts it, and keeps what [`with`](Self::with) set whichever handle does so.
    pub async fn submit(&self, question: &str) -> Result<String, Error> {
        let (settings, question) = (self.0.settings.clone().pinned(), question.trim());
        let method = self.0.method_for(question)?;
        settings.budget()?;
        let submitted_with = Some(Box::new(self.0.own.clone().with_absolute_paths()));
        let terms = Terms { settings, method, source_warnings: Vec::new(), submitted_with };
        Ok(self.0.enter(question, &terms).await?.run_id().to_owned())
    }

    /// The ids of the [submitted](Self::submit) runs that have not ended and that no process is working on, oldest first.
    pub async fn backlog(&self) -> Result<Vec<String>, Error> {
        let mut ids = Vec::new();
        for run in self.0.journal.runs().await.map_err(Error::journal)?.into_iter().rev() {
            ids.extend(self.0.is_waiting(&run).await?.then_some(run.id));
        }
        Ok(ids)
    }
}

impl Shared {
    async fn is_waiting(&self, run: &RunRecord) -> Result<bool, Error> {
        if run.state != RunState::Interrupted {
            return Ok(false);
        }
        match self.journal.find_run(&run.id).await {
            // A training's runs have terms of another kind.
            Ok(run) => {
                Ok(serde_json::from_str(&run.settings).is_ok_and(|it: Terms| it.submitted_with.is_some()))
            }
            Err(JournalError::UnknownRun(_)) => Ok(false),
            Err(error) => Err(Error::journal(error)),
        }
    }

    /// Deletes the runs that nothing has touched for `age`, but for the backlog.
    pub async fn prune(&self, age: Duration) -> Result<(), Error> {
        let mut unwanted = Vec::new();
        for run in self.journal.runs_older_than(age).await.map_err(Error::journal)? {
            if !self.is_waiting(&run).await? {
                unwanted.push(run);
            }
        }
        self.journal.delete_ended(unwanted).await.map(drop).map_err(Error::journal)
    }
}
