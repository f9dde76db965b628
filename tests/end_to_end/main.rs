//! The real binary and the public library, against a scripted model server on the loopback.

mod api;
mod commands;
#[cfg(all(feature = "train", unix))]
mod daemon;
mod errors;
mod experiments;
mod library;
mod mcp;
mod recovery;
#[cfg(feature = "train")]
mod rubrics;
mod server;
mod site;
mod sources;
#[cfg(feature = "train")]
mod training;
