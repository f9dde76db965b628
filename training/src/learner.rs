//! The Learner: a batch in, a new version of the policy out.
//!
//! It keeps nothing between messages, so a restart loses nothing and half an update is never seen.

use std::sync::Arc;

use corrobora_policy::{Adapter, Network, Policy};
use corrobora_runtime::supervisor::{Service, Supervisor};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use crate::Error;
use crate::objective::{Batch, Measures};
use crate::optimiser::{self, AdamW};
use crate::recipe::Stage;

/// Larger packs are no faster on a CPU, and have their layers run twice to save memory.
const PACK_TOKENS: usize = 1536;
const TRIES: usize = 3;

/// All that an update changes.
pub(crate) struct Pupil {
    pub adapter: Arc<Adapter>,
    pub optimiser: AdamW,
}

pub(crate) struct Assignment {
    pub pupil: Arc<Pupil>,
    /// Their losses are added.
    pub batches: Vec<Batch>,
    pub stage: Stage,
    pub step: usize,
    /// How many steps old the oldest weights were that sampled the batches.
    pub lag: usize,
}

pub(crate) struct Learned {
    pub pupil: Arc<Pupil>,
    /// Of the batch's last update, as is the norm, which is from before clipping.
    pub measures: Measures,
    pub gradient_norm: f64,
    /// Something was not a finite number, so the pupil is as it was.
    pub is_skipped: bool,
}

pub(crate) struct Learner(Service<LearnerMessage>);

impl Learner {
    pub fn under(supervisor: &Supervisor, policy: Policy) -> Self {
        Self(supervisor.keep("learner", LearnerActor(policy)))
    }

    pub async fn learn(&self, assignment: Assignment) -> Result<Learned, Error> {
        let assignment = Arc::new(assignment);
        for _ in 0..TRIES {
            let (Some(actor), (sender, learned)) = (self.0.actor().await, oneshot::channel()) else { break };
            // If the actor has died, dropping the sender says so.
            let _ = actor.cast(LearnerMessage::Learn(assignment.clone(), sender));
            if let Ok(learned) = learned.await {
                return learned.map_err(Error::Failed);
            }
        }
        Err(Error::Failed("the Learner keeps crashing; if memory is short, lower context_tokens".into()))
    }
}

#[derive(Clone)]
struct LearnerActor(Policy);

enum LearnerMessage {
    Learn(Arc<Assignment>, oneshot::Sender<Result<Learned, String>>),
}

impl Actor for LearnerActor {
    type Msg = LearnerMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<LearnerMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<LearnerMessage>,
        message: LearnerMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (LearnerMessage::Learn(assignment, sender), policy) = (message, self.0.clone());
        let _ = sender.send(tokio::task::spawn_blocking(move || learn(policy.network(), &assignment)).await?);
        Ok(())
    }
}

pub(crate) fn learn(
    network: &Network,
    Assignment { pupil, batches, stage, step, lag }: &Assignment,
) -> Result<Learned, String> {
    if let Some(ahead) = stage.grpo.as_ref().map(|grpo| grpo.ahead).filter(|ahead| lag > ahead) {
        return Err(format!(
            "the weights that sampled a batch were {lag} steps old, and `ahead` allows {ahead}"
        ));
    }
    let mut learned = Learned {
        pupil: pupil.clone(),
        measures: Measures::default(),
        gradient_norm: 0.0,
        is_skipped: false,
    };
    for _ in 0..stage.grpo.as_ref().map_or(1, |grpo| grpo.updates) {
        let Pupil { adapter, optimiser } = &*learned.pupil;
        let (mut gradient, mut measures) = (vec![0.0; adapter.values().len()], Measures::default());
        for batch in batches {
            let (part, own) = batch.gradient(network, adapter, PACK_TOKENS)?;
            gradient.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
            measures = measures.and(own);
        }
        if measures.tokens == 0 {
            break;
        }
        let (gradient_norm, mut optimiser) = (optimiser::norm(&gradient), optimiser.clone());
        let adapter = Arc::new(adapter.updated(|values| optimiser.update(values, &gradient, stage, *step)));
        if !(measures.loss + gradient_norm + optimiser::norm(adapter.values())).is_finite() {
            return Ok(Learned { pupil: pupil.clone(), measures, gradient_norm, is_skipped: true });
        }
        learned = Learned {
            pupil: Arc::new(Pupil { adapter, optimiser }),
            measures,
            gradient_norm,
            is_skipped: false,
        };
    }
    Ok(learned)
}
