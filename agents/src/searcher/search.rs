//! The ReAct loop of one Searcher.

mod title_links;

use std::sync::Arc;

use corrobora_retrieval::Document;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::{Failure, Stop};
use serde::{Deserialize, Serialize};

use super::query_history::QueryHistory;
use super::tool::{ToolRequest, call_tool, search_source};
use super::trace::{Finding, Trace, VisitCandidate};
use super::turn::{Action, TurnTask, candidate_id};
use crate::event::RunEvent;
use crate::profile::Profile;
use crate::reader::{Reading, SentenceSet};
use crate::run_context::RunContext;
use crate::source_text::short_title;
use crate::support::grounding::is_copied_query;
use crate::text::{self, parse_source_id, parse_source_ids};

/// The model is shown this much of a tool's error.
const ERROR_TOKENS: usize = 40;

/// What one Searcher is asked to do.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SearchTask {
    pub round: usize,
    pub searcher: usize,
    pub query: String,
    pub temperature: f32,
}

/// Whether the next turn is offered a search or a visit.
#[derive(Clone, Copy, PartialEq)]
enum Tools {
    Open,
    /// The model has repeated itself, so more tool calls would find nothing.
    Looping,
    Spent,
}

pub(super) struct Search<'a> {
    run: &'a Arc<RunContext>,
    task: SearchTask,
    trace: Trace,
    queries: QueryHistory,
    candidates: Vec<VisitCandidate>,
    tool_calls: usize,
    /// The results that have already been passed to Readers.
    read: Vec<Document>,
    /// The titles of the documents whose gist is quoted.
    followed: Vec<String>,
}

impl<'a> Search<'a> {
    pub fn new(run: &'a Arc<RunContext>, task: SearchTask) -> Self {
        let trace = Trace { query: task.query.clone(), ..Trace::default() };
        Self {
            run,
            task,
            trace,
            queries: QueryHistory::new(run.source_count()),
            candidates: Vec::new(),
            tool_calls: 0,
            read: Vec::new(),
            followed: Vec::new(),
        }
    }

    /// Runs the loop and returns the trace. What was quoted before a failure still counts.
    pub async fn into_trace(mut self, scope: Scope) -> Result<Trace, Failure> {
        let ended = self.run_turns(&scope).await;
        scope.tolerate_role(Role::Searcher, ended).map(|_| self.trace)
    }

    async fn run_turns(&mut self, scope: &Scope) -> Result<(), Failure> {
        // A small model loses parts of a query when it rewords it, so it is first asked only to choose a source.
        let mut action = match self.run.source_choices() {
            [] if self.has_repairs() => self.first_search(0),
            _ => self.act(&scope.child("turn0/act"), Tools::Open).await?,
        };
        for turn in 1.. {
            let child = scope.child(format_args!("turn{turn}"));
            self.tool_calls += 1;
            let used = match action {
                Action::Search { search, source, purpose } => {
                    let query = text::one_line(&search);
                    let purpose = purpose.map_or(query.clone(), |purpose| text::one_line(&purpose));
                    self.search(&child, &query, &purpose, source).await
                }
                Action::Visit { visit, purpose } => {
                    self.visit(&child, visit, &text::one_line(&purpose)).await
                }
                Action::Answer { answer, sources } => {
                    self.trace.answer =
                        Some(Finding { claim: answer, supporting: parse_source_ids(&sources) });
                    break;
                }
                Action::GiveUp {} => break,
            };
            let tools = match used {
                Err(spent @ Failure::Stopped(Stop::ToolCalls)) => {
                    scope.record_incomplete("a search", &spent);
                    Tools::Spent
                }
                Ok(_) if self.tool_calls >= self.run.config.tool_calls_per_searcher => Tools::Spent,
                used => used?,
            };
            if tools != Tools::Open && self.trace.sources.is_empty() {
                break;
            }
            action = match self.act(&child.child("act"), tools).await {
                // On a server that ignores schemas, a model that loops goes on asking to search.
                Err(Failure::Permanent(reason)) if tools == Tools::Looping => {
                    scope.warn(format!("a Searcher that repeated itself gave no answer: {reason}"));
                    break;
                }
                // A small model with no quote may not give up while a source is untried.
                Ok(Action::GiveUp {}) if self.has_repairs() && self.trace.sources.is_empty() => {
                    self.queries.untried().map_or(Action::GiveUp {}, |source| self.first_search(source))
                }
                action => action?,
            };
        }
        match self.queries.outage() {
            Some(error) if self.trace.sources.is_empty() => Err(Failure::Permanent(error.clone())),
            _ => Ok(()),
        }
    }

    fn has_repairs(&self) -> bool {
        self.run.profile(Role::Searcher).has_repairs()
    }

    fn first_search(&self, source: usize) -> Action {
        let source = self.run.source_name(source).map(str::to_owned);
        Action::Search { search: self.task.query.clone(), source, purpose: None }
    }

    async fn act(&self, scope: &Scope, tools: Tools) -> Result<Action, Failure> {
        let mut history = self.trace.history.clone();
        if tools == Tools::Spent {
            history.insert(0, "No search or visit is left: answer or give up.".into());
        } else if !self.has_repairs() {
            let left = self.run.config.tool_calls_per_searcher - self.tool_calls;
            history.insert(0, format!("Searches and visits left: {left}"));
        }
        let turn = TurnTask {
            run: self.run.clone(),
            trace: self.trace.clone(),
            history,
            candidates: self.candidates.clone(),
            may_use_tools: tools == Tools::Open,
            temperature: self.task.temperature,
        };
        self.run.supervisor.run(scope, turn).await
    }

    async fn search(
        &mut self,
        scope: &Scope,
        query: &str,
        purpose: &str,
        wanted: Option<String>,
    ) -> Result<Tools, Failure> {
        let run = self.run;
        let known = self.trace.texts().chain([&*self.task.query, &*run.question]);
        if is_copied_query(query, known, &run.config.prompts) {
            return Ok(Tools::Looping);
        }
        let wanted = run.source_choices().iter().position(|info| Some(&info.name) == wanted.as_ref());
        let wanted = wanted.unwrap_or(0);
        // A large model may search again with another purpose.
        let source = if self.has_repairs() { self.queries.route(query, wanted) } else { Some(wanted) };
        let Some(source) = source else { return Ok(Tools::Looping) };
        let SearchTask { round, searcher, .. } = self.task;
        let name = run.source_name(source).map(str::to_owned);
        let entry = match &name {
            Some(name) => format!("Searched: {query} (in {name})"),
            None => format!("Searched: {query}"),
        };
        run.events.send(RunEvent::Searching { round, searcher, query: query.to_owned(), source: name });
        let limit = run.config.results_per_search;
        let mut found = search_source(run, scope, Role::Searcher, source, query, limit).await?;
        self.queries.record(query, source, found.as_ref().err());
        // A failed search is an outage. A failed visit is not, since pages often will not open.
        if let Err(error) = &found {
            scope.record_outage(error);
        }

        let candidates = self.visit_candidates(found.as_deref().unwrap_or_default(), source);
        let first_new = self.trace.quotes.len();
        // This is taken before the gists are quoted. Readers must see those sentences, or they would pick worse ones.
        let known = self.trace.quoted();
        let follows_titles = found.is_ok() && self.follows_titles_in(source);
        if follows_titles && let Ok(results) = &mut found {
            let named = self.shortlist(query, results);
            self.quote_gists(scope, query, source, named);
        }
        let error = self.read(scope, purpose, source, found, known).await?;
        if follows_titles {
            self.follow_titles(scope, query, source, first_new).await?;
        }
        let has_quoted = self.record_call(entry, first_new, error);
        if self.has_repairs() {
            self.candidates = if has_quoted { Vec::new() } else { candidates };
        } else {
            // Earlier results stay on offer, after the new ones.
            self.candidates.retain(|earlier| candidates.iter().all(|new| new.url != earlier.url));
            self.candidates.splice(..0, candidates);
            self.candidates.retain(|candidate| self.trace.source_at(&candidate.url).is_none());
            self.candidates.truncate(Profile::Large.limits().visit_candidates);
        }
        Ok(Tools::Open)
    }

    fn visit_candidates(&self, results: &[Document], origin: usize) -> Vec<VisitCandidate> {
        let limit = self.run.profile(Role::Searcher).limits().visit_candidates;
        let mut candidates: Vec<VisitCandidate> = Vec::new();
        for Document { url, title, is_excerpt, .. } in results {
            let is_new =
                self.trace.source_at(url).is_none() && candidates.iter().all(|other| other.url != *url);
            if *is_excerpt && is_new && candidates.len() < limit {
                candidates.push(VisitCandidate { url: url.clone(), title: title.clone(), origin });
            }
        }
        candidates
    }

    async fn visit(&mut self, scope: &Scope, id: String, purpose: &str) -> Result<Tools, Failure> {
        let quoted = parse_source_id(&id).filter(|&source| source < self.trace.sources.len());
        let (VisitCandidate { url, origin, .. }, shown) = if let Some(source) = quoted {
            (self.trace.sources[source].start_visit(), id)
        } else if let Some(index) = (0..self.candidates.len()).find(|&index| candidate_id(index) == id) {
            let candidate = self.candidates.remove(index);
            let title = short_title(&candidate.title, self.run.room(Role::Searcher));
            (candidate, title)
        } else {
            return Ok(Tools::Looping);
        };
        let run = self.run;
        let SearchTask { round, searcher, .. } = self.task;
        run.events.send(RunEvent::Visiting { round, searcher, url: url.clone() });
        let call = async { run.sources.open(origin, &url).await.map(|page| vec![page]) };
        let found = call_tool(scope, Role::Searcher, ToolRequest::Visit { url: &url }, call).await?;
        // After a redirect the source takes its true address, so that it stays one node.
        if let (Some(source), Ok([page])) = (quoted, found.as_deref()) {
            self.trace.sources[source].url = page.url.clone();
        }
        let first_new = self.trace.quotes.len();
        let error = self.read(scope, purpose, origin, found, self.trace.quoted()).await?;
        self.record_call(format!("Visited: {shown}"), first_new, error);
        Ok(Tools::Open)
    }

    /// Adds what Readers quote from a tool's results to the trace. Returns the tool's error, if it failed.
    async fn read(
        &mut self,
        scope: &Scope,
        purpose: &str,
        origin: usize,
        found: Result<Vec<Document>, String>,
        known: Vec<(String, String)>,
    ) -> Result<Option<String>, Failure> {
        let documents = match found {
            Ok(documents) => documents,
            Err(error) => {
                scope.warn(format!("a search or visit failed: {error}"));
                return Ok(Some(error));
            }
        };
        let sentence_set = Reading { run: self.run, purpose }.quotes(scope, documents, known).await?;
        self.add_quotes(scope, &sentence_set, origin);
        Ok(None)
    }

    fn add_quotes(&mut self, scope: &Scope, sentence_set: &SentenceSet, origin: usize) {
        let SearchTask { round, searcher, .. } = self.task;
        let first_new = self.trace.quotes.len();
        for (document, quote) in sentence_set.quotes() {
            if let Some(caveat) = &document.caveat {
                scope.warn(format!("{}: {caveat}", document.url));
            }
            self.trace.add_quote(document, quote, origin);
        }
        for (source, quote) in self.trace.quotes_from(first_new) {
            let url = source.url.clone();
            let title = source.title.clone();
            self.run.events.send(RunEvent::Found { round, searcher, url, title, quote: quote.to_owned() });
        }
    }

    /// Adds a tool call to the history, and returns whether it gave a quote. Its quotes start at `first_new`.
    fn record_call(&mut self, entry: String, first_new: usize, error: Option<String>) -> bool {
        if let Some(error) = error {
            let error = text::one_line(&error);
            self.trace.history.push(format!(
                "{entry} (failed: {})",
                self.run.room(Role::Searcher).of(ERROR_TOKENS).clip(&error)
            ));
            return false;
        }
        let quotes = self.trace.quotes.len() - first_new;
        self.trace.history.push(if quotes == 0 { format!("{entry} (nothing new)") } else { entry });
        let SearchTask { round, searcher, .. } = self.task;
        self.run.events.send(RunEvent::Quoted { round, searcher, quotes });
        quotes > 0
    }
}
