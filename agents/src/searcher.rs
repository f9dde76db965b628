//! The Searcher: one query in, one trace out. It never sees the graph, nor a page unread.

mod trace;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;

use corrobora_retrieval::Document;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::Job;
use corrobora_runtime::{Failure, Stop};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use serde::Serialize;

use crate::case::Case;
use crate::event::Event;
use crate::reader::Reading;
use crate::text;
pub(crate) use trace::{Finding, Trace, source_id, source_label, sources_named};
use turn::{Action, Situation};
pub(crate) use turn::{CLAIM_CHARACTERS, QUERY_CHARACTERS, THOUGHT_CHARACTERS};

#[derive(Clone)]
pub(crate) struct Errand {
    pub round: usize,
    pub searcher: usize,
    pub query: String,
    pub temperature: f32,
}

pub(crate) async fn send(case: &Arc<Case>, scope: &Scope, errand: Errand) -> Result<Trace, Failure> {
    let message = move |job| SearcherMessage::Search(job, errand.clone());
    case.supervisor.call(scope, Searcher(case.clone()), message).await
}

#[derive(Clone)]
struct Searcher(Arc<Case>);

enum SearcherMessage {
    Search(Job<Trace>, Errand),
    /// A job of its own, so that a turn which keeps failing does not take the trace with it.
    Act(Job<Action>, Arc<Situation>),
}

impl Actor for Searcher {
    type Msg = SearcherMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<SearcherMessage>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<SearcherMessage>,
        message: SearcherMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let case = &self.0;
        match message {
            SearcherMessage::Search(job, errand) => {
                job.run(|scope| Search::new(case, errand).trace(scope)).await
            }
            SearcherMessage::Act(job, situation) => job.run(|scope| turn::ask(case, scope, &situation)).await,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ToolRequest<'a> {
    Search { query: &'a str, limit: usize },
    Visit { url: &'a str },
}

/// Whether the next turn is offered a search or a visit.
#[derive(Clone, Copy, PartialEq)]
enum Tools {
    Open,
    /// A model that repeats itself has run dry.
    Looping,
    Spent,
}

struct Search<'a> {
    case: &'a Arc<Case>,
    errand: Errand,
    trace: Trace,
    history: Vec<String>,
    searched: HashSet<String>,
    /// The source's last error.
    outage: Option<String>,
}

impl<'a> Search<'a> {
    fn new(case: &'a Arc<Case>, errand: Errand) -> Self {
        let trace = Trace { query: errand.query.clone(), ..Trace::default() };
        Self { case, errand, trace, history: Vec::new(), searched: HashSet::new(), outage: None }
    }

    /// What was quoted before a failure still counts.
    async fn trace(mut self, scope: Scope) -> Result<Trace, Failure> {
        let ended = self.run(&scope).await;
        scope.tolerate("a Searcher", ended).map(|_| self.trace)
    }

    async fn run(&mut self, scope: &Scope) -> Result<(), Failure> {
        // The query is already a model's choice of words, so the first search needs no other.
        let mut action = Action::Search { search: self.errand.query.clone() };
        for turn in 1.. {
            let place = scope.child(format_args!("turn{turn}"));
            let used = match action {
                Action::Search { search } => self.search(&place, &text::one_line(&search)).await,
                Action::Visit { visit, purpose } => {
                    self.visit(&place, visit, &text::one_line(&purpose)).await
                }
                Action::Answer { answer, sources } => {
                    let supporting = sources_named(&sources);
                    self.trace.answer = Some(Finding { claim: answer, supporting });
                    break;
                }
                Action::GiveUp {} => break,
            };
            let tools = match used {
                Err(spent @ Failure::Stopped(Stop::ToolCalls)) => {
                    scope.fall_short("a search", &spent);
                    Tools::Spent
                }
                Ok(_) if turn >= self.case.method.tool_calls_per_searcher => Tools::Spent,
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
                action => action?,
            };
        }
        match self.outage.take() {
            Some(error) if self.trace.sources.is_empty() => Err(Failure::Permanent(error)),
            _ => Ok(()),
        }
    }

    async fn act(&self, scope: &Scope, may_use_tools: bool) -> Result<Action, Failure> {
        let (trace, history) = (self.trace.clone(), self.history.join("\n"));
        let situation =
            Arc::new(Situation { trace, history, may_use_tools, temperature: self.errand.temperature });
        let message = move |job| SearcherMessage::Act(job, situation.clone());
        self.case.supervisor.call(scope, Searcher(self.case.clone()), message).await
    }

    async fn search(&mut self, scope: &Scope, query: &str) -> Result<Tools, Failure> {
        if !self.searched.insert(text::wording(query)) {
            return Ok(Tools::Looping);
        }
        let (case, Errand { round, searcher, .. }) = (self.case, &self.errand);
        case.events.send(Event::Searching { round: *round, searcher: *searcher, query: query.to_owned() });
        let limit = case.method.results_per_search;
        let call = async { case.source()?.search(query, limit).await.map_err(|error| error.0) };
        let found = scope
            .child("tool")
            .call_tool(Role::Searcher, &ToolRequest::Search { query, limit }, call)
            .await?;
        if found.is_err() {
            self.searched.remove(&text::wording(query));
        }
        self.read(scope, format!("Searched: {query}"), query, found).await
    }

    async fn visit(&mut self, scope: &Scope, id: String, purpose: &str) -> Result<Tools, Failure> {
        let named = sources_named(std::slice::from_ref(&id));
        let Some(source) = named.first().and_then(|&source| self.trace.sources.get_mut(source)) else {
            return Ok(Tools::Looping);
        };
        source.has_more = false;
        let (case, url, Errand { round, searcher, .. }) = (self.case, source.url.clone(), &self.errand);
        case.events.send(Event::Visiting { round: *round, searcher: *searcher, url: url.clone() });
        let call = async { case.source()?.open(&url).await.map(|page| vec![page]).map_err(|error| error.0) };
        let found =
            scope.child("tool").call_tool(Role::Searcher, &ToolRequest::Visit { url: &url }, call).await?;
        self.read(scope, format!("Visited: {id}"), purpose, found).await
    }

    async fn read(
        &mut self,
        scope: &Scope,
        deed: String,
        purpose: &str,
        found: Result<Vec<Document>, String>,
    ) -> Result<Tools, Failure> {
        let documents = match found {
            Ok(documents) => documents,
            Err(error) => {
                scope.warn(format!("a search or visit failed: {error}"));
                self.history.push(format!("{deed} (failed)"));
                self.outage = Some(error);
                return Ok(Tools::Open);
            }
        };
        let known = self
            .trace
            .sources
            .iter()
            .flat_map(|source| source.quotes.iter().map(|quote| (source.url.clone(), quote.clone())));
        let pile = Reading { case: self.case, purpose }.quotes(scope, documents, known.collect()).await?;
        let quotes: Vec<_> = pile.sentences().collect();
        quotes.iter().for_each(|(document, quote)| self.trace.add_quote(document, quote));

        self.history.push(if quotes.is_empty() { format!("{deed} (nothing new)") } else { deed });
        let Errand { round, searcher, .. } = self.errand;
        self.case.events.send(Event::Quoted { round, searcher, quotes: quotes.len() });
        Ok(Tools::Open)
    }
}
