//! The queue that Searchers and rollouts are submitted to: in this process, or on a NATS server.

#[cfg(feature = "nats")]
use std::collections::HashMap;
use std::sync::Arc;

#[cfg(feature = "nats")]
use corrobora_cluster::{Coordinator, NatsConnection, QueueConfig, Server};
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::{InProcess, Queue};

use super::models::ModelRegistry;
use crate::settings::Settings;
use crate::{Error, Event, NatsOptions};

#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "train", feature = "nats")), expect(dead_code))]
pub(crate) enum TaskKind {
    Searchers,
    Rollouts,
}

#[derive(Default)]
pub(crate) struct QueueRegistry {
    #[cfg(feature = "nats")]
    coordinators: tokio::sync::Mutex<HashMap<Server, Arc<Coordinator>>>,
}

#[cfg(feature = "nats")]
impl QueueRegistry {
    /// Connects to the server that `options` name, if they name one.
    pub async fn connect(&self, options: &NatsOptions) -> Result<Option<Arc<Coordinator>>, Error> {
        if options.urls().is_none() {
            return Ok(None);
        }
        let server = options.server()?;
        let mut coordinators = self.coordinators.lock().await;
        if !coordinators.contains_key(&server) {
            let connection = Box::pin(NatsConnection::open(&server)).await.map_err(Error::failed)?;
            coordinators.insert(
                server.clone(),
                Box::pin(Coordinator::start(connection)).await.map_err(Error::failed)?,
            );
        }
        Ok(Some(coordinators[&server].clone()))
    }

    pub async fn get(
        &self,
        kind: TaskKind,
        settings: &Settings,
        models: &ModelRegistry,
        sources: &Arc<Sources>,
        events: &Sink<Event>,
    ) -> Result<Arc<dyn Queue>, Error> {
        let Some(coordinator) = self.connect(&settings.nats).await? else { return Ok(Arc::new(InProcess)) };
        Ok(coordinator.queue(QueueConfig {
            profile: Box::pin(super::worker_profile::of(kind, settings, models, sources, events)).await?,
            sources: sources.clone(),
            max_wait: settings.nats.max_wait(),
            worker_command: match kind {
                TaskKind::Searchers => "corrobora worker --nats URL",
                TaskKind::Rollouts => "corrobora worker --nats URL --recipe FILE",
            },
            warnings: events.adapt(Event::warning),
        }))
    }

    pub async fn release(&self) {
        self.coordinators.lock().await.clear();
    }
}

#[cfg(not(feature = "nats"))]
impl QueueRegistry {
    pub async fn connect(&self, options: &NatsOptions) -> Result<(), Error> {
        options.urls().map_or(Ok(()), |_| Err(Error::no_nats()))
    }

    pub async fn get(
        &self,
        _: TaskKind,
        settings: &Settings,
        _: &ModelRegistry,
        _: &Arc<Sources>,
        _: &Sink<Event>,
    ) -> Result<Arc<dyn Queue>, Error> {
        self.connect(&settings.nats).await?;
        Ok(Arc::new(InProcess))
    }

    pub async fn release(&self) {}
}
