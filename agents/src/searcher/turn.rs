//! One turn of the ReAct loop: what the model is shown, and what it may do.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use serde::Deserialize;

use super::trace::{Trace, VisitCandidate};
use crate::prompts::Task;
use crate::room::Room;
use crate::run_context::RunContext;
use crate::source_text::short_title;
use crate::text::{join, one_line, source_id};

#[derive(Deserialize)]
struct TurnReply {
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
        purpose: Option<String>,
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

pub(super) fn candidate_id(index: usize) -> String {
    format!("R{}", index + 1)
}

/// One turn is a task of its own, so that a turn which keeps failing does not take the trace with it.
#[derive(Clone)]
pub(super) struct TurnTask {
    pub run: Arc<RunContext>,
    pub trace: Trace,
    /// The history has one line for each tool call so far.
    pub history: Vec<String>,
    pub candidates: Vec<VisitCandidate>,
    pub may_use_tools: bool,
    pub temperature: f32,
}

impl ActorTask for TurnTask {
    type Output = Action;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        Ok(scope.ask::<TurnReply>(Role::Searcher, |context| draft(&self, context)).await?.value.action)
    }
}

fn draft(turn: &TurnTask, context: Context) -> Draft {
    let TurnTask { run, trace, history, candidates, .. } = turn;
    let profile = run.profile(Role::Searcher);
    let limits = profile.limits();
    let query = Schema::Text(limits.query_characters);
    let question = run.with_question(Role::Searcher, &trace.query);
    let builder = run.prompt(Task::ACT, context, limits.turn_tokens).with("question", &question);
    let room = builder.room_for("history");
    let options = options(turn, room);
    let calls = history.join("\n");
    let parts = [room.divided_by(4).clip(&options), room.divided_by(3).clip(&calls)];
    let builder = builder.with_fitted("history", parts.join("\n").trim());
    // The newest quotes are kept, since they decide the next step.
    let notes = trace.notes(trace.quotes.iter().rev().copied(), builder.room_for("notes"));

    let mut actions = Vec::new();
    if !notes.sources.is_empty() {
        let ids = Schema::choice(notes.sources.iter().copied().map(source_id));
        let sources = Schema::list(ids, 1, notes.sources.len().min(limits.ids_per_list));
        actions
            .push(Schema::object([("answer", Schema::Text(limits.claim_characters)), ("sources", sources)]));
    }
    if turn.may_use_tools {
        let mut fields = vec![("search", query.clone())];
        if !run.source_choices().is_empty() {
            fields.push(("in", Schema::choice(run.source_choices().iter().map(|source| &source.name))));
        }
        // A small model would only copy its query.
        if !profile.has_repairs() {
            fields.push(("purpose", query.clone()));
        }
        actions.push(Schema::object(fields));
        let unread = notes.sources.iter().copied().filter(|&source| trace.sources[source].has_more);
        let unread: Vec<String> =
            unread.map(source_id).chain((0..candidates.len()).map(candidate_id)).collect();
        if !unread.is_empty() {
            let ids = Schema::choice(unread);
            actions.push(Schema::object([("visit", ids), ("purpose", query)]));
        }
    }
    if !history.is_empty() {
        actions.push(Schema::object([("give_up", Schema::Boolean)]));
    }
    let schema = Schema::object([
        ("thought", Schema::Thought(limits.thought_characters)),
        ("action", Schema::any_of(actions)),
    ]);
    let notes = if notes.text.is_empty() { "none" } else { &notes.text };
    builder.with_fitted("notes", notes).draft(schema, turn.temperature)
}

/// Lists what may be searched or visited, which the few-shot examples do not show.
fn options(TurnTask { run, candidates, may_use_tools, .. }: &TurnTask, room: Room) -> String {
    let sources = run.source_choices().iter().map(|source| match &*source.description {
        "" => source.name.clone(),
        description => format!("{} ({})", source.name, one_line(description)),
    });
    let results = candidates.iter().enumerate();
    let results = results
        .map(|(index, result)| format!("{} ({})", candidate_id(index), short_title(&result.title, room)));
    let lists = [
        ("Search as {\"search\", \"in\"}, where \"in\" is one of", join(sources, ", ")),
        ("Results that you may visit", join(results, ", ")),
    ];
    let offered = lists.iter().filter(|(_, list)| *may_use_tools && !list.is_empty());
    join(offered.map(|(heading, list)| format!("{heading}: {list}")), "\n")
}
