//! What coordinators and workers say to each other, as JSON, and how often.

use std::time::Duration;

use corrobora_retrieval::web::Limit;
use corrobora_runtime::journal::StepRecord;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{RemoteScope, StepId, TaskResult};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Profile;

/// Raise it with any change to these messages, to an order or to a result.
pub const VERSION: u32 = 2;

pub const STREAM: &str = "CORROBORA_TASKS";
pub const BUCKET: &str = "corrobora";
/// Followed by a profile's digest.
pub const TASKS: &str = "corrobora.tasks";
/// Followed by a coordinator's id.
pub const DESK: &str = "corrobora.desk";
pub const ROLL_CALL: &str = "corrobora.roll";

/// Between a worker's signs of life, to JetStream and to the coordinator. No request is held longer.
pub const BEAT: Duration = Duration::from_secs(4);
/// After this the coordinator takes a task back. It is less than [`ACK_WAIT`], so the next worker finds it free.
pub const SILENCE: Duration = Duration::from_secs(10);
/// After this JetStream delivers a ticket again.
pub const ACK_WAIT: Duration = Duration::from_secs(12);

/// A roll call, or an answer to one. It never changes, so that any two versions can tell that they differ.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub name: String,
    pub profile: Profile,
    /// Why a worker takes no tasks just now.
    pub trouble: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub coordinator: String,
    pub task: u64,
}

/// Any of them may arrive twice.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub task: u64,
    /// New for each delivery. Only one claim on a task stands at a time.
    pub claim: String,
    pub need: Need,
}

#[derive(Serialize, Deserialize)]
pub enum Need {
    /// Gives a [`Commission`].
    Claim {
        worker: String,
    },
    /// The sign of life. Its reply is held back, so that a cancellation arrives at once. Of the turns before
    /// `next_turn`, those that are not `held` are over.
    Watch {
        held: Vec<u64>,
        next_turn: u64,
    },
    Outcome(StepId),
    Borrow(StepId),
    Record(StepRecord),
    /// Gives `None` while it must still wait.
    Turn(u64, Gate),
    /// Has it put in the object store.
    Attachment(String),
    TaskResult(TaskResult),
    /// For a fault of the worker's own, such as a bad key.
    HandBack(String),
    /// It has no reply.
    Note(Note),
}

#[derive(Serialize, Deserialize)]
pub enum Gate {
    Model(Role),
    Source(Limit),
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    News(Value),
    TurnOver(u64),
    HoldBack(Limit, Duration),
}

#[derive(Serialize, Deserialize)]
pub struct Commission {
    pub remote_scope: RemoteScope,
    pub order: Value,
    pub corpus_roots: Vec<String>,
}

pub type Answer = Result<Value, Denial>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Denial {
    /// The task is finished or withdrawn.
    Over,
    /// The claim does not stand, though the task does.
    Void,
    /// The coordinator could not reach the object store.
    Later,
    /// It is connected, and says nothing. Only a worker concludes this.
    Mute,
}

pub fn encoded(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages have only text for keys")
}
