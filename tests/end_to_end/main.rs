//! Tests of the real binary and the public library, against a scripted model server on the loopback.

mod api;
#[cfg(all(feature = "nats", unix))]
mod cluster;
mod commands;
#[cfg(all(feature = "train", unix))]
mod daemon;
mod deletion;
mod errors;
mod experiment_setup;
mod experiments;
mod follow_ups;
mod hosting;
#[cfg(unix)]
mod keys;
mod library;
mod mcp;
mod mcp_tool;
#[cfg(unix)]
mod own_sources;
mod page;
mod process;
mod profiles;
mod recovery;
#[cfg(feature = "train")]
mod rubrics;
mod server;
mod serving;
mod sharing;
mod site;
mod sources;
mod stored;
mod support;
#[cfg(feature = "otlp")]
mod telemetry;
#[cfg(feature = "train")]
mod training;
#[cfg(feature = "train")]
mod training_setup;
#[cfg(unix)]
mod trust;
