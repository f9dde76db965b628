//! Corrobora answers a question by sending a swarm of Searchers through your documents and the
//! web, and cites verbatim quotes for what it says.
//!
//! ```no_run
//! use corrobora::{Corrobora, Event};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), corrobora::Error> {
//!     let corrobora = Corrobora::builder().corpus("fixtures/corpus").k(2).build().await?;
//!     let mut run = corrobora.ask("Which shipyard built the ferry that serves Ulvay?");
//!     while let Some(event) = run.next_event().await {
//!         if let Event::Searching { query, .. } = event {
//!             eprintln!("searching: {query}");
//!         }
//!     }
//!     let outcome = run.await?;
//!     println!("{}", outcome.answer.text);
//!     for source in &outcome.graph.evidence {
//!         println!("[{}] {} {:?}", source.id, source.url, source.quotes);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Everything runs on the caller's Tokio runtime, which needs its time and I/O drivers. The library installs no
//! subscriber and no signal handler, and [`Corrobora::shut_down`] ends all that it started.

#![warn(missing_docs)]

mod builder;
mod doctor;
mod error;
mod event;
mod experiment;
mod export;
mod handle;
mod home;
mod inputs;
mod model;
mod registry;
mod runs;
mod search;
mod settings;
mod stored;
#[cfg(feature = "train")]
mod training;
mod work;
mod worker;

/// Put this attribute on each `impl` of [`Source`] or [`Model`].
pub use async_trait::async_trait;
pub use builder::Builder;
pub use corrobora_agents::config::Approach;
pub use corrobora_agents::graph::{Claim, ClaimStatus, Confidence, Evidence, Graph, GraphArc};
pub use corrobora_agents::outcome::{
    Answer, CheckedSentence, Gap, GapKind, Outcome, Query, RoleProfile, RoleUsage, Status, Support, Usage,
};
pub use corrobora_agents::profile::Profile;
pub use corrobora_eval::experiment::{
    Ablation, Comparison, Costs, Difference, Estimate, Interval, MethodResult, Scores, Variant,
};
pub use corrobora_retrieval::documents::isolate_parsers;
pub use corrobora_retrieval::filter::Filter;
pub use corrobora_retrieval::web::CacheMode;
pub use corrobora_retrieval::{Document, Location, SearchRequest, Source, SourceError};
#[cfg(feature = "train")]
pub use corrobora_training::metrics::Curve;
#[cfg(feature = "train")]
pub use corrobora_training::reward::rubrics::{RubricFate, RubricStep, ScoredRubric};
#[cfg(feature = "train")]
pub use corrobora_training::reward::{Attempt, Reward};
pub use doctor::Check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use doctor::device::Speeds;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use experiment::Experiment;
pub use export::{Format, export};
pub use handle::Corrobora;
pub use model::{Message, Model, ModelError, ModelReply, ModelRequest, Speaker};
pub use runs::history::{RunStatus, RunSummary};
pub use settings::devices::{Device, Precision};
pub use settings::durations::{parse_age, parse_duration};
pub use settings::models::{Api, ModelOptions};
pub use settings::nats::NatsOptions;
pub use settings::trust::{distrust, trust};
#[cfg(feature = "train")]
pub use training::{BestWeights, Trained, Training};
pub use work::Work;
pub use worker::{Worker, WorkerTotals};
