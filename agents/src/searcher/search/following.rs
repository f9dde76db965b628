//! The hop that needs no model: from a name in a query or a quote to the document of that title.

use corrobora_retrieval::Document;
use corrobora_retrieval::names::{LinkContext, Titles};
use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;

use super::Search;
use crate::reader::SentenceSet;
use crate::searcher::tool::{ToolRequest, call_tool};

/// Beside the results that a query names, so many of its best are read.
const BEST_RESULTS: usize = 2;
const MOST_FOLLOWED: usize = 2;

impl Search<'_> {
    pub(super) fn follows_names_in(&self, source: usize) -> bool {
        let method = &self.run_context.method;
        method.follow_names && method.sources.get(source).is_some_and(|listing| listing.knows_names)
    }

    /// Leaves the results that are worth a Reader's time, and gives the best under each title that the query names.
    pub(super) fn shortlist(&mut self, query: &str, results: &mut Vec<Document>) -> Vec<Document> {
        let is_named = Titles::new(results.iter().map(|result| &*result.title)).named_in(query);
        // A report needs breadth.
        let best = if is_named.contains(&true) && !self.run_context.method.report {
            BEST_RESULTS
        } else {
            usize::MAX
        };
        let (mut named, all) = (Vec::<Document>::new(), std::mem::take(results));
        for (rank, (result, is_named)) in all.into_iter().zip(is_named).enumerate() {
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
            self.keep(scope, &SentenceSet::gist(document, query), source);
        }
    }

    /// Goes to the documents named by the query, or by the trace's quotes from the `first` on.
    pub(super) async fn follow(
        &mut self,
        scope: &Scope,
        query: &str,
        source: usize,
        first: usize,
    ) -> Result<(), Failure> {
        let run_context = self.run_context;
        if self.tool_calls >= run_context.method.tool_calls_per_searcher || scope.remaining().tool_calls == 0
        {
            return Ok(());
        }
        self.tool_calls += 1;
        let quotes = self.trace.quotes[first..].iter().map(|&(source, at)| {
            let source = &self.trace.sources[source];
            (source.title.clone(), source.quotes[at].text.clone())
        });
        let (trail, limit) =
            (LinkContext { quotes: quotes.collect(), followed: self.followed.clone() }, MOST_FOLLOWED);
        let (request, call) = (
            ToolRequest::Follow { query, trail: &trail, limit },
            run_context.sources.follow(source, query, &trail, limit),
        );
        match call_tool(&scope.child("follow"), Role::Searcher, request, call).await? {
            Ok(named) => self.quote_gists(scope, query, source, named),
            Err(error) => scope.warn(format!("following names failed: {error}")),
        }
        Ok(())
    }
}
