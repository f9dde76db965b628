//! The real binary and the public library, against a scripted model server on the loopback.

mod api;
#[cfg(all(feature = "nats", unix))]
mod cluster;
mod commands;
#[cfg(all(feature = "train", unix))]
mod daemon;
mod errors;
mod experiments;
mod follow_ups;
mod hosting;
mod library;
mod mcp;
mod mcp_tool;
mod page;
mod recovery;
#[cfg(feature = "train")]
mod rubrics;
mod server;
mod serving;
mod site;
mod sources;
#[cfg(feature = "otlp")]
mod telemetry;
#[cfg(feature = "train")]
mod training;
