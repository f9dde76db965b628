//! The events of all kinds of work, as one public type.

use std::collections::BTreeMap;

use corrobora_agents::event::RunEvent;
use corrobora_agents::graph::{Claim, Graph};
use corrobora_agents::outcome::Query;
use corrobora_eval::experiment::Estimate;
use corrobora_runtime::events::Sink;
#[cfg(feature = "train")]
use corrobora_training::TrainingEvent;
use serde::Serialize;

/// Progress, for display. An actor that is restarted or resumed reports its steps again.
///
/// `round` and `searcher` count from 1, and `done` and `total` are bytes unless they are said to be questions or runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Event {
    /// New or changed files of the corpus are being read.
    #[non_exhaustive]
    Indexing { done: u64, total: u64 },
    /// There is something that the user should know, such as a file that was left out. The work goes on.
    #[non_exhaustive]
    Warning { message: String },
    /// A file of the embedded model is being fetched.
    #[non_exhaustive]
    Downloading { file: String, done: u64, total: u64 },
    /// The embedded model is being read into memory.
    #[non_exhaustive]
    Loading { model: String },
    /// The run is in the journal, and can be resumed from here on.
    #[non_exhaustive]
    Started { run_id: String },
    /// One Searcher starts for each query.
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
    /// A Searcher has finished, with or without an answer.
    #[non_exhaustive]
    Returned { round: usize, searcher: usize, answer: Option<String> },
    /// The whole graph, after a round's traces are merged or its claims labelled, and as a follow-up starts.
    #[non_exhaustive]
    Graphed { graph: Graph },
    /// The Navigator is labelling this many claims.
    #[non_exhaustive]
    Labelling { round: usize, claims: usize },
    /// A claim has been labelled.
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
    /// `done` of an experiment's runs have ended. `failed`, `tokens` and `cost` count from when it started or resumed.
    #[non_exhaustive]
    Compared { done: u64, total: u64, failed: u64, tokens: u64, cost: f64, seconds_left: Option<f64> },
    /// A teacher model is researching questions, to make SFT data.
    #[non_exhaustive]
    Teaching { done: u64, total: u64 },
    /// `kept` of the teacher's `runs` passed the filters, and gave `lessons` SFT examples.
    #[non_exhaustive]
    Taught { runs: usize, kept: usize, lessons: usize },
    /// Training is researching its held-out questions.
    #[non_exhaustive]
    Evaluating { done: u64, total: u64 },
    /// A stage of training has made `step` of its `steps`. `metrics` has every number that is logged for it.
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
    /// A worker is waiting for tasks, and runs up to `slots` at a time.
    #[non_exhaustive]
    Ready { worker: String, slots: usize },
    /// A worker has finished the task under the step key `place` of a coordinator's run. A group of rollouts is a whole run.
    #[non_exhaustive]
    Worked { run_id: String, place: String },
}

impl Event {
    pub(crate) fn warning(message: String) -> Self {
        Self::Warning { message }
    }
}

pub(crate) fn send_warnings(events: &Sink<Event>, warnings: impl IntoIterator<Item = String>) {
    for warning in warnings {
        events.send(Event::warning(warning));
    }
}

impl From<RunEvent> for Event {
    fn from(event: RunEvent) -> Self {
        /// Each of these variants has the same fields in both types.
        macro_rules! convert {
            ($($variant:ident { $($field:ident),* })*) => {
                match event { $(RunEvent::$variant { $($field),* } => Self::$variant { $($field),* },)* }
            };
        }
        convert! {
            Started { run_id }
            Dispatched { round, queries }
            Searching { round, searcher, query, source }
            Visiting { round, searcher, url }
            Found { round, searcher, url, title, quote }
            Quoted { round, searcher, quotes }
            Returned { round, searcher, answer }
            Graphed { graph }
            Labelling { round, claims }
            Labelled { claim }
            Verifying { round }
            Synthesising {}
            Checking { sentences }
            Retrying { step, reason, seconds }
            Restarting { actor, reason, seconds }
        }
    }
}

#[cfg(feature = "train")]
impl From<TrainingEvent> for Event {
    fn from(event: TrainingEvent) -> Self {
        match event {
            TrainingEvent::Warning(message) => Self::Warning { message },
            TrainingEvent::Teaching { done, total } => Self::Teaching { done, total },
            TrainingEvent::Taught { runs, kept, lessons } => Self::Taught { runs, kept, lessons },
            TrainingEvent::Evaluating { done, total } => Self::Evaluating { done, total },
            TrainingEvent::Trained { stage, step, steps, metrics } => {
                let [loss, reward, eval_score] =
                    ["loss", "reward", "eval_score"].map(|key| metrics.get(key).copied());
                Self::Trained {
                    stage,
                    step,
                    steps,
                    loss: loss.unwrap_or(f64::NAN),
                    reward,
                    eval_score,
                    metrics,
                }
            }
            TrainingEvent::Paused { reason } => Self::Paused { reason },
            TrainingEvent::Unpaused => Self::Unpaused {},
            TrainingEvent::Checkpointed { step } => Self::Checkpointed { step },
        }
    }
}
