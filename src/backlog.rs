//! Runs that are accepted now and made later, as a service's are.

use corrobora_agents::event;
use corrobora_runtime::journal::{JournalError, RunState};

use crate::research::Terms;
use crate::{Corrobora, Error, Work};

impl Corrobora {
    /// Indexes the corpus and loads the models now, so that a wrong setting shows before the first question does.
    /// It calls no model and no service.
    pub fn load(&self) -> Work<()> {
        let shared = self.0.clone();
        Work::spawn(|events, _| async move {
            let method = shared.settings.method()?;
            method.check("Why?").map_err(Error::input)?;
            let (terms, _) = shared.prepare(shared.settings.clone(), method, &events).await?;
            terms.source_warnings.into_iter().for_each(|warning| events.send(event::skipped(warning)));
            Ok(())
        })
    }

    /// Stores a question with these settings, and gives its run's id. It counts as interrupted until
    /// [`resume`](Self::resume) starts it.
    pub async fn submit(&self, question: &str) -> Result<String, Error> {
        let (settings, question) = (self.0.settings.clone().pinned(), question.trim());
        let method = settings.method()?;
        method.check(question).map_err(Error::input)?;
        settings.budget()?;
        let terms = Terms { settings, method, source_warnings: Vec::new(), is_submitted: true };
        Ok(self.0.enter(question, &terms).await?.run_id().to_owned())
    }

    /// The ids of the [submitted](Self::submit) runs that have not ended and that no process is working on, oldest first.
    pub async fn backlog(&self) -> Result<Vec<String>, Error> {
        let (journal, mut ids) = (&self.0.journal, Vec::new());
        let runs = journal.runs().await.map_err(Error::journal)?.into_iter().rev();
        for run in runs.filter(|run| run.state == RunState::Interrupted) {
            match journal.find_run(&run.id).await {
                // A training's runs have terms of another kind.
                Ok(stored) if Terms::from_json(&run.id, &stored.settings).is_ok_and(|it| it.is_submitted) => {
                    ids.push(run.id);
                }
                Ok(_) | Err(JournalError::UnknownRun(_)) => {}
                Err(error) => return Err(Error::journal(error)),
            }
        }
        Ok(ids)
    }
}
