//! The work queue on NATS JetStream.
//!
//! The stream holds only tickets, each of which names a task and its coordinator. A worker that receives one claims
//! the task, and then asks the coordinator for everything: the payload, journalled steps and rate-limit permits. So
//! the coordinator's journal is the only record, and a ticket that is lost or delivered twice does no harm.
//!
//! This crate knows nothing of research. Programs use the `corrobora` crate, whose interface is stable; this one's is not.

mod connection;
mod coordinator;
mod error;
mod profile;
mod protocol;
mod server;
mod worker;

pub use connection::NatsConnection;
pub use coordinator::{Coordinator, QueueConfig};
pub use error::Error;
pub use profile::Profile;
pub use server::Server;
pub use worker::{CoordinatorClient, TaskExecutor, WorkerEvent, WorkerTask, serve};
