//! Checks that a run could work, by trying each thing that it needs.

#[cfg(feature = "cli")]
pub(crate) mod device;
#[cfg(all(feature = "cli", feature = "local"))]
mod engine;

use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::FORMAT_VERSION;
use corrobora_runtime::model::Role;
use corrobora_runtime::model_check::check_model;
use serde::Serialize;
use tokio::time::Instant;

use crate::handle::Inner;
use crate::{CacheMode, Corrobora, Error, Event, SearchRequest, Work};

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub subject: String,
    /// Whether it works.
    pub ok: bool,
    /// What was found, or what to do.
    pub detail: String,
}

impl Corrobora {
    /// Tries the journal, the settings, and each source and model, which answers one tiny request.
    pub fn check(&self) -> Work<Vec<Check>> {
        let inner = self.0.clone();
        self.0.tasks.spawn(|events, _| async move {
            let mut tried = vec![
                ("journal".to_owned(), journal(&inner).await),
                ("settings".to_owned(), settings(&inner)),
            ];
            tried.extend(sources(&inner, &events).await);
            let identity = |role| format!("{:?}", inner.settings.options_of(role));
            for roles in Role::RESEARCH.chunk_by(|&a, &b| identity(a) == identity(b)) {
                let names: Vec<&str> = roles.iter().map(|role| role.name()).collect();
                let subject =
                    if roles.len() == Role::RESEARCH.len() { "model".into() } else { names.join(", ") };
                tried.push((subject, model(&inner, roles[0], &events).await));
            }
            tried.push(("device".to_owned(), device(&inner).await));
            let check = |(subject, found): (String, Result<String, Error>)| Check {
                subject,
                ok: found.is_ok(),
                detail: found.unwrap_or_else(|error| error.to_string()),
            };
            Ok(tried.into_iter().map(check).collect())
        })
    }
}

async fn journal(inner: &Inner) -> Result<String, Error> {
    let runs = inner.journal.runs().await.map_err(Error::journal)?.len();
    Ok(format!("in {}, format {FORMAT_VERSION}, runs: {runs}", inner.home.display()))
}

fn settings(inner: &Inner) -> Result<String, Error> {
    let research = inner.settings.research_config()?;
    research.check("Why?").map_err(Error::input)?;
    inner.settings.budget()?;
    inner.settings.sources.filter()?;
    inner.settings.sources.web_config(&inner.home)?;
    let profiles = Role::RESEARCH.map(|role| format!("{} {}", research.roles[role].profile, role.name()));
    Ok(format!("k = {}, rounds = {}, profiles: {}", research.k, research.rounds, profiles.join(", ")))
}

/// The default service is only named, so that nothing is sent where the user did not ask.
async fn sources(inner: &Inner, events: &Sink<Event>) -> Vec<(String, Result<String, Error>)> {
    let settings = &inner.settings.sources;
    let mut tried = Vec::new();
    let searched = match settings.searched() {
        _ if settings.are_unnamed() => {
            let detail =
                "none is named, so `ask` will search Wikipedia; `doctor --search wikipedia` tries it";
            return vec![("sources".into(), Ok(detail.into()))];
        }
        Ok(searched) => searched,
        Err(error) => return vec![("sources".into(), Err(error))],
    };
    if let Some(paths) = settings.corpus_paths() {
        let summary = inner.sources.corpus((paths.clone(), Vec::new()), events).await.map(|(_, summary)| {
            format!(
                "files: {}, passages: {}, skipped: {}",
                summary.files,
                summary.passages,
                summary.warnings.len()
            )
        });
        tried.push(("corpus".into(), summary));
    }
    for (name, address) in searched {
        tried.push((name.into(), service(inner, name, address).await));
    }
    tried
}

async fn service(inner: &Inner, name: &str, address: Option<&str>) -> Result<String, Error> {
    let settings = &inner.settings.sources;
    let request = SearchRequest::new("water", 1);
    let started = Instant::now();
    let found = match inner.sources.host_sources.0.get(name) {
        Some(own) => own.search(&request).await.map(|found| found.len()),
        None => {
            let service = settings.service(name, address, &inner.sources.web(settings)?)?;
            if settings.cache == Some(CacheMode::Frozen) {
                return Ok("not tried, since the cache is frozen".into());
            }
            service.probe(&request).await
        }
    };
    Ok(format!(
        "answered in {:.1} s, results: {}",
        started.elapsed().as_secs_f64(),
        found.map_err(Error::failed)?
    ))
}

async fn model(inner: &Inner, role: Role, events: &Sink<Event>) -> Result<String, Error> {
    let binding = inner.models.binding(&inner.settings.pinned(), role, events).await?;
    let started = Instant::now();
    let reply = check_model(&binding.endpoint, &*binding.model).await.map_err(Error::failure)?;
    let seconds = started.elapsed().as_secs_f64();
    let options = inner.settings.options_of(role);
    let kind = if options.endpoint_name().is_some() { "the host's" } else { "embedded" };
    let model = format!("{} ({})", binding.model.name(), options.server().unwrap_or(kind));
    let reply = reply.map_err(|problem| {
        Error::failed(format!(
            "{model} gave no usable JSON ({problem}); try another model, or raise reasoning_tokens"
        ))
    })?;
    let mut detail = format!("{model} replied in {seconds:.1} s");
    if let Some(window) = binding.model.context_window().await {
        detail += &format!(", context window: {window}");
    }
    if reply.schema_refused {
        detail += ", but its server enforces no schema";
    }
    Ok(detail)
}

#[cfg(feature = "local")]
async fn device(inner: &Inner) -> Result<String, Error> {
    crate::registry::embedded::describe(inner.settings.every_role.placement()).await
}

#[cfg(not(feature = "local"))]
async fn device(_: &Inner) -> Result<String, Error> {
    Ok("this build has no embedded model".into())
}
