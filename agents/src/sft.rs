//! SFT examples, and how a run's model calls become them.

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
    /// Only an example from a run has a role. Its last turn is the reply, and earlier turns are few-shot examples.
    pub role: Option<Role>,
    pub task: String,
}

impl SftExample {
    /// Removes the few-shot examples from an example that came from a run. They lie between the system message and the
    /// request.
    pub fn drop_few_shot_examples(&mut self) {
        let messages = &mut self.conversation.messages;
        if self.role.is_some() && messages.len() > 3 {
            messages.drain(1..messages.len() - 2);
        }
    }

    pub fn has_reply_to_learn(&self) -> bool {
        (0..self.conversation.messages.len()).any(|index| self.conversation.is_in_loss(index))
    }
}

#[derive(Deserialize)]
struct StoredRequest {
    task: String,
    messages: Vec<Message>,
    schema: Value,
}

/// Returns an example for each reply that conforms to its schema, formatted as the embedded model would write it.
pub async fn of_run(journal: &Journal, run_id: &str) -> Result<Vec<SftExample>, JournalError> {
    let exchanges = journal.exchanges(run_id).await?;
    // Of a step's attempts, only the last can be the one that the run went on from.
    let step = |exchange: &Exchange| exchange.key.rsplit_once('#').map(|(step, _)| step.to_owned());
    let steps = exchanges.chunk_by(|a, b| step(a) == step(b));
    Ok(steps.filter_map(|attempts| sft_example(attempts.last()?)).collect())
}

fn sft_example(exchange: &Exchange) -> Option<SftExample> {
    let role = Role::RESEARCH.into_iter().find(|role| role.name() == exchange.role)?;
    let StoredRequest { task, mut messages, schema } = serde_json::from_str(&exchange.request).ok()?;
    let stored_reply = serde_json::from_str::<Result<Reply, Failure>>(&exchange.outcome).ok()?.ok()?;
    let schema = Schema::from_json(&schema)?;
    let parsed = reply::parse(&stored_reply, &schema).ok()?;
    if !parsed.dropped.is_empty() || !schema.admits(&parsed.value) {
        return None;
    }
    messages.push(Message::new(Speaker::Assistant, reply::write(&parsed.value)));
    Some(SftExample { conversation: Conversation::of(&messages), role: Some(role), task })
}
