//! Checks that a run could work, by trying each thing that it needs.

use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::FORMAT_VERSION;
use corrobora_runtime::model::{Message, Request, Role, Speaker};
use corrobora_runtime::schema::Schema;
use serde::Serialize;
use tokio::time::Instant;

use crate::research::Shared;
use crate::{CacheMode, Corrobora, Error, Event, SearchRequest, Work};

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What it was.
    pub subject: String,
    /// Whether it works.
    pub ok: bool,
    /// What was found, or what to do.
    pub detail: String,
}

impl Corrobora {
    /// Tries the journal, the settings, and each source and model, which answers one tiny request.
    pub fn check(&self) -> Work<Vec<Check>> {
        let shared = self.0.clone();
        self.0.crew.spawn(|events, _| async move {
            let mut tried = vec![
                ("journal".to_owned(), journal(&shared).await),
                ("settings".to_owned(), settings(&shared)),
            ];
            tried.extend(sources(&shared, &events).await);
            let identity = |role| format!("{:?}", shared.settings.options_of(role));
            for roles in Role::RESEARCH.chunk_by(|&a, &b| identity(a) == identity(b)) {
                let names: Vec<&str> = roles.iter().map(|role| role.name()).collect();
                let subject =
                    if roles.len() == Role::RESEARCH.len() { "model".into() } else { names.join(", ") };
                tried.push((subject, model(&shared, roles[0], &events).await));
            }
            tried.push(("device".to_owned(), device(&shared).await));
            let check = |(subject, found): (String, Result<String, Error>)| Check {
                subject,
                ok: found.is_ok(),
                detail: found.unwrap_or_else(|error| error.to_string()),
            };
            Ok(tried.into_iter().map(check).collect())
        })
    }
}

async fn journal(shared: &Shared) -> Result<String, Error> {
    let runs = shared.journal.runs().await.map_err(Error::journal)?.len();
    Ok(format!("in {}, format {FORMAT_VERSION}, runs: {runs}", shared.home.display()))
}

fn settings(shared: &Shared) -> Result<String, Error> {
    let method = shared.settings.method()?;
    method.check("Why?").map_err(Error::input)?;
    shared.settings.budget()?;
    shared.settings.sources.filter()?;
    shared.settings.sources.policy(&shared.home)?;
    Ok(format!("k = {}, rounds = {}, context_tokens = {}", method.k, method.rounds, method.context_tokens))
}

/// The default service is only named, so that nothing is sent where the user did not ask.
async fn sources(shared: &Shared, events: &Sink<Event>) -> Vec<(String, Result<String, Error>)> {
    let (settings, mut tried) = (&shared.settings.sources, Vec::new());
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
        let summary = shared.shelves.corpus((paths.clone(), Vec::new()), events).await.map(|(_, summary)| {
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
        tried.push((name.into(), service(shared, name, address).await));
    }
    tried
}

async fn service(shared: &Shared, name: &str, address: Option<&str>) -> Result<String, Error> {
    let (settings, request, started) =
        (&shared.settings.sources, SearchRequest::new("water", 1), Instant::now());
    let found = match shared.shelves.own.0.get(name) {
        Some(own) => own.search(&request).await.map(|found| found.len()),
        None => {
            let service = settings.service(name, address, &shared.shelves.web(settings)?)?;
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

async fn model(shared: &Shared, role: Role, events: &Sink<Event>) -> Result<String, Error> {
    let binding = shared.equipment.binding(&shared.settings.clone().pinned(), role, events).await?;
    let request = Request {
        task: "check",
        messages: vec![Message::new(Speaker::User, "Reply in JSON, as {\"ready\": true}.")],
        schema: Schema::object([("ready", Schema::Boolean)]),
        max_tokens: 32,
        context_tokens: 4096,
        temperature: 0.0,
        seed: 0,
        origin: Default::default(),
    };
    let started = Instant::now();
    let reply =
        binding.endpoint.complete(&*binding.model, &request, |_, _| {}).await.map_err(Error::failure)?;
    let options = shared.settings.options_of(role);
    let inner = if options.place().is_some() { "the host's" } else { "embedded" };
    let model = format!("{} ({})", binding.model.name(), options.server().unwrap_or(inner));
    corrobora_runtime::reply::parse(&reply, &request.schema).map_err(|problem| {
        Error::failed(format!(
            "{model} gave no usable JSON ({problem}); try another model, or raise reasoning_tokens"
        ))
    })?;
    Ok(format!("{model} replied in {:.1} s", started.elapsed().as_secs_f64()))
}

#[cfg(feature = "local")]
async fn device(shared: &Shared) -> Result<String, Error> {
    crate::embedded::describe(shared.settings.every_role.placement()).await
}

#[cfg(not(feature = "local"))]
async fn device(_: &Shared) -> Result<String, Error> {
    Ok("this build has no embedded model".into())
}
