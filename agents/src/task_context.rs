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

use crate::event;
use crate::method::Approach;
use crate::rollout::{Attempt, RolloutError};
use crate::run_context::RunContext;
pub use crate::run_context::TaskSpec;
use crate::searcher::{self, SearchTask};
use crate::swarm::{RunRequest, RunResources, Swarm};
use crate::{navigator, single_agent};

/// A place in a run, in this process or on a worker.
pub struct TaskContext {
    pub(crate) run_context: Arc<RunContext>,
    pub scope: Scope,
}

/// What a worker has for one task.
pub struct WorkerContext {
    pub remote_scope: RemoteScope,
    pub step_store: Arc<dyn StepStore>,
    pub resources: RunResources,
    pub news: Sink<Value>,
}

impl TaskContext {
    pub fn task_spec(&self) -> TaskSpec {
        TaskSpec::of(&self.run_context)
    }
}

impl Swarm {
    /// Does some work in the inquiry's run.
    pub async fn in_run<T, F>(
        &self,
        run_request: RunRequest,
        work: impl FnOnce(TaskContext) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.host(run_request, |run_context, scope| work(TaskContext { run_context, scope })).await
    }

    /// Does some work in a coordinator's run.
    pub async fn on_worker<T: Serialize, F>(
        &self,
        WorkerContext { remote_scope, step_store, resources, news }: WorkerContext,
        TaskSpec { question, method }: TaskSpec,
        time_limit: Option<Duration>,
        work: impl FnOnce(TaskContext) -> F,
    ) -> TaskResult
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (RunResources { models, sources, queue }, events) =
            (resources, news.adapt(|event| serde_json::json!(event)));
        let scope = Scope::posted(remote_scope, step_store, models, events.adapt(event::of_notice));
        let run_context = |supervisor, readers| RunContext {
            question,
            method,
            sources,
            queue,
            supervisor,
            readers,
            events,
        };
        let work = |run_context, scope| work(TaskContext { run_context, scope });
        scope.report(self.oversee(run_context, &scope, time_limit, CancellationToken::new(), work).await)
    }

    /// Carries out a Searcher's order.
    pub async fn search_on_worker(
        &self,
        worker_context: WorkerContext,
        order: Value,
    ) -> Result<TaskResult, String> {
        let (task_spec, search_task): (TaskSpec, SearchTask) =
            serde_json::from_value(order).map_err(|error| error.to_string())?;
        let search = |TaskContext { run_context, scope }| async move {
            searcher::go(&run_context, &scope, search_task).await
        };
        Ok(self.on_worker(worker_context, task_spec, None, search).await)
    }
}

impl RunRequest {
    /// Each rollout adds a run's budget to the group's.
    pub fn for_group_of(self, size: usize) -> Self {
        let mut budget = Cost::default();
        (0..size).for_each(|_| budget += self.budget);
        Self { budget, ..self }
    }
}

impl TaskContext {
    /// Navigators share the plan and the first round's Searchers, which run once.
    pub async fn roll_out(&self, size: usize) -> Result<Vec<Attempt>, Failure> {
        let Self { run_context, scope } = self;
        let attempts = match run_context.method.approach {
            Approach::Argus => navigator::roll_out(run_context, scope, size).await,
            Approach::Searcher => single_agent::roll_out(run_context, scope, size).await,
            approach => return Err(Failure::Fatal(format!("the method `{approach}` has no rollouts"))),
        };
        let unless_fatal = |attempt| match attempt {
            Ok(attempt) => Ok(attempt),
            Err(fatal @ Failure::Fatal(_)) => Err(fatal),
            Err(failure) => Ok(Err(RolloutError::Failed(failure.to_string()))),
        };
        attempts.into_iter().map(unless_fatal).collect()
    }
}

#[cfg(feature = "testing")]
impl TaskContext {
    /// The verdict on a statement by one source with these quotes, for `bench/support.rs`.
    pub async fn check_support(
        &self,
        title: &str,
        quotes: Vec<String>,
        statement: &str,
    ) -> Result<crate::support::Verdict, Failure> {
        // As in a run, a statement's own citation marks are no part of it.
        let statement = &crate::citations::Citer::new(&Default::default()).plain(statement);
        let source = crate::graph::Evidence {
            id: "E1".into(),
            url: String::new(),
            title: title.into(),
            quotes,
            pages: Vec::new(),
        };
        crate::support::check(&self.run_context, &self.scope, &[&source], statement).await
    }
}
