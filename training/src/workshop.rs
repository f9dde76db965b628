//! What training is given to work with, and its journalled runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corrobora_agents::event::{self, Event};
use corrobora_agents::method::Method;
use corrobora_agents::outcome::{Outcome, Status};
use corrobora_agents::questions::Question;
use corrobora_agents::swarm::{Examined, Inquiry, Means, Swarm};
use corrobora_policy::{Adapter, Policy};
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::fingerprint::Inputs;
use corrobora_runtime::journal::{Journal, Lease};
use corrobora_runtime::model::{Model, Role};
use corrobora_runtime::queue::Queue;
use corrobora_runtime::scope::{Models, Seat};
use corrobora_runtime::supervisor::Supervisor;
use tokio_util::sync::CancellationToken;

use crate::Error;
pub use crate::pause::Pauses;
use crate::recipe::Stage;
use crate::reward::Reward;

/// Runs in flight. Their calls are bounded by the endpoints.
pub(crate) const RUNS_AT_ONCE: usize = 32;

pub struct Workshop {
    pub swarm: Swarm,
    pub supervisor: Supervisor,
    /// The model that is trained, with the adapter to start from if there is one.
    pub policy: Policy,
    /// What an adapter calls that model.
    pub base_model: String,
    /// The roles that the policy plays. The others keep their own models throughout.
    pub roles: Vec<Role>,
    pub seats: Models,
    /// The Judge and the Rubric evolver, or neither.
    pub helpers: BTreeMap<Role, Helper>,
    pub teacher: Option<Seat>,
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
    pub method: Method,
    /// For each run or rollout.
    pub budget: Cost,
    pub time_limit: Option<Duration>,
    pub train: Vec<Question>,
    pub train_digest: String,
    pub eval: Vec<Question>,
    /// In the journal of rollouts and evaluations.
    pub kept_runs: usize,
    pub events: Sink<Event>,
    pub pauses: Pauses,
}

#[derive(Clone)]
pub struct Helper {
    pub seat: Seat,
    /// Without it, the policy's.
    pub context_tokens: Option<usize>,
}

impl Workshop {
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
        let mut seats = self.seats.clone();
        for (&role, seat) in seats.iter_mut().filter(|(role, _)| self.roles.contains(role)) {
            seat.model = model_of(role);
        }
        seats
    }

    pub(crate) fn inquiry(
        &self,
        journal: &Journal,
        lease: &Lease,
        question: &Question,
        method: Method,
        models: Models,
    ) -> Inquiry {
        Inquiry {
            journal: journal.clone(),
            run_id: lease.run_id().to_owned(),
            question: question.question.clone(),
            method,
            budget: self.budget,
            time_limit: self.time_limit,
            means: Some(Means::in_process(models, self.sources.clone())),
            lenders: Vec::new(),
            warnings: Vec::new(),
            events: Sink::discard(),
            stop: CancellationToken::new(),
        }
    }

    pub(crate) fn report(&self, failures: &[String], of: &str) {
        if let Some(first) = failures.first() {
            self.events
                .send(event::skipped(format!("{} of {of}'s runs failed; in one, {first}", failures.len())));
        }
    }

    /// A whole run, as `ask` makes it. More may be journalled in it while the lease is held.
    pub(crate) async fn research(
        &self,
        journal: &Journal,
        question: &Question,
        method: Method,
        models: Models,
    ) -> Result<(Examined, Lease), Error> {
        let lease = start(journal, question).await?;
        let examined = self.swarm.examine(self.inquiry(journal, &lease, question, method, models)).await;
        let examined = match examined {
            Err(fatal @ Failure::Fatal(_)) => return Err(fatal.into()),
            Err(failure) => {
                Examined { outcome: Err(failure.to_string()), end: Default::default(), outage: None }
            }
            Ok(examined) => examined,
        };
        match &examined.outcome {
            Ok(outcome) => store(journal, &lease, outcome).await?,
            Err(failure) => journal.fail_run(&lease, failure.clone()).await?,
        }
        Ok((examined, lease))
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
