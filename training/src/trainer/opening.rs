//! All that comes before the first step: the state to go on from, and what can be tried out.

use std::sync::Arc;
use std::time::Instant;

use corrobora_agents::method::Approach;
use corrobora_agents::rollout::RolloutError;
use corrobora_policy::Adapter;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::Role;
use tokio_util::sync::CancellationToken;

use super::keeping::CHECKPOINT_SPACING;
use super::{Trainer, terms};
use crate::event::TrainingEvent;
use crate::learner::Learner;
use crate::output::checkpoint::{Position, State};
use crate::output::metrics::Metrics;
use crate::output::weights::Best;
use crate::output::{Output, shelf};
use crate::panel::Panel;
use crate::recipe::{Parts, Recipe};
use crate::training_context::{self, TrainingContext};
use crate::{Error, blocking, teaching};

impl Trainer {
    pub(super) async fn open(
        recipe: Arc<Recipe>,
        training_context: Arc<TrainingContext>,
        output: Output,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let has_readers = training_context.method.approach == Approach::Searcher
            && training_context.roles.contains(&Role::Reader);
        if !has_readers && recipe.grpo_stages().any(|grpo| grpo.readers) {
            return Err(Error::Input(
                "`grpo.readers` needs `method = \"searcher\"` under [research], and one model for Searcher and Readers".into(),
            ));
        }
        let whole = Parts { rubric: 1.0, citation: 1.0, format: 1.0, search: 1.0 };
        let is_clipped = |weights: Parts| {
            training_context.method.approach == Approach::Argus && whole.weighed_by(weights) > 1.0 + 1e-9
        };
        if recipe.grpo_stages().flat_map(|grpo| grpo.weights).any(is_clipped) {
            return Err(Error::Input(
                "`grpo.weights` must add up to at most 1, where a Navigator's reward is clipped".into(),
            ));
        }
        let changes = terms::check_workshop(&output, &training_context)?;
        changes.into_iter().for_each(|change| training_context.events.send(TrainingEvent::Warning(change)));
        let given = (recipe.clone(), training_context.clone(), output.clone());
        let (state, metrics) = blocking(move || {
            let state = opening_state(&given.0, &given.1, &given.2)?;
            Metrics::open(given.2.folder(), state.position.steps).map(|metrics| (state, metrics))
        })
        .await?;
        Ok(Self {
            journal: Journal::open(output.folder()).await?,
            learner: Learner::under(&training_context.supervisor, training_context.policy.clone()),
            best: Best::read(output.folder()),
            next_checkpoint: Instant::now() + CHECKPOINT_SPACING,
            metrics,
            recipe,
            training_context,
            output,
            state,
            stop,
        })
    }

    /// A later stage's fault should not wait for the earlier ones.
    pub(super) async fn try_out(&self) -> Result<(), Error> {
        let (training_context, coming) =
            (&*self.training_context, &self.recipe.stages[self.state.position.stage..]);
        coming
            .iter()
            .flat_map(|stage| &stage.sft)
            .try_for_each(|sft| teaching::try_out(training_context, sft))?;
        // After a first step, a service's refusal is an outage, which is waited out.
        if self.state.position.steps > 0 {
            training_context.sources.tolerate_refusals();
            return Ok(());
        }
        for &role in training_context.graders.keys() {
            let lease = training_context::start(&self.journal, &training_context.train[0]).await?;
            let probed = Panel::new(training_context, &self.journal, &lease, &training_context.train[0])
                .probe(role, "probe")
                .await;
            self.journal.complete_run(&lease, "null".into()).await?;
            if let Err(RolloutError::Misconfigured(reason)) = probed {
                return Err(Error::Failed(format!("the {} cannot be used: {reason}", role.name())));
            }
        }
        Ok(())
    }
}

fn opening_state(
    recipe: &Recipe,
    TrainingContext { policy, method, .. }: &TrainingContext,
    output: &Output,
) -> Result<State, Error> {
    let adapter = match (policy.adapter(), &recipe.lora) {
        (Some(given), Some(_)) => given.clone(),
        (Some(_), None) => {
            return Err(Error::Input("to train on from an adapter, the recipe needs `[lora]`".into()));
        }
        (None, Some(lora)) => Arc::new(Adapter::new(policy.network(), lora.rank, lora.alpha, method.seed)),
        (None, None) => {
            Arc::new(Adapter::whole(policy.network()).map_err(|error| Error::Input(error.to_string()))?)
        }
    };
    match &output.resumed {
        Some(header) => State::load(&shelf::path(output.folder(), header.position.steps), header, &adapter),
        None => Ok(State::starting(adapter, Position::default(), Arc::default())),
    }
}
