//! What a swarm does with a finished answer: the Judges grade it, and the Rubric evolver writes rubrics for it.

use std::sync::Arc;

use corrobora_runtime::scope::Scope;

use super::{RunRequest, Swarm};
use crate::evolver::{EvolverTask, RubricRequest};
use crate::judge::{JudgeRequest, Judgement, rulings};
use crate::rollout::RolloutError;
use crate::rubric::Rubric;
use crate::run_context::RunContext;

impl Swarm {
    /// A ruling on each matter, or why there is none. `place` sets them apart from the run's other steps.
    pub async fn judge(
        &self,
        run_request: RunRequest,
        place: &str,
        matters: &[JudgeRequest],
    ) -> Vec<Result<Judgement, RolloutError>> {
        let rule_on_all = |run_context: Arc<RunContext>, scope: Scope| async move {
            Ok(rulings(&self.judges, &run_context, &scope.child(place), matters).await)
        };
        let rulings = self.host(run_request, rule_on_all).await;
        rulings
            .unwrap_or_else(|failure| vec![Err(failure); matters.len()])
            .into_iter()
            .map(RolloutError::of_job)
            .collect()
    }

    /// `place` sets the work apart from the run's other steps.
    pub async fn write_rubrics(
        &self,
        run_request: RunRequest,
        place: &str,
        rubric_request: Arc<RubricRequest>,
    ) -> Result<Vec<Rubric>, RolloutError> {
        let write = |run_context: Arc<RunContext>, scope: Scope| async move {
            let task = EvolverTask { run_context: run_context.clone(), rubric_request };
            let written = run_context.supervisor.run(&scope.child(place), task).await;
            Ok(RolloutError::of_outage(&scope).map_or(RolloutError::of_job(written), Err))
        };
        self.host(run_request, write).await.unwrap_or_else(|failure| RolloutError::of_job(Err(failure)))
    }
}
