//! The run that a follow-up starts from.

use std::sync::Arc;

use corrobora_agents::config::ParentRun;
use corrobora_retrieval::sources::Sources;

use crate::{Error, Filter};

pub(crate) struct Parent {
    pub run: Arc<ParentRun>,
    pub filter: Filter,
    pub source_ids: Vec<String>,
    pub is_sealed: bool,
}

impl Parent {
    /// Refuses a filter that the inherited evidence might not pass.
    pub fn check(&self, filter: &Filter) -> Result<(), Error> {
        if let Some(source) = self.run.graph.evidence.iter().find(|source| !filter.admits_url(&source.url)) {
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

/// Removes from the inherited graph the quotes that the corpus no longer holds, and returns a warning for each source that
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
            source.retain_quotes(&is_held);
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
