//! The resources that are made on first use and then shared by every run: models, sources and queues.

pub(crate) mod contexts;
#[cfg(feature = "local")]
pub(crate) mod embedded;
pub(crate) mod models;
pub(crate) mod queues;
pub(crate) mod sources;
#[cfg(feature = "nats")]
pub(crate) mod worker_profile;
