//! The wrappers through which a group's actors call the policy. Nothing else differs between training and answering.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use corrobora_agents::rollout::GroupPosition;
use corrobora_policy::{Policy, Sample};
use corrobora_runtime::lock;
use corrobora_runtime::model::{Model, ModelError, Reply, Request};
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// Serves a role that trains. It samples at the stage's temperature, and keeps the tokens and log-probabilities.
pub(super) struct RecordingModel {
    policy: Policy,
    temperature: f32,
    /// They are stored by step key, so that a restarted actor's step counts once.
    samples: Mutex<BTreeMap<String, Sample>>,
}

impl RecordingModel {
    pub fn new(policy: Policy, temperature: f32) -> Self {
        Self { policy, temperature, samples: Mutex::default() }
    }

    pub fn take(&self, rollout: usize) -> Vec<Sample> {
        let mut samples = lock(&self.samples);
        let taken =
            samples.extract_if(.., |key, _| GroupPosition::of(key) == GroupPosition::Rollout(rollout));
        taken.map(|(_, sample)| sample).collect()
    }
}

#[async_trait]
impl Model for RecordingModel {
    fn name(&self) -> &str {
        self.policy.name()
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let is_shared_round = GroupPosition::of(&request.origin.key) == GroupPosition::FirstRound;
        let temperature = if is_shared_round { request.temperature } else { self.temperature };
        let (reply, sample) = self.policy.sample(&Request { temperature, ..request.clone() }).await?;
        lock(&self.samples).insert(request.origin.key.clone(), sample);
        Ok(reply)
    }

    fn extra_tokens(&self, request: &Request) -> usize {
        self.policy.extra_tokens(request)
    }

    fn last_activity(&self) -> Option<Instant> {
        self.policy.last_activity()
    }
}

/// Serves a role that does not train. Rollouts often send the same request, and one greedy reply serves them all.
pub(super) struct CachedModel {
    policy: Policy,
    replies: Mutex<HashMap<String, Arc<OnceCell<Reply>>>>,
}

impl CachedModel {
    pub fn new(policy: Policy) -> Self {
        Self { policy, replies: Mutex::default() }
    }
}

#[async_trait]
impl Model for CachedModel {
    fn name(&self) -> &str {
        self.policy.name()
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let Request { messages, schema, max_tokens, context_tokens, temperature, seed, .. } = request;
        let seed = (*temperature > 0.0).then_some(seed);
        let cache_key = format!("{:?}", (messages, schema, max_tokens, context_tokens, seed));
        let reply = lock(&self.replies).entry(cache_key).or_default().clone();
        reply.get_or_try_init(|| self.policy.complete(request)).await.cloned()
    }

    fn extra_tokens(&self, request: &Request) -> usize {
        self.policy.extra_tokens(request)
    }

    fn last_activity(&self) -> Option<Instant> {
        self.policy.last_activity()
    }
}

#[cfg(test)]
mod tests {
    use corrobora_policy::{Device, LoadOptions};
    use corrobora_runtime::model::{Message, Origin, Speaker};
    use corrobora_runtime::schema::Schema;
    use corrobora_runtime::supervisor::{RestartPolicy, Supervisor};

    use super::*;

    #[tokio::test]
    async fn a_rollout_is_given_each_of_its_own_calls_once_and_no_shadow() {
        let supervisor = Supervisor::root(RestartPolicy::default()).await.unwrap();
        let options = LoadOptions {
            device: Device::Cpu,
            precision: None,
            kv_cache_bytes: 1 << 24,
            reasoning_tokens: 0,
        };
        let policy = Policy::load("tiny", crate::tests::tiny_model("llama"), options, &supervisor).await;
        let recorder = RecordingModel::new(policy.unwrap(), 0.7);
        for key in [
            "plan1#1",
            "rollout1/answer#1",
            "rollout1/answer#1",
            "rollout1/shadow/answer#1",
            "rollout12/answer#1",
        ] {
            let request = Request {
                task: "test",
                messages: vec![Message::new(Speaker::User, "Well?")],
                schema: Schema::Boolean,
                max_tokens: 9,
                context_tokens: 99,
                temperature: 0.0,
                seed: 0,
                origin: Origin { key: key.into(), ..Default::default() },
            };
            recorder.complete(&request).await.unwrap();
        }
        let [sample] = &recorder.take(1)[..] else { panic!("one call counts") };
        let temperature = sample.tokens().iter().find_map(|token| Some(token.choice.as_ref()?.temperature));
        assert_eq!(temperature, Some(0.7));
    }
}
