//! One turn of the ReAct loop: what the model is shown, and what it may do.

use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::{Failure, tokens};
use serde::Deserialize;

use super::trace::{Trace, source_id};
use crate::case::Case;
use crate::prompts::Task;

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
    Search { search: String },
    Visit { visit: String, purpose: String },
    Answer { answer: String, sources: Vec<String> },
    GiveUp {},
}

pub(super) struct Situation {
    pub trace: Trace,
    /// One line for each tool call so far.
    pub history: String,
    pub may_use_tools: bool,
    pub temperature: f32,
}

pub(super) async fn ask(case: &Case, scope: Scope, situation: &Situation) -> Result<Action, Failure> {
    Ok(scope.ask::<Turn>(Role::Searcher, |context| draft(case, situation, context)).await?.value.action)
}

fn draft(case: &Case, situation: &Situation, context: usize) -> Draft {
    let Situation { ref trace, ref history, may_use_tools, temperature } = *situation;
    let sheet = case.sheet(Task::ACT, context, REPLY_TOKENS).with("question", &trace.query);
    let history = tokens::clip(history, sheet.room_for("history") / 3);
    let sheet = sheet.with_all("history", history);
    // The newest quotes are kept, since they decide the next step.
    let notes = trace.notes(trace.quotes.iter().rev().copied(), sheet.room_for("notes"));

    let mut actions = Vec::new();
    if !notes.sources.is_empty() {
        let ids = Schema::choice(notes.sources.iter().copied().map(source_id));
        let sources = Schema::list(ids, 1, notes.sources.len().min(4));
        actions.push(Schema::object([("answer", Schema::Text(CLAIM_CHARACTERS)), ("sources", sources)]));
    }
    if may_use_tools {
        actions.push(Schema::object([("search", Schema::Text(QUERY_CHARACTERS))]));
        let unread: Vec<_> = notes.sources.iter().filter(|&&source| trace.sources[source].has_more).collect();
        if !unread.is_empty() {
            let ids = Schema::choice(unread.into_iter().copied().map(source_id));
            actions.push(Schema::object([("visit", ids), ("purpose", Schema::Text(QUERY_CHARACTERS))]));
        }
    }
    actions.push(Schema::object([("give_up", Schema::Boolean)]));
    let schema = Schema::object([
        ("thought", Schema::Thought(THOUGHT_CHARACTERS)),
        ("action", Schema::any_of(actions)),
    ]);
    sheet
        .with_all("notes", if notes.text.is_empty() { "none" } else { &notes.text })
        .draft(schema, temperature)
}
