//! Opens a run's sources: the corpus, the search services and the host program's own.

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

use crate::settings::sources::SourceSettings;
use crate::{Error, Event, Source};

const CORPUS: &str = "corpus";

/// The host program's own sources, by name.
#[derive(Clone, Default)]
pub(crate) struct HostSources(pub BTreeMap<String, Arc<dyn Source>>);

impl std::fmt::Debug for HostSources {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.0.keys()).finish()
    }
}

#[derive(Clone)]
pub(crate) struct SourceRegistry {
    home: PathBuf,
    pub host_sources: HostSources,
    corpora: Arc<Mutex<HashMap<CorpusPaths, Corpus>>>,
    web_state: Arc<Mutex<Arc<WebState>>>,
    indexing: TaskTracker,
}

/// A corpus's roots, and the paths that are withheld under them.
type CorpusPaths = (Vec<PathBuf>, Vec<PathBuf>);

impl SourceRegistry {
    pub fn new(home: PathBuf, host_sources: HostSources, indexing: TaskTracker) -> Self {
        Self { home, host_sources, corpora: Arc::default(), web_state: Arc::default(), indexing }
    }

    /// Dropping the web state also stops the MCP servers that it started.
    pub fn release(&self) {
        lock(&self.corpora).clear();
        *lock(&self.web_state) = Arc::default();
    }

    /// Returns the sources with warnings about them, such as files of the corpus that were skipped.
    pub async fn open(
        &self,
        settings: &SourceSettings,
        events: &Sink<Event>,
    ) -> Result<(Sources, Vec<String>), Error> {
        let web = self.web(settings)?;
        // The first assembly reports a mistyped service before the corpus is indexed.
        let (sources, mut warnings) = self.assemble(settings, &web, None)?;
        let Some(paths) = settings.corpus_paths() else { return Ok((sources, warnings)) };
        let (corpus, summary) = self.corpus((paths.clone(), settings.withheld.clone()), events).await?;
        warnings.extend(summary.warnings);
        Ok((self.assemble(settings, &web, Some(corpus))?.0, warnings))
    }

    pub fn assemble(
        &self,
        settings: &SourceSettings,
        web: &Web,
        corpus: Option<Corpus>,
    ) -> Result<(Sources, Vec<String>), Error> {
        let filter = settings.filter()?;
        let mut warnings = Vec::new();
        if filter.limits_dates() {
            warnings.push("--since and --until leave out every page and file whose date is not known".into());
        }
        let mut sources = Sources::new(filter, web.clone());
        if let Some(corpus) = corpus {
            sources = sources.with_corpus(CORPUS, corpus);
        }
        for (name, address) in settings.searched()? {
            if name == CORPUS && settings.corpus_paths().is_some() {
                return Err(Error::input(
                    "the name `corpus` is taken by --corpus; call the other source something else",
                ));
            }
            if let Some(source) = self.host_sources.0.get(name) {
                sources = sources.with(name, source.clone());
                continue;
            }
            let service = settings.service(name, address, web)?;
            if service.kind == Kind::Wikipedia
                && settings.cache != Some(CacheMode::Frozen)
                && let Some((slow, fast)) = service.kind.profile().rates
                && service.account.requests_per_minute == Some(slow)
            {
                warnings.push(format!("Wikipedia takes {slow} requests a minute from anonymous callers; with your email address or URL in CORROBORA_CONTACT it takes {fast}"));
            }
            sources.register_limits(&service);
            sources = sources.with(name, Arc::new(service));
        }
        Ok((sources, warnings))
    }

    pub fn web(&self, settings: &SourceSettings) -> Result<Web, Error> {
        Ok(Web::new(lock(&self.web_state).clone(), settings.web_config(&self.home)?))
    }

    /// Opens a corpus and brings its index up to date with its files.
    pub async fn corpus(&self, paths: CorpusPaths, events: &Sink<Event>) -> Result<(Corpus, Summary), Error> {
        let corpora = self.corpora.clone();
        let indexes = self.home.join("indexes");
        let events = events.clone();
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
