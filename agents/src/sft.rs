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
    let mut schema = Schema::from_json(&schema)?;
    // A model that thinks by itself is not asked for the thought, so its example gets the shortest that is valid.
    if let Schema::Object(fields) = &mut schema
        && let Some((name, field)) = fields.first_mut()
        && let ("thought", Schema::Text(length)) = (&**name, &*field)
    {
        *field = Schema::Thought(*length);
    }
    let mut parsed = reply::parse(&stored_reply, &schema).ok()?;
    if parsed.value["thought"] == "" {
        parsed.value["thought"] = "-".into();
    }
    if !parsed.dropped.is_empty() || !schema.admits(&parsed.value) {
        return None;
    }
    messages.push(Message::new(Speaker::Assistant, reply::write(&parsed.value)));
    Some(SftExample { conversation: Conversation::of(&messages), role: Some(role), task })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_without_its_thought_is_an_example_with_a_dash_for_one() {
        let schema = Schema::object([("thought", Schema::Thought(9)), ("answered", Schema::Boolean)]);
        let reply = json!({"text": r#"{"answered": true}"#, "cut_off": false, "prompt_tokens": 1, "completion_tokens": 1});
        let exchange = Exchange {
            key: "verify#1".into(),
            role: "navigator".into(),
            request: json!({"task": "verify", "messages": [], "schema": schema}).to_string(),
            outcome: json!({"Ok": reply}).to_string(),
        };
        let example = json!(sft_example(&exchange).unwrap());
        assert_eq!(example["messages"][0]["content"], r#"{"thought": "-", "answered": true}"#);
    }
}
