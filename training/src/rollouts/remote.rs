//! A group of rollouts as a queue's task, and the worker's side of it.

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

use super::Sampling;
use super::cast::{Cast, Direction};

/// The stage's first weights, and those of the steps in flight.
const KEPT_ADAPTERS: usize = 4;

#[derive(Serialize, Deserialize)]
struct GroupOrder {
    task_spec: TaskSpec,
    direction: Direction,
    time_limit: Option<Duration>,
    date: NaiveDate,
    /// The attachments with the weights of the roles that train, and of the others.
    weights: [String; 2],
}

pub(super) fn order(sampling: &Sampling, direction: &Direction, task_context: &TaskContext) -> TaskPayload {
    let attachments =
        [attachment(&sampling.pupil, sampling.version), attachment(&sampling.fixed, sampling.earlier_steps)];
    let order = GroupOrder {
        task_spec: task_context.task_spec(),
        direction: direction.clone(),
        time_limit: sampling.training_context.time_limit,
        date: sampling.pupil.date(),
        weights: attachments.each_ref().map(|attachment| attachment.name.clone()),
    };
    // Samples are not in the journal, so a group cannot go on from there.
    TaskPayload {
        body: serde_json::json!(order),
        attachments: attachments.into(),
        is_resumable: false,
        news: Sink::discard(),
    }
}

/// The version travels with the weights, so a worker reports the one that it really used.
fn attachment(policy: &Policy, version: usize) -> Attachment {
    let adapter = policy.adapter().expect("each version of the policy is an adapter").clone();
    Attachment {
        name: format!("adapter-{:016x}-{}-{version}", *crate::PROCESS, adapter.version()),
        contents: Arc::new(move || [&(version as u64).to_le_bytes()[..], &adapter.to_bytes()].concat()),
    }
}

type Version = Arc<OnceCell<(usize, Policy)>>;

/// Samples groups for a training elsewhere.
pub struct RolloutWorker {
    swarm: Swarm,
    policy: Policy,
    /// Those that the policy plays.
    roles: Vec<Role>,
    /// By attachment, the last used first.
    versions: Mutex<VecDeque<(String, Version)>>,
}

impl RolloutWorker {
    pub fn new(swarm: Swarm, policy: Policy, roles: Vec<Role>) -> Self {
        Self { swarm, policy, roles, versions: Mutex::default() }
    }

    /// `fetch` gives an attachment's contents.
    pub async fn roll_out<F: Future<Output = Result<Vec<u8>, String>>>(
        &self,
        mut worker_context: WorkerContext,
        order: Value,
        fetch: impl Fn(String) -> F,
    ) -> Result<TaskResult, String> {
        let GroupOrder { task_spec, direction, time_limit, date, weights: [pupil, fixed] } =
            serde_json::from_value(order).map_err(|error| error.to_string())?;
        let ((version, pupil), (_, fixed)) =
            (self.version(pupil, &fetch).await?, self.version(fixed, &fetch).await?);
        let cast = Cast::new(direction, version, &pupil.with_date(date), &fixed.with_date(date));
        for (&role, binding) in
            worker_context.resources.models.iter_mut().filter(|(role, _)| self.roles.contains(role))
        {
            binding.model = cast.model_of(role);
        }
        worker_context.resources.sources.tolerate_refusals();
        // Nobody watches a rollout's events.
        worker_context.news = Sink::discard();
        Ok(self
            .swarm
            .on_worker(worker_context, task_spec, time_limit, |task_context| async move {
                cast.roll_out(&task_context).await
            })
            .await)
    }

    async fn version<F: Future<Output = Result<Vec<u8>, String>>>(
        &self,
        name: String,
        fetch: &impl Fn(String) -> F,
    ) -> Result<(usize, Policy), String> {
        let version = {
            let mut versions = lock(&self.versions);
            let known =
                versions.iter().position(|(known, _)| *known == name).and_then(|at| versions.remove(at));
            versions.truncate(KEPT_ADAPTERS - 1);
            versions.push_front(known.unwrap_or_else(|| (name.clone(), Version::default())));
            versions[0].1.clone()
        };
        let load = || async {
            let (bytes, policy) = (fetch(name).await?, self.policy.clone());
            let read = move || {
                let (version, adapter) = bytes.split_first_chunk().ok_or("the adapter is cut short")?;
                let adapter = Arc::new(Adapter::from_bytes(adapter, policy.network())?);
                Ok::<_, String>((
                    u64::from_le_bytes(*version) as usize,
                    policy.with_adapter("training", adapter)?,
                ))
            };
            tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())?
        };
        version.get_or_try_init(load).await.cloned()
    }
}
