//! A place in a run, from which an actor makes its journalled steps.
//!
//! Actors hold no state that the journal cannot rebuild. To restart, resume or replay one is to
//! run it again from the top: each step that was recorded under the same key and request returns
//! its recorded outcome at once.

mod ask;
mod pulse;
mod remote_scope;
mod run;
mod step;
mod step_store;
mod tally;

use std::fmt::Display;
use std::sync::Arc;

use crate::budget::Cost;
use crate::events::Notice;
use crate::model::Role;
use crate::{Failure, lock};

pub use ask::{Draft, Typed};
pub(crate) use pulse::Pulse;
pub use pulse::Waiting;
pub use remote_scope::{RemoteScope, TaskResult};
pub use run::{ModelBinding, Models, Run, RunSetup};
pub use step::ToolError;
pub use step_store::{StepId, StepStore};
pub use tally::Diagnostics;
use tally::Tally;

const ESCALATED: &str = "escalated";

#[derive(Clone)]
pub struct Scope {
    run: Arc<Run>,
    key: String,
    tally: Arc<Tally>,
    pulse: Arc<Pulse>,
    /// Closing steps write the answer, so neither a stop nor a spent budget refuses them.
    closing: bool,
}

impl Scope {
    pub fn root(run: Arc<Run>, budget: Cost) -> Self {
        Self {
            run,
            key: String::new(),
            tally: Tally::new(budget, None),
            pulse: Arc::default(),
            closing: false,
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn context_tokens(&self) -> usize {
        self.run.context_tokens
    }

    /// A place below this one that spends from the same allowance, for work done in sequence.
    pub fn child(&self, name: impl Display) -> Self {
        let key = if self.key.is_empty() { name.to_string() } else { format!("{}/{name}", self.key) };
        Self { key, ..self.clone() }
    }

    /// Places `{name}1` to `{name}{count}` for work done in parallel, each with its own share.
    /// `useful` is the least that a branch needs to get anything done.
    pub fn allot(&self, name: &str, count: usize, useful: Cost) -> Vec<Self> {
        let shares = self.tally.remaining().shares(count, useful).into_iter().zip(1..);
        shares.map(|(share, number)| self.child(format_args!("{name}{number}")).limited_to(share)).collect()
    }

    /// This place, with `reserve` kept back for what comes after it.
    pub fn reserving(&self, reserve: Cost) -> Self {
        self.clone().limited_to(self.tally.remaining().reserving(reserve))
    }

    pub fn remaining(&self) -> Cost {
        self.tally.remaining()
    }

    pub fn closing(&self) -> Self {
        Self { closing: true, ..self.clone() }
    }

    fn limited_to(self, allowance: Cost) -> Self {
        Self { tally: Tally::new(allowance, Some(self.tally)), ..self }
    }

    /// What a call of this size would cost a role.
    pub fn cost_of(&self, role: Role, prompt_tokens: usize, reply_tokens: usize) -> Cost {
        let price = self.run.binding(role).map(|binding| binding.price).unwrap_or_default();
        price.cost(prompt_tokens as u64, reply_tokens as u64)
    }

    /// Tells the user something in the result. Saying it twice is saying it once.
    pub fn warn(&self, warning: impl Into<String>) {
        lock(&self.tally.root().notes).warnings.insert(warning.into());
    }

    /// Records that `what` went undone, which makes the result partial.
    pub fn fall_short(&self, what: impl Display, failure: &Failure) {
        let mut notes = lock(&self.tally.root().notes);
        match failure {
            Failure::Stopped(stop) => notes.stops.insert(stop.to_string()),
            _ => notes.failures.insert(format!("{what} failed: {failure}")),
        };
    }

    pub fn note_outage(&self, reason: impl ToString) {
        lock(&self.tally.root().notes).outages.insert(reason.to_string());
    }

    pub fn diagnostics(&self) -> Diagnostics {
        lock(&self.tally.root().notes).clone()
    }

    /// Notes a failure that the run can go on without, and passes on those that it cannot.
    pub fn tolerate<T>(&self, what: impl Display, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(failure @ (Failure::Transient(_) | Failure::Fatal(_))) => Err(failure),
            Err(failure) => {
                self.fall_short(what, &failure);
                Ok(None)
            }
        }
    }

    /// Like [`tolerate`](Self::tolerate), for the whole job of an actor in this role.
    pub fn tolerate_role<T>(&self, role: Role, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        let (what, failure) = (format!("a {role:?}"), result.as_ref().err().cloned());
        let tolerated = self.tolerate(&what, result)?;
        if let Some(failure) = failure.filter(|failure| !matches!(failure, Failure::Stopped(_))) {
            lock(&self.tally.root().notes).failed_roles.insert((role, format!("{what} failed: {failure}")));
        }
        Ok(tolerated)
    }

    /// While the guard lives, the actor is waiting on something that has its own deadline.
    pub fn waiting(&self) -> Waiting {
        self.pulse.waiting()
    }

    pub(crate) fn notify(&self, notice: Notice) {
        tracing::warn!(?notice);
        self.run.notices.send(notice);
    }

    /// This place for one life of a supervised actor. A restart goes over the same steps again,
    /// so each life counts from zero and only the last is [absorbed](Self::absorb).
    pub(crate) fn fresh_life(&self) -> Self {
        Self { tally: Tally::new(self.tally.remaining(), None), pulse: Arc::default(), ..self.clone() }
    }

    pub(crate) fn absorb(&self, life: &Scope) {
        self.take_on(life.spent(), life.diagnostics());
    }

    fn take_on(&self, spent: Cost, theirs: Diagnostics) {
        self.charge(spent);
        let mut ours = lock(&self.tally.root().notes);
        ours.warnings.extend(theirs.warnings);
        ours.stops.extend(theirs.stops);
        ours.failures.extend(theirs.failures);
        ours.failed_roles.extend(theirs.failed_roles);
        ours.outages.extend(theirs.outages);
    }

    /// Gives up the job at this place. Panics and outages are not steps, so a replay learns of them from a mark.
    pub async fn escalate(&self, reason: String, spent: Cost) -> Failure {
        if let Some(failure) = self.run.abandonment() {
            return failure;
        }
        let marked = self.child(ESCALATED).mark((Failure::Permanent(reason), spent)).await;
        marked.map_or_else(|failure| failure, |mark| self.bear(mark))
    }

    /// The failure for which it was given up before, if it was.
    pub(crate) async fn escalated(&self) -> Result<Option<Failure>, Failure> {
        Ok(self.child(ESCALATED).marked().await?.map(|mark| self.bear(mark)))
    }

    fn bear(&self, (failure, spent): (Failure, Cost)) -> Failure {
        self.charge(spent);
        self.note_outage(&failure);
        failure
    }

    pub fn spent(&self) -> Cost {
        self.tally.spent()
    }

    pub(crate) fn charge(&self, cost: Cost) {
        self.tally.charge(cost);
    }

    pub(crate) fn pulse(&self) -> Arc<Pulse> {
        self.pulse.clone()
    }
}
