//! Calls the Judge and the Rubric evolver for one question, and waits while their model is down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corrobora_agents::evolver::RubricRequest;
use corrobora_agents::judge::{JudgeRequest, Judgement};
use corrobora_agents::rollout::RolloutError;
use corrobora_agents::rubric::Rubric;
use corrobora_agents::swarm::RunRequest;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::model::Role;

use super::rubrics::RubricBuffer;
use crate::training_context::OpenRun;

/// How many times a failing request is tried while its model answers others.
const MAX_ATTEMPTS: usize = 3;

/// Each call takes a `key` for its journal steps, which must be unique within the run.
pub(crate) struct JudgeClient<'a> {
    pub run: &'a OpenRun<'a>,
    pub judge_replies: ReplyCounts,
    pub evolver_replies: ReplyCounts,
}

#[derive(Default)]
pub(crate) struct ReplyCounts {
    pub answered: AtomicUsize,
    pub usable: AtomicUsize,
}

impl ReplyCounts {
    fn count<T>(&self, result: &Result<T, RolloutError>) {
        self.answered.fetch_add(usize::from(!is_outage(result)), Relaxed);
        self.usable.fetch_add(usize::from(result.is_ok()), Relaxed);
    }
}

pub(crate) fn is_outage<T>(result: &Result<T, RolloutError>) -> bool {
    result.as_ref().is_err_and(RolloutError::is_outage)
}

impl<'a> JudgeClient<'a> {
    pub fn new(run: &'a OpenRun<'a>) -> Self {
        Self { run, judge_replies: ReplyCounts::default(), evolver_replies: ReplyCounts::default() }
    }

    /// Each list gets a judgement on all of its requests, or else an error. Equal requests are sent once.
    pub async fn judge(
        &self,
        key: &str,
        lists: Vec<Vec<JudgeRequest>>,
    ) -> Vec<Result<Vec<Judgement>, RolloutError>> {
        let unsent = || Err(RolloutError::Unavailable(String::new()));
        let mut results: BTreeMap<_, _> = lists.iter().flatten().map(|it| (it.clone(), unsent())).collect();
        for attempt in 1..=MAX_ATTEMPTS {
            let pending = Vec::from_iter(results.iter().filter(|it| is_outage(it.1)).map(|it| it.0.clone()));
            if pending.is_empty() {
                break;
            }
            let key = format!("{key}/try{attempt}");
            if attempt > 1 {
                self.wait_until_available(Role::Judge, &key).await;
            }
            let replies = self.run.context.swarm.judge(self.run_request(Role::Judge), &key, &pending).await;
            results.extend(pending.into_iter().zip(replies));
        }
        results.values().for_each(|result| self.judge_replies.count(result));
        lists.iter().map(|list| list.iter().map(|request| results[request].clone()).collect()).collect()
    }

    pub async fn write_rubrics(
        &self,
        key: &str,
        request: RubricRequest,
    ) -> Result<Vec<Rubric>, RolloutError> {
        let request = Arc::new(request);
        let mut result = Ok(Vec::new());
        for attempt in 1..=MAX_ATTEMPTS {
            let key = format!("{key}/try{attempt}");
            if attempt > 1 {
                self.wait_until_available(Role::Evolver, &key).await;
            }
            let run_request = self.run_request(Role::Evolver);
            result = self.run.context.swarm.write_rubrics(run_request, &key, request.clone()).await;
            if !is_outage(&result) {
                break;
            }
        }
        self.evolver_replies.count(&result);
        result
    }

    /// Returns the question's own rubrics. If it has none, some are written once and kept in its buffer.
    pub async fn persistent_rubrics(&self, buffer: &mut RubricBuffer) -> Result<Vec<Rubric>, RolloutError> {
        if self.run.question.rubrics.is_empty() && buffer.grounded.is_empty() {
            buffer.grounded = self.write_rubrics("ground", RubricRequest::Ground).await?;
        }
        Ok([&self.run.question.rubrics[..], &buffer.grounded].concat())
    }

    /// Sends a minimal request to the model that plays this role.
    pub async fn probe(&self, role: Role, key: &str) -> Result<Judgement, RolloutError> {
        let request = JudgeRequest::Uncited { claim: "That is all.".into() };
        self.run.context.swarm.judge(self.run_request(role), key, &[request]).await.remove(0)
    }

    async fn wait_until_available(&self, role: Role, key: &str) {
        let _probing = self.run.context.pauses.probing.lock().await;
        let mut pause = self.run.context.pauses.pause();
        for probe in 1.. {
            let probed = self.probe(role, &format!("{key}/probe{probe}")).await;
            let Some(reason) = probed.err().filter(RolloutError::is_outage) else { break };
            pause.wait(format!("the {} does not answer: {reason}", role.name())).await;
        }
    }

    /// Binds this role's model to both grading roles. Grading does not count against a rollout's budget.
    fn run_request(&self, role: Role) -> RunRequest {
        let grader = &self.run.context.graders[&role];
        let models = [Role::Judge, Role::Evolver].map(|role| (role, grader.binding.clone())).into();
        let mut method = self.run.context.method.clone();
        for grading_role in [Role::Judge, Role::Evolver] {
            let context = &mut method.roles[grading_role].context;
            context.tokens = grader.context_tokens.unwrap_or(context.tokens);
        }
        RunRequest { budget: Cost::UNLIMITED, time_limit: None, ..self.run.request(method, models) }
    }
}
