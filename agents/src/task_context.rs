//! Work that goes through a queue: how it is described, and how a worker does it.

use std::sync::Arc;
use std::time::Duration;

use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::scope::{RemoteScope, Scope, StepStore, TaskResult};
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::config::Approach;
use crate::event;
use crate::rollout::{Attempt, RolloutError};
use crate::run_context::RunContext;
pub use crate::run_context::TaskSpec;
use crate::searcher::{RunSearcher, SearchTask};
use crate::swarm::{RunRequest, RunResources, Swarm, supervise};
use crate::{navigator, single_agent};

/// A scope in a run, in this process or on a worker.
pub struct TaskContext {
    pub(crate) run: Arc<RunContext>,
    pub scope: Scope,
}

/// What a worker has for one task.
pub struct WorkerContext {
    pub remote_scope: RemoteScope,
    pub step_store: Arc<dyn StepStore>,
    pub resources: RunResources,
    pub event_sink: Sink<Value>,
}

impl Swarm {
    /// Opens the request's run and does some work in it.
    pub async fn in_run<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        request: RunRequest,
        work: impl FnOnce(TaskContext) -> F,
    ) -> Result<T, Failure> {
        self.with_run(request, |run, scope| work(TaskContext { run, scope })).await
    }

    /// Does some work in a coordinator's run.
    pub async fn on_worker<T: Serialize, F: Future<Output = Result<T, Failure>>>(
        &self,
        WorkerContext { remote_scope, step_store, resources, event_sink }: WorkerContext,
        spec: TaskSpec,
        time_limit: Option<Duration>,
        work: impl FnOnce(TaskContext) -> F,
    ) -> TaskResult {
        let RunResources { models, sources, queue } = resources;
        let events = event_sink.adapt(|event| serde_json::json!(event));
        let scope = Scope::on_worker(remote_scope, step_store, models, events.adapt(event::of_notice));
        let work = |run, scope| work(TaskContext { run, scope });
        scope.task_result(match self.new_run_context(spec, sources, queue, events).await {
            Ok(run) => supervise(run, &scope, time_limit, CancellationToken::new(), work).await,
            Err(failure) => Err(failure),
        })
    }

    /// Runs the Searcher that a task's payload describes.
    pub async fn search_on_worker(
        &self,
        worker: WorkerContext,
        payload: Value,
    ) -> Result<TaskResult, String> {
        let (spec, task): (TaskSpec, SearchTask) =
            serde_json::from_value(payload).map_err(|error| error.to_string())?;
        let search = |TaskContext { run, scope }| async move {
            run.supervisor.run(&scope, RunSearcher { run: run.clone(), task }).await
        };
        Ok(self.on_worker(worker, spec, None, search).await)
    }
}

impl RunRequest {
    /// Each rollout adds a run's budget to the group's.
    pub fn for_group_of(self, size: usize) -> Self {
        let mut budget = Cost::default();
        for _ in 0..size {
            budget += self.budget;
        }
        Self { budget, ..self }
    }
}

impl TaskContext {
    pub fn task_spec(&self) -> TaskSpec {
        self.run.task_spec()
    }

    /// Runs a group of rollouts. Navigators share the plan and the first round's Searchers, which run once.
    pub async fn roll_out(&self, size: usize) -> Result<Vec<Attempt>, Failure> {
        let Self { run, scope } = self;
        let attempts = match run.config.approach {
            Approach::Argus => navigator::roll_out(run, scope, size).await,
            Approach::Searcher => single_agent::roll_out(run, scope, size).await,
            approach => return Err(Failure::Fatal(format!("the method `{approach}` has no rollouts"))),
        };
        let unless_fatal = |attempt| match attempt {
            Ok(attempt) => Ok(attempt),
            Err(fatal @ Failure::Fatal(_)) => Err(fatal),
            Err(failure) => Ok(Err(RolloutError::Failed(failure.to_string()))),
        };
        attempts.into_iter().map(unless_fatal).collect()
    }

    /// Returns the verdict on a statement by one source with these quotes, for `bench/support.rs`.
    #[cfg(feature = "testing")]
    pub async fn check_support(
        &self,
        title: &str,
        quotes: Vec<String>,
        statement: &str,
    ) -> Result<crate::support::Verdict, Failure> {
        use crate::support::{self, content::Content, premise::Premises};

        // As in a run, a statement's own citation marks are no part of it.
        let text = crate::citations::Citer::new(&Default::default()).plain(statement);
        let statement = Content::of(&text);
        let evidence = [crate::graph::Evidence::new(0, "", title, quotes)];
        let premise = Premises::new(&evidence).of(&[0], &statement);
        support::check(&self.run, &self.scope, &premise, &text, &statement).await
    }
}
