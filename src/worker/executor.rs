//! A worker's models and sources, and the tasks done with them.

use std::path::Path;
use std::sync::Arc;

use corrobora_agents::swarm::RunResources;
use corrobora_agents::task_context::WorkerContext;
use corrobora_cluster::{NatsConnection, TaskExecutor, WorkerEvent, WorkerTask};
use corrobora_retrieval::corpus::Corpus;
use corrobora_retrieval::web::Web;
use corrobora_runtime::events::Sink;
use corrobora_runtime::scope::{Models, TaskResult};
use tokio_util::sync::CancellationToken;

use crate::event::send_warnings;
use crate::handle::Inner;
use crate::registry::queues::TaskKind;
use crate::registry::worker_profile;
use crate::settings::Settings;
use crate::{Error, Event, Worker, async_trait};

struct LocalExecutor {
    inner: Arc<Inner>,
    settings: Settings,
    models: Models,
    /// The corpus is not refreshed, since the worker's profile has its fingerprint from the start.
    corpus: Option<Corpus>,
    #[cfg(feature = "train")]
    rollouts: Option<corrobora_training::RolloutWorker>,
}

/// Runs tasks until `stop`, and returns how many it finished.
pub(super) async fn serve(
    inner: Arc<Inner>,
    Worker { slots, recipe }: Worker,
    events: Sink<Event>,
    stop: CancellationToken,
) -> Result<u64, Error> {
    let prepare = async {
        // This comes first, so that a mistyped address is reported before any download.
        let connection = NatsConnection::open(&inner.settings.nats.server()?).await.map_err(Error::failed)?;
        let (settings, kind) = match &recipe {
            Some(recipe) => (settings_of(&inner, recipe).await?, TaskKind::Rollouts),
            None => (inner.settings.pinned(), TaskKind::Searchers),
        };
        let (sources, warnings) = inner.sources.open(&settings.sources, &events).await?;
        send_warnings(&events, warnings);
        let models = inner.models.bindings(&settings, kind.roles(), &events).await?;
        let profile = worker_profile::of(kind, &settings, &inner.models, &sources, &events).await?;
        let executor = LocalExecutor {
            #[cfg(feature = "train")]
            rollouts: match kind {
                TaskKind::Rollouts => {
                    Some(crate::training::setup::rollout_worker(&inner, &settings, &events).await?)
                }
                TaskKind::Searchers => None,
            },
            inner: inner.clone(),
            corpus: sources.corpus().cloned(),
            settings,
            models,
        };
        Ok::<_, Error>((connection, profile, executor))
    };
    let Some((connection, profile, executor)) =
        stop.run_until_cancelled(Box::pin(prepare)).await.transpose()?
    else {
        return Ok(0);
    };
    let worker_events = events.adapt(move |event| match event {
        WorkerEvent::Ready { name } => Event::Ready { worker: name, slots },
        WorkerEvent::Finished { run_id, place } => Event::Worked { run_id, place },
        WorkerEvent::Warning(warning) => Event::warning(warning),
    });
    Box::pin(corrobora_cluster::serve(connection, profile, Arc::new(executor), slots, worker_events, stop))
        .await
        .map_err(Error::failed)
}

#[cfg(feature = "train")]
async fn settings_of(inner: &Inner, recipe: &Path) -> Result<Settings, Error> {
    crate::training::setup::worker_settings(inner, recipe).await
}

#[cfg(not(feature = "train"))]
async fn settings_of(_: &Inner, _: &Path) -> Result<Settings, Error> {
    Err(Error::input("this build cannot train; for --recipe, build it with the `train` feature"))
}

#[async_trait]
impl TaskExecutor for LocalExecutor {
    async fn execute(
        &self,
        WorkerTask { remote_scope, payload, corpus_roots, client }: WorkerTask,
    ) -> Result<TaskResult, String> {
        let corpus = self.corpus.clone().map(|corpus| corpus.as_copy_of(corpus_roots));
        let registry = &self.inner.sources;
        let assemble = |web: Web| {
            registry.assemble(&self.settings.sources, &web.with_shared_limiter(client.clone()), corpus)
        };
        let (sources, _) =
            registry.web(&self.settings.sources).and_then(assemble).map_err(|error| error.to_string())?;
        let resources = RunResources::in_process(self.models.clone(), Arc::new(sources));
        let worker_context = WorkerContext {
            remote_scope,
            step_store: client.clone(),
            resources,
            event_sink: client.event_sink(),
        };
        #[cfg(feature = "train")]
        if let Some(rollouts) = &self.rollouts {
            return Box::pin(rollouts.roll_out(worker_context, payload, |name| client.attachment(name)))
                .await;
        }
        Box::pin(self.inner.swarm.search_on_worker(worker_context, payload)).await
    }
}
