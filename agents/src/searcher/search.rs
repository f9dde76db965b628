//! The ReAct loop of one Searcher.

mod following;

use std::sync::Arc;

use corrobora_retrieval::Document;
use corrobora_retrieval::sources::SourceInfo;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::{Failure, Stop, tokens};
use serde::{Deserialize, Serialize};

use super::asked::Asked;
use super::tool::{ToolRequest, call_tool};
use super::trace::{Trace, sources_named};
use super::turn::{Action, TurnState, TurnTask, VisitCandidate, lead_id};
use crate::event::RunEvent;
use crate::reader::{Reading, SentenceSet};
use crate::run_context::RunContext;
use crate::support::grounding::is_copied_query;
use crate::text;

const MOST_LEADS: usize = 3;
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
    /// A model that repeats itself has run dry.
    Looping,
    Spent,
}

pub(super) struct Search<'a> {
    run_context: &'a Arc<RunContext>,
    search_task: SearchTask,
    trace: Trace,
    history: Vec<String>,
    asked: Asked,
    leads: Vec<VisitCandidate>,
    tool_calls: usize,
    /// The results that a shortlist has passed to Readers.
    read: Vec<Document>,
    /// The titles of the documents whose gist is quoted.
    followed: Vec<String>,
}

impl<'a> Search<'a> {
    pub fn new(run_context: &'a Arc<RunContext>, search_task: SearchTask) -> Self {
        let trace = Trace { query: search_task.query.clone(), ..Trace::default() };
        Self {
            run_context,
            search_task,
            trace,
            history: Vec::new(),
            asked: Asked::new(run_context.choices().len()),
            leads: Vec::new(),
            tool_calls: 0,
            read: Vec::new(),
            followed: Vec::new(),
        }
    }

    /// What was quoted before a failure still counts.
    pub async fn trace(mut self, scope: Scope) -> Result<Trace, Failure> {
        let ended = self.run(&scope).await;
        scope.tolerate_role(Role::Searcher, ended).map(|_| self.trace)
    }

    async fn run(&mut self, scope: &Scope) -> Result<(), Failure> {
        // The query is already a model's choice of words, so only a choice of source needs another.
        let mut action = match self.run_context.choices() {
            [] => self.opening(0),
            _ => self.act(&scope.child("turn0/act"), true).await?,
        };
        for turn in 1.. {
            let place = scope.child(format_args!("turn{turn}"));
            self.tool_calls += 1;
            let used = match action {
                Action::Search { search, source } => {
                    self.search(&place, &text::one_line(&search), source).await
                }
                Action::Visit { visit, purpose } => {
                    self.visit(&place, visit, &text::one_line(&purpose)).await
                }
                Action::Answer { answer, sources } => {
                    let supporting = sources_named(&sources);
                    self.trace.answer = Some(super::Finding { claim: answer, supporting });
                    break;
                }
                Action::GiveUp {} => break,
            };
            let tools = match used {
                Err(spent @ Failure::Stopped(Stop::ToolCalls)) => {
                    scope.fall_short("a search", &spent);
                    Tools::Spent
                }
                Ok(_) if self.tool_calls >= self.run_context.method.tool_calls_per_searcher => Tools::Spent,
                used => used?,
            };
            let may_use_tools = tools == Tools::Open;
            if !may_use_tools && self.trace.sources.is_empty() {
                break;
            }
            if tools == Tools::Spent {
                self.history.insert(0, "No search or visit is left: answer or give up.".into());
            }
            action = match self.act(&place.child("act"), may_use_tools).await {
                // On a server that ignores schemas, a model that loops goes on asking to search.
                Err(Failure::Permanent(reason)) if tools == Tools::Looping => {
                    scope.warn(format!("a Searcher that repeated itself gave no answer: {reason}"));
                    break;
                }
                // Nobody comes back empty-handed while a source is untried.
                Ok(Action::GiveUp {}) if self.trace.sources.is_empty() => {
                    self.asked.untried().map_or(Action::GiveUp {}, |source| self.opening(source))
                }
                action => action?,
            };
        }
        match self.asked.outage() {
            Some(error) if self.trace.sources.is_empty() => Err(Failure::Permanent(error.clone())),
            _ => Ok(()),
        }
    }

    fn opening(&self, source: usize) -> Action {
        Action::Search {
            search: self.search_task.query.clone(),
            source: self.name_of(source).map(str::to_owned),
        }
    }

    fn name_of(&self, source: usize) -> Option<&'a str> {
        self.run_context.choices().get(source).map(|listing| &*listing.name)
    }

    async fn act(&self, scope: &Scope, may_use_tools: bool) -> Result<Action, Failure> {
        let turn_state = Arc::new(TurnState {
            trace: self.trace.clone(),
            history: self.history.clone(),
            leads: self.leads.clone(),
            may_use_tools,
            temperature: self.search_task.temperature,
        });
        self.run_context
            .supervisor
            .run(scope, TurnTask { run_context: self.run_context.clone(), turn_state })
            .await
    }

    async fn search(&mut self, scope: &Scope, query: &str, wanted: Option<String>) -> Result<Tools, Failure> {
        let (run_context, SearchTask { round, searcher, .. }) = (self.run_context, &self.search_task);
        if is_copied_query(
            query,
            self.trace.texts().chain([&*self.search_task.query, &*run_context.question]),
            &run_context.method.prompts,
        ) {
            return Ok(Tools::Looping);
        }
        let wanted =
            run_context.choices().iter().position(|SourceInfo { name, .. }| Some(name) == wanted.as_ref());
        let Some(source) = self.asked.route(query, wanted.unwrap_or(0)) else { return Ok(Tools::Looping) };
        let (name, limit) = (self.name_of(source), run_context.method.results_per_search);
        run_context.events.send(RunEvent::Searching {
            round: *round,
            searcher: *searcher,
            query: query.to_owned(),
            source: name.map(str::to_owned),
        });
        let call = async { run_context.sources.search(source, query, limit).await };
        let mut found =
            call_tool(scope, Role::Searcher, ToolRequest::Search { query, limit, source: name }, call)
                .await?;
        self.asked.note(query, source, found.as_ref().err());
        // A page that will not open is common, and is no outage.
        found.as_ref().err().into_iter().for_each(|error| scope.note_outage(error));

        let unquoted = found
            .iter()
            .flatten()
            .filter(|found| found.is_excerpt && self.trace.source_at(&found.url).is_none());
        let mut leads: Vec<VisitCandidate> = Vec::new();
        for Document { url, title, .. } in unquoted {
            if leads.len() < MOST_LEADS && leads.iter().all(|lead| lead.url != *url) {
                leads.push(VisitCandidate { url: url.clone(), title: title.clone(), origin: source });
            }
        }
        let deed =
            format!("Searched: {query}{}", name.map(|name| format!(" (in {name})")).unwrap_or_default());
        let named = found.as_mut().ok().filter(|_| self.follows_names_in(source));
        let (named, first) = (named.map(|results| self.shortlist(query, results)), self.trace.quotes.len());
        // Readers are shown the gists too, which they would otherwise make up for with worse quotes.
        let (known, is_following) = (self.trace.quoted(), named.is_some());
        self.quote_gists(scope, query, source, named.unwrap_or_default());
        let failure = self.read(scope, query, source, found, known).await?;
        if is_following {
            self.follow(scope, query, source, first).await?;
        }
        self.leads = if self.note(deed, first, failure) { Vec::new() } else { leads };
        Ok(Tools::Open)
    }

    async fn visit(&mut self, scope: &Scope, id: String, purpose: &str) -> Result<Tools, Failure> {
        let quoted =
            sources_named(std::slice::from_ref(&id)).pop().filter(|&at| at < self.trace.sources.len());
        let (VisitCandidate { url, origin, .. }, shown) =
            match (quoted, (0..self.leads.len()).find(|&at| lead_id(at) == id)) {
                (Some(at), _) => (self.trace.sources[at].take_lead(), id),
                (None, Some(at)) => (self.leads[at].clone(), text::short_title(&self.leads.remove(at).title)),
                (None, None) => return Ok(Tools::Looping),
            };
        let (run_context, SearchTask { round, searcher, .. }) = (self.run_context, &self.search_task);
        run_context.events.send(RunEvent::Visiting { round: *round, searcher: *searcher, url: url.clone() });
        let call = async { run_context.sources.open(origin, &url).await.map(|page| vec![page]) };
        let found = call_tool(scope, Role::Searcher, ToolRequest::Visit { url: &url }, call).await?;
        // After a redirect the source goes by its true address, so that it stays one node.
        if let (Some(at), Ok([page])) = (quoted, found.as_deref()) {
            self.trace.sources[at].url = page.url.clone();
        }
        let first = self.trace.quotes.len();
        let failure = self.read(scope, purpose, origin, found, self.trace.quoted()).await?;
        self.note(format!("Visited: {shown}"), first, failure);
        Ok(Tools::Open)
    }

    /// Gives the tool's error, if it failed.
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
        let sentence_set =
            Reading { run_context: self.run_context, purpose }.quotes(scope, documents, known).await?;
        self.keep(scope, &sentence_set, origin);
        Ok(None)
    }

    fn keep(&mut self, scope: &Scope, sentence_set: &SentenceSet, origin: usize) {
        let (SearchTask { round, searcher, .. }, first) = (self.search_task.clone(), self.trace.quotes.len());
        for (document, quote) in sentence_set.quotes() {
            if let Some(caveat) = &document.caveat {
                scope.warn(format!("{}: {caveat}", document.url));
            }
            self.trace.add_quote(document, quote, origin);
        }
        for &(source, at) in &self.trace.quotes[first..] {
            let source = &self.trace.sources[source];
            let (url, title, quote) =
                (source.url.clone(), source.title.clone(), source.quotes[at].text.clone());
            self.run_context.events.send(RunEvent::Found { round, searcher, url, title, quote });
        }
    }

    /// Adds a deed to the history, and says whether the trace has a quote from the `first` on.
    fn note(&mut self, deed: String, first: usize, failure: Option<String>) -> bool {
        if let Some(error) = failure {
            let error = text::one_line(&error);
            self.history.push(format!("{deed} (failed: {})", tokens::clip(&error, ERROR_TOKENS)));
            return false;
        }
        let quotes = self.trace.quotes.len() - first;
        self.history.push(if quotes == 0 { format!("{deed} (nothing new)") } else { deed });
        let SearchTask { round, searcher, .. } = self.search_task;
        self.run_context.events.send(RunEvent::Quoted { round, searcher, quotes });
        quotes > 0
    }
}
