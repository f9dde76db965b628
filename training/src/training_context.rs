//! The models, sources and data that training is given, and the journalled runs that it makes with them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::outcome::Status;
use corrobora_agents::swarm::{RunRequest, RunResources, RunResult, Swarm};
use corrobora_eval::datasets::questions::Question;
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

pub use crate::pause::Pauses;
use crate::recipe::Stage;
use crate::reward::Reward;
use crate::{Error, TrainingEvent};

/// The endpoints have their own limits on the calls that these runs make.
pub(crate) const MAX_CONCURRENT_RUNS: usize = 32;

pub struct TrainingContext {
    pub swarm: Swarm,
    pub supervisor: Supervisor,
    /// The model that is trained, with the adapter to start from if there is one.
    pub policy: Policy,
    /// The name that a saved adapter gives as its base model.
    pub base_model: String,
    /// The roles that the policy plays. The others keep their own models throughout.
    pub roles: Vec<Role>,
    pub bindings: Models,
    /// It has both the Judge and the Rubric evolver, or neither.
    pub graders: BTreeMap<Role, GraderModel>,
    pub teacher: Option<ModelBinding>,
    pub reward: Option<Arc<dyn Reward>>,
    pub sources: Arc<Sources>,
    /// Groups of rollouts are sampled through this queue.
    pub queue: Arc<dyn Queue>,
    /// The names or digests of the sources, the starting weights and the prompts.
    pub origins: serde_json::Value,
    /// The fingerprints of the corpus and of the starting weights.
    pub inputs: Inputs,
    /// The defaults and prompts that each checkpoint keeps.
    pub snapshot: serde_json::Value,
    pub method: ResearchConfig,
    /// The budget and the time limit apply to each run or rollout.
    pub budget: Cost,
    pub time_limit: Option<Duration>,
    pub train: Vec<Question>,
    pub train_digest: String,
    pub eval: Vec<Question>,
    /// How many runs the journal of rollouts and evaluations keeps.
    pub max_journal_runs: usize,
    pub events: Sink<TrainingEvent>,
    pub pauses: Pauses,
}

#[derive(Clone)]
pub struct GraderModel {
    pub binding: ModelBinding,
    /// The default is the policy's.
    pub context_tokens: Option<usize>,
}

impl TrainingContext {
    pub(crate) fn policy_with(&self, adapter: &Arc<Adapter>) -> Result<Policy, Error> {
        self.policy.with_adapter("training", adapter.clone()).map_err(Error::Input)
    }

    /// These roles get a stage's new weights. The policy's other roles keep those that the stage began with.
    pub(crate) fn trained_roles(&self, stage: &Stage) -> Vec<Role> {
        match &stage.grpo {
            Some(grpo) if grpo.readers => vec![self.method.writer_role(), Role::Reader],
            Some(_) => vec![self.method.writer_role()],
            None => self.roles.clone(),
        }
    }

    /// Returns every role's binding, with new models for the roles that the policy plays.
    pub(crate) fn bind_policy(&self, model_for: impl Fn(Role) -> Arc<dyn Model>) -> Models {
        let mut bindings = self.bindings.clone();
        for (&role, binding) in bindings.iter_mut().filter(|(role, _)| self.roles.contains(role)) {
            binding.model = model_for(role);
        }
        bindings
    }

    pub(crate) fn warn(&self, warning: String) {
        self.events.send(TrainingEvent::Warning(warning));
    }

    pub(crate) fn warn_of_failed_runs(&self, failures: &[String], owner: &str) {
        if let Some(first) = failures.first() {
            self.warn(format!("{} of {owner}'s runs failed; in one, {first}", failures.len()));
        }
    }
}

/// Makes runs in one journal: the training's own, or a teacher's.
#[derive(Clone)]
pub(crate) struct Runner {
    pub context: Arc<TrainingContext>,
    pub journal: Journal,
}

impl Runner {
    /// Training resumes from its checkpoint and not run by run, so no settings are stored.
    pub async fn start_run<'a>(&'a self, question: &'a Question) -> Result<OpenRun<'a>, Error> {
        let lease = self.journal.start_run(&question.question, "null".into()).await?;
        Ok(OpenRun { context: &self.context, journal: &self.journal, question, lease })
    }

    pub async fn prune_journal(&self) -> Result<(), Error> {
        Ok(self.journal.keep_newest_runs(self.context.max_journal_runs).await?)
    }
}

/// A run on one question. More steps, such as the Judge's, may be journalled in it until it is dropped.
pub(crate) struct OpenRun<'a> {
    pub context: &'a TrainingContext,
    pub question: &'a Question,
    journal: &'a Journal,
    lease: Lease,
}

impl OpenRun<'_> {
    pub fn request(&self, method: ResearchConfig, models: Models) -> RunRequest {
        RunRequest {
            journal: self.journal.clone(),
            run_id: self.lease.run_id().to_owned(),
            question: self.question.question.clone(),
            method,
            budget: self.context.budget,
            time_limit: self.context.time_limit,
            resources: Some(RunResources::in_process(models, self.context.sources.clone())),
            reuse_from: Vec::new(),
            warnings: Vec::new(),
            events: Sink::discard(),
            stop: CancellationToken::new(),
        }
    }

    /// Researches the question as `ask` does, and stores the outcome.
    pub async fn research(&self, method: ResearchConfig, models: Models) -> Result<RunResult, Error> {
        let result = match self.context.swarm.research_in_detail(self.request(method, models)).await {
            Err(fatal @ Failure::Fatal(_)) => return Err(fatal.into()),
            Err(failure) => {
                RunResult { outcome: Err(failure.to_string()), end: Default::default(), outage: None }
            }
            Ok(result) => result,
        };
        let to_json = |outcome| serde_json::to_string(outcome).map_err(Error::failed);
        match &result.outcome {
            Ok(outcome) if outcome.status == Status::Complete => self.complete(to_json(outcome)?).await?,
            Ok(outcome) => self.journal.end_run_partial(&self.lease, to_json(outcome)?).await?,
            Err(failure) => self.fail(failure.clone()).await?,
        }
        Ok(result)
    }

    pub async fn complete(&self, result: String) -> Result<(), Error> {
        Ok(self.journal.complete_run(&self.lease, result).await?)
    }

    pub async fn fail(&self, reason: String) -> Result<(), Error> {
        Ok(self.journal.fail_run(&self.lease, reason).await?)
    }
}
