//! The methods that Argus is compared with. They have its Searchers, its sources and its way of writing an answer.

use std::cmp::Reverse;
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;

use crate::cited_answer::{CitedAnswer, ResearchResult};
use crate::event::RunEvent;
use crate::graph::GraphBuilder;
use crate::navigator::synthesise::{self, WriteTarget};
use crate::outcome::Query;
use crate::reader::Reading;
use crate::run_context::RunContext;
use crate::searcher::{self, ToolRequest, Trace, call_tool};
use crate::{normalise, single_agent, text};

/// The question goes once to each source.
pub(crate) async fn rag(run_context: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    let (query, limit) = (Query::new(1, &run_context.question, None), run_context.method.results_per_search);
    let searches = (0..run_context.choices().len().max(1)).map(|at| {
        let (source, query) = (run_context.choices().get(at).map(|listing| &*listing.name), &query.text);
        let (place, name) = (scope.child(format_args!("search{}", at + 1)), source.map(str::to_owned));
        run_context.events.send(RunEvent::Searching {
            round: 1,
            searcher: 1,
            query: query.clone(),
            source: name,
        });
        async move {
            let call = async { run_context.sources.search(at, query, limit).await };
            let found =
                call_tool(&place, Role::Searcher, ToolRequest::Search { query, limit, source }, call).await;
            let found = found.and_then(|found| {
                found.inspect_err(|error| place.note_outage(error)).map_err(Failure::Permanent)
            });
            place.tolerate("the search", found)
        }
    });
    let mut documents = Vec::new();
    // In turn, since they spend from one allowance.
    for search in searches.collect::<Vec<_>>() {
        documents.extend(search.await?.into_iter().flatten());
    }
    let reading = Reading { run_context, purpose: &query.text };
    let sentence_set = reading.unread(scope, documents, Vec::new(), scope.context_tokens()).await?;
    let mut graph = GraphBuilder::default();
    for (document, quote) in sentence_set.quotes() {
        document.caveat.iter().for_each(|caveat| scope.warn(format!("{}: {caveat}", document.url)));
        graph.add_evidence(&document.url, &document.title, &[quote]);
    }
    let queries = vec![query.answered_by(&Vec::from_iter(0..graph.evidence().len()))];
    Ok(ResearchResult { end: synthesise::answer(run_context, scope, &Arc::new(graph)).await?, queries })
}

pub(crate) async fn vote(run_context: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    let search_tasks = single_agent::set_out(run_context, scope, run_context.method.k);
    let solos = search_tasks
        .iter()
        .map(|(place, search_task)| single_agent::go(run_context, place, search_task.clone()));
    let solos = try_join_all(solos.collect::<Vec<_>>()).await?;
    let ballots = solos.iter().map(|solo| solo.written.as_ref().map(|written| &*written.short));
    let with_evidence = || solos.iter().position(|solo| solo.trace.is_some());
    let winner = &solos[majority(ballots).or_else(with_evidence).unwrap_or(0)];

    // On top of the winner's graph, so that its ids stay right.
    let mut graph = GraphBuilder::clone(&winner.graph);
    let queries = solos.iter().map(|solo| merged(run_context, solo.trace.as_deref(), &mut graph).0).collect();
    Ok(ResearchResult {
        end: CitedAnswer { graph: graph.to_graph(), ..winner.answer(run_context, scope) },
        queries,
    })
}

/// The first of those with the commonest answer. Not knowing wins only if nobody knows.
fn majority<'a>(ballots: impl Iterator<Item = Option<&'a str>>) -> Option<usize> {
    let ballots: Vec<_> =
        ballots.enumerate().filter_map(|(at, it)| Some((at, normalise::answer_key(it?)))).collect();
    let votes = |key: &String| {
        let is_unknown = key == "unknown" || normalise::words(key).is_empty();
        if is_unknown { 0 } else { ballots.iter().filter(|(_, other)| other == key).count() }
    };
    ballots.iter().min_by_key(|(_, key)| Reverse(votes(key))).map(|(at, _)| *at)
}

pub(crate) async fn aggregate(
    run_context: &Arc<RunContext>,
    scope: &Scope,
) -> Result<ResearchResult, Failure> {
    let search_tasks = single_agent::set_out(
        run_context,
        &scope.reserving(synthesise::reserve(run_context, scope)),
        run_context.method.k,
    );
    let traces = search_tasks
        .iter()
        .map(|(place, search_task)| searcher::send(run_context, place, search_task.clone()));
    let traces = try_join_all(traces.collect::<Vec<_>>()).await?;

    let mut graph = GraphBuilder::default();
    let (queries, answers): (_, Vec<_>) =
        traces.iter().map(|it| merged(run_context, it.as_deref(), &mut graph)).unzip();
    let line = |(answer, number): (Option<String>, usize)| Some(format!("Searcher {number} {}", answer?));
    let target = WriteTarget::Traces(answers.into_iter().zip(1..).filter_map(line).collect());
    Ok(ResearchResult {
        end: synthesise::answer_to(run_context, scope, &Arc::new(graph), target).await?,
        queries,
    })
}

/// Its query, and its Searcher's answer after the ids that this rests on.
fn merged(
    run_context: &RunContext,
    trace: Option<&Trace>,
    graph: &mut GraphBuilder,
) -> (Query, Option<String>) {
    let evidence = trace.map(|trace| trace.merge_into(graph)).unwrap_or_default();
    let query = Query::new(1, &run_context.question, None).answered_by(&evidence);
    let answer = trace.and_then(|trace| trace.answer.as_ref()).map(|answer| {
        let ids = answer.supporting.iter().filter_map(|&at| query.evidence.get(at));
        format!("(from {}): {}", text::joined(ids, ", "), text::one_line(&answer.claim))
    });
    (query, answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_answer_vote_together_and_not_knowing_is_no_vote() {
        let winner = |ballots: &[&str]| majority(ballots.iter().map(|it| Some(*it).filter(|it| *it != "-")));
        assert_eq!(winner(&["York", "unknown", "The Mill.", "unknown", "mill", "Unknown"]), Some(2));
        assert_eq!(winner(&["-", "", "York", "Leeds"]), Some(2));
        assert_eq!(winner(&["A", "A", "C", "A", "A"]), Some(0));
        assert_eq!(winner(&["25", "?", "?", "?", "2.50", "2.5"]), Some(4));
        assert_eq!((winner(&["-", "unknown"]), winner(&["-"])), (Some(1), None));
    }
}
