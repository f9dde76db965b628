//! The settings that decide a task's result, on which a worker and its coordinator must agree. Addresses, commands and
//! keys are each machine's own, and are left out.

use corrobora_cluster::Profile;
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use corrobora_runtime::model::Role;
use serde_json::json;

use super::models::ModelRegistry;
use super::queues::TaskKind;
use crate::settings::Settings;
use crate::{CacheMode, Error, Event, Filter, ModelOptions};

impl TaskKind {
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Searchers => &[Role::Searcher, Role::Reader],
            Self::Rollouts => &Role::RESEARCH,
        }
    }
}

pub(crate) async fn of(
    kind: TaskKind,
    settings: &Settings,
    models: &ModelRegistry,
    sources: &Sources,
    events: &Sink<Event>,
) -> Result<Profile, Error> {
    let work = match kind {
        TaskKind::Searchers => "Searchers (no --recipe)",
        TaskKind::Rollouts => "rollouts (--recipe)",
    };
    let names = Vec::from_iter(sources.source_infos().into_iter().map(|source| source.name));
    let mut profile = Profile::default().with("work", work).with("list of sources", names.join(", "));
    if let Some(corpus) = sources.corpus() {
        profile = profile.with("corpus", corpus.fingerprint().await.map_err(Error::failed)?);
    }
    let filter = settings.sources.filter()?;
    if filter != Filter::default() {
        profile = profile.with("filter", json!(filter).to_string());
    }
    let web = &settings.sources;
    if !web.searched()?.is_empty() {
        let is_frozen = web.cache == Some(CacheMode::Frozen);
        let usage = json!({"frozen": is_frozen, "open_results": web.open_results.unwrap_or(true), "jina": web.jina.unwrap_or(false)});
        profile = profile.with("use of the web", usage.to_string());
    }

    let trained = match kind {
        TaskKind::Searchers => Vec::new(),
        TaskKind::Rollouts => models.policy_roles(settings, events).await?,
    };
    for &role in kind.roles() {
        let options = settings.options_of(role);
        let mut model = String::new();
        if trained.contains(&role) {
            model = "the policy, on ".into();
        }
        model += &match options.served_name() {
            Some(name) => format!("`{name}`"),
            None => weights(models, &options, trained.contains(&role), events).await?,
        };
        if options.reasoning() > 0 {
            model += &format!(" with {} tokens of reasoning", options.reasoning());
        }
        profile = profile.with(format!("{}'s model", role.name()), model);
    }
    Ok(profile)
}

/// Identifies embedded weights by their contents, since their name may be a path. The adapter of a role that `is_trained` is
/// left out, because it comes with each task.
#[cfg(feature = "local")]
async fn weights(
    models: &ModelRegistry,
    options: &ModelOptions,
    is_trained: bool,
    events: &Sink<Event>,
) -> Result<String, Error> {
    let policy = models.policies.get(options, events).await?;
    super::embedded::with_engine(move || {
        let mut text = format!("embedded weights {}", policy.network().fingerprint()?);
        if let Some(adapter) = policy.adapter().filter(|_| !is_trained) {
            text += &format!(" with the adapter {}", adapter.fingerprint());
        }
        if let Some(tokenizer) = policy.tokenizer_fingerprint() {
            text += &format!(" with an adapter's tokenizer {tokenizer}");
        }
        Ok(text)
    })
    .await
}

#[cfg(not(feature = "local"))]
async fn weights(_: &ModelRegistry, _: &ModelOptions, _: bool, _: &Sink<Event>) -> Result<String, Error> {
    Err(Error::no_embedded_model())
}
