//! Prepares the first step: loads or creates the state, and checks what can be checked early.

use std::sync::Arc;
use std::time::Instant;

use corrobora_agents::config::Approach;
use corrobora_agents::rollout::RolloutError;
use corrobora_policy::Adapter;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::Role;
use tokio_util::sync::CancellationToken;

use super::save::CHECKPOINT_INTERVAL;
use super::{Trainer, resume};
use crate::checkpoint::weights::Best;
use crate::checkpoint::{Position, TrainerState, folder};
use crate::metrics::MetricsWriter;
use crate::output::Output;
use crate::recipe::{Recipe, RewardParts};
use crate::reward::judge_client::JudgeClient;
use crate::training_context::{Runner, TrainingContext};
use crate::{Error, blocking, sft};

impl Trainer {
    pub(super) async fn open(
        recipe: Arc<Recipe>,
        context: Arc<TrainingContext>,
        output: Output,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        check_method(&recipe, &context).map_err(|problem| Error::Input(problem.into()))?;
        resume::check_context(&output, &context)?.into_iter().for_each(|change| context.warn(change));
        let (state, metrics, recipe, context, output) = blocking(move || {
            let state = initial_state(&recipe, &context, &output)?;
            let metrics = MetricsWriter::open(output.folder(), state.position.steps)?;
            Ok((state, metrics, recipe, context, output))
        })
        .await?;
        let runner = Runner { context, journal: Journal::open(output.folder()).await? };
        let best = Best::read(output.folder());
        let next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL;
        Ok(Self { recipe, runner, output, metrics, state, best, next_checkpoint, stop })
    }

    /// Finds a later stage's faults now, and not after the earlier stages have run.
    pub(super) async fn preflight(&self) -> Result<(), Error> {
        let context = &self.runner.context;
        for config in self.recipe.stages[self.state.position.stage..].iter().flat_map(|stage| &stage.sft) {
            sft::check_tokenisation(&context.policy, config)?;
        }
        // After a first step, a service's refusal is an outage, which is waited out.
        if self.state.position.steps > 0 {
            context.sources.tolerate_fatal_errors();
            return Ok(());
        }
        for &role in context.graders.keys() {
            let run = self.runner.start_run(&context.train[0]).await?;
            let probed = JudgeClient::new(&run).probe(role, "probe").await;
            run.complete("null".into()).await?;
            if let Err(RolloutError::Misconfigured(reason)) = probed {
                return Err(Error::Failed(format!("the {} cannot be used: {reason}", role.name())));
            }
        }
        Ok(())
    }
}

/// Checks the GRPO keys whose meaning depends on the research method.
fn check_method(recipe: &Recipe, context: &TrainingContext) -> Result<(), &'static str> {
    let has_readers = context.method.approach == Approach::Searcher && context.roles.contains(&Role::Reader);
    if !has_readers && recipe.grpo_stages().any(|grpo| grpo.readers) {
        return Err(
            "`grpo.readers` needs `method = \"searcher\"` under [research], and one model for Searcher and Readers",
        );
    }
    let perfect = RewardParts { rubric: 1.0, citation: 1.0, format: 1.0, search: 1.0 };
    let mut weights = recipe.grpo_stages().flat_map(|grpo| grpo.weights);
    if context.method.approach == Approach::Argus && weights.any(|it| perfect.weighted_sum(it) > 1.0 + 1e-9) {
        return Err("`grpo.weights` must add up to at most 1, where a Navigator's reward is clipped");
    }
    Ok(())
}

fn initial_state(recipe: &Recipe, context: &TrainingContext, output: &Output) -> Result<TrainerState, Error> {
    let network = context.policy.network();
    let adapter = match (context.policy.adapter(), &recipe.lora) {
        (Some(given), Some(_)) => given.clone(),
        (Some(_), None) => {
            return Err(Error::Input("to train on from an adapter, the recipe needs `[lora]`".into()));
        }
        (None, Some(lora)) => Arc::new(Adapter::new(network, lora.rank, lora.alpha, context.method.seed)),
        (None, None) => Arc::new(Adapter::full(network).map_err(|error| Error::Input(error.to_string()))?),
    };
    match &output.resumed {
        Some(header) => {
            TrainerState::load(&folder::path(output.folder(), header.position.steps), header, &adapter)
        }
        None => Ok(TrainerState::at_stage_start(adapter, Position::default(), Arc::default())),
    }
}
