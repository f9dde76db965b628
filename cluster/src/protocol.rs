//! The JSON messages between coordinators and workers, with their subjects and timing.

use std::collections::BTreeSet;
use std::time::Duration;

use corrobora_retrieval::web::Limit;
use corrobora_runtime::journal::StepRecord;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::{RemoteScope, StepId, TaskResult};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Profile;

/// Raise this with any change to these messages, to a task's payload or to its result.
pub const VERSION: u32 = 3;

pub const STREAM: &str = "CORROBORA_TASKS";
pub const BUCKET: &str = "corrobora";
/// A ticket's subject is this prefix and a profile's digest.
pub const TASKS_PREFIX: &str = "corrobora.tasks";
/// A request's subject is this prefix and a coordinator's id.
pub const RPC_PREFIX: &str = "corrobora.desk";
pub const DISCOVERY_SUBJECT: &str = "corrobora.roll";

/// A worker sends heartbeats to JetStream and the coordinator this often. No long poll is held for longer.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(4);
/// The coordinator then revokes the claim. This is less than [`ACK_WAIT`], so the next worker finds the task free.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// JetStream redelivers a ticket after this long without a heartbeat.
pub const ACK_WAIT: Duration = Duration::from_secs(12);

/// A discovery request or its reply. Its JSON must never change, so that any two versions can tell that they differ.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub name: String,
    pub profile: Profile,
    pub unavailable_reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub coordinator: String,
    pub task: u64,
}

/// A request with the task that it concerns. Any request may arrive twice.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub task: u64,
    /// Each delivery of a ticket has a new claim id. Only one claim on a task is valid at a time.
    pub claim_id: String,
    pub request: Request,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The named worker asks for the task.
    Claim(String),
    /// This is a long poll, so that a cancellation reaches the worker at once.
    Heartbeat(Permits),
    StepOutcome(StepId),
    ReuseStep(StepId),
    RecordStep(StepRecord),
    AcquirePermit(u64, Limiter),
    StoreAttachment(String),
    Complete(TaskResult),
    /// The worker gives up the task for a fault of its own, such as a bad key.
    HandBack(String),
    /// This request gets no reply.
    Notify(Notification),
}

/// The rate-limit permits of one claim. Any id below `next_id` that is not in `held` has been released.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Permits {
    pub held: BTreeSet<u64>,
    pub next_id: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Limiter {
    Model(Role),
    Source(Limit),
}

#[derive(Serialize, Deserialize)]
pub enum Notification {
    Event(Value),
    PermitReleased(u64),
    HoldBack(Limit, Duration),
}

pub type Reply = Result<Response, RpcError>;

#[derive(Serialize, Deserialize)]
pub enum Response {
    Done,
    Claimed(Box<ClaimedTask>),
    StepOutcome((String, u64)),
    StepReused(bool),
    /// It holds `None` if the long poll ended before the limiter decided.
    Permit(Option<Result<(), String>>),
    /// It holds the attachment's name in the object store.
    AttachmentStored(String),
}

#[derive(Serialize, Deserialize)]
pub struct ClaimedTask {
    pub remote_scope: RemoteScope,
    /// Only the submitter and the executor know the payload's type.
    pub payload: Value,
    pub corpus_roots: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RpcError {
    /// The task is finished or withdrawn.
    TaskEnded,
    /// The task is still open, but this claim on it is not valid.
    InvalidClaim,
    /// The coordinator could not reach the object store.
    RetryLater,
    /// The coordinator is connected but does not reply. The worker concludes this itself.
    Unresponsive,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages have only text for keys")
}
