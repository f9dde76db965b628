//! The baselines that Argus is compared with. They share its Searchers, its sources and its way of writing an answer.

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
use crate::searcher::{self, Trace};
use crate::source_text::SourceName;
use crate::{normalise, single_agent, text};

/// Sends the question once to each source, and answers from the passages that come back.
pub(crate) async fn rag(run: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    let query = Query::new(1, &run.question, None);
    for source in 0..run.source_count() {
        let source = run.source_name(source).map(str::to_owned);
        run.events.send(RunEvent::Searching { round: 1, searcher: 1, query: query.text.clone(), source });
    }
    let limit = run.config.results_per_search;
    let mut documents = Vec::new();
    // The searches run in sequence, since they spend from one budget.
    for source in 0..run.source_count() {
        let child = scope.child(format_args!("search{}", source + 1));
        let called = searcher::search_source(run, &child, Role::Searcher, source, &query.text, limit).await;
        let results = called.and_then(|results| {
            results.inspect_err(|error| child.record_outage(error)).map_err(Failure::Permanent)
        });
        documents.extend(child.tolerate("the search", results)?.unwrap_or_default());
    }
    let reading = Reading { run, purpose: &query.text };
    let sentence_set =
        reading.without_reader(scope, documents, Vec::new(), run.room(Role::Navigator)).await?;
    let mut graph = GraphBuilder::default();
    for (document, quote) in sentence_set.quotes() {
        if let Some(caveat) = &document.caveat {
            scope.warn(format!("{}: {caveat}", document.url));
        }
        let source = graph.add_evidence(SourceName::of(document), &[quote]);
        graph.add_sketch(source, &document.sketch);
    }
    let queries = vec![query.answered_by(&Vec::from_iter(0..graph.evidence().len()))];
    let end = synthesise::write(run, scope, &Arc::new(graph), WriteTarget::Answer).await?;
    Ok(ResearchResult { end, queries })
}

/// Runs `k` single agents, and takes the answer that most of them give.
pub(crate) async fn vote(run: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    let tasks = single_agent::dispatch(run, scope, run.config.k);
    let agents = tasks.iter().map(|(child, task)| single_agent::search_and_draft(run, child, task.clone()));
    let agents = try_join_all(agents.collect::<Vec<_>>()).await?;
    let ballots = agents.iter().map(|agent| agent.draft.as_ref().map(|draft| &*draft.short));
    let first_with_evidence = || agents.iter().position(|agent| agent.trace.is_some());
    let winner = &agents[majority(ballots).or_else(first_with_evidence).unwrap_or(0)];

    // The other traces are merged into the winner's graph, so that the ids in its answer stay valid.
    let mut graph = GraphBuilder::clone(&winner.graph);
    let queries = agents.iter().map(|agent| merge_trace(run, agent.trace.as_deref(), &mut graph)).collect();
    Ok(ResearchResult { end: CitedAnswer { graph: graph.to_graph(), ..winner.answer(run, scope) }, queries })
}

/// Returns the index of the first ballot with the commonest answer. "Unknown" wins only if nobody has an answer.
fn majority<'a>(ballots: impl Iterator<Item = Option<&'a str>>) -> Option<usize> {
    let keys: Vec<_> =
        ballots.enumerate().filter_map(|(index, text)| Some((index, normalise::answer_key(text?)))).collect();
    let votes = |key: &String| {
        let is_unknown = key == "unknown" || normalise::words(key).is_empty();
        if is_unknown { 0 } else { keys.iter().filter(|(_, other)| other == key).count() }
    };
    keys.iter().min_by_key(|(_, key)| Reverse(votes(key))).map(|(index, _)| *index)
}

/// Runs `k` Searchers on the question, and has the Navigator's model answer from their traces.
pub(crate) async fn aggregate(run: &Arc<RunContext>, scope: &Scope) -> Result<ResearchResult, Failure> {
    let tasks = single_agent::dispatch(run, &synthesise::reserve_budget(run, scope), run.config.k);
    let traces = searcher::submit_all(run, &tasks).await?;

    let mut graph = GraphBuilder::default();
    let mut queries = Vec::new();
    let mut answers = Vec::new();
    for (trace, number) in traces.iter().zip(1..) {
        let query = merge_trace(run, trace.as_deref(), &mut graph);
        if let Some(answer) = trace.as_ref().and_then(|trace| trace.answer.as_ref()) {
            let ids = text::join(answer.supporting.iter().filter_map(|&id| query.evidence.get(id)), ", ");
            answers.push(format!("Searcher {number} (from {ids}): {}", text::one_line(&answer.claim)));
        }
        queries.push(query);
    }
    let end = synthesise::write(run, scope, &Arc::new(graph), WriteTarget::Traces(answers.into())).await?;
    Ok(ResearchResult { end, queries })
}

/// Adds a trace to the graph, and returns its Searcher's query with the evidence that it found.
fn merge_trace(run: &RunContext, trace: Option<&Trace>, graph: &mut GraphBuilder) -> Query {
    let evidence = trace.map(|trace| trace.merge_into(graph)).unwrap_or_default();
    Query::new(1, &run.question, None).answered_by(&evidence)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_answer_vote_together_and_not_knowing_is_no_vote() {
        let winner = |ballots: &[&str]| majority(ballots.iter().map(|&text| (text != "-").then_some(text)));
        assert_eq!(winner(&["York", "unknown", "The Mill.", "unknown", "mill", "Unknown"]), Some(2));
        assert_eq!(winner(&["-", "", "York", "Leeds"]), Some(2));
        assert_eq!(winner(&["A", "A", "C", "A", "A"]), Some(0));
        assert_eq!(winner(&["25", "?", "?", "?", "2.50", "2.5"]), Some(4));
        assert_eq!((winner(&["-", "unknown"]), winner(&["-"])), (Some(1), None));
    }
}
