//! What a run reports while it works.

use std::collections::BTreeMap;

use corrobora_runtime::events::{Notice, Sink};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::experiment::Estimate;
use crate::graph::{Claim, Graph};
use crate::outcome::Query;

/// Progress, for display. An actor that is restarted or resumed reports its steps again.
///
/// `round` and `searcher` count from 1, and `done` and `total` are bytes unless they are said to be questions or runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// New or changed files of the corpus are being read.
    #[non_exhaustive]
    Indexing { done: u64, total: u64 },
    /// A file, a line or a source was left out, or there is something else to know of one.
    #[non_exhaustive]
    Skipped { reason: String },
    /// A file of the embedded model is being fetched.
    #[non_exhaustive]
    Downloading { file: String, done: u64, total: u64 },
    /// The embedded model is being read into memory.
    #[non_exhaustive]
    Loading { model: String },
    /// The run is in the journal, and can be resumed from here on.
    #[non_exhaustive]
    Started { run_id: String },
    /// One Searcher sets out for each query.
    #[non_exhaustive]
    Dispatched { round: usize, queries: Vec<Query> },
    /// A Searcher searches. The source is named if the run has several.
    #[non_exhaustive]
    Searching { round: usize, searcher: usize, query: String, source: Option<String> },
    /// A Searcher opens a whole source.
    #[non_exhaustive]
    Visiting { round: usize, searcher: usize, url: String },
    /// A Searcher has a new quote. Its source gets an id when the round's traces are merged.
    #[non_exhaustive]
    Found { round: usize, searcher: usize, url: String, title: String, quote: String },
    /// Readers gave a Searcher this many new quotes.
    #[non_exhaustive]
    Quoted { round: usize, searcher: usize, quotes: usize },
    /// A Searcher is back, with an answer or without.
    #[non_exhaustive]
    Returned { round: usize, searcher: usize, answer: Option<String> },
    /// The whole graph, after a round's traces are merged or its claims weighed, and as a follow-up starts.
    #[non_exhaustive]
    Graphed { graph: Graph },
    /// The Navigator is weighing this many claims.
    #[non_exhaustive]
    Labelling { round: usize, claims: usize },
    /// A claim has been weighed.
    #[non_exhaustive]
    Labelled { claim: Claim },
    /// The Navigator is looking for gaps.
    #[non_exhaustive]
    Verifying { round: usize },
    /// The Navigator is writing the answer.
    #[non_exhaustive]
    Synthesising {},
    /// The Judge is testing this many sentences against their quotes.
    #[non_exhaustive]
    Checking { sentences: usize },
    /// A model call failed and will be tried again.
    #[non_exhaustive]
    Retrying { step: String, reason: String, seconds: f64 },
    /// An actor failed and will go on from the journal.
    #[non_exhaustive]
    Restarting { actor: String, reason: String, seconds: f64 },
    /// An experiment is about to start or resume in this folder.
    #[non_exhaustive]
    Estimated { out: std::path::PathBuf, estimate: Estimate },
    /// So many of an experiment's runs have ended, and since it started or resumed so many have failed and so much is spent.
    #[non_exhaustive]
    Compared { done: u64, total: u64, failed: u64, tokens: u64, cost: f64, seconds_left: Option<f64> },
    /// Training is having a teacher research questions.
    #[non_exhaustive]
    Teaching { done: u64, total: u64 },
    /// Of a teacher's runs, so many passed the filters, and gave so many replies to learn.
    #[non_exhaustive]
    Taught { runs: usize, kept: usize, lessons: usize },
    /// Training is researching its held-out questions.
    #[non_exhaustive]
    Evaluating { done: u64, total: u64 },
    /// A stage of training has made this step of so many. `metrics` has each number of its row.
    #[non_exhaustive]
    Trained {
        stage: String,
        step: u64,
        steps: u64,
        loss: f64,
        reward: Option<f64>,
        eval_score: Option<f64>,
        metrics: BTreeMap<String, f64>,
    },
    /// Training waits out an outage. This comes again after each try that fails.
    #[non_exhaustive]
    Paused { reason: String },
    /// The outage is over.
    #[non_exhaustive]
    Unpaused {},
    /// Training can be resumed from this step, which counts through all the stages.
    #[non_exhaustive]
    Checkpointed { step: u64 },
    /// A worker is waiting for tasks, so many at a time.
    #[non_exhaustive]
    Ready { worker: String, slots: usize },
    /// A worker has finished the task at this place in a coordinator's run. A group of rollouts has the whole run.
    #[non_exhaustive]
    Worked { run_id: String, place: String },
}

/// Those that a worker's Searcher has. They are read as this, so that reading an [`Event`] is not promised to hosts.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum News {
    Searching { round: usize, searcher: usize, query: String, source: Option<String> },
    Visiting { round: usize, searcher: usize, url: String },
    Found { round: usize, searcher: usize, url: String, title: String, quote: String },
    Quoted { round: usize, searcher: usize, quotes: usize },
    Retrying { step: String, reason: String, seconds: f64 },
    Restarting { actor: String, reason: String, seconds: f64 },
}

pub(crate) fn relay(events: &Sink<Event>) -> Sink<Value> {
    events.adapt_some(|news| {
        Some(match serde_json::from_value(news).ok()? {
            News::Searching { round, searcher, query, source } => {
                Event::Searching { round, searcher, query, source }
            }
            News::Visiting { round, searcher, url } => Event::Visiting { round, searcher, url },
            News::Found { round, searcher, url, title, quote } => {
                Event::Found { round, searcher, url, title, quote }
            }
            News::Quoted { round, searcher, quotes } => Event::Quoted { round, searcher, quotes },
            News::Retrying { step, reason, seconds } => Event::Retrying { step, reason, seconds },
            News::Restarting { actor, reason, seconds } => Event::Restarting { actor, reason, seconds },
        })
    })
}

pub(crate) fn of_notice(notice: Notice) -> Event {
    match notice {
        Notice::Retrying { step, reason, wait } => {
            Event::Retrying { step, reason, seconds: wait.as_secs_f64() }
        }
        Notice::Restarting { actor, reason, wait } => {
            Event::Restarting { actor, reason, seconds: wait.as_secs_f64() }
        }
    }
}

// Other crates cannot name the fields of these variants to build them.

pub fn indexing(done: u64, total: u64) -> Event {
    Event::Indexing { done, total }
}

pub fn skipped(reason: String) -> Event {
    Event::Skipped { reason }
}

pub fn downloading(file: String, done: u64, total: u64) -> Event {
    Event::Downloading { file, done, total }
}

pub fn loading(model: String) -> Event {
    Event::Loading { model }
}

pub fn estimated(out: std::path::PathBuf, estimate: Estimate) -> Event {
    Event::Estimated { out, estimate }
}

pub fn compared([done, total, failed, tokens]: [u64; 4], cost: f64, seconds_left: Option<f64>) -> Event {
    Event::Compared { done, total, failed, tokens, cost, seconds_left }
}

pub fn teaching(done: u64, total: u64) -> Event {
    Event::Teaching { done, total }
}

pub fn taught(runs: usize, kept: usize, lessons: usize) -> Event {
    Event::Taught { runs, kept, lessons }
}

pub fn evaluating(done: u64, total: u64) -> Event {
    Event::Evaluating { done, total }
}

pub fn trained(stage: String, [step, steps]: [u64; 2], metrics: BTreeMap<String, f64>) -> Event {
    let [loss, reward, eval_score] = ["loss", "reward", "eval_score"].map(|key| metrics.get(key).copied());
    Event::Trained { stage, step, steps, loss: loss.unwrap_or(f64::NAN), reward, eval_score, metrics }
}

pub fn paused(reason: String) -> Event {
    Event::Paused { reason }
}

pub fn unpaused() -> Event {
    Event::Unpaused {}
}

pub fn checkpointed(step: u64) -> Event {
    Event::Checkpointed { step }
}

pub fn ready(worker: String, slots: usize) -> Event {
    Event::Ready { worker, slots }
}

pub fn worked(run_id: String, place: String) -> Event {
    Event::Worked { run_id, place }
}
