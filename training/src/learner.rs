//! The Learner turns a step's batches into a new version of the policy:
//!
//! 1. It refuses batches that are staler than `ahead` allows.
//! 2. It adds up their gradients and takes an AdamW step, `updates` times over.
//! 3. If anything is not finite, it returns the state that it was given.
//!
//! It changes nothing in place, so a restart loses nothing and half an update is never seen.

use std::sync::Arc;

use corrobora_policy::vector::{self, AdamW};
use corrobora_policy::{Adapter, Network, Policy};
use corrobora_runtime::Failure;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::events::Sink;
use corrobora_runtime::scope::{Run, RunSetup, Scope};
use corrobora_runtime::supervisor::ActorTask;

use crate::Error;
use crate::batch::Batch;
use crate::loss::LossMetrics;
use crate::optimiser;
use crate::recipe::Stage;
use crate::training_context::Runner;

/// Larger micro-batches are no faster on a CPU, and need gradient checkpointing to save memory.
const MICRO_BATCH_TOKENS: usize = 1536;

/// Everything that an update changes.
pub(crate) struct LearnerState {
    pub adapter: Arc<Adapter>,
    pub optimiser: AdamW,
}

pub(crate) struct UpdateRequest {
    pub state: Arc<LearnerState>,
    /// The losses of these batches are added.
    pub batches: Vec<Batch>,
    pub stage: Stage,
    pub step: usize,
    /// The age, in steps, of the oldest weights that sampled the batches.
    pub lag: usize,
}

/// The metrics and the norm are those of the step's last update.
pub(crate) struct UpdateResult {
    pub state: Arc<LearnerState>,
    pub metrics: LossMetrics,
    /// It is measured before clipping.
    pub grad_norm: f64,
    /// Something was not finite, so the state is unchanged.
    pub is_skipped: bool,
}

#[derive(Clone)]
struct UpdateTask(Policy, Arc<UpdateRequest>);

impl ActorTask for UpdateTask {
    type Output = Result<UpdateResult, String>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        // An update may take minutes, which the supervisor must not take for a stall.
        let _waiting = scope.waiting();
        let updated = tokio::task::spawn_blocking(move || update(self.0.network(), &self.1)).await;
        let updated = updated.inspect_err(|panic| tracing::warn!(%panic, "the Learner crashed"));
        updated.map_err(|panic| Failure::Transient(panic.to_string()))
    }
}

#[tracing::instrument(name = "update", skip_all, fields(lag = request.lag))]
pub(crate) async fn supervised_update(
    runner: &Runner,
    request: UpdateRequest,
) -> Result<UpdateResult, Error> {
    // A run with no models writes nothing to the journal.
    let setup = RunSetup {
        journal: runner.journal.clone(),
        run_id: "learner".into(),
        models: None,
        reuse_from: Vec::new(),
        seed: 0,
        contexts: Default::default(),
        notices: Sink::discard(),
    };
    let scope = Scope::root(Run::open(setup).await?, Cost::UNLIMITED);
    let task = UpdateTask(runner.context.policy.clone(), Arc::new(request));
    let crashed = |_| Error::failed("the Learner keeps crashing; if memory is short, lower context_tokens");
    runner.context.supervisor.run(&scope, task).await.map_err(crashed)?.map_err(Error::Failed)
}

pub(crate) fn update(network: &Network, request: &UpdateRequest) -> Result<UpdateResult, String> {
    let UpdateRequest { state, batches, stage, step, lag } = request;
    if let Some(ahead) = stage.grpo.as_ref().map(|grpo| grpo.ahead).filter(|ahead| lag > ahead) {
        return Err(format!(
            "the weights that sampled a batch were {lag} steps old, and `ahead` allows {ahead}"
        ));
    }
    let mut result = UpdateResult {
        state: state.clone(),
        metrics: LossMetrics::default(),
        grad_norm: 0.0,
        is_skipped: false,
    };
    for _ in 0..stage.grpo.as_ref().map_or(1, |grpo| grpo.updates) {
        let LearnerState { adapter, optimiser } = &*result.state;
        let mut gradient = vec![0.0; adapter.values().len()];
        let mut metrics = LossMetrics::default();
        for batch in batches {
            let (part, batch_metrics) = batch.gradient(network, adapter, MICRO_BATCH_TOKENS)?;
            vector::add_assign(&mut gradient, &part);
            metrics = metrics.merge(batch_metrics);
        }
        if metrics.tokens == 0 {
            break;
        }
        let grad_norm = vector::norm(&gradient);
        let params = optimiser::params(stage, *step);
        let mut optimiser = optimiser.clone();
        let adapter = Arc::new(adapter.updated(|values| optimiser.update(values, &gradient, &params)));
        if !(metrics.loss + grad_norm + vector::norm(adapter.values())).is_finite() {
            return Ok(UpdateResult { state: state.clone(), metrics, grad_norm, is_skipped: true });
        }
        let state = Arc::new(LearnerState { adapter, optimiser });
        result = UpdateResult { state, metrics, grad_norm, is_skipped: false };
    }
    Ok(result)
}
