//! The forms in which people keep SFT data: chat messages, ShareGPT, Alpaca, and a prompt with its completion.

use std::path::Path;

use corrobora_agents::lessons::SftExample;
use corrobora_eval::rows;
use corrobora_runtime::conversation::{Conversation, Turn, TurnRole};
use corrobora_runtime::model::Role;
use serde::Deserialize;
use serde_json::{Value, json};

/// A table of lessons has one of these columns.
const COLUMNS: [&str; 4] = ["instruction", "prompt", "messages", "conversations"];
const TURN_LISTS: [&str; 3] = ["messages", "conversations", "conversation"];
const REPLIES: [&str; 3] = ["completion", "output", "response"];

pub fn read(path: &Path) -> Result<Vec<SftExample>, String> {
    rows::read(path, &COLUMNS, |row| {
        // A row that Corrobora wrote has both fields. Other data sets use either name for something else.
        let role = row.get("role").and_then(|role| Option::<Role>::deserialize(role).ok());
        let task = row["task"].as_str();
        let conversation = conversation(&row, role.is_some() && task.is_some())?;
        Ok(SftExample { conversation, role: role.flatten(), task: task.unwrap_or_default().to_owned() })
    })
}

/// Every turn of the assistant is learned, unless its `weight` is 0 or it is a part of the prompt.
/// `has_examples` says that all but the last turn are the prompt.
fn conversation(row: &Value, has_examples: bool) -> Result<Conversation, String> {
    let mut messages = match first(row, &TURN_LISTS) {
        Some((key, list)) => turns(key, list)?,
        None => prompt_and_reply(row)?,
    };
    let system = text(&row["system"]).map_err(|problem| format!("`system` {problem}"))?;
    if !system.is_empty() && messages.first().is_none_or(|first| first.role != TurnRole::System) {
        messages.insert(0, Turn::new(TurnRole::System, system));
    }
    // What follows the last reply teaches nothing.
    let last_reply = messages.iter().rposition(|turn| turn.role == TurnRole::Assistant).filter(|&at| at > 0);
    messages
        .truncate(last_reply.ok_or("its `messages` must be a prompt and then the assistant's reply")? + 1);
    if !has_examples {
        let earlier = messages.len() - 1;
        for turn in messages[..earlier].iter_mut().filter(|turn| turn.role == TurnRole::Assistant) {
            turn.weight.get_or_insert(1);
        }
    }
    let tools = first(row, &["tools", "functions"]).map(|(key, tools)| list(key, tools)).transpose()?;
    Ok(Conversation {
        messages,
        tools: tools.unwrap_or_default(),
        chat_template_kwargs: row["chat_template_kwargs"].as_object().cloned().unwrap_or_default(),
    })
}

/// The first of the keys that has a value. Tools that write columns give every row every key, with null for none.
fn first<'a>(row: &'a Value, keys: &[&'static str]) -> Option<(&'static str, &'a Value)> {
    keys.iter().map(|&key| (key, &row[key])).find(|(_, value)| !value.is_null())
}

/// Data sets often keep nested JSON as text.
fn decoded(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

fn list(key: &str, value: &Value) -> Result<Vec<Value>, String> {
    match decoded(value) {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(Vec::new()),
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        item @ Value::Object(_) => Ok(vec![item]),
        _ => Err(format!("`{key}` must be a list, in JSON")),
    }
}

fn turns(key: &str, value: &Value) -> Result<Vec<Turn>, String> {
    let numbered = list(key, value)?.into_iter().zip(1..);
    numbered
        .map(|(item, number)| turn(&item).map_err(|problem| format!("turn {number} of `{key}`: {problem}")))
        .collect()
}

/// Alpaca's fields, or a `prompt` and a `completion`, each of which is a text or a list of turns.
fn prompt_and_reply(row: &Value) -> Result<Vec<Turn>, String> {
    let Some((prompt_key, prompt)) = first(row, &["instruction", "prompt"]) else {
        return Err("it has none of `messages`, `conversations`, `instruction` and `prompt`".into());
    };
    let (reply_key, reply) =
        first(row, &REPLIES).ok_or(format!("it has `{prompt_key}`, and no `completion` or `output`"))?;
    let text_of = |key: &str, value: &Value| text(value).map_err(|problem| format!("`{key}` {problem}"));
    let is_turns = |value: &Value| first(&value[0], &["role", "from"]).is_some();

    let mut messages = Vec::new();
    for exchange in list("history", &row["history"])? {
        let [asked, answered] = exchange.as_array().map_or(&[][..], Vec::as_slice) else {
            return Err("each item of `history` must be a pair of a request and its reply".into());
        };
        messages.push(Turn::new(TurnRole::User, text_of("history", asked)?));
        messages.push(Turn::new(TurnRole::Assistant, text_of("history", answered)?));
    }
    if is_turns(prompt) {
        let unlearned = |turn: Turn| Turn {
            weight: turn.weight.or((turn.role == TurnRole::Assistant).then_some(0)),
            ..turn
        };
        messages.extend(turns(prompt_key, prompt)?.into_iter().map(unlearned));
    } else {
        let mut parts = vec![text_of(prompt_key, prompt)?];
        if let Some((key, input)) = first(row, &["input", "context"]) {
            parts.push(text_of(key, input)?);
        }
        parts.retain(|part| !part.trim().is_empty());
        messages.push(Turn::new(TurnRole::User, parts.join("\n\n")));
    }
    if is_turns(reply) {
        messages.extend(turns(reply_key, reply)?);
    } else {
        messages.push(Turn::new(TurnRole::Assistant, text_of(reply_key, reply)?));
    }
    Ok(messages)
}

fn turn(item: &Value) -> Result<Turn, String> {
    let speaker =
        first(item, &["role", "from"]).and_then(|(_, name)| name.as_str()).ok_or("it has no `role`")?;
    let (content_key, content) = first(item, &["content", "value"]).unwrap_or(("content", &Value::Null));
    let content = text(content).map_err(|problem| format!("`{content_key}` {problem}"))?;
    let mut turn = match &*speaker.trim().to_lowercase() {
        "system" | "developer" => Turn::new(TurnRole::System, content),
        "user" | "human" => Turn::new(TurnRole::User, content),
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" => {
            Turn::new(TurnRole::Assistant, content)
        }
        "tool" | "function" | "observation" | "ipython" => Turn::new(TurnRole::Tool, content),
        "function_call" => Turn {
            tool_calls: tool_calls(content_key, &content.into())?,
            ..Turn::new(TurnRole::Assistant, "")
        },
        _ => return Err(format!("its role is {speaker:?}; use system, user, assistant or tool")),
    };
    if let Some((key, calls)) = first(item, &["tool_calls", "function_call"]) {
        turn.tool_calls.extend(tool_calls(key, calls)?);
    }
    if let Some((key, reasoning)) = first(item, &["reasoning_content", "reasoning", "thinking"]) {
        turn.reasoning_content = text(reasoning).map_err(|problem| format!("`{key}` {problem}"))?;
    }
    // Its text may be under a name that is not read.
    if turn.is_blank() && item.get("content").or(item.get("value")).is_none() {
        return Err("it has no `content`".into());
    }
    turn.name = item["name"].as_str().map(str::to_owned);
    turn.tool_call_id = item["tool_call_id"].as_str().map(str::to_owned);
    turn.weight = match item["weight"].as_f64() {
        Some(0.0) => Some(0),
        Some(1.0) => Some(1),
        None if item["weight"].is_null() => None,
        _ => return Err("its `weight` must be 0 or 1".into()),
    };
    Ok(turn)
}

/// In the form that chat templates take, from that or from a bare name and arguments.
fn tool_calls(key: &str, value: &Value) -> Result<Vec<Value>, String> {
    let mut calls = Vec::new();
    for given in list(key, value)? {
        let function = if given["function"].is_object() { &given["function"] } else { &given };
        let name = function["name"].as_str().ok_or(format!("a call in `{key}` has no `name`"))?;
        let arguments = first(function, &["arguments", "parameters"]).map(|(_, arguments)| arguments);
        let arguments = arguments.filter(|arguments| *arguments != "").map_or(json!({}), decoded);
        let mut call = json!({"type": "function", "function": {"name": name, "arguments": arguments}});
        if given["id"].is_string() {
            call["id"] = given["id"].clone();
        }
        calls.push(call);
    }
    Ok(calls)
}

/// Of a text, of a list of parts, or of nothing.
fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            let text_of = |part: &Value| {
                let text = part.as_str().or(part["text"].as_str()).map(str::to_owned);
                text.ok_or_else(|| {
                    format!("has a part of the type {}, and only text can be learned", part["type"])
                })
            };
            parts.iter().map(text_of).collect()
        }
        // A number, or a tool's result.
        other => Ok(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use corrobora_agents::lessons::SftExample;

    fn read(text: &str) -> Result<SftExample, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Ok(super::read(file.path())?.remove(0))
    }

    /// Each turn, with a star if it is learned.
    fn outline(text: &str) -> String {
        let lesson = read(text).unwrap();
        assert_eq!(
            read(&serde_json::json!(lesson).to_string()).unwrap(),
            lesson,
            "it is stored as it was read"
        );
        let turns = lesson.conversation.messages.iter().enumerate().map(|(at, turn)| {
            let calls = String::from_iter(turn.tool_calls.iter().map(|call| call["function"].to_string()));
            let star = if lesson.conversation.is_learned(at) { "*" } else { "" };
            format!("{star}{:?} {}{}{calls}", turn.role, turn.reasoning_content, turn.content)
        });
        Vec::from_iter(turns).join(" | ")
    }

    #[test]
    fn each_form_gives_the_same_conversation() {
        for row in [
            r#"{"messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "When?\n\nThe mill"}, {"role": "assistant", "content": "1874", "tool_calls": null}]}"#,
            r#"{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "When?\n\n"}, {"type": "text", "text": "The mill"}]}, {"role": "assistant", "content": [{"type": "text", "text": "1874"}]}]}"#,
            r#"[{"system": "Be brief.", "conversations": [{"from": "human", "value": "When?\n\nThe mill"}, {"from": "gpt", "value": "1874"}, {"from": "human", "value": "Thanks"}]}]"#,
            r#"{"system": "Be brief.", "instruction": "When?", "input": "The mill", "output": 1874, "task": "dates", "role": "tutor"}"#,
            r#"{"system": "Be brief.", "prompt": "When?\n\nThe mill", "completion": "1874"}"#,
            r#"{"prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "When?\n\nThe mill"}], "completion": [{"role": "assistant", "content": "1874"}]}"#,
            "System,Instruction,Input,Output\nBe brief.,When?,The mill,1874\n",
        ] {
            assert_eq!(outline(row), "System Be brief. | User When?\n\nThe mill | *Assistant 1874", "{row}");
        }
    }

    #[test]
    fn every_reply_is_learned_unless_it_has_no_weight_or_is_in_the_prompt() {
        let turns = |first: &str, last: &str| {
            format!(
                r#"[{{"role": "user", "content": "a"}}, {{"role": "assistant", "content": "b"{first}}}, {{"role": "user", "content": "c"}}, {{"role": "assistant", "content": "d"{last}}}]"#
            )
        };
        let (plain, unweighted) = (turns("", ""), r#", "weight": 0"#);
        for (row, expected) in [
            (format!(r#"{{"messages": {plain}}}"#), "User a | *Assistant b | User c | *Assistant d"),
            (
                format!(r#"{{"messages": {}}}"#, turns(unweighted, "")),
                "User a | Assistant b | User c | *Assistant d",
            ),
            (
                format!(r#"{{"messages": {}}}"#, turns("", unweighted)),
                "User a | *Assistant b | User c | Assistant d",
            ),
            (
                format!(r#"{{"messages": {plain}, "role": "reader", "task": "read"}}"#),
                "User a | Assistant b | User c | *Assistant d",
            ),
            (
                format!(r#"{{"messages": {plain}, "role": null, "task": ""}}"#),
                "User a | Assistant b | User c | *Assistant d",
            ),
            (
                format!(r#"{{"prompt": {plain}, "completion": "e"}}"#),
                "User a | Assistant b | User c | Assistant d | *Assistant e",
            ),
            (
                r#"{"history": [["a", "b"]], "instruction": "c", "output": " "}"#.into(),
                "User a | *Assistant b | User c | Assistant  ",
            ),
        ] {
            assert_eq!(outline(&row), expected, "{row}");
        }
    }

    #[test]
    fn tool_calls_are_kept_in_either_form() {
        for row in [
            r#"{"tools": [{"name": "find"}], "messages": [{"role": "user", "content": "When?"}, {"role": "assistant", "content": null, "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{\"q\": \"mill\"}"}}]}, {"role": "tool", "tool_call_id": "c1", "content": "1874"}, {"role": "assistant", "content": "In 1874."}]}"#,
            r#"{"tools": "[{\"name\": \"find\"}]", "conversations": [{"from": "human", "value": "When?"}, {"from": "function_call", "value": "{\"name\": \"find\", \"arguments\": {\"q\": \"mill\"}}"}, {"from": "observation", "value": "1874"}, {"from": "gpt", "value": "In 1874."}]}"#,
        ] {
            let expected = r#"User When? | *Assistant {"name":"find","arguments":{"q":"mill"}} | Tool 1874 | *Assistant In 1874."#;
            assert_eq!((&*outline(row), read(row).unwrap().conversation.tools.len()), (expected, 1));
        }
    }

    #[test]
    fn what_cannot_be_learned_is_refused_by_its_place() {
        for (row, problem) in [
            (r#"{"messages": [{"role": "user", "text": "a"}]}"#, "turn 1 of `messages`: it has no `content`"),
            (r#"{"text": "Once"}"#, "line 1: it has none of `messages`"),
            (r#"{"prompt": "a", "chosen": "b"}"#, "no `completion` or `output`"),
            (
                r#"{"messages": [{"role": "narrator", "content": "a"}]}"#,
                "turn 1 of `messages`: its role is \"narrator\"",
            ),
            (
                r#"{"messages": [{"role": "user", "content": [{"type": "image"}]}]}"#,
                "a part of the type \"image\"",
            ),
            (
                r#"{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0.5}]}"#,
                "turn 2 of `messages`: its `weight`",
            ),
            (r#"{"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]}"#, "has no `name`"),
        ] {
            assert!(read(row).is_err_and(|said| said.contains(problem)), "{:?}", read(row));
        }
    }
}
