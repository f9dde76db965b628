//! Follows a name in a query or a quote to the document of that title. This hop needs no model.

use corrobora_retrieval::Document;
use corrobora_retrieval::title_links::{LinkContext, Titles};
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;

use super::Search;
use crate::reader::SentenceSet;
use crate::searcher::tool::{ToolRequest, call_tool};

/// Besides the results that a query names, this many of its best results are read.
const BEST_RESULTS: usize = 2;
/// The most documents that one lookup of titles returns.
const MAX_FOLLOWED: usize = 2;

impl Search<'_> {
    pub(super) fn follows_titles_in(&self, source: usize) -> bool {
        let config = &self.run.config;
        config.follow_names && config.sources.get(source).is_some_and(|info| info.knows_names)
    }

    /// Keeps the results that are worth reading, and returns the best result under each title that the query names.
    pub(super) fn shortlist(&mut self, query: &str, results: &mut Vec<Document>) -> Vec<Document> {
        let is_named = Titles::new(results.iter().map(|result| &*result.title)).mentioned_in(query);
        // A report needs breadth.
        let best =
            if is_named.contains(&true) && !self.run.config.report { BEST_RESULTS } else { usize::MAX };
        let mut named = Vec::<Document>::new();
        for (rank, (result, is_named)) in std::mem::take(results).into_iter().zip(is_named).enumerate() {
            if is_named && named.iter().all(|other| other.title != result.title) {
                named.push(result.clone());
            }
            if is_named || (rank < best && !self.read.contains(&result)) {
                self.read.push(result.clone());
                results.push(result);
            }
        }
        named
    }

    pub(super) fn quote_gists(&mut self, scope: &Scope, query: &str, source: usize, named: Vec<Document>) {
        for document in named {
            self.followed.push(document.title.clone());
            self.add_quotes(scope, &SentenceSet::gist(document, query), source);
        }
    }

    /// Quotes the documents that are named by the query, or by the trace's quotes from `first_new` on.
    pub(super) async fn follow_titles(
        &mut self,
        scope: &Scope,
        query: &str,
        source: usize,
        first_new: usize,
    ) -> Result<(), Failure> {
        let run = self.run;
        if self.tool_calls >= run.config.tool_calls_per_searcher || scope.remaining().tool_calls == 0 {
            return Ok(());
        }
        self.tool_calls += 1;
        let quotes =
            self.trace.quotes_from(first_new).map(|(from, quote)| (from.title.clone(), quote.into()));
        let links = LinkContext { quotes: quotes.collect(), followed: self.followed.clone() };
        let request = ToolRequest::Follow { query, trail: &links, limit: MAX_FOLLOWED };
        let call = run.sources.follow(source, query, &links, MAX_FOLLOWED);
        match call_tool(&scope.child("follow"), Role::Searcher, request, call).await? {
            Ok(named) => self.quote_gists(scope, query, source, named),
            Err(error) => scope.warn(format!("following names failed: {error}")),
        }
        Ok(())
    }
}
