//! From settings to a queue on NATS.

mod executor;
mod profile;

use std::collections::HashMap;
use std::sync::Arc;

use corrobora_cluster::{Coordinator, Link, QueueConfig, Server};
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::Queue;

use crate::equipment::Labour;
use crate::research::Shared;
use crate::settings::Settings;
use crate::{Error, Event, NatsOptions};
pub(crate) use executor::work;

/// One for each server, made on first use.
#[derive(Default)]
pub(crate) struct Coordinators(tokio::sync::Mutex<HashMap<Server, Arc<Coordinator>>>);

impl Coordinators {
    pub async fn reach(&self, options: &NatsOptions) -> Result<Arc<Coordinator>, Error> {
        let (server, mut known) = (options.server()?, self.0.lock().await);
        if !known.contains_key(&server) {
            let link = Link::open(&server).await.map_err(Error::failed)?;
            known.insert(server.clone(), Coordinator::on(link).await.map_err(Error::failed)?);
        }
        Ok(known[&server].clone())
    }

    pub async fn release(&self) {
        self.0.lock().await.clear();
    }
}

pub(crate) async fn queue(
    shared: &Shared,
    settings: &Settings,
    labour: Labour,
    sources: &Arc<Sources>,
    events: &Sink<Event>,
) -> Result<Arc<dyn Queue>, Error> {
    let engagement = QueueConfig {
        profile: profile::of(shared, settings, labour, sources, events).await?,
        sources: sources.clone(),
        patience: settings.nats.patience(),
        remedy: match labour {
            Labour::Searchers => "corrobora worker --nats URL",
            Labour::Rollouts => "corrobora worker --nats URL --recipe FILE",
        },
        warnings: events.adapt(Event::warning),
    };
    Ok(shared.equipment.coordinators.reach(&settings.nats).await?.queue(engagement))
}
