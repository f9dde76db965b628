//! What a swarm does with a finished answer: the Judges grade it, and the Rubric evolver writes rubrics for it.

use std::sync::Arc;

use corrobora_runtime::scope::Scope;

use super::{RunRequest, Swarm};
use crate::evolver::{EvolverTask, RubricRequest};
use crate::judge::{JudgeRequest, Judgement, judge_all};
use crate::rollout::RolloutError;
use crate::rubric::Rubric;
use crate::run_context::RunContext;

impl Swarm {
    /// Returns a judgement for each request, or why there is none. `key` sets their steps apart from the run's others.
    pub async fn judge(
        &self,
        run_request: RunRequest,
        key: &str,
        requests: &[JudgeRequest],
    ) -> Vec<Result<Judgement, RolloutError>> {
        let work = |run: Arc<RunContext>, scope: Scope| async move {
            Ok(judge_all(&self.judges, &run, &scope.child(key), requests).await)
        };
        let results = self.with_run(run_request, work).await;
        let results = results.unwrap_or_else(|failure| vec![Err(failure); requests.len()]);
        results.into_iter().map(RolloutError::of_task).collect()
    }

    /// `key` sets the evolver's steps apart from the run's others.
    pub async fn write_rubrics(
        &self,
        run_request: RunRequest,
        key: &str,
        request: Arc<RubricRequest>,
    ) -> Result<Vec<Rubric>, RolloutError> {
        let work = |run: Arc<RunContext>, scope: Scope| async move {
            let result =
                run.supervisor.run(&scope.child(key), EvolverTask { run: run.clone(), request }).await;
            Ok(RolloutError::of_outage(&scope).map_or(RolloutError::of_task(result), Err))
        };
        self.with_run(run_request, work).await.unwrap_or_else(|failure| RolloutError::of_task(Err(failure)))
    }
}
