//! Examples to learn from: a run's model calls, or the rows of a file.

mod formats;

use std::path::Path;

use corrobora_runtime::Failure;
use corrobora_runtime::conversation::Conversation;
use corrobora_runtime::journal::{Exchange, Journal, JournalError};
use corrobora_runtime::model::{Message, Reply, Role, Speaker};
use corrobora_runtime::reply;
use corrobora_runtime::schema::Schema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::rows;

/// A row of chat-format JSON Lines.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lesson {
    #[serde(flatten)]
    pub conversation: Conversation,
    /// Only a lesson from a run has one. Its last turn is the reply, and earlier replies are the prompt's examples.
    pub role: Option<Role>,
    pub task: String,
}

impl Lesson {
    /// Only of a lesson from a run, in which all between the system's message and the request is examples.
    pub fn drop_examples(&mut self) {
        let messages = &mut self.conversation.messages;
        if self.role.is_some() && messages.len() > 3 {
            messages.drain(1..messages.len() - 2);
        }
    }

    pub fn has_reply_to_learn(&self) -> bool {
        (0..self.conversation.messages.len()).any(|at| self.conversation.is_learned(at))
    }
}

#[derive(Deserialize)]
struct Asked {
    task: String,
    messages: Vec<Message>,
    schema: Value,
}

/// Only replies that keep to their schema, each laid out as the embedded model would write it.
pub async fn of_run(journal: &Journal, run_id: &str) -> Result<Vec<Lesson>, JournalError> {
    let exchanges = journal.exchanges(run_id).await?;
    // Of a step's attempts, only the last can be the one that the run went on from.
    let step = |exchange: &Exchange| exchange.key.rsplit_once('#').map(|(step, _)| step.to_owned());
    Ok(exchanges
        .chunk_by(|a, b| step(a) == step(b))
        .filter_map(|attempts| lesson(attempts.last()?))
        .collect())
}

fn lesson(exchange: &Exchange) -> Option<Lesson> {
    let role = Role::ALL.into_iter().find(|role| role.name() == exchange.role)?;
    let Asked { task, mut messages, schema } = serde_json::from_str(&exchange.request).ok()?;
    let written = serde_json::from_str::<Result<Reply, Failure>>(&exchange.outcome).ok()?.ok()?;
    let schema = Schema::from_json(&schema)?;
    let read = reply::parse(&written, &schema)
        .ok()
        .filter(|read| read.dropped.is_empty() && schema.admits(&read.value))?;
    messages.push(Message::new(Speaker::Assistant, reply::write(&read.value)));
    Some(Lesson { conversation: Conversation::of(&messages), role: Some(role), task })
}

pub fn read(path: &Path) -> Result<Vec<Lesson>, String> {
    rows::read(path, &formats::COLUMNS, |row| {
        // A row that Corrobora wrote has both fields. Other data sets use either name for something else.
        let role = row.get("role").and_then(|role| Option::<Role>::deserialize(role).ok());
        let task = row["task"].as_str();
        let conversation = formats::conversation(&row, role.is_some() && task.is_some())?;
        Ok(Lesson { conversation, role: role.flatten(), task: task.unwrap_or_default().to_owned() })
    })
}
