//! The Policy actor, which owns the engine and serves the requests of every role.
//!
//! 1. `Generate` puts a sequence in the engine's queue. If the engine was idle, the actor sends itself `Step`.
//! 2. `Step` runs one engine step on a blocking thread. A sequence that ends sends its own reply.
//! 3. While work remains the actor sends itself another `Step`, so new requests join between steps.

use std::sync::{Arc, Mutex};

use corrobora_runtime::lock;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::Network;
use crate::engine::{Engine, Sequence};

/// The state that outlives a restart of the actor.
pub(crate) struct SharedState {
    pub network: Network,
    pub kv_cache_bytes: usize,
    pub last_step: Mutex<Option<Instant>>,
    /// A step holds this lock, so that compiling kernels or waiting for training is not taken for a stall.
    pub stepping: parking_lot::Mutex<()>,
}

#[derive(Clone)]
pub(crate) struct PolicyActor(pub Arc<SharedState>);

pub(crate) enum PolicyMessage {
    Generate(Box<Sequence>),
    Step,
}

impl Actor for PolicyActor {
    type Msg = PolicyMessage;
    /// The engine is absent while a step runs on another thread.
    type State = Option<Engine>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<PolicyMessage>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        let SharedState { network, kv_cache_bytes, .. } = &*self.0;
        Ok(Some(Engine::new(network.session(), *kv_cache_bytes, network.device.batch_tokens())))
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
                let shared = self.0.clone();
                engine = spawn_blocking(move || {
                    let _stepping = shared.stepping.lock();
                    engine.step();
                    *lock(&shared.last_step) = Some(Instant::now());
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
