//! Questions that start from an earlier run: its graph, and its sources.

use std::sync::Arc;

use corrobora_agents::method::ParentRun;
use corrobora_retrieval::sources::Sources;
use corrobora_runtime::RELEASE;

use crate::research::Shared;
use crate::stored::run::RunConfig;
use crate::{Corrobora, Error, Filter};

/// The run that a handle's questions follow.
pub(crate) struct Parent {
    pub earlier: Arc<ParentRun>,
    filter: Filter,
    source_ids: Vec<String>,
    is_sealed: bool,
}

impl Corrobora {
    /// A handle whose questions follow up a run: each starts from that run's graph, and may say "it" or "she" of
    /// what that run was about. `run` is an id, the start of one, or `last`.
    ///
    /// They search that run's sources, since their queries carry names from its evidence. Only sources that are named
    /// through [`with`](Self::with) replace those.
    ///
    /// ```no_run
    /// # async fn example(corrobora: corrobora::Corrobora) -> Result<(), corrobora::Error> {
    /// let first = corrobora.ask("Who built the ferry?").await?;
    /// let second = corrobora.following(&first.run_id).await?.ask("And who owns them now?").await?;
    /// # Ok(()) }
    /// ```
    pub async fn following(&self, run: &str) -> Result<Self, Error> {
        let mut shared = Shared::clone(&self.0);
        let stored = shared.journal.find_run(run).await.map_err(Error::journal)?;
        if stored.result.is_none() {
            return Err(Error::input(format!("run {} has no answer to follow up", stored.record.id)));
        }
        let config = RunConfig::of(&stored, &shared.home)?;
        let mut inherited = config.settings.sources.clone();
        let mut sources = shared.explicit.sources.filters().over(&inherited.filters());
        if shared.own.sources.are_unnamed() {
            inherited.recall_keys(config.source_id(), &shared.settings.clone().pinned().sources);
            sources = sources.over(&inherited.take_sources());
            shared.settings.sources.take_sources();
        }
        shared.settings.sources = sources.over(&shared.settings.sources);

        // Another release may have drawn its arcs by other rules.
        let is_checked = config.releases == [RELEASE];
        shared.parent = Some(Arc::new(Parent {
            earlier: Arc::new(ParentRun::from(shared.outcome_of(stored)?).with_arcs_checked(is_checked)),
            filter: config.settings.sources.filter()?,
            source_ids: config.source_ids,
            is_sealed: config.is_sealed,
        }));
        Ok(Self(Arc::new(shared)))
    }
}

impl Shared {
    /// A follow-up holds its parent's text, so it is as private as that run.
    pub fn with_parent(&self, config: RunConfig) -> RunConfig {
        match &self.parent {
            Some(parent) => {
                RunConfig { is_sealed: parent.is_sealed, ..config.after_reading(&parent.source_ids) }
            }
            None => config,
        }
    }
}

impl Parent {
    /// Refuses a filter that the inherited evidence might not pass.
    pub fn check(&self, filter: &Filter) -> Result<(), Error> {
        if let Some(source) =
            self.earlier.graph.evidence.iter().find(|source| !filter.admits_url(&source.url))
        {
            return Err(Error::input(format!(
                "the earlier run quotes {}, which is outside these domains; ask it as a new question",
                source.url
            )));
        }
        let ends_sooner = filter
            .until
            .as_ref()
            .is_some_and(|until| self.filter.until.as_ref().is_none_or(|old| until < old));
        if filter.since > self.filter.since || ends_sooner {
            return Err(Error::input(
                "the earlier run's sources were not held to these dates; ask it as a new question",
            ));
        }
        Ok(())
    }
}

/// Takes out of the inherited graph the quotes that the corpus no longer holds, and gives a warning for each source that
/// lost any. Pages of the web are not fetched again.
pub(crate) async fn drop_stale_quotes(
    earlier: &mut Arc<ParentRun>,
    sources: &Sources,
    has_only_corpus: bool,
) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    let mut graph = earlier.graph.clone();
    for source in &mut graph.evidence {
        let held = match sources.corpus() {
            Some(corpus) => corpus.document(&source.url).await.map_err(Error::failed)?,
            None => None,
        };
        let text = match held {
            Some(document) => document.text,
            None if has_only_corpus || source.url.starts_with("file:") => String::new(),
            None => continue,
        };
        let is_held = Vec::from_iter(source.quotes.iter().map(|quote| text.contains(quote)));
        if is_held.contains(&false) {
            let mut keeps = is_held.iter();
            source.quotes.retain(|_| keeps.next() == Some(&true));
            let mut keeps = is_held.iter();
            source.pages.retain(|_| keeps.next() == Some(&true));
            warnings.push(format!(
                "quotes of the earlier run were dropped, since the corpus no longer has them in {}",
                source.url
            ));
        }
    }
    if !warnings.is_empty() {
        *earlier = Arc::new(earlier.with_fewer_quotes(&graph));
    }
    Ok(warnings)
}
