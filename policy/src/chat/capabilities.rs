//! What a chat template can show. Whatever it would refuse or leave out is written into the turns' text instead.

use corrobora_runtime::conversation::{Conversation, Turn, TurnRole};
use serde_json::{Value, json};

use super::Renderer;
use super::jinja::json_text;

/// A template shows a field if this text, put there, comes out. Some need a call's id to have nine letters.
const PROBE: &str = "Qz7probeX";

pub(crate) struct Capabilities {
    system_turns: bool,
    tools: bool,
    tool_calls: Option<Arguments>,
    tool_turns: bool,
    reasoning_content: bool,
}

/// The form in which a template takes a call's arguments.
#[derive(Clone, Copy, PartialEq)]
enum Arguments {
    Json,
    Text,
}

impl Capabilities {
    pub(super) fn probe(mut renderer: Renderer) -> Self {
        let shows = |renderer: &Renderer, turns: &[Turn]| {
            renderer.transcript(turns).is_ok_and(|it| it.contains(PROBE))
        };
        let user = Turn::new(TurnRole::User, "Who?");
        let reply = Turn::new(TurnRole::Assistant, "Ann.");
        let call = |arguments: Value| {
            let function = json!({"name": "f", "arguments": arguments});
            let tool_calls = vec![json!({"id": "call12345", "type": "function", "function": function})];
            Turn { tool_calls, ..Turn::new(TurnRole::Assistant, "") }
        };
        let tool_calls = if shows(&renderer, &[user.clone(), call(json!({"a": PROBE}))]) {
            Some(Arguments::Json)
        } else {
            let as_text = call(json!({"a": PROBE}).to_string().into());
            shows(&renderer, &[user.clone(), as_text]).then_some(Arguments::Text)
        };
        let result = Turn {
            tool_call_id: Some("call12345".into()),
            name: Some("f".into()),
            ..Turn::new(TurnRole::Tool, PROBE)
        };
        let calling = call(if tool_calls == Some(Arguments::Text) { json!("{}") } else { json!({}) });
        let tool_turns = shows(&renderer, &[user.clone(), calling, result]);
        let system_turns = shows(&renderer, &[Turn::new(TurnRole::System, PROBE), user.clone()]);
        let reasoning_content =
            shows(&renderer, &[user.clone(), Turn { reasoning_content: PROBE.into(), ..reply }]);

        let parameters = json!({"type": "object", "properties": {}, "required": []});
        let tool = json!({"type": "function", "function": {"name": PROBE, "description": "", "parameters": parameters}});
        renderer.variables.insert("tools".into(), json!([tool]));
        Self { tools: shows(&renderer, &[user]), system_turns, tool_calls, tool_turns, reasoning_content }
    }

    /// Whether [`adapt`](Self::adapt) has to write any of a conversation's tool use as text.
    pub fn lacks_tool_use_of(&self, conversation: &Conversation) -> bool {
        let is_unsupported = |turn: &Turn| {
            !turn.tool_calls.is_empty() && self.tool_calls.is_none()
                || turn.role == TurnRole::Tool && !self.tool_turns
        };
        !conversation.tools.is_empty() && !self.tools || conversation.messages.iter().any(is_unsupported)
    }

    /// Rewrites what the template cannot show. Tool use gets the tags that Hermes, Qwen and SmolLM share.
    pub fn adapt(&self, mut conversation: Conversation) -> Conversation {
        let mut given = std::mem::take(&mut conversation.messages);
        if !self.tools && !conversation.tools.is_empty() {
            let listed = Vec::from_iter(std::mem::take(&mut conversation.tools).iter().map(json_text));
            if given.first().is_none_or(|first| first.role != TurnRole::System) {
                given.insert(0, Turn::new(TurnRole::System, ""));
            }
            append(&mut given[0].content, "\n\n", &tagged("tools", &listed.join("\n")));
        }

        let mut follows_rewritten_turn = false;
        for mut turn in given {
            self.adapt_fields(&mut turn);
            let is_rewritten = match turn.role {
                TurnRole::System => !self.system_turns,
                TurnRole::Tool => !self.tool_turns,
                TurnRole::User | TurnRole::Assistant => false,
            };
            if is_rewritten {
                let is_tool = turn.role == TurnRole::Tool;
                let text = if is_tool { tagged("tool_response", &turn.content) } else { turn.content };
                turn = Turn::new(TurnRole::User, text);
            }
            // Such templates often insist that the user and the assistant take turns.
            let may_join = turn.role == TurnRole::User && (is_rewritten || follows_rewritten_turn);
            match conversation.messages.last_mut().filter(|last| may_join && last.role == TurnRole::User) {
                Some(last) => append(&mut last.content, "\n\n", &turn.content),
                None => conversation.messages.push(turn),
            }
            follows_rewritten_turn = is_rewritten;
        }
        conversation
    }

    fn adapt_fields(&self, turn: &mut Turn) {
        if !self.reasoning_content && !turn.reasoning_content.is_empty() {
            let reasoning = tagged("think", std::mem::take(&mut turn.reasoning_content).trim());
            turn.content = format!("{reasoning}\n\n{}", turn.content);
        }
        match self.tool_calls {
            Some(Arguments::Json) => {}
            Some(Arguments::Text) => {
                for arguments in turn.tool_calls.iter_mut().map(|call| &mut call["function"]["arguments"]) {
                    *arguments = json_text(arguments).into();
                }
            }
            None => {
                for call in std::mem::take(&mut turn.tool_calls) {
                    append(&mut turn.content, "\n", &tagged("tool_call", &json_text(&call["function"])));
                }
            }
        }
    }
}

fn tagged(tag: &str, text: &str) -> String {
    format!("<{tag}>\n{text}\n</{tag}>")
}

fn append(text: &mut String, separator: &str, more: &str) {
    if !text.is_empty() {
        text.push_str(separator);
    }
    text.push_str(more);
}
