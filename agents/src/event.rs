//! What a run reports while it works. The `corrobora` crate's `Event` documents each variant.

use corrobora_runtime::events::Notice;
use serde::{Deserialize, Serialize};

use crate::graph::{Claim, Graph};
use crate::outcome::Query;

/// A worker sends these to its coordinator as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RunEvent {
    Started { run_id: String },
    Dispatched { round: usize, queries: Vec<Query> },
    Searching { round: usize, searcher: usize, query: String, source: Option<String> },
    Visiting { round: usize, searcher: usize, url: String },
    Found { round: usize, searcher: usize, url: String, title: String, quote: String },
    Quoted { round: usize, searcher: usize, quotes: usize },
    Returned { round: usize, searcher: usize, answer: Option<String> },
    Graphed { graph: Graph },
    Labelling { round: usize, claims: usize },
    Labelled { claim: Claim },
    Verifying { round: usize },
    Synthesising {},
    Checking { sentences: usize },
    Retrying { step: String, reason: String, seconds: f64 },
    Restarting { actor: String, reason: String, seconds: f64 },
}

pub(crate) fn of_notice(notice: Notice) -> RunEvent {
    match notice {
        Notice::Retrying { step, reason, wait } => {
            RunEvent::Retrying { step, reason, seconds: wait.as_secs_f64() }
        }
        Notice::Restarting { actor, reason, wait } => {
            RunEvent::Restarting { actor, reason, seconds: wait.as_secs_f64() }
        }
    }
}
