//! The life of a run: preparing it, researching, resuming, following it up, reading it back and deleting it.

mod backlog;
mod deletion;
mod follow_up;
pub(crate) mod history;
pub(crate) mod parent;
mod passages;
mod prepare;
mod research;
