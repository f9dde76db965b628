//! The supervision tree, and one run through it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use corrobora_retrieval::sources::Sources;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::{Journal, JournalError};
use corrobora_runtime::queue::{InProcess, Queue};
use corrobora_runtime::scope::{Models, Notes, Run, RunSetup, Scope};
use corrobora_runtime::supervisor::Supervisor;
use corrobora_runtime::{Failure, Stop};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::case::Case;
use crate::citations::{check, review};
use crate::event::{self, Event};
use crate::method::{Approach, Method};
use crate::outcome::{self, Outcome, Status};
use crate::pool::Pool;
use crate::rollout::{Findings, Lapse, Synthesis};
use crate::{baselines, lone, navigator};

/// At work at once. A model's endpoint has its own limit.
const JUDGES: usize = 512;

/// One question to research, resume or replay.
#[derive(Clone)]
pub struct Inquiry {
    pub journal: Journal,
    pub run_id: String,
    pub question: String,
    pub method: Method,
    pub budget: Cost,
    pub time_limit: Option<Duration>,
    /// `None` replays the run from the journal.
    pub means: Option<Means>,
    /// Runs of the same question, models and sources, whose steps this one may take over.
    pub lenders: Vec<String>,
    /// From before the run, such as files of the corpus that were skipped.
    pub warnings: Vec<String>,
    pub events: Sink<Event>,
    /// Cancel it to get the best answer so far.
    pub stop: CancellationToken,
}

#[derive(Clone)]
pub struct Means {
    pub models: Models,
    pub sources: Arc<Sources>,
    /// Where Searchers work.
    pub queue: Arc<dyn Queue>,
}

impl Means {
    pub fn in_process(models: Models, sources: Arc<Sources>) -> Self {
        Self { models, sources, queue: Arc::new(InProcess) }
    }
}

/// What runs share: the root supervisor, and the pools of Readers and Judges.
#[derive(Clone)]
pub struct Swarm {
    root: Supervisor,
    readers: Pool,
    pub(crate) judges: Pool,
}

/// A whole run, with what training asks of it besides its outcome.
pub struct Examined {
    pub outcome: Result<Outcome, String>,
    pub end: Synthesis,
    pub outage: Option<Lapse>,
}

impl Swarm {
    pub async fn under(root: Supervisor, readers: usize) -> Result<Self, Failure> {
        let (readers, judges) =
            (Pool::new(root.branch().await?, readers), Pool::new(root.branch().await?, JUDGES));
        Ok(Self { root, readers, judges })
    }

    /// Dropping the future ends the run's actors. What they did stays in the journal.
    pub async fn research(&self, inquiry: Inquiry) -> Result<Outcome, Failure> {
        self.examine(inquiry).await?.outcome.map_err(Failure::Permanent)
    }

    pub async fn examine(&self, inquiry: Inquiry) -> Result<Examined, Failure> {
        let (journal, run_id) = (inquiry.journal.clone(), inquiry.run_id.clone());
        let (question, warnings) = (inquiry.question.clone(), inquiry.warnings.clone());
        let follows = inquiry.method.earlier.as_ref().map(|earlier| earlier.run_id.clone());
        let lead = |case: Arc<Case>, scope: Scope| async move {
            let findings = match case.method.approach {
                Approach::Argus => navigator::lead(&case, &scope).await?,
                Approach::Searcher => lone::research(&case, &scope).await?,
                Approach::Rag => Box::pin(baselines::rag(&case, &scope)).await?,
                Approach::Vote => Box::pin(baselines::vote(&case, &scope)).await?,
                Approach::Aggregate => Box::pin(baselines::aggregate(&case, &scope)).await?,
            };
            let reviewed = Box::pin(review::sentences(&case, &scope, &findings.end)).await?;
            let answer = match case.method.check_citations {
                // Like the answer, its check is not given up for a budget.
                true => {
                    Box::pin(check::checked(&self.judges, &case, &scope.closing(), &findings.end, reviewed))
                        .await?
                }
                false => review::rewritten(&findings.end, &reviewed),
            };
            Ok((findings, answer, scope.notes(), Lapse::of_outage(&scope)))
        };
        let (Findings { end, queries }, answer, notes, outage) = self.host(inquiry, lead).await?;
        let Notes { warnings: noted, stops, failures, .. } = notes;
        // A follow-up has evidence before it has found any.
        let has_found = queries.iter().any(|query| !query.evidence.is_empty());
        if let Some(failure) = failures.first().filter(|_| !has_found) {
            // "Nothing was found" would be a finding, and this is not one.
            return Ok(Examined { outcome: Err(failure.clone()), end, outage });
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
        Ok(Examined { outcome: Ok(outcome), end, outage })
    }

    /// Does some work in the inquiry's run, under a supervisor of its own.
    pub(crate) async fn host<T, F>(
        &self,
        inquiry: Inquiry,
        work: impl FnOnce(Arc<Case>, Scope) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let Inquiry {
            journal,
            run_id,
            question,
            method,
            budget,
            time_limit,
            means,
            lenders,
            events,
            stop,
            ..
        } = inquiry;
        let (models, sources, queue) = match means {
            Some(Means { models, sources, queue }) => (Some(models), sources, queue),
            None => (None, Arc::default(), Arc::new(InProcess) as Arc<dyn Queue>),
        };
        let setup = RunSetup {
            journal,
            run_id: run_id.clone(),
            models,
            lenders,
            seed: method.seed,
            context_tokens: method.context_tokens,
            notices: events.adapt(event::of_notice),
        };
        let run = Run::open(setup).await.map_err(fatal)?;
        events.send(Event::Started { run_id });
        let case =
            |supervisor, readers| Case { question, method, sources, queue, supervisor, readers, events };
        self.oversee(case, &Scope::root(run, budget), time_limit, stop, work).await
    }

    pub(crate) async fn oversee<T, F>(
        &self,
        case: impl FnOnce(Supervisor, Pool) -> Case,
        scope: &Scope,
        time_limit: Option<Duration>,
        stop: CancellationToken,
        work: impl FnOnce(Arc<Case>, Scope) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (case, run) = (Arc::new(case(self.root.branch().await?, self.readers.clone())), scope.run());
        let work = work(case.clone(), scope.clone()).instrument(tracing::info_span!("run", id = run.id()));
        let result = tokio::select! {
            biased;
            failure = watch(run, time_limit, stop) => Err(failure),
            result = work => result,
        };
        case.supervisor.shut_down().await;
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
