//! Rewards for GRPO. This file has the trait for a host program's own reward, and the built-in ones are below it.

pub(crate) mod grading;
pub(crate) mod judge_client;
mod long_form;
pub mod rubrics;

use async_trait::async_trait;
use corrobora_agents::cited_answer::CitedAnswer;
use corrobora_agents::graph::Graph;
use corrobora_agents::outcome::Answer;
use corrobora_agents::rollout::RolloutError;
use corrobora_eval::datasets::questions::Question;

/// An answer to be scored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The question as it was asked.
    pub question: String,
    /// The answers that the training data accepts.
    pub accepted: Vec<String>,
    /// The answer that the policy wrote.
    pub answer: Answer,
    /// The evidence that it wrote from.
    pub graph: Graph,
}

/// A host's own way to score answers in GRPO.
#[async_trait]
pub trait Reward: Send + Sync {
    /// Returns a score from 0 to 1. An error, or a score outside that range, takes the rollout out of its group.
    /// While half of a step's rollouts get errors, training pauses.
    async fn score(&self, attempt: &Attempt) -> Result<f64, Box<dyn std::error::Error + Send + Sync>>;
}

const REWARD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(600);

async fn custom_score(
    reward: &dyn Reward,
    question: &Question,
    cited: &CitedAnswer,
) -> Result<f64, RolloutError> {
    let CitedAnswer { answer, graph, .. } = cited.clone();
    let attempt =
        Attempt { question: question.question.clone(), accepted: question.answers.clone(), answer, graph };
    match tokio::time::timeout(REWARD_TIMEOUT, reward.score(&attempt)).await {
        Ok(Ok(score)) if (0.0..=1.0).contains(&score) => Ok(score),
        Ok(Ok(score)) => Err(RolloutError::Failed(format!("the reward is {score}, and not from 0 to 1"))),
        Ok(Err(error)) => Err(RolloutError::Unavailable(error.to_string())),
        Err(_) => Err(RolloutError::Unavailable(format!("no reward came within {REWARD_TIMEOUT:?}"))),
    }
}
