//! The journalled step, which returns a recorded outcome, or else makes the call and records its outcome.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, field, info_span};

use super::Scope;
use crate::budget::Cost;
use crate::events::Notice;
use crate::journal::{StepKind, StepRecord, StepState};
use crate::model::{Reply, Request, Role};
use crate::{Failure, Stop};

/// This deadline is for sources that have no shorter one of their own.
const TOOL_DEADLINE: Duration = Duration::from_secs(300);

pub enum ToolError {
    /// The model sees this error, and may work around it.
    Observed(String),
    /// No later call could succeed either, so the run ends at once.
    Fatal(String),
}

impl Scope {
    pub(super) async fn call_model(&self, role: Role, request: &Request) -> Result<Reply, Failure> {
        let _waiting = self.waiting();
        let mut step = self.new_step(request)?;
        let max_cost = self.run.binding(role).map_or_else(Cost::default, |binding| {
            let reply_tokens = request.max_tokens + binding.model.extra_tokens(request);
            self.cost_of(role, request.estimated_prompt_tokens(), reply_tokens)
        });
        self.try_reuse(&step, max_cost).await?;
        if let Some((outcome, nanos)) = self.recorded_outcome::<Result<Reply, Failure>>(&step).await? {
            if let Ok(reply) = &outcome {
                let tokens = reply.prompt_tokens.saturating_add(reply.completion_tokens);
                self.account.charge(Cost { tokens, nanos, tool_calls: 0 });
            }
            return outcome;
        }
        let binding = self.run.binding(role).ok_or_else(|| self.abort_for_missing_step())?;
        let on_retry = |reason: &str, wait| {
            self.notify(Notice::Retrying { step: self.key.clone(), reason: reason.to_owned(), wait });
        };
        let span = info_span!(
            "model_call",
            step = self.key,
            task = request.task,
            model = binding.model.name(),
            prompt_tokens = field::Empty,
            completion_tokens = field::Empty
        );
        let remote_limit = || self.run.step_store.wait_for_rate_limit(role);
        let call =
            binding.endpoint.complete_with_remote_limit(&*binding.model, request, remote_limit, on_retry);
        let started = Instant::now();
        let outcome = self.unless_stopped(max_cost, call.instrument(span.clone())).await;
        step.role = Some(role);
        step.elapsed = started.elapsed();
        match &outcome {
            Ok(reply) => {
                let cost = binding.price.cost(reply.prompt_tokens, reply.completion_tokens);
                self.account.charge(cost);
                step.kind = StepKind::Model;
                step.state = StepState::Done;
                step.nanos = cost.nanos;
                step.prompt_tokens = reply.prompt_tokens;
                step.completion_tokens = reply.completion_tokens;
                step.model = Some(binding.model.name().to_owned());
                span.record("prompt_tokens", reply.prompt_tokens as i64);
                span.record("completion_tokens", reply.completion_tokens as i64);
            }
            Err(Failure::Stopped(_) | Failure::Permanent(_) | Failure::Overflow { .. }) => {}
            // A transient failure is not journalled, so that the restarted actor tries again.
            Err(Failure::Transient(_)) => return outcome,
            Err(Failure::Fatal(reason)) => return Err(self.run.abort(reason)),
        }
        self.record_step(step, &outcome).await?;
        outcome
    }

    /// Makes a journalled tool call. The inner result holds the tool's own error, which the model observes.
    pub async fn call_tool<T: Serialize + DeserializeOwned>(
        &self,
        role: Role,
        request: &impl Serialize,
        call: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<Result<T, String>, Failure> {
        let _waiting = self.waiting();
        let mut step = self.new_step(request)?;
        self.try_reuse(&step, Cost::TOOL_CALL).await?;
        let outcome = match self.recorded_outcome(&step).await? {
            Some((outcome, _)) => outcome,
            None if self.run.is_replay() => return Err(self.abort_for_missing_step()),
            None => {
                let call = async {
                    match timeout(TOOL_DEADLINE, call).await {
                        Ok(Ok(value)) => Ok(Ok(value)),
                        Ok(Err(ToolError::Observed(error))) => Ok(Err(error)),
                        Ok(Err(ToolError::Fatal(reason))) => Err(Failure::Fatal(reason)),
                        Err(_) => Ok(Err(format!("no answer within {TOOL_DEADLINE:?}"))),
                    }
                };
                let started = Instant::now();
                let span = info_span!("tool_call", step = self.key);
                let outcome = self.unless_stopped(Cost::TOOL_CALL, call.instrument(span)).await;
                if let Err(Failure::Fatal(reason)) = &outcome {
                    return Err(self.run.abort(reason));
                }
                step.role = Some(role);
                step.elapsed = started.elapsed();
                if let Ok(result) = &outcome {
                    step.kind = StepKind::Tool;
                    step.state = if result.is_ok() { StepState::Done } else { StepState::Halted };
                }
                self.record_step(step, &outcome).await?;
                outcome
            }
        };
        if outcome.is_ok() {
            self.account.charge(Cost::TOOL_CALL);
        }
        outcome
    }

    /// Pins a nondeterministic value until the run is resumed. Returns the value recorded under this scope's key,
    /// or else records and returns `value`.
    pub async fn mark<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T, Failure> {
        self.mark_as(StepState::Halted, value).await
    }

    pub(super) async fn mark_as<T: Serialize + DeserializeOwned>(
        &self,
        state: StepState,
        value: T,
    ) -> Result<T, Failure> {
        if let Some(recorded) = self.recorded_mark().await? {
            return Ok(recorded);
        }
        if !self.run.is_replay() {
            let _waiting = self.waiting();
            self.record_step(StepRecord { state, ..self.new_step(&())? }, &value).await?;
        }
        Ok(value)
    }

    pub(crate) async fn recorded_mark<T: DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        let _waiting = self.waiting();
        Ok(self.recorded_outcome(&self.new_step(&())?).await?.map(|(value, _)| value))
    }

    async fn unless_stopped<T>(
        &self,
        max_cost: Cost,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if self.is_closing {
            return work.await;
        }
        if let Some(stop) = self.stop_reason(max_cost) {
            return Err(Failure::Stopped(stop));
        }
        tokio::select! {
            biased;
            outcome = work => outcome,
            stop = self.run.stop.wait() => Err(Failure::Stopped(*stop)),
        }
    }

    fn stop_reason(&self, max_cost: Cost) -> Option<Stop> {
        let stop = self.run.stop.get().copied().or_else(|| self.remaining().exceeded_limit(max_cost));
        stop.filter(|_| !self.is_closing)
    }

    /// Reuses a step only if this run could afford to make it, so that reuse never changes a result.
    async fn try_reuse(&self, step: &StepRecord, max_cost: Cost) -> Result<(), Failure> {
        let may_reuse = self.run.reuses_steps && self.stop_reason(max_cost).is_none();
        if may_reuse && !self.run.has_step(&step.id()) && self.run.reuse_step(step.id()).await? {
            self.heartbeat.record_progress();
        }
        Ok(())
    }

    /// A new step starts as a halted mark, and the caller fills in the rest.
    fn new_step(&self, request: &impl Serialize) -> Result<StepRecord, Failure> {
        let request = self.to_json(request)?;
        Ok(StepRecord {
            run_id: self.run.id.clone(),
            key: self.key.clone(),
            request_hash: blake3::hash(request.as_bytes()).to_hex()[..32].to_owned(),
            request,
            ..StepRecord::default()
        })
    }

    async fn recorded_outcome<T: DeserializeOwned>(
        &self,
        step: &StepRecord,
    ) -> Result<Option<(T, u64)>, Failure> {
        if !self.run.has_step(&step.id()) {
            return Ok(None);
        }
        let (outcome, nanos) = self.run.outcome(&step.id()).await?;
        let damaged = |error| self.run.abort(format!("step {} of the journal is damaged: {error}", self.key));
        Ok(Some((serde_json::from_str(&outcome).map_err(damaged)?, nanos)))
    }

    async fn record_step(&self, mut step: StepRecord, outcome: &impl Serialize) -> Result<(), Failure> {
        step.outcome = self.to_json(outcome)?;
        self.run.record(step).await?;
        self.heartbeat.record_progress();
        Ok(())
    }

    fn to_json(&self, value: &impl Serialize) -> Result<String, Failure> {
        serde_json::to_string(value)
            .map_err(|error| self.run.abort(format!("cannot record step {}: {error}", self.key)))
    }

    fn abort_for_missing_step(&self) -> Failure {
        self.run.abort(format!(
            "the journal has no reply for step {}: the run did not finish, or another release made it",
            self.key
        ))
    }
}
