//! A [`Scope`] is a position in a run, with a step key and a budget. Actors make their journalled steps through it.
//!
//! Actors hold no state that the journal cannot rebuild. Restarting, resuming and replaying all run the actor again
//! from the start, and each step recorded under the same key and request returns its outcome at once.

mod ask;
mod budget_account;
mod heartbeat;
mod remote_scope;
mod run;
mod step;
mod step_store;

use std::fmt::Display;
use std::sync::Arc;

use crate::Failure;
use crate::budget::Cost;
use crate::events::Notice;
use crate::model::Role;
use crate::tokens::Context;

pub use crate::journal::StepId;
pub use ask::{Draft, Typed};
use budget_account::BudgetAccount;
pub use budget_account::Diagnostics;
pub(crate) use heartbeat::Heartbeat;
pub use heartbeat::Waiting;
pub use remote_scope::{RemoteScope, TaskResult};
pub use run::{ModelBinding, Models, Run, RunSetup};
pub use step::ToolError;
pub use step_store::StepStore;

const ESCALATION_KEY: &str = "escalated";

#[derive(Clone)]
pub struct Scope {
    run: Arc<Run>,
    key: String,
    account: Arc<BudgetAccount>,
    pub(crate) heartbeat: Arc<Heartbeat>,
    /// Closing steps write the answer, so they run even after a stop or when the budget is spent.
    is_closing: bool,
}

impl Scope {
    pub fn root(run: Arc<Run>, budget: Cost) -> Self {
        let account = BudgetAccount::new(budget, None);
        Self { run, key: String::new(), account, heartbeat: Arc::default(), is_closing: false }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn context(&self, role: Role) -> Context {
        self.run.contexts[role as usize]
    }

    /// Returns a child scope that shares this budget, for sequential work.
    pub fn child(&self, name: impl Display) -> Self {
        let key = if self.key.is_empty() { name.to_string() } else { format!("{}/{name}", self.key) };
        Self { key, ..self.clone() }
    }

    /// Returns child scopes `{name}1` to `{name}{count}` for parallel work, each with its own share of the budget.
    /// `minimum` is the least that a branch needs to get anything done.
    pub fn split_budget(&self, name: &str, count: usize, minimum: Cost) -> Vec<Self> {
        let shares = self.remaining().shares(count, minimum).into_iter().zip(1..);
        shares.map(|(share, number)| self.child(format_args!("{name}{number}")).limited_to(share)).collect()
    }

    /// Returns this scope with `reserve` set aside for the work that follows it.
    pub fn reserving(&self, reserve: Cost) -> Self {
        self.clone().limited_to(self.remaining().reserving(reserve))
    }

    pub fn remaining(&self) -> Cost {
        self.account.remaining()
    }

    pub fn closing(&self) -> Self {
        Self { is_closing: true, ..self.clone() }
    }

    fn limited_to(self, allowance: Cost) -> Self {
        Self { account: BudgetAccount::new(allowance, Some(self.account)), ..self }
    }

    /// Returns the cost of a call of this size to the role's model.
    pub fn cost_of(&self, role: Role, prompt_tokens: usize, reply_tokens: usize) -> Cost {
        let price = self.run.binding(role).map(|binding| binding.price).unwrap_or_default();
        price.cost(prompt_tokens as u64, reply_tokens as u64)
    }

    /// Adds a warning to the result. Duplicates are ignored.
    pub fn warn(&self, warning: impl Into<String>) {
        self.account.diagnostics().warnings.insert(warning.into());
    }

    /// Records that `what` was not done, which makes the result partial.
    pub fn record_incomplete(&self, what: impl Display, failure: &Failure) {
        let mut diagnostics = self.account.diagnostics();
        match failure {
            Failure::Stopped(stop) => diagnostics.stops.insert(stop.to_string()),
            _ => diagnostics.failures.insert(format!("{what} failed: {failure}")),
        };
    }

    pub fn record_outage(&self, reason: impl ToString) {
        self.account.diagnostics().outages.insert(reason.to_string());
    }

    pub fn diagnostics(&self) -> Diagnostics {
        self.account.diagnostics().clone()
    }

    /// Records a failure that the run can continue after, and returns any other as an error.
    pub fn tolerate<T>(&self, what: impl Display, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(failure @ (Failure::Transient(_) | Failure::Fatal(_))) => Err(failure),
            Err(failure) => {
                self.record_incomplete(what, &failure);
                Ok(None)
            }
        }
    }

    /// Does what [`tolerate`](Self::tolerate) does, for the whole task of an actor in this role.
    pub fn tolerate_role<T>(&self, role: Role, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        let what = format!("a {role:?}");
        if let Err(failure @ (Failure::Permanent(_) | Failure::Overflow { .. })) = &result {
            self.account.diagnostics().failed_roles.insert((role, format!("{what} failed: {failure}")));
        }
        self.tolerate(what, result)
    }

    /// Suspends stall detection while the guard lives. Use it to await something that has its own deadline.
    pub fn waiting(&self) -> Waiting {
        self.heartbeat.waiting()
    }

    pub(crate) fn notify(&self, notice: Notice) {
        tracing::warn!(?notice);
        self.run.notices.send(notice);
    }

    /// Returns this scope for one incarnation of a supervised actor. A restart goes through the same steps again,
    /// so each incarnation counts from zero and only the last is [merged](Self::merge).
    pub(crate) fn new_incarnation(&self) -> Self {
        let account = BudgetAccount::new(self.remaining(), None);
        Self { account, heartbeat: Arc::default(), ..self.clone() }
    }

    /// Adds the cost and diagnostics of work that was counted separately.
    pub(crate) fn merge(&self, spent: Cost, other: Diagnostics) {
        self.account.charge(spent);
        let mut diagnostics = self.account.diagnostics();
        diagnostics.warnings.extend(other.warnings);
        diagnostics.stops.extend(other.stops);
        diagnostics.failures.extend(other.failures);
        diagnostics.failed_roles.extend(other.failed_roles);
        diagnostics.outages.extend(other.outages);
    }

    /// Gives up on this scope's task. Panics and outages are not steps, so a mark records the failure for replays.
    pub async fn escalate(&self, reason: String, spent: Cost) -> Failure {
        if let Some(failure) = self.run.abort_if_worker_model_is_down() {
            return failure;
        }
        match self.child(ESCALATION_KEY).mark((Failure::Permanent(reason), spent)).await {
            Ok(mark) => self.apply_escalation(mark),
            Err(failure) => failure,
        }
    }

    /// Returns the failure with which this scope's task was escalated earlier, if it was.
    pub(crate) async fn recorded_escalation(&self) -> Result<Option<Failure>, Failure> {
        Ok(self.child(ESCALATION_KEY).recorded_mark().await?.map(|mark| self.apply_escalation(mark)))
    }

    fn apply_escalation(&self, (failure, spent): (Failure, Cost)) -> Failure {
        self.account.charge(spent);
        self.record_outage(&failure);
        failure
    }

    pub fn spent(&self) -> Cost {
        self.account.spent()
    }
}
