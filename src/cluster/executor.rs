//! A worker's models and sources, and the tasks done with them.

use std::path::Path;
use std::sync::Arc;

use corrobora_agents::swarm::RunResources;
use corrobora_agents::task_context::WorkerContext;
use corrobora_cluster::{Link, TaskExecutor, WorkerEvent, WorkerTask};
use corrobora_retrieval::corpus::Corpus;
use corrobora_runtime::events::Sink;
use corrobora_runtime::scope::{Models, TaskResult};
use tokio_util::sync::CancellationToken;

use super::profile;
use crate::equipment::Labour;
use crate::research::Shared;
use crate::settings::Settings;
use crate::{Error, Event, Worker, async_trait};

struct LocalExecutor {
    shared: Arc<Shared>,
    settings: Settings,
    models: Models,
    /// As it was at the start, which is what its profile says.
    corpus: Option<Corpus>,
    #[cfg(feature = "train")]
    rollouts: Option<corrobora_training::RolloutWorker>,
}

pub(crate) async fn work(
    shared: Arc<Shared>,
    Worker { slots, recipe }: Worker,
    events: Sink<Event>,
    stop: CancellationToken,
) -> Result<u64, Error> {
    let prepare = async {
        // First, so that a slip in its address does not wait for a download.
        let link = Link::open(&shared.settings.nats.server()?).await.map_err(Error::failed)?;
        let (settings, labour) = match &recipe {
            Some(recipe) => (settings_of(&shared, recipe).await?, Labour::Rollouts),
            None => (shared.settings.clone().pinned(), Labour::Searchers),
        };
        let (sources, warnings) = shared.shelves.sources(&settings.sources, &events).await?;
        warnings.into_iter().for_each(|warning| events.send(Event::warning(warning)));
        let models = shared.equipment.bindings(&settings, labour.roles(), &events).await?;
        let profile = profile::of(&shared, &settings, labour, &sources, &events).await?;
        let kit = LocalExecutor {
            #[cfg(feature = "train")]
            rollouts: match labour {
                Labour::Rollouts => {
                    Some(crate::training::setup::rollout_worker(&shared, &settings, &events).await?)
                }
                Labour::Searchers => None,
            },
            shared: shared.clone(),
            corpus: sources.corpus().cloned(),
            settings,
            models,
        };
        Ok::<_, Error>((link, profile, kit))
    };
    let Some((link, profile, kit)) = stop.run_until_cancelled(Box::pin(prepare)).await.transpose()? else {
        return Ok(0);
    };
    let remarks = events.adapt(move |remark| match remark {
        WorkerEvent::Ready { name } => Event::Ready { worker: name, slots },
        WorkerEvent::Finished { run_id, place } => Event::Worked { run_id, place },
        WorkerEvent::Warning(warning) => Event::warning(warning),
    });
    Box::pin(corrobora_cluster::serve(link, profile, Arc::new(kit), slots, remarks, stop))
        .await
        .map_err(Error::failed)
}

#[cfg(feature = "train")]
async fn settings_of(shared: &Shared, recipe: &Path) -> Result<Settings, Error> {
    crate::training::setup::worker_settings(shared, recipe).await
}

#[cfg(not(feature = "train"))]
async fn settings_of(_: &Shared, _: &Path) -> Result<Settings, Error> {
    Err(Error::input("this build cannot train; for --recipe, build it with the `train` feature"))
}

#[async_trait]
impl TaskExecutor for LocalExecutor {
    async fn carry_out(
        &self,
        WorkerTask { remote_scope, order, corpus_roots, line }: WorkerTask,
    ) -> Result<TaskResult, String> {
        let corpus = self.corpus.clone().map(|corpus| corpus.as_copy_of(corpus_roots));
        let sources = self
            .shared
            .shelves
            .under(line.clone(), &self.settings.sources, corpus)
            .map_err(|error| error.to_string())?;
        let resources = RunResources::in_process(self.models.clone(), Arc::new(sources));
        let worker_context =
            WorkerContext { remote_scope, step_store: line.clone(), resources, news: line.news() };
        #[cfg(feature = "train")]
        if let Some(rollouts) = &self.rollouts {
            return Box::pin(rollouts.roll_out(worker_context, order, |name| line.attachment(name))).await;
        }
        Box::pin(self.shared.swarm.search_on_worker(worker_context, order)).await
    }
}
