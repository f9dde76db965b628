//! One turn of the ReAct loop: what the model is shown, and what it may do.

use std::sync::Arc;

use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::{Failure, tokens};
use serde::Deserialize;

use super::trace::Trace;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::text::source_id;
use crate::text::{joined, one_line, short_title};

const REPLY_TOKENS: usize = 300;
pub(crate) const THOUGHT_CHARACTERS: usize = 300;
pub(crate) const QUERY_CHARACTERS: usize = 200;
pub(crate) const CLAIM_CHARACTERS: usize = 300;

#[derive(Deserialize)]
struct Turn {
    action: Action,
}

/// Each form opens with its own key, so a model commits to one with a single word.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Action {
    Search {
        search: String,
        #[serde(rename = "in")]
        source: Option<String>,
    },
    Visit {
        visit: String,
        purpose: String,
    },
    Answer {
        answer: String,
        sources: Vec<String>,
    },
    GiveUp {},
}

/// A result whose excerpt gave no quote, though the rest of it might.
#[derive(Clone)]
pub(super) struct VisitCandidate {
    pub url: String,
    pub title: String,
    /// Which of the run's sources gave it.
    pub origin: usize,
}

pub(super) fn lead_id(lead: usize) -> String {
    format!("R{}", lead + 1)
}

pub(super) struct TurnState {
    pub trace: Trace,
    /// One line for each tool call so far.
    pub history: Vec<String>,
    pub leads: Vec<VisitCandidate>,
    pub may_use_tools: bool,
    pub temperature: f32,
}

/// One turn is a task of its own, so that a turn which keeps failing does not take the trace with it.
#[derive(Clone)]
pub(super) struct TurnTask {
    pub run_context: Arc<RunContext>,
    pub turn_state: Arc<TurnState>,
}

impl ActorTask for TurnTask {
    type Output = Action;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, turn_state } = &self;
        Ok(scope
            .ask::<Turn>(Role::Searcher, |context| draft(run_context, turn_state, context))
            .await?
            .value
            .action)
    }
}

fn draft(run_context: &RunContext, turn_state: &TurnState, context: usize) -> Draft {
    let TurnState { ref trace, ref history, ref leads, may_use_tools, temperature } = *turn_state;
    let builder = run_context.prompt_builder(Task::ACT, context, REPLY_TOKENS).with("question", &trace.query);
    let room = builder.room_for("history");
    let (options, deeds) = (options(run_context, turn_state), history.join("\n"));
    let told = [tokens::clip(&options, room / 4), tokens::clip(&deeds, room / 3)];
    let builder = builder.with_all("history", told.join("\n").trim());
    // The newest quotes are kept, since they decide the next step.
    let notes = trace.notes(trace.quotes.iter().rev().copied(), builder.room_for("notes"));

    let mut actions = Vec::new();
    if !notes.sources.is_empty() {
        let ids = Schema::choice(notes.sources.iter().copied().map(source_id));
        let sources = Schema::list(ids, 1, notes.sources.len().min(4));
        actions.push(Schema::object([("answer", Schema::Text(CLAIM_CHARACTERS)), ("sources", sources)]));
    }
    if may_use_tools {
        let query = ("search", Schema::Text(QUERY_CHARACTERS));
        actions.push(match run_context.choices() {
            [] => Schema::object([query]),
            choices => Schema::object([
                query,
                ("in", Schema::choice(choices.iter().map(|source| source.name.clone()))),
            ]),
        });
        let unread = notes.sources.iter().copied().filter(|&source| trace.sources[source].has_more);
        let unread: Vec<String> = unread.map(source_id).chain((0..leads.len()).map(lead_id)).collect();
        if !unread.is_empty() {
            let ids = Schema::choice(unread);
            actions.push(Schema::object([("visit", ids), ("purpose", Schema::Text(QUERY_CHARACTERS))]));
        }
    }
    if !history.is_empty() {
        actions.push(Schema::object([("give_up", Schema::Boolean)]));
    }
    let schema = Schema::object([
        ("thought", Schema::Thought(THOUGHT_CHARACTERS)),
        ("action", Schema::any_of(actions)),
    ]);
    builder
        .with_all("notes", if notes.text.is_empty() { "none" } else { &notes.text })
        .draft(schema, temperature)
}

/// What may be searched or visited besides what the prompt's examples show.
fn options(run_context: &RunContext, TurnState { leads, may_use_tools, .. }: &TurnState) -> String {
    let sources = run_context.choices().iter().map(|source| match &*source.description {
        "" => source.name.clone(),
        description => format!("{} ({})", source.name, one_line(description)),
    });
    let leads =
        leads.iter().enumerate().map(|(at, lead)| format!("{} ({})", lead_id(at), short_title(&lead.title)));
    let lists = [
        ("Search as {\"search\", \"in\"}, where \"in\" is one of", joined(sources, ", ")),
        ("Results that you may visit", joined(leads, ", ")),
    ];
    let offered = lists.iter().filter(|(_, list)| *may_use_tools && !list.is_empty());
    joined(offered.map(|(heading, list)| format!("{heading}: {list}")), "\n")
}
