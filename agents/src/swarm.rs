//! The supervision tree, and one run through it.

mod grading;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use corrobora_retrieval::sources::Sources;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{Journal, JournalError};
use corrobora_runtime::queue::{InProcess, Queue};
use corrobora_runtime::scope::{Diagnostics, Models, Run, RunSetup, Scope};
use corrobora_runtime::supervisor::Supervisor;
use corrobora_runtime::{Failure, Stop};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::citations::{check, review};
use crate::cited_answer::{CitedAnswer, ResearchResult};
use crate::event::{self, RunEvent};
use crate::method::{Approach, ResearchConfig};
use crate::outcome::{self, Outcome, Status};
use crate::pool::Pool;
use crate::rollout::RolloutError;
use crate::run_context::RunContext;
use crate::{baselines, navigator, single_agent};

/// At work at once. A model's endpoint has its own limit.
const JUDGES: usize = 512;

/// One question to research, resume or replay.
#[derive(Clone)]
pub struct RunRequest {
    pub journal: Journal,
    pub run_id: String,
    pub question: String,
    pub method: ResearchConfig,
    pub budget: Cost,
    pub time_limit: Option<Duration>,
    /// `None` replays the run from the journal.
    pub resources: Option<RunResources>,
    /// Runs of the same question, models and sources, whose steps this one may take over.
    pub reuse_from: Vec<String>,
    /// From before the run, such as files of the corpus that were skipped.
    pub warnings: Vec<String>,
    pub events: Sink<RunEvent>,
    /// Cancel it to get the best answer so far.
    pub stop: CancellationToken,
}

#[derive(Clone)]
pub struct RunResources {
    pub models: Models,
    pub sources: Arc<Sources>,
    /// Where Searchers work.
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

/// A whole run, with what training asks of it besides its outcome.
pub struct RunResult {
    pub outcome: Result<Outcome, String>,
    pub end: CitedAnswer,
    pub outage: Option<RolloutError>,
}

impl Swarm {
    pub async fn under(root: Supervisor, readers: usize) -> Result<Self, Failure> {
        let (readers, judges) =
            (Pool::new(root.branch().await?, readers), Pool::new(root.branch().await?, JUDGES));
        Ok(Self { root, readers, judges })
    }

    /// Dropping the future ends the run's actors. What they did stays in the journal.
    pub async fn research(&self, run_request: RunRequest) -> Result<Outcome, Failure> {
        self.research_in_detail(run_request).await?.outcome.map_err(Failure::Permanent)
    }

    pub async fn research_in_detail(&self, run_request: RunRequest) -> Result<RunResult, Failure> {
        let (journal, run_id) = (run_request.journal.clone(), run_request.run_id.clone());
        let (question, warnings) = (run_request.question.clone(), run_request.warnings.clone());
        let follows = run_request.method.earlier.as_ref().map(|earlier| earlier.run_id.clone());
        let lead = |run_context: Arc<RunContext>, scope: Scope| async move {
            let findings = match run_context.method.approach {
                Approach::Argus => navigator::research(&run_context, &scope).await?,
                Approach::Searcher => single_agent::research(&run_context, &scope).await?,
                Approach::Rag => Box::pin(baselines::rag(&run_context, &scope)).await?,
                Approach::Vote => Box::pin(baselines::vote(&run_context, &scope)).await?,
                Approach::Aggregate => Box::pin(baselines::aggregate(&run_context, &scope)).await?,
            };
            let reviewed = Box::pin(review::sentences(&run_context, &scope, &findings.end)).await?;
            let answer = match run_context.method.check_citations {
                // Like the answer, its check is not given up for a budget.
                true => {
                    Box::pin(check::checked(
                        &self.judges,
                        &run_context,
                        &scope.closing(),
                        &findings.end,
                        reviewed,
                    ))
                    .await?
                }
                false => review::rewritten(&findings.end, &reviewed),
            };
            Ok((findings, answer, scope.diagnostics(), RolloutError::of_outage(&scope)))
        };
        let (ResearchResult { end, queries }, answer, notes, outage) = self.host(run_request, lead).await?;
        let Diagnostics { warnings: noted, stops, failures, .. } = notes;
        // A follow-up has evidence before it has found any.
        let has_found = queries.iter().any(|query| !query.evidence.is_empty());
        if let Some(failure) = failures.first().filter(|_| !has_found) {
            // "Nothing was found" would be a finding, and this is not one.
            return Ok(RunResult { outcome: Err(failure.clone()), end, outage });
        }
        let shortfalls: Vec<String> = stops.into_iter().chain(failures).collect();
        let outcome = Outcome {
            usage: outcome::usage_of(&journal.totals(&run_id).await.map_err(fatal)?),
            status: if shortfalls.is_empty() { Status::Complete } else { Status::Partial },
            warnings: shortfalls.iter().cloned().chain(noted).chain(warnings).collect(),
            run_id,
            question,
            follows,
            answer,
            graph: end.graph.clone(),
            queries,
            shortfalls,
            corpus: Vec::new(),
            sealed: false,
        };
        Ok(RunResult { outcome: Ok(outcome), end, outage })
    }

    /// Does some work in the inquiry's run, under a supervisor of its own.
    pub(crate) async fn host<T, F>(
        &self,
        run_request: RunRequest,
        work: impl FnOnce(Arc<RunContext>, Scope) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let RunRequest {
            journal,
            run_id,
            question,
            method,
            budget,
            time_limit,
            resources,
            reuse_from,
            events,
            stop,
            ..
        } = run_request;
        let (models, sources, queue) = match resources {
            Some(RunResources { models, sources, queue }) => (Some(models), sources, queue),
            None => (None, Arc::default(), Arc::new(InProcess) as Arc<dyn Queue>),
        };
        let setup = RunSetup {
            journal,
            run_id: run_id.clone(),
            models,
            reuse_from,
            seed: method.seed,
            context_tokens: method.context_tokens,
            notices: events.adapt(event::of_notice),
        };
        let run = Run::open(setup).await.map_err(fatal)?;
        events.send(RunEvent::Started { run_id });
        let run_context = |supervisor, readers| RunContext {
            question,
            method,
            sources,
            queue,
            supervisor,
            readers,
            events,
        };
        self.oversee(run_context, &Scope::root(run, budget), time_limit, stop, work).await
    }

    pub(crate) async fn oversee<T, F>(
        &self,
        run_context: impl FnOnce(Supervisor, Pool) -> RunContext,
        scope: &Scope,
        time_limit: Option<Duration>,
        stop: CancellationToken,
        work: impl FnOnce(Arc<RunContext>, Scope) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (run_context, run) =
            (Arc::new(run_context(self.root.branch().await?, self.readers.clone())), scope.run());
        let work =
            work(run_context.clone(), scope.clone()).instrument(tracing::info_span!("run", id = run.id()));
        let result = tokio::select! {
            biased;
            failure = watch(run, time_limit, stop) => Err(failure),
            result = work => result,
        };
        run_context.supervisor.shut_down().await;
        result
    }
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
        () = stop.cancelled() => run.wind_down(Stop::Requested),
        () = deadline => run.wind_down(Stop::Time),
    }
    run.aborted().await
}
