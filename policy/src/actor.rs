//! The Policy actor, which owns the engine.

use std::sync::{Arc, Mutex};

use corrobora_runtime::lock;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::Network;
use crate::engine::{Engine, Sequence};

/// What outlives a restart of the actor.
pub(crate) struct Loaded {
    pub network: Network,
    pub cache_bytes: usize,
    pub last_step: Mutex<Option<Instant>>,
    /// Held through a step, which is no silence even if it compiles kernels or waits for training.
    pub stepping: parking_lot::Mutex<()>,
}

#[derive(Clone)]
pub(crate) struct PolicyActor(pub Arc<Loaded>);

pub(crate) enum PolicyMessage {
    Generate(Box<Sequence>),
    /// Sent to itself while there is work, so that new requests join between steps.
    Step,
}

impl Actor for PolicyActor {
    type Msg = PolicyMessage;
    /// `None` while a step runs on another thread.
    type State = Option<Engine>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<PolicyMessage>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        let Loaded { network, cache_bytes, .. } = &*self.0;
        Ok(Some(Engine::new(network.session(), *cache_bytes, network.device.batch_tokens())))
    }

    async fn handle(
        &self,
        myself: ActorRef<PolicyMessage>,
        message: PolicyMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let mut engine = state.take().ok_or("the engine was lost")?;
        let needs_step = match message {
            PolicyMessage::Generate(sequence) => {
                let was_idle = engine.is_idle();
                engine.submit(*sequence);
                was_idle
            }
            PolicyMessage::Step => {
                let loaded = self.0.clone();
                engine = spawn_blocking(move || {
                    let _stepping = loaded.stepping.lock();
                    engine.step();
                    *lock(&loaded.last_step) = Some(Instant::now());
                    engine
                })
                .await?;
                !engine.is_idle()
            }
        };
        *state = Some(engine);
        if needs_step {
            myself.cast(PolicyMessage::Step).map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}
