//! A group of rollouts as a queue's task, and the worker that runs it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use corrobora_agents::swarm::Swarm;
use corrobora_agents::task_context::{TaskContext, TaskSpec, WorkerContext};
use corrobora_policy::{Adapter, NaiveDate, Policy};
use corrobora_runtime::events::Sink;
use corrobora_runtime::lock;
use corrobora_runtime::model::Role;
use corrobora_runtime::queue::{Attachment, TaskPayload};
use corrobora_runtime::scope::TaskResult;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::StepSampler;
use super::group::{GroupConfig, GroupSampler};

/// This leaves room for the stage's first weights and those of the steps in flight.
const MAX_CACHED_ADAPTERS: usize = 4;

#[derive(Serialize, Deserialize)]
struct GroupTask {
    task_spec: TaskSpec,
    config: GroupConfig,
    time_limit: Option<Duration>,
    date: NaiveDate,
    /// The names of the attachments with the trained weights and with the frozen weights.
    weights: [String; 2],
}

pub(super) fn payload(step: &StepSampler, config: &GroupConfig, task: &TaskContext) -> TaskPayload {
    let attachments = [attachment(&step.policy, step.version), attachment(&step.frozen, step.earlier_steps)];
    let body = serde_json::json!(GroupTask {
        task_spec: task.task_spec(),
        config: config.clone(),
        time_limit: step.runner.context.time_limit,
        date: step.policy.date(),
        weights: attachments.each_ref().map(|attachment| attachment.name.clone()),
    });
    // Samples are not in the journal, so a group cannot resume from there.
    TaskPayload { body, attachments: attachments.into(), is_resumable: false, event_sink: Sink::discard() }
}

/// The version travels with the weights, so a worker reports the one that it really used.
fn attachment(policy: &Policy, version: usize) -> Attachment {
    let adapter = policy.adapter().expect("each version of the policy is an adapter").clone();
    Attachment {
        name: format!("adapter-{:016x}-{}-{version}", *crate::PROCESS_ID, adapter.version()),
        contents: Arc::new(move || [&(version as u64).to_le_bytes()[..], &adapter.to_bytes()].concat()),
    }
}

/// A policy and its version. Groups that need it at the same time share one download.
type CachedPolicy = Arc<OnceCell<(usize, Policy)>>;

/// Samples groups for a training in another process.
pub struct RolloutWorker {
    swarm: Swarm,
    policy: Policy,
    /// The roles that the policy plays.
    roles: Vec<Role>,
    /// The keys are attachments' names, and the most recently used comes first.
    cache: Mutex<VecDeque<(String, CachedPolicy)>>,
}

impl RolloutWorker {
    pub fn new(swarm: Swarm, policy: Policy, roles: Vec<Role>) -> Self {
        Self { swarm, policy, roles, cache: Mutex::default() }
    }

    /// `fetch` returns an attachment's contents.
    pub async fn roll_out<F: Future<Output = Result<Vec<u8>, String>>>(
        &self,
        mut worker: WorkerContext,
        body: Value,
        fetch: impl Fn(String) -> F,
    ) -> Result<TaskResult, String> {
        let GroupTask { task_spec, config, time_limit, date, weights: [trained, frozen] } =
            serde_json::from_value(body).map_err(|error| error.to_string())?;
        let (version, trained) = self.load_policy(trained, &fetch).await?;
        let (_, frozen) = self.load_policy(frozen, &fetch).await?;
        let sampler = GroupSampler::new(config, version, &trained.with_date(date), &frozen.with_date(date));
        for (&role, binding) in worker.resources.models.iter_mut().filter(|it| self.roles.contains(it.0)) {
            binding.model = sampler.model_for(role);
        }
        worker.resources.sources.tolerate_fatal_errors();
        // Nobody watches a rollout's events.
        worker.event_sink = Sink::discard();
        let roll_out = |task: TaskContext| async move { sampler.roll_out(&task).await };
        Ok(self.swarm.on_worker(worker, task_spec, time_limit, roll_out).await)
    }

    async fn load_policy<F: Future<Output = Result<Vec<u8>, String>>>(
        &self,
        name: String,
        fetch: &impl Fn(String) -> F,
    ) -> Result<(usize, Policy), String> {
        let entry = {
            let mut cache = lock(&self.cache);
            let hit = cache.iter().position(|(key, _)| *key == name).and_then(|at| cache.remove(at));
            cache.truncate(MAX_CACHED_ADAPTERS - 1);
            cache.push_front(hit.unwrap_or_else(|| (name.clone(), CachedPolicy::default())));
            cache[0].1.clone()
        };
        let load = || async {
            let bytes = fetch(name).await?;
            let policy = self.policy.clone();
            let decode = move || {
                let (version, adapter) = bytes.split_first_chunk().ok_or("the adapter is cut short")?;
                let adapter = Arc::new(Adapter::from_bytes(adapter, policy.network())?);
                let policy = policy.with_adapter("training", adapter)?;
                Ok::<_, String>((u64::from_le_bytes(*version) as usize, policy))
            };
            tokio::task::spawn_blocking(decode).await.map_err(|error| error.to_string())?
        };
        entry.get_or_try_init(load).await.cloned()
    }
}
