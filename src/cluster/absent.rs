//! Stands in for the cluster in a build without NATS.

use std::sync::Arc;

use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::queue::Queue;
use tokio_util::sync::CancellationToken;

use crate::equipment::Labour;
use crate::research::Shared;
use crate::settings::Settings;
use crate::{Error, Event, NatsOptions, Worker};

#[derive(Default)]
pub(crate) struct Coordinators {}

impl Coordinators {
    pub async fn reach(&self, _: &NatsOptions) -> Result<(), Error> {
        Err(absent())
    }

    pub async fn release(&self) {}
}

pub(crate) async fn queue(
    _: &Shared,
    _: &Settings,
    _: Labour,
    _: &Arc<Sources>,
    _: &Sink<Event>,
) -> Result<Arc<dyn Queue>, Error> {
    Err(absent())
}

pub(crate) async fn work(
    _: Arc<Shared>,
    _: Worker,
    _: Sink<Event>,
    _: CancellationToken,
) -> Result<u64, Error> {
    Err(absent())
}

fn absent() -> Error {
    Error::input("this build has no NATS; build it with `--features nats`, or give --nats '' for one process")
}
