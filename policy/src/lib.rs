//! The embedded language model: a Hugging Face checkpoint run on burn.
//!
//! This crate knows nothing of research. Programs use the `corrobora` crate, whose interface is
//! stable; this one's is not.

mod actor;
mod adapter;
mod block_table;
mod chat;
mod config;
mod decoder;
mod device;
mod engine;
mod folder;
mod fused;
mod grammar;
pub mod hub;
mod kernel;
mod model;
mod network;
pub mod parity;
mod sampler;
pub mod scratch;
pub mod speed;
mod token;
mod tokenizer_files;
pub mod vector;
mod vocabulary;
mod weights;

pub use adapter::Adapter;
pub use adapter::peft::PeftConfig;
pub use chat::SpecialTokens;
pub use chrono::NaiveDate;
pub use device::{Device, Precision};
pub use folder::{adapter_files, model_files};
pub use model::{LoadOptions, LoadedModel, Policy};
pub use network::Network;
pub use token::{Sample, SamplingParams, Token, TokenMask};

/// Returns today's date in the local time zone.
pub fn today() -> NaiveDate {
    chrono::Local::now().date_naive()
}

/// Why a model could not be loaded. Each message says what to do.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The name or folder is wrong, or the model is of a kind that we do not run.
    #[error("{0}")]
    Unusable(String),
    /// The model may be fine, but fetching it failed.
    #[error("{0}")]
    Download(String),
    /// The device is not there, or does not work.
    #[error("{0}")]
    Device(String),
}

#[cfg(test)]
mod tests;
