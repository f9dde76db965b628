//! The work queue on NATS JetStream.
//!
//! The stream holds only tickets. A worker that gets one claims the task from its coordinator, and from then on asks
//! that process for everything: the order, journalled steps, turns under rate limits, and leave to go on. So the
//! journal stays the one record, and a ticket that is lost or delivered twice does no harm.
//!
//! This crate knows nothing of research. Programs use the `corrobora` crate, whose interface is stable; this one's is not.

mod coordinator;
mod link;
mod profile;
mod protocol;
mod server;
mod worker;

pub use coordinator::{Coordinator, QueueConfig};
pub use link::Link;
pub use profile::Profile;
pub use server::Server;
pub use worker::{Line, TaskExecutor, WorkerEvent, WorkerTask, serve};
