//! Why a step or an actor gave no result, classified by what can be done about it.

use serde::{Deserialize, Serialize};

/// Failures are stored in the journal, so variants may be added but never renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The run is stopping, and keeps what it has found so far.
    #[error("{0}")]
    Stopped(Stop),
    /// A restart may help.
    #[error("{0}")]
    Transient(String),
    /// The same request would fail again, but others may succeed.
    #[error("{0}")]
    Permanent(String),
    /// A smaller request may fit.
    #[error("the prompt does not fit the model's window")]
    Overflow { window: Option<usize> },
    /// Every later step would fail too, so the run ends at once.
    #[error("{0}")]
    Fatal(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[error("the token budget was spent")]
    Tokens,
    #[error("the money budget was spent")]
    Money,
    #[error("the tool call budget was spent")]
    ToolCalls,
    #[error("the time limit was reached")]
    Time,
    #[error("the run was stopped on request")]
    Requested,
}
