//! Questions that start from an earlier run: its graph, and its sources.

use std::sync::Arc;

use corrobora_agents::config::ParentRun;
use corrobora_runtime::RELEASE;

use super::parent::Parent;
use crate::handle::Inner;
use crate::stored::run::RunConfig;
use crate::{Corrobora, Error};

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
        let mut inner = Inner::clone(&self.0);
        let stored = inner.find_run(run).await?;
        if stored.result.is_none() {
            return Err(Error::input(format!("run {} has no answer to follow up", stored.record.id)));
        }
        let config = RunConfig::of(&stored, &inner.home)?;
        let mut inherited = config.settings.sources.clone();
        let mut sources = inner.explicit.sources.filters().over(&inherited.filters());
        if inner.overrides.sources.are_unnamed() {
            inherited.recall_keys(config.source_id(), &inner.settings.pinned().sources);
            sources = sources.over(&inherited.take_sources());
            inner.settings.sources.take_sources();
        }
        inner.settings.sources = sources.over(&inner.settings.sources);

        // Another release may have drawn its arcs by other rules.
        let is_checked = config.releases == [RELEASE];
        inner.parent = Some(Arc::new(Parent {
            run: Arc::new(ParentRun::from(inner.outcome_of(stored)?).with_arcs_checked(is_checked)),
            filter: config.settings.sources.filter()?,
            source_ids: config.source_ids,
            is_sealed: config.is_sealed,
        }));
        Ok(Self(Arc::new(inner)))
    }
}
