//! The texts that a run's quotes were cut from.

use std::cmp::Reverse;

use corrobora_retrieval::address;
use corrobora_runtime::Failure;

use crate::stored::run::RunConfig;
use crate::{Corrobora, Document, Error};

impl Corrobora {
    /// The passages that a run was given from the source at `url`, longest first. They come from the journal, so nothing is fetched.
    /// They hold all its quotes, except any from a search result whose address then redirected here.
    ///
    /// A follow-up has those of the runs that it follows too, unless these are deleted.
    pub async fn passages(&self, run: &str, url: &str) -> Result<Vec<Document>, Error> {
        let mut outcomes = Vec::new();
        let mut next = Some(self.0.find_run(run).await?);
        while let Some(stored) = next.take() {
            outcomes.extend(self.0.journal.tool_outcomes(&stored.record.id).await.map_err(Error::journal)?);
            if let Some(parent) =
                RunConfig::of(&stored, &self.0.home).ok().and_then(|config| config.research.earlier)
            {
                next = self.0.find_run_if_kept(&parent.run_id).await?;
            }
        }
        let identity = address::identity(url);
        tokio::task::spawn_blocking(move || of_source(&outcomes, &identity)).await.map_err(Error::failed)
    }
}

/// The documents in the journalled outcomes of tool calls.
pub(crate) fn documents(outcomes: &[String]) -> impl Iterator<Item = Document> {
    type Stored = Result<Result<Vec<Document>, String>, Failure>;
    outcomes.iter().filter_map(|json| serde_json::from_str::<Stored>(json).ok()?.ok()?.ok()).flatten()
}

/// The passages of one source, without those that a longer one contains.
fn of_source(outcomes: &[String], identity: &str) -> Vec<Document> {
    let mut found = Vec::from_iter(documents(outcomes).filter(|it| address::identity(&it.url) == identity));
    found.sort_by_key(|document| Reverse(document.text.len()));
    let mut kept = Vec::<Document>::new();
    for document in found {
        if !kept.iter().any(|longer| longer.text.contains(&document.text)) {
            kept.push(document);
        }
    }
    kept
}
