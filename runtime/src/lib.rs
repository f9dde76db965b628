//! The infrastructure that every role uses: supervision, the journal, budgets, events, models and the work queue.
//!
//! This crate knows nothing of evidence or tensors. Programs use the `corrobora` crate, whose
//! interface is stable; this one's is not.

pub mod budget;
pub mod client;
pub mod conversation;
pub mod endpoint;
pub mod events;
mod failure;
pub mod files;
pub mod fingerprint;
pub mod journal;
pub mod model;
pub mod model_check;
pub mod queue;
pub mod reply;
pub mod schema;
pub mod scope;
pub mod supervisor;
pub mod tokens;

pub use failure::{Failure, Stop};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The running release. Stored work records each release that contributed to it.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// Stored work that records no release was written by this one.
pub const FIRST_RELEASE: &str = "0.1.0";

/// Locks a mutex even if it is poisoned, so that one actor's panic does not spread to others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
