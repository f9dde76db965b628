//! Comparing methods on a file of questions. The questions, scores and report are in the `eval` crate.

mod plan;
mod rescoring;
mod runner;
mod spec;

pub use spec::Experiment;

use crate::{Comparison, Corrobora, Error, Estimate, Work};

impl Corrobora {
    /// Runs each method on each question, and writes the results. Every run is in the journal.
    ///
    /// [`Work::stop`] gives the results so far. The same [`Experiment`], with its `out`, resumes it.
    pub fn evaluate(&self, experiment: Experiment) -> Work<Comparison> {
        let inner = self.0.clone();
        self.0.tasks.spawn(|events, stop| async move {
            let plan = plan::Plan::of(&inner, experiment).await?;
            Box::pin(runner::run(&inner, plan, events, stop)).await
        })
    }

    /// What is left of an experiment, and its likely cost. No model is loaded, nothing is searched, and nothing is written.
    pub async fn estimate(&self, experiment: Experiment) -> Result<Estimate, Error> {
        Ok(plan::Plan::of(&self.0, experiment).await?.estimate)
    }
}
