//! The corpus, the services and the host's own sources, put together for a run.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use corrobora_retrieval::corpus::{Corpus, Summary};
use corrobora_retrieval::services::Kind;
use corrobora_retrieval::sources::Sources;
use corrobora_retrieval::web::{CacheMode, Web, WebState};
use corrobora_runtime::events::Sink;
use corrobora_runtime::lock;
use tokio_util::task::TaskTracker;

use crate::settings::SourceSettings;
use crate::{Error, Event, Source};

const CORPUS: &str = "corpus";

/// By name.
#[derive(Clone, Default)]
pub(crate) struct HostSources(pub BTreeMap<String, Arc<dyn Source>>);

impl std::fmt::Debug for HostSources {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.0.keys()).finish()
    }
}

/// Indexes and connections are made on first use, then shared by every run.
#[derive(Clone)]
pub(crate) struct Shelves {
    home: PathBuf,
    pub own: HostSources,
    corpora: Arc<Mutex<HashMap<CorpusPaths, Corpus>>>,
    network: Arc<Mutex<Arc<WebState>>>,
    indexing: TaskTracker,
}

/// Its roots, and what is withheld under them.
type CorpusPaths = (Vec<PathBuf>, Vec<PathBuf>);

/// All but the corpus, which comes first in the list.
struct Assembly {
    sources: Sources,
    named: Vec<(String, Arc<dyn Source>)>,
}

impl Assembly {
    fn with(self, corpus: Option<Corpus>) -> Sources {
        let sources =
            corpus.into_iter().fold(self.sources, |sources, corpus| sources.with_corpus(CORPUS, corpus));
        self.named.into_iter().fold(sources, |sources, (name, source)| sources.with(name, source))
    }
}

impl Shelves {
    pub fn new(home: PathBuf, own: HostSources, indexing: TaskTracker) -> Self {
        Self { home, own, corpora: Arc::default(), network: Arc::default(), indexing }
    }

    /// The network takes with it the MCP servers that it started.
    pub fn release(&self) {
        lock(&self.corpora).clear();
        *lock(&self.network) = Arc::default();
    }

    /// With warnings, such as files of the corpus that were skipped.
    pub async fn sources(
        &self,
        settings: &SourceSettings,
        events: &Sink<Event>,
    ) -> Result<(Sources, Vec<String>), Error> {
        let (assembly, mut warnings) = self.assemble(settings, self.web(settings)?)?;
        // Last, so that a slip in a flag does not wait for an index.
        let mut corpus = None;
        if let Some(paths) = settings.corpus_paths() {
            let (indexed, summary) = self.corpus((paths.clone(), settings.withheld.clone()), events).await?;
            corpus = Some(indexed);
            warnings.extend(summary.warnings);
        }
        Ok((assembly.with(corpus), warnings))
    }

    /// For one of a worker's tasks.
    #[cfg(feature = "nats")]
    pub fn under(
        &self,
        shared_limiter: Arc<dyn corrobora_retrieval::web::SharedRateLimiter>,
        settings: &SourceSettings,
        corpus: Option<Corpus>,
    ) -> Result<Sources, Error> {
        Ok(self.assemble(settings, self.web(settings)?.under(shared_limiter))?.0.with(corpus))
    }

    fn assemble(&self, settings: &SourceSettings, web: Web) -> Result<(Assembly, Vec<String>), Error> {
        let mut sources = Sources::new(settings.filter()?, web.clone());
        let (mut named, mut warnings) = (Vec::new(), Vec::new());
        if settings.filter()?.limits_dates() {
            warnings.push("--since and --until leave out every page and file whose date is not known".into());
        }
        for (name, address) in settings.searched()? {
            if name == CORPUS && settings.corpus_paths().is_some() {
                return Err(Error::input(
                    "the name `corpus` is taken by --corpus; call the other source something else",
                ));
            }
            if let Some(own) = self.own.0.get(name) {
                named.push((name.to_owned(), own.clone()));
                continue;
            }
            let service = settings.service(name, address, &web)?;
            let rates = service
                .kind
                .profile()
                .rates
                .filter(|_| service.kind == Kind::Wikipedia && settings.cache != Some(CacheMode::Frozen));
            if let Some((slow, fast)) =
                rates.filter(|&(slow, _)| service.account.requests_per_minute == Some(slow))
            {
                warnings.push(format!("Wikipedia takes {slow} requests a minute from strangers; with your email address or URL in CORROBORA_CONTACT it takes {fast}"));
            }
            sources.guard(&service);
            named.push((name.to_owned(), Arc::new(service)));
        }
        Ok((Assembly { sources, named }, warnings))
    }

    pub fn web(&self, settings: &SourceSettings) -> Result<Web, Error> {
        Ok(Web::new(lock(&self.network).clone(), settings.policy(&self.home)?))
    }

    /// Brought up to date with its files.
    pub async fn corpus(&self, paths: CorpusPaths, events: &Sink<Event>) -> Result<(Corpus, Summary), Error> {
        let (corpora, indexes, events) = (self.corpora.clone(), self.home.join("indexes"), events.clone());
        let refresh = move || {
            let known = lock(&corpora).get(&paths).cloned();
            let corpus = known.map_or_else(|| Corpus::open_without(&paths.0, &paths.1, &indexes), Ok)?;
            let summary = corpus.refresh(&|done, total| events.send(Event::Indexing { done, total }))?;
            lock(&corpora).insert(paths, corpus.clone());
            Ok((corpus, summary))
        };
        self.indexing.spawn_blocking(refresh).await.map_err(Error::failed)?.map_err(Error::corpus)
    }
}
