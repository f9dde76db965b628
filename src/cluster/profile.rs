//! What decides a task's result. Addresses, commands and keys are each machine's own, and are left out.

use corrobora_cluster::Profile;
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::events::Sink;
use serde_json::json;

use crate::equipment::Labour;
use crate::research::Shared;
use crate::settings::Settings;
use crate::{CacheMode, Error, Event, Filter, ModelOptions};

pub(super) async fn of(
    shared: &Shared,
    settings: &Settings,
    labour: Labour,
    sources: &Sources,
    events: &Sink<Event>,
) -> Result<Profile, Error> {
    let work = match labour {
        Labour::Searchers => "Searchers (no --recipe)",
        Labour::Rollouts => "rollouts (--recipe)",
    };
    let names = Vec::from_iter(sources.source_infos().into_iter().map(|listing| listing.name));
    let mut profile = Profile::default().with("work", work).with("list of sources", names.join(", "));
    if let Some(corpus) = sources.corpus() {
        profile = profile.with("corpus", corpus.fingerprint().await.map_err(Error::failed)?);
    }
    let (filter, web) = (settings.sources.filter()?, &settings.sources);
    if filter != Filter::default() {
        profile = profile.with("filter", json!(filter).to_string());
    }
    if !web.searched()?.is_empty() {
        let (is_frozen, opens, jina) = (
            web.cache == Some(CacheMode::Frozen),
            web.open_results.unwrap_or(true),
            web.jina.unwrap_or(false),
        );
        profile = profile.with(
            "use of the web",
            json!({"frozen": is_frozen, "open_results": opens, "jina": jina}).to_string(),
        );
    }

    let trained = match labour {
        Labour::Searchers => Vec::new(),
        Labour::Rollouts => shared.equipment.policy_roles(settings, events).await?,
    };
    for &role in labour.roles() {
        let options = settings.options_of(role);
        let mut model = String::new();
        if trained.contains(&role) {
            model = "the policy, on ".into();
        }
        model += &match options.served_name() {
            Some(name) => format!("`{name}`"),
            None => weights(shared, &options, trained.contains(&role), events).await?,
        };
        if options.reasoning() > 0 {
            model += &format!(" with {} tokens of reasoning", options.reasoning());
        }
        profile = profile.with(format!("{}'s model", role.name()), model);
    }
    Ok(profile)
}

/// By their contents, since their name may be a path. The adapter of a role that `is_trained` comes with each task.
#[cfg(feature = "local")]
async fn weights(
    shared: &Shared,
    options: &ModelOptions,
    is_trained: bool,
    events: &Sink<Event>,
) -> Result<String, Error> {
    let policy = shared.equipment.policies.get(options, events).await?;
    crate::embedded::blocking(move || {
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
async fn weights(_: &Shared, _: &ModelOptions, _: bool, _: &Sink<Event>) -> Result<String, Error> {
    Err(crate::equipment::no_embedded_model())
}
