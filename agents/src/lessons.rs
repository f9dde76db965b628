//! Examples to learn from, and a run's model calls as such examples.

use corrobora_runtime::Failure;
use corrobora_runtime::conversation::Conversation;
use corrobora_runtime::journal::{Exchange, Journal, JournalError};
use corrobora_runtime::model::{Message, Reply, Role, Speaker};
use corrobora_runtime::reply;
use corrobora_runtime::schema::Schema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A row of chat-format JSON Lines.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SftExample {
    #[serde(flatten)]
    pub conversation: Conversation,
    /// Only a lesson from a run has one. Its last turn is the reply, and earlier replies are the prompt's examples.
    pub role: Option<Role>,
    pub task: String,
}

impl SftExample {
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
pub async fn of_run(journal: &Journal, run_id: &str) -> Result<Vec<SftExample>, JournalError> {
    let exchanges = journal.exchanges(run_id).await?;
    // Of a step's attempts, only the last can be the one that the run went on from.
    let step = |exchange: &Exchange| exchange.key.rsplit_once('#').map(|(step, _)| step.to_owned());
    Ok(exchanges
        .chunk_by(|a, b| step(a) == step(b))
        .filter_map(|attempts| lesson(attempts.last()?))
        .collect())
}

fn lesson(exchange: &Exchange) -> Option<SftExample> {
    let role = Role::RESEARCH.into_iter().find(|role| role.name() == exchange.role)?;
    let Asked { task, mut messages, schema } = serde_json::from_str(&exchange.request).ok()?;
    let written = serde_json::from_str::<Result<Reply, Failure>>(&exchange.outcome).ok()?.ok()?;
    let schema = Schema::from_json(&schema)?;
    let read = reply::parse(&written, &schema)
        .ok()
        .filter(|read| read.dropped.is_empty() && schema.admits(&read.value))?;
    messages.push(Message::new(Speaker::Assistant, reply::write(&read.value)));
    Some(SftExample { conversation: Conversation::of(&messages), role: Some(role), task })
}
