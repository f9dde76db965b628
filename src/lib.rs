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

mod backlog;
mod builder;
#[cfg(feature = "nats")]
mod cluster;
#[cfg(not(feature = "nats"))]
#[path = "cluster/absent.rs"]
mod cluster;
mod deletion;
mod doctor;
#[cfg(feature = "local")]
mod embedded;
mod equipment;
mod error;
mod event;
mod experiment;
mod export;
mod follow_up;
mod history;
mod home;
mod inputs;
mod lookup;
mod model;
mod passages;
mod research;
mod settings;
mod shelves;
mod stored;
#[cfg(feature = "train")]
mod training;
mod trials;
mod work;
mod worker;

/// Goes on each `impl` of [`Source`] or [`Model`].
pub use async_trait::async_trait;
pub use builder::Builder;
pub use corrobora_agents::graph::{Claim, ClaimStatus, Evidence, Graph, GraphArc};
pub use corrobora_agents::method::Approach;
pub use corrobora_agents::outcome::{
    Answer, CheckedSentence, Gap, GapKind, Outcome, Query, RoleUsage, Status, Support, Usage,
};
pub use corrobora_eval::experiment::{
    Ablation, Comparison, Costs, Difference, Estimate, Interval, MethodResult, Scores, Variant,
};
pub use corrobora_retrieval::documents::isolate_parsers;
pub use corrobora_retrieval::filter::Filter;
pub use corrobora_retrieval::web::CacheMode;
pub use corrobora_retrieval::{Document, SearchRequest, Source, SourceError};
#[cfg(feature = "train")]
pub use corrobora_training::output::Curve;
#[cfg(feature = "train")]
pub use corrobora_training::reward::{Attempt, Reward};
#[cfg(feature = "train")]
pub use corrobora_training::rubrics::{RubricFate, RubricStep, ScoredRubric};
pub use doctor::Check;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use experiment::Experiment;
pub use export::{Format, export};
pub use history::{RunStatus, RunSummary};
pub use model::{Message, Model, ModelError, ModelReply, ModelRequest, Speaker};
pub use research::Corrobora;
pub use settings::{
    Api, Device, ModelOptions, NatsOptions, Precision, distrust, parse_age, parse_duration, trust,
};
#[cfg(feature = "train")]
pub use training::{BestWeights, Trained, Training};
pub use trials::Speeds;
pub use work::Work;
pub use worker::{Worker, WorkerTotals};
