//! A conversation to train on, under the names that chat templates and other trainers use.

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
    /// Each has a `function` with a `name` and `arguments`, which are JSON and not the text of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// 1 if it is learned and 0 if it is not. Without it, only the last turn is.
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

    /// Whether the turn at this position is in the loss. A blank reply is not, and nor is one with no prompt.
    pub fn is_learned(&self, at: usize) -> bool {
        let turn = &self.messages[at];
        let has_weight = turn.weight.map_or(at + 1 == self.messages.len(), |weight| weight > 0);
        let has_prompt = self.messages[..at].iter().any(|it| it.role != TurnRole::Assistant);
        turn.role == TurnRole::Assistant && has_weight && has_prompt && !turn.is_blank()
    }
}
