//! The texts that a run's quotes were cut from.

use std::cmp::Reverse;

use corrobora_retrieval::address;
use corrobora_runtime::Failure;
use corrobora_runtime::journal::JournalError;

use crate::stored::run::RunConfig;
use crate::{Corrobora, Document, Error};

impl Corrobora {
    /// What a run was given of the source at `url`, longest first. They come from the journal, so nothing is fetched.
    /// They hold all its quotes, but for any from a search result whose address then redirected here.
    ///
    /// A follow-up has those of the runs that it follows too, unless these are deleted.
    pub async fn passages(&self, run: &str, url: &str) -> Result<Vec<Document>, Error> {
        let (journal, mut outcomes) = (&self.0.journal, Vec::new());
        let mut stored = journal.find_run(run).await.map_err(Error::journal)?;
        loop {
            outcomes.extend(journal.tool_outcomes(&stored.record.id).await.map_err(Error::journal)?);
            let config = RunConfig::of(&stored, &self.0.home).ok();
            let Some(earlier) = config.and_then(|config| config.method.earlier) else { break };
            stored = match journal.find_run(&earlier.run_id).await {
                Err(JournalError::UnknownRun(_)) => break,
                found => found.map_err(Error::journal)?,
            };
        }
        let identity = address::identity(url);
        tokio::task::spawn_blocking(move || of_source(&outcomes, &identity)).await.map_err(Error::failed)
    }
}

/// All that the journalled outcomes of these tool calls hold.
pub(crate) fn documents(outcomes: &[String]) -> impl Iterator<Item = Document> {
    type Stored = Result<Result<Vec<Document>, String>, Failure>;
    outcomes.iter().filter_map(|json| serde_json::from_str::<Stored>(json).ok()?.ok()?.ok()).flatten()
}

/// Without those that a longer one holds.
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
