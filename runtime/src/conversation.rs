//! An SFT conversation, with the field names that chat templates and other trainers use.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::model::{Message, Speaker};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Conversation {
    pub messages: Vec<Turn>,
    /// The JSON Schemas of the tools that the assistant may call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Value>,
    /// Further variables for the chat template.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub chat_template_kwargs: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnRole {
    System,
    #[default]
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Turn {
    pub role: TurnRole,
    pub content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    /// Each call has a `function` with a `name` and `arguments`. The arguments are a JSON value, not a string.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The weight is 1 if the turn is in the loss and 0 if it is not. By default only the last turn is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u8>,
}

impl Turn {
    pub fn new(role: TurnRole, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), ..Self::default() }
    }

    pub fn is_blank(&self) -> bool {
        self.content.trim().is_empty() && self.reasoning_content.is_empty() && self.tool_calls.is_empty()
    }
}

impl Conversation {
    pub fn of(messages: &[Message]) -> Self {
        let turn = |message: &Message| {
            let role = match message.role {
                Speaker::System => TurnRole::System,
                Speaker::User => TurnRole::User,
                Speaker::Assistant => TurnRole::Assistant,
            };
            Turn::new(role, &message.content)
        };
        Self { messages: messages.iter().map(turn).collect(), ..Self::default() }
    }

    /// Whether the turn at this index is in the loss. A blank reply never is, nor is one with no prompt.
    pub fn is_in_loss(&self, index: usize) -> bool {
        let turn = &self.messages[index];
        let has_weight = turn.weight.map_or(index + 1 == self.messages.len(), |weight| weight > 0);
        let has_prompt = self.messages[..index].iter().any(|earlier| earlier.role != TurnRole::Assistant);
        turn.role == TurnRole::Assistant && has_weight && has_prompt && !turn.is_blank()
    }
}
