//! The journalled step: look it up, or else do it and write it down.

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

/// Sources keep tighter deadlines of their own; this one is for those that do not.
const TOOL_DEADLINE: Duration = Duration::from_secs(300);

pub enum ToolError {
    /// The model is told, and may work around it.
    Observed(String),
    /// No later call could succeed either, so the run ends at once.
    Fatal(String),
}

impl Scope {
    pub(super) async fn call_model(&self, role: Role, request: &Request) -> Result<Reply, Failure> {
        let _waiting = self.waiting();
        let mut step = self.step(request)?;
        let at_most = self.run.binding(role).map_or_else(Cost::default, |binding| {
            let reply_tokens = request.max_tokens + binding.model.extra_tokens(request);
            self.cost_of(role, request.estimated_prompt_tokens(), reply_tokens)
        });
        self.borrow(&step, at_most).await?;
        if let Some((outcome, nanos)) = self.recall::<Result<Reply, Failure>>(&step).await? {
            if let Ok(reply) = &outcome {
                let tokens = reply.prompt_tokens.saturating_add(reply.completion_tokens);
                self.charge(Cost { tokens, nanos, tool_calls: 0 });
            }
            return outcome;
        }
        let binding = self.run.binding(role).ok_or_else(|| self.missing())?;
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
        let call = binding.endpoint.complete_in_turn(
            &*binding.model,
            request,
            || self.run.step_store.turn(role),
            on_retry,
        );
        let started = Instant::now();
        let outcome = self.unless_stopped(at_most, call.instrument(span.clone())).await;
        (step.role, step.elapsed) = (Some(role), started.elapsed());
        match &outcome {
            Ok(reply) => {
                let cost = binding.price.cost(reply.prompt_tokens, reply.completion_tokens);
                self.charge(cost);
                (step.kind, step.state, step.nanos) = (StepKind::Model, StepState::Done, cost.nanos);
                (step.prompt_tokens, step.completion_tokens) = (reply.prompt_tokens, reply.completion_tokens);
                step.model = Some(binding.model.name().to_owned());
                span.record("prompt_tokens", reply.prompt_tokens as i64);
                span.record("completion_tokens", reply.completion_tokens as i64);
            }
            Err(Failure::Stopped(_) | Failure::Permanent(_) | Failure::Overflow { .. }) => {}
            // Left out of the journal, so that the restarted actor tries again.
            Err(Failure::Transient(_)) => return outcome,
            Err(Failure::Fatal(reason)) => return Err(self.run.abort(reason)),
        }
        self.write(step, &outcome).await?;
        outcome
    }

    /// A tool's own error is an observation like any other, so it is the inner result.
    pub async fn call_tool<T: Serialize + DeserializeOwned>(
        &self,
        role: Role,
        request: &impl Serialize,
        call: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<Result<T, String>, Failure> {
        let _waiting = self.waiting();
        let mut step = self.step(request)?;
        self.borrow(&step, Cost::TOOL_CALL).await?;
        let outcome = match self.recall(&step).await? {
            Some((outcome, _)) => outcome,
            None if self.run.is_replay() => return Err(self.missing()),
            None => {
                let call = async {
                    match timeout(TOOL_DEADLINE, call).await {
                        Ok(Ok(value)) => Ok(Ok(value)),
                        Ok(Err(ToolError::Observed(error))) => Ok(Err(error)),
                        Ok(Err(ToolError::Fatal(reason))) => Err(Failure::Fatal(reason)),
                        Err(_) => Ok(Err(format!("no answer within {TOOL_DEADLINE:?}"))),
                    }
                };
                let (started, span) = (Instant::now(), info_span!("tool_call", step = self.key));
                let outcome = self.unless_stopped(Cost::TOOL_CALL, call.instrument(span)).await;
                if let Err(Failure::Fatal(reason)) = &outcome {
                    return Err(self.run.abort(reason));
                }
                (step.role, step.elapsed) = (Some(role), started.elapsed());
                if let Ok(result) = &outcome {
                    step.kind = StepKind::Tool;
                    step.state = if result.is_ok() { StepState::Done } else { StepState::Halted };
                }
                self.write(step, &outcome).await?;
                outcome
            }
        };
        if outcome.is_ok() {
            self.charge(Cost::TOOL_CALL);
        }
        outcome
    }

    /// Fixes a value that depends on chance, until the run is resumed: gives the one recorded
    /// here, or else records this one.
    pub async fn mark<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T, Failure> {
        self.mark_as(StepState::Halted, value).await
    }

    pub(super) async fn mark_as<T: Serialize + DeserializeOwned>(
        &self,
        state: StepState,
        value: T,
    ) -> Result<T, Failure> {
        if let Some(recorded) = self.marked().await? {
            return Ok(recorded);
        }
        if !self.run.is_replay() {
            let _waiting = self.waiting();
            self.write(StepRecord { state, ..self.step(&())? }, &value).await?;
        }
        Ok(value)
    }

    pub(crate) async fn marked<T: DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        let _waiting = self.waiting();
        Ok(self.recall(&self.step(&())?).await?.map(|(value, _)| value))
    }

    async fn unless_stopped<T>(
        &self,
        at_most: Cost,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if self.closing {
            return work.await;
        }
        if let Some(stop) = self.refusal(at_most) {
            return Err(Failure::Stopped(stop));
        }
        tokio::select! {
            biased;
            outcome = work => outcome,
            stop = self.run.stop.wait() => Err(Failure::Stopped(*stop)),
        }
    }

    fn refusal(&self, at_most: Cost) -> Option<Stop> {
        let stop = self.run.stop.get().copied().or_else(|| self.tally.remaining().refuses(at_most));
        stop.filter(|_| !self.closing)
    }

    /// Only a step that this run could afford to make itself, so that lenders change no result.
    async fn borrow(&self, step: &StepRecord, at_most: Cost) -> Result<(), Failure> {
        let may_borrow = self.run.has_lenders && self.refusal(at_most).is_none();
        if may_borrow && !self.run.has(&step.id()) && self.run.borrow(step.id()).await? {
            self.pulse.progress();
        }
        Ok(())
    }

    /// A halted mark at this place, until the caller knows better.
    fn step(&self, request: &impl Serialize) -> Result<StepRecord, Failure> {
        let request = self.json(request)?;
        Ok(StepRecord {
            run_id: self.run.id.clone(),
            key: self.key.clone(),
            request_hash: blake3::hash(request.as_bytes()).to_hex()[..32].to_owned(),
            kind: StepKind::Mark,
            state: StepState::Halted,
            role: None,
            model: None,
            prompt_tokens: 0,
            completion_tokens: 0,
            nanos: 0,
            elapsed: Duration::ZERO,
            request,
            outcome: String::new(),
        })
    }

    async fn recall<T: DeserializeOwned>(&self, step: &StepRecord) -> Result<Option<(T, u64)>, Failure> {
        if !self.run.has(&step.id()) {
            return Ok(None);
        }
        let (outcome, nanos) = self.run.outcome(&step.id()).await?;
        let damaged = |error| self.run.abort(format!("step {} of the journal is damaged: {error}", self.key));
        Ok(Some((serde_json::from_str(&outcome).map_err(damaged)?, nanos)))
    }

    async fn write(&self, mut step: StepRecord, outcome: &impl Serialize) -> Result<(), Failure> {
        step.outcome = self.json(outcome)?;
        self.run.record(step).await?;
        self.pulse.progress();
        Ok(())
    }

    fn json(&self, value: &impl Serialize) -> Result<String, Failure> {
        serde_json::to_string(value)
            .map_err(|error| self.run.abort(format!("cannot record step {}: {error}", self.key)))
    }

    fn missing(&self) -> Failure {
        self.run.abort(format!(
            "the journal has no reply for step {}: the run did not finish, or another release made it",
            self.key
        ))
    }
}
