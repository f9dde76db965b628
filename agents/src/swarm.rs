//! The supervision tree, and the steps of one run in it.
//!
//! 1. The run's journal is opened, and the run gets a supervisor of its own.
//! 2. Its approach researches the question and writes an answer.
//! 3. Each sentence's citations are reviewed, and checked by the Judge if the settings ask for that.
//! 4. The answer, the graph and the diagnostics become the [`Outcome`].

mod grading;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use corrobora_retrieval::sources::Sources;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{Journal, JournalError};
use corrobora_runtime::model::Role;
use corrobora_runtime::queue::{InProcess, Queue};
use corrobora_runtime::scope::{Diagnostics, Models, Run, RunSetup, Scope};
use corrobora_runtime::supervisor::Supervisor;
use corrobora_runtime::{Failure, Stop};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::citations::{check, review};
use crate::cited_answer::{CitedAnswer, ResearchResult};
use crate::config::{Approach, ResearchConfig};
use crate::event::{self, RunEvent};
use crate::outcome::{self, Answer, Outcome, RoleProfile, Status};
use crate::pool::Pool;
use crate::profile::RoleConfig;
use crate::rollout::RolloutError;
use crate::run_context::{RunContext, TaskSpec};
use crate::{baselines, navigator, single_agent};

/// The most Judges at work at once. A model's endpoint has its own limit.
const MAX_JUDGES: usize = 512;

/// One question to research, resume or replay.
#[derive(Clone)]
pub struct RunRequest {
    pub journal: Journal,
    pub run_id: String,
    pub question: String,
    pub method: ResearchConfig,
    pub budget: Cost,
    pub time_limit: Option<Duration>,
    /// With `None`, the run is replayed from the journal.
    pub resources: Option<RunResources>,
    /// Runs of the same question, models and sources, whose journalled steps this one may reuse.
    pub reuse_from: Vec<String>,
    /// Warnings from before the run, such as of files in the corpus that were skipped.
    pub warnings: Vec<String>,
    pub events: Sink<RunEvent>,
    /// Cancel it to get the best answer so far.
    pub stop: CancellationToken,
}

#[derive(Clone)]
pub struct RunResources {
    pub models: Models,
    pub sources: Arc<Sources>,
    /// The queue that Searchers are submitted to.
    pub queue: Arc<dyn Queue>,
}

impl RunResources {
    pub fn in_process(models: Models, sources: Arc<Sources>) -> Self {
        Self { models, sources, queue: Arc::new(InProcess) }
    }
}

/// What runs share: the root supervisor, and the pools of Readers and Judges.
#[derive(Clone)]
pub struct Swarm {
    root: Supervisor,
    readers: Pool,
    judges: Pool,
}

/// A run's outcome, with the details that training and experiments need.
pub struct RunResult {
    pub outcome: Result<Outcome, String>,
    pub end: CitedAnswer,
    pub outage: Option<RolloutError>,
}

impl Swarm {
    pub async fn new(root: Supervisor, readers: usize) -> Result<Self, Failure> {
        let readers = Pool::new(root.child().await?, readers);
        let judges = Pool::new(root.child().await?, MAX_JUDGES);
        Ok(Self { root, readers, judges })
    }

    /// Dropping the future ends the run's actors. What they did stays in the journal.
    pub async fn research(&self, request: RunRequest) -> Result<Outcome, Failure> {
        self.research_in_detail(request).await?.outcome.map_err(Failure::Permanent)
    }

    pub async fn research_in_detail(&self, request: RunRequest) -> Result<RunResult, Failure> {
        let work = |run: Arc<RunContext>, scope: Scope| async move {
            let (result, answer) = self.research_and_review(&run, &scope).await?;
            Ok((result, answer, scope.diagnostics(), RolloutError::of_outage(&scope)))
        };
        let (result, answer, diagnostics, outage) = self.with_run(request.clone(), work).await?;
        let ResearchResult { end, queries } = result;
        let Diagnostics { warnings, stops, failures, .. } = diagnostics;
        // The queries are tested and not the graph, since a follow-up has evidence before it has found any.
        let has_found = queries.iter().any(|query| !query.evidence.is_empty());
        if !has_found && let Some(failure) = failures.first() {
            // To say that nothing was found would report a failure as a finding.
            return Ok(RunResult { outcome: Err(failure.clone()), end, outage });
        }
        let shortfalls: Vec<String> = stops.into_iter().chain(failures).collect();
        let outcome = Outcome {
            usage: outcome::usage_of(&request.journal.totals(&request.run_id).await.map_err(fatal)?),
            profiles: profiles_of(&request.method),
            status: if shortfalls.is_empty() { Status::Complete } else { Status::Partial },
            warnings: shortfalls.iter().cloned().chain(warnings).chain(request.warnings).collect(),
            run_id: request.run_id,
            question: request.question,
            follows: request.method.earlier.map(|earlier| earlier.run_id.clone()),
            answer,
            graph: end.graph.clone(),
            queries,
            shortfalls,
            corpus: Vec::new(),
            sealed: false,
        };
        Ok(RunResult { outcome: Ok(outcome), end, outage })
    }

    async fn research_and_review(
        &self,
        run: &Arc<RunContext>,
        scope: &Scope,
    ) -> Result<(ResearchResult, Answer), Failure> {
        let result = match run.config.approach {
            Approach::Argus => navigator::research(run, scope).await?,
            Approach::Searcher => single_agent::research(run, scope).await?,
            Approach::Rag => Box::pin(baselines::rag(run, scope)).await?,
            Approach::Vote => Box::pin(baselines::vote(run, scope)).await?,
            Approach::Aggregate => Box::pin(baselines::aggregate(run, scope)).await?,
        };
        let reviewed = Box::pin(review::review_sentences(run, scope, &result.end)).await?;
        let answer = if run.config.check_citations {
            // Like the answer itself, its check goes ahead when the budget is spent.
            Box::pin(check::judge_sentences(&self.judges, run, &scope.closing(), &result.end, reviewed))
                .await?
        } else {
            review::rewrite(&result.end, &reviewed)
        };
        Ok((result, answer))
    }

    /// Opens the request's run and does some work in it.
    pub(crate) async fn with_run<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        request: RunRequest,
        work: impl FnOnce(Arc<RunContext>, Scope) -> F,
    ) -> Result<T, Failure> {
        let (models, sources, queue) = match request.resources {
            Some(RunResources { models, sources, queue }) => (Some(models), sources, queue),
            None => (None, Arc::default(), Arc::new(InProcess) as Arc<dyn Queue>),
        };
        let setup = RunSetup {
            journal: request.journal,
            run_id: request.run_id.clone(),
            models,
            reuse_from: request.reuse_from,
            seed: request.method.seed,
            contexts: request.method.roles.contexts(),
            notices: request.events.adapt(event::of_notice),
        };
        let scope = Scope::root(Run::open(setup).await.map_err(fatal)?, request.budget);
        request.events.send(RunEvent::Started { run_id: request.run_id });
        let spec = TaskSpec { question: request.question, config: request.method };
        let run = self.new_run_context(spec, sources, queue, request.events).await?;
        supervise(run, &scope, request.time_limit, request.stop, work).await
    }

    /// Gives a run a supervisor of its own.
    pub(crate) async fn new_run_context(
        &self,
        TaskSpec { question, config }: TaskSpec,
        sources: Arc<Sources>,
        queue: Arc<dyn Queue>,
        events: Sink<RunEvent>,
    ) -> Result<Arc<RunContext>, Failure> {
        let supervisor = self.root.child().await?;
        let readers = self.readers.clone();
        Ok(Arc::new(RunContext { question, config, sources, queue, supervisor, readers, events }))
    }
}

/// Does the work within the run's time limit, and then shuts the run's actors down.
pub(crate) async fn supervise<T, F: Future<Output = Result<T, Failure>>>(
    run: Arc<RunContext>,
    scope: &Scope,
    time_limit: Option<Duration>,
    stop: CancellationToken,
    work: impl FnOnce(Arc<RunContext>, Scope) -> F,
) -> Result<T, Failure> {
    let work = work(run.clone(), scope.clone()).instrument(tracing::info_span!("run", id = scope.run().id()));
    let result = tokio::select! {
        biased;
        failure = watch(scope.run(), time_limit, stop) => Err(failure),
        result = work => result,
    };
    run.supervisor.shut_down().await;
    result
}

fn profiles_of(config: &ResearchConfig) -> BTreeMap<String, RoleProfile> {
    let of = |role: Role| {
        let RoleConfig { profile, context } = config.roles[role];
        (role.name().to_owned(), RoleProfile { profile, context_tokens: context.tokens })
    };
    Role::RESEARCH.into_iter().chain(config.check_citations.then_some(Role::Judge)).map(of).collect()
}

fn fatal(error: JournalError) -> Failure {
    Failure::Fatal(error.to_string())
}

/// Winds the run down when it is due, and resolves only if the run cannot go on at all.
async fn watch(run: &Run, time_limit: Option<Duration>, stop: CancellationToken) -> Failure {
    let deadline = async {
        match time_limit {
            Some(limit) => tokio::time::sleep(limit).await,
            None => pending().await,
        }
    };
    tokio::select! {
        biased;
        failure = run.aborted() => return failure,
        () = stop.cancelled() => run.request_stop(Stop::Requested),
        () = deadline => run.request_stop(Stop::Time),
    }
    run.aborted().await
}
