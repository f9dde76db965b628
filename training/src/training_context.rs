//! What training is given to work with, and its journalled runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corrobora_agents::method::ResearchConfig;
use corrobora_agents::outcome::{Outcome, Status};
use corrobora_agents::swarm::{RunRequest, RunResources, RunResult, Swarm};
use corrobora_eval::questions::Question;
use corrobora_policy::{Adapter, Policy};
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::fingerprint::Inputs;
use corrobora_runtime::journal::{Journal, Lease};
use corrobora_runtime::model::{Model, Role};
use corrobora_runtime::queue::Queue;
use corrobora_runtime::scope::{ModelBinding, Models};
use corrobora_runtime::supervisor::Supervisor;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::event::TrainingEvent;
pub use crate::pause::Pauses;
use crate::recipe::Stage;
use crate::reward::Reward;

/// Runs in flight. Their calls are bounded by the endpoints.
pub(crate) const RUNS_AT_ONCE: usize = 32;

pub struct TrainingContext {
    pub swarm: Swarm,
    pub supervisor: Supervisor,
    /// The model that is trained, with the adapter to start from if there is one.
    pub policy: Policy,
    /// What an adapter calls that model.
    pub base_model: String,
    /// The roles that the policy plays. The others keep their own models throughout.
    pub roles: Vec<Role>,
    pub bindings: Models,
    /// The Judge and the Rubric evolver, or neither.
    pub graders: BTreeMap<Role, GraderModel>,
    pub teacher: Option<ModelBinding>,
    pub reward: Option<Arc<dyn Reward>>,
    pub sources: Arc<Sources>,
    /// Where groups of rollouts are sampled.
    pub queue: Arc<dyn Queue>,
    /// What identifies the sources, the starting weights and the prompts.
    pub origins: serde_json::Value,
    /// The contents of the corpus and of the starting weights.
    pub inputs: Inputs,
    /// The defaults and prompts that each checkpoint keeps.
    pub snapshot: serde_json::Value,
    pub method: ResearchConfig,
    /// For each run or rollout.
    pub budget: Cost,
    pub time_limit: Option<Duration>,
    pub train: Vec<Question>,
    pub train_digest: String,
    pub eval: Vec<Question>,
    /// In the journal of rollouts and evaluations.
    pub kept_runs: usize,
    pub events: Sink<TrainingEvent>,
    pub pauses: Pauses,
}

#[derive(Clone)]
pub struct GraderModel {
    pub binding: ModelBinding,
    /// Without it, the policy's.
    pub context_tokens: Option<usize>,
}

impl TrainingContext {
    pub(crate) fn version(&self, adapter: &Arc<Adapter>) -> Result<Policy, Error> {
        self.policy.with_adapter("training", adapter.clone()).map_err(Error::Input)
    }

    /// The roles that get a stage's new weights. The policy's others keep those that the stage began with.
    pub(crate) fn pupils(&self, stage: &Stage) -> Vec<Role> {
        match &stage.grpo {
            Some(grpo) => {
                [self.method.author()].into_iter().chain(grpo.readers.then_some(Role::Reader)).collect()
            }
            None => self.roles.clone(),
        }
    }

    /// The seats, with new models for the roles that the policy plays.
    pub(crate) fn cast(&self, model_of: impl Fn(Role) -> Arc<dyn Model>) -> Models {
        let mut bindings = self.bindings.clone();
        for (&role, binding) in bindings.iter_mut().filter(|(role, _)| self.roles.contains(role)) {
            binding.model = model_of(role);
        }
        bindings
    }

    pub(crate) fn run_request(
        &self,
        journal: &Journal,
        lease: &Lease,
        question: &Question,
        method: ResearchConfig,
        models: Models,
    ) -> RunRequest {
        RunRequest {
            journal: journal.clone(),
            run_id: lease.run_id().to_owned(),
            question: question.question.clone(),
            method,
            budget: self.budget,
            time_limit: self.time_limit,
            resources: Some(RunResources::in_process(models, self.sources.clone())),
            reuse_from: Vec::new(),
            warnings: Vec::new(),
            events: Sink::discard(),
            stop: CancellationToken::new(),
        }
    }

    pub(crate) fn report(&self, failures: &[String], of: &str) {
        if let Some(first) = failures.first() {
            self.events.send(TrainingEvent::Warning(format!(
                "{} of {of}'s runs failed; in one, {first}",
                failures.len()
            )));
        }
    }

    /// A whole run, as `ask` makes it. More may be journalled in it while the lease is held.
    pub(crate) async fn research(
        &self,
        journal: &Journal,
        question: &Question,
        method: ResearchConfig,
        models: Models,
    ) -> Result<(RunResult, Lease), Error> {
        let lease = start(journal, question).await?;
        let run_result =
            self.swarm.research_in_detail(self.run_request(journal, &lease, question, method, models)).await;
        let run_result = match run_result {
            Err(fatal @ Failure::Fatal(_)) => return Err(fatal.into()),
            Err(failure) => {
                RunResult { outcome: Err(failure.to_string()), end: Default::default(), outage: None }
            }
            Ok(run_result) => run_result,
        };
        match &run_result.outcome {
            Ok(outcome) => store(journal, &lease, outcome).await?,
            Err(failure) => journal.fail_run(&lease, failure.clone()).await?,
        }
        Ok((run_result, lease))
    }
}

/// Training resumes from its checkpoint and not run by run, so no settings are stored.
pub(crate) async fn start(journal: &Journal, question: &Question) -> Result<Lease, Error> {
    Ok(journal.start_run(&question.question, "null".into()).await?)
}

async fn store(journal: &Journal, lease: &Lease, outcome: &Outcome) -> Result<(), Error> {
    let result = serde_json::to_string(outcome).map_err(|error| Error::Failed(error.to_string()))?;
    Ok(match outcome.status {
        Status::Complete => journal.complete_run(lease, result).await,
        _ => journal.end_run_partial(lease, result).await,
    }?)
}
