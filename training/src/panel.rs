//! The Judges and the Rubric evolver at work on one question. While their model is down, they wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corrobora_agents::evolver::RubricRequest;
use corrobora_agents::judge::{JudgeRequest, Judgement};
use corrobora_agents::method::ResearchConfig;
use corrobora_agents::rollout::RolloutError;
use corrobora_agents::rubric::Rubric;
use corrobora_agents::swarm::RunRequest;
use corrobora_eval::questions::Question;
use corrobora_runtime::budget::Cost;
use corrobora_runtime::journal::{Journal, Lease};
use corrobora_runtime::model::Role;

use crate::rubrics::Buffer;
use crate::training_context::TrainingContext;

/// Of a request that fails though its model answers others.
const TRIES: usize = 3;

pub(crate) struct Panel<'a> {
    pub training_context: &'a TrainingContext,
    pub question: &'a Question,
    journal: &'a Journal,
    lease: &'a Lease,
    pub judged: Replies,
    pub written: Replies,
}

/// How many requests were answered, and how many of those could be used.
#[derive(Default)]
pub(crate) struct Replies([AtomicUsize; 2]);

impl Replies {
    fn count<T>(&self, result: &Result<T, RolloutError>) {
        self.0[0].fetch_add(usize::from(!is_outage(result)), Relaxed);
        self.0[1].fetch_add(usize::from(result.is_ok()), Relaxed);
    }

    pub fn get(&self) -> [usize; 2] {
        self.0.each_ref().map(|count| count.load(Relaxed))
    }
}

pub(crate) fn is_outage<T>(result: &Result<T, RolloutError>) -> bool {
    result.as_ref().is_err_and(RolloutError::is_outage)
}

impl<'a> Panel<'a> {
    pub fn new(
        training_context: &'a TrainingContext,
        journal: &'a Journal,
        lease: &'a Lease,
        question: &'a Question,
    ) -> Self {
        Self {
            training_context,
            question,
            journal,
            lease,
            judged: Replies::default(),
            written: Replies::default(),
        }
    }

    /// For each list, a ruling on all its matters or on none. One that comes up twice is asked once.
    /// `place` differs for each call.
    pub async fn rule(
        &self,
        place: &str,
        lists: Vec<Vec<JudgeRequest>>,
    ) -> Vec<Result<Vec<Judgement>, RolloutError>> {
        let unasked = || Err(RolloutError::Unavailable(String::new()));
        let mut rulings: BTreeMap<JudgeRequest, _> =
            lists.iter().flatten().map(|it| (it.clone(), unasked())).collect();
        for attempt in 1..=TRIES {
            let left: Vec<JudgeRequest> =
                rulings.iter().filter(|it| is_outage(it.1)).map(|it| it.0.clone()).collect();
            if left.is_empty() {
                break;
            }
            let place = format!("{place}/try{attempt}");
            if attempt > 1 {
                self.wait_for(Role::Judge, &place).await;
            }
            let given = self.training_context.swarm.judge(self.run_request(Role::Judge), &place, &left).await;
            rulings.extend(left.into_iter().zip(given));
        }
        rulings.values().for_each(|ruling| self.judged.count(ruling));
        lists.iter().map(|list| list.iter().map(|matter| rulings[matter].clone()).collect()).collect()
    }

    pub async fn write(
        &self,
        place: &str,
        rubric_request: RubricRequest,
    ) -> Result<Vec<Rubric>, RolloutError> {
        let (rubric_request, mut written) = (Arc::new(rubric_request), Ok(Vec::new()));
        for attempt in 1..=TRIES {
            let place = format!("{place}/try{attempt}");
            if attempt > 1 {
                self.wait_for(Role::Evolver, &place).await;
            }
            written = self
                .training_context
                .swarm
                .write_rubrics(self.run_request(Role::Evolver), &place, rubric_request.clone())
                .await;
            if !is_outage(&written) {
                break;
            }
        }
        self.written.count(&written);
        written
    }

    /// The question's own, or else those that are written for it once and kept in its buffer.
    pub async fn persistent(&self, buffer: &mut Buffer) -> Result<Vec<Rubric>, RolloutError> {
        if self.question.rubrics.is_empty() && buffer.grounded.is_empty() {
            buffer.grounded = self.write("ground", RubricRequest::Ground).await?;
        }
        Ok([&self.question.rubrics[..], &buffer.grounded].concat())
    }

    /// The smallest of requests, to the model that plays this role.
    pub async fn probe(&self, role: Role, place: &str) -> Result<Judgement, RolloutError> {
        let matter = JudgeRequest::Uncited { claim: "That is all.".into() };
        self.training_context.swarm.judge(self.run_request(role), place, &[matter]).await.remove(0)
    }

    async fn wait_for(&self, role: Role, place: &str) {
        let _turn = self.training_context.pauses.probing.lock().await;
        let mut pause = self.training_context.pauses.pause();
        for probe in 1.. {
            let probed = self.probe(role, &format!("{place}/probe{probe}")).await;
            let Some(reason) = probed.err().filter(RolloutError::is_outage) else { break };
            pause.wait(format!("the {} does not answer: {reason}", role.name())).await;
        }
    }

    /// With this role's model in both seats. A rollout's budget is not for those who grade it.
    fn run_request(&self, role: Role) -> RunRequest {
        let TrainingContext { graders, method, .. } = self.training_context;
        let helper = &graders[&role];
        let models = [Role::Judge, Role::Evolver].map(|role| (role, helper.binding.clone())).into();
        let method = ResearchConfig {
            context_tokens: helper.context_tokens.unwrap_or(method.context_tokens),
            ..method.clone()
        };
        let run_request =
            self.training_context.run_request(self.journal, self.lease, self.question, method, models);
        RunRequest { budget: Cost::UNLIMITED, time_limit: None, ..run_request }
    }
}
