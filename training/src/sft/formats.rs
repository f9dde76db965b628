//! The forms in which people keep SFT data: chat messages, ShareGPT, Alpaca, and a prompt with its completion.

use std::path::Path;

use corrobora_agents::sft::SftExample;
use corrobora_eval::datasets::rows;
use corrobora_runtime::conversation::{Conversation, Turn, TurnRole};
use corrobora_runtime::model::Role;
use serde::Deserialize;
use serde_json::{Value, json};

/// A table of SFT examples has one of these columns.
const COLUMNS: [&str; 4] = ["instruction", "prompt", "messages", "conversations"];
const TURN_LISTS: [&str; 3] = ["messages", "conversations", "conversation"];
const REPLIES: [&str; 3] = ["completion", "output", "response"];

pub fn read(path: &Path) -> Result<Vec<SftExample>, String> {
    rows::read(path, &COLUMNS, |row| {
        // A row that Corrobora wrote has both fields. Other data sets use either name for something else.
        let role = row.get("role").and_then(|role| Option::<Role>::deserialize(role).ok());
        let task = row["task"].as_str();
        let conversation = parse_conversation(&row, role.is_some() && task.is_some())?;
        Ok(SftExample { conversation, role: role.flatten(), task: task.unwrap_or_default().to_owned() })
    })
}

/// Every turn of the assistant is learned, unless its `weight` is 0 or it is a part of the prompt.
/// With `has_examples`, the earlier replies are few-shot examples, and only the last is learned.
fn parse_conversation(row: &Value, has_examples: bool) -> Result<Conversation, String> {
    let mut messages = match find_field(row, &TURN_LISTS) {
        Some((key, list)) => parse_turns(key, list)?,
        None => parse_prompt_and_reply(row)?,
    };
    let system = parse_text("system", &row["system"])?;
    if !system.is_empty() && messages.first().is_none_or(|first| first.role != TurnRole::System) {
        messages.insert(0, Turn::new(TurnRole::System, system));
    }
    // What follows the last reply teaches nothing.
    let last_reply = messages.iter().rposition(|turn| turn.role == TurnRole::Assistant).filter(|&at| at > 0);
    let last_reply = last_reply.ok_or("its `messages` must be a prompt and then the assistant's reply")?;
    messages.truncate(last_reply + 1);
    if !has_examples {
        for turn in messages[..last_reply].iter_mut().filter(|turn| turn.role == TurnRole::Assistant) {
            turn.weight.get_or_insert(1);
        }
    }
    let tools =
        find_field(row, &["tools", "functions"]).map(|(key, tools)| parse_list(key, tools)).transpose()?;
    Ok(Conversation {
        messages,
        tools: tools.unwrap_or_default(),
        chat_template_kwargs: row["chat_template_kwargs"].as_object().cloned().unwrap_or_default(),
    })
}

/// Finds the first of the keys that has a value. Tools that write columns give every row every key, with null for none.
fn find_field<'a>(row: &'a Value, keys: &[&'static str]) -> Option<(&'static str, &'a Value)> {
    keys.iter().map(|&key| (key, &row[key])).find(|(_, value)| !value.is_null())
}

/// Data sets often keep nested JSON as text.
fn decode_nested(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

fn parse_list(key: &str, value: &Value) -> Result<Vec<Value>, String> {
    match decode_nested(value) {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(Vec::new()),
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        item @ Value::Object(_) => Ok(vec![item]),
        _ => Err(format!("`{key}` must be a list, in JSON")),
    }
}

fn parse_turns(key: &str, value: &Value) -> Result<Vec<Turn>, String> {
    let mut turns = Vec::new();
    for (item, number) in parse_list(key, value)?.iter().zip(1..) {
        turns.push(parse_turn(item).map_err(|problem| format!("turn {number} of `{key}`: {problem}"))?);
    }
    Ok(turns)
}

/// Reads Alpaca's fields, or a `prompt` and a `completion`, each of which is a text or a list of turns.
fn parse_prompt_and_reply(row: &Value) -> Result<Vec<Turn>, String> {
    let Some((prompt_key, prompt)) = find_field(row, &["instruction", "prompt"]) else {
        return Err("it has none of `messages`, `conversations`, `instruction` and `prompt`".into());
    };
    let (reply_key, reply) =
        find_field(row, &REPLIES).ok_or(format!("it has `{prompt_key}`, and no `completion` or `output`"))?;
    let is_turns = |value: &Value| find_field(&value[0], &["role", "from"]).is_some();

    let mut messages = Vec::new();
    for exchange in parse_list("history", &row["history"])? {
        let [asked, answered] = exchange.as_array().map_or(&[][..], Vec::as_slice) else {
            return Err("each item of `history` must be a pair of a request and its reply".into());
        };
        messages.push(Turn::new(TurnRole::User, parse_text("history", asked)?));
        messages.push(Turn::new(TurnRole::Assistant, parse_text("history", answered)?));
    }
    if is_turns(prompt) {
        let unlearned = |turn: Turn| Turn {
            weight: turn.weight.or((turn.role == TurnRole::Assistant).then_some(0)),
            ..turn
        };
        messages.extend(parse_turns(prompt_key, prompt)?.into_iter().map(unlearned));
    } else {
        let mut parts = vec![parse_text(prompt_key, prompt)?];
        if let Some((key, input)) = find_field(row, &["input", "context"]) {
            parts.push(parse_text(key, input)?);
        }
        parts.retain(|part| !part.trim().is_empty());
        messages.push(Turn::new(TurnRole::User, parts.join("\n\n")));
    }
    if is_turns(reply) {
        messages.extend(parse_turns(reply_key, reply)?);
    } else {
        messages.push(Turn::new(TurnRole::Assistant, parse_text(reply_key, reply)?));
    }
    Ok(messages)
}

fn parse_turn(item: &Value) -> Result<Turn, String> {
    let speaker =
        find_field(item, &["role", "from"]).and_then(|(_, name)| name.as_str()).ok_or("it has no `role`")?;
    let (content_key, content) = find_field(item, &["content", "value"]).unwrap_or(("content", &Value::Null));
    let content = parse_text(content_key, content)?;
    let mut turn = match &*speaker.trim().to_lowercase() {
        "system" | "developer" => Turn::new(TurnRole::System, content),
        "user" | "human" => Turn::new(TurnRole::User, content),
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" => {
            Turn::new(TurnRole::Assistant, content)
        }
        "tool" | "function" | "observation" | "ipython" => Turn::new(TurnRole::Tool, content),
        "function_call" => Turn {
            tool_calls: parse_tool_calls(content_key, &content.into())?,
            ..Turn::new(TurnRole::Assistant, "")
        },
        _ => return Err(format!("its role is {speaker:?}; use system, user, assistant or tool")),
    };
    if let Some((key, calls)) = find_field(item, &["tool_calls", "function_call"]) {
        turn.tool_calls.extend(parse_tool_calls(key, calls)?);
    }
    if let Some((key, reasoning)) = find_field(item, &["reasoning_content", "reasoning", "thinking"]) {
        turn.reasoning_content = parse_text(key, reasoning)?;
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

/// Returns calls in the form that chat templates take. The input has that form, or a bare name and arguments.
fn parse_tool_calls(key: &str, value: &Value) -> Result<Vec<Value>, String> {
    let mut calls = Vec::new();
    for given in parse_list(key, value)? {
        let function = if given["function"].is_object() { &given["function"] } else { &given };
        let name = function["name"].as_str().ok_or(format!("a call in `{key}` has no `name`"))?;
        let arguments = find_field(function, &["arguments", "parameters"]).map(|(_, arguments)| arguments);
        let arguments = arguments.filter(|arguments| *arguments != "").map_or(json!({}), decode_nested);
        let mut call = json!({"type": "function", "function": {"name": name, "arguments": arguments}});
        if given["id"].is_string() {
            call["id"] = given["id"].clone();
        }
        calls.push(call);
    }
    Ok(calls)
}

/// Reads the text from a string, a list of parts, or null.
fn parse_text(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            let part_text = |part: &Value| {
                let text = part.as_str().or(part["text"].as_str()).map(str::to_owned);
                text.ok_or_else(|| {
                    format!("`{key}` has a part of the type {}, and only text can be learned", part["type"])
                })
            };
            parts.iter().map(part_text).collect()
        }
        // It may be a number, or a tool's result.
        other => Ok(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::SftExample;

    fn read(text: &str) -> Result<SftExample, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Ok(super::read(file.path())?.remove(0))
    }

    /// Lists each turn, with a star if it is learned.
    fn outline(text: &str) -> String {
        let example = read(text).unwrap();
        let stored = serde_json::json!(example).to_string();
        assert_eq!(read(&stored).unwrap(), example, "it is stored as it was read");
        let turns = example.conversation.messages.iter().enumerate().map(|(at, turn)| {
            let calls = String::from_iter(turn.tool_calls.iter().map(|call| call["function"].to_string()));
            let star = if example.conversation.is_in_loss(at) { "*" } else { "" };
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
        let plain = turns("", "");
        let unweighted = r#", "weight": 0"#;
        let messages = |turns: &str, fields: &str| outline(&format!(r#"{{"messages": {turns}{fields}}}"#));
        let only_last = "User a | Assistant b | User c | *Assistant d";
        assert_eq!(messages(&plain, ""), "User a | *Assistant b | User c | *Assistant d");
        assert_eq!(messages(&turns(unweighted, ""), ""), only_last);
        assert_eq!(messages(&turns("", unweighted), ""), "User a | *Assistant b | User c | Assistant d");
        assert_eq!(messages(&plain, r#", "role": "reader", "task": "read""#), only_last);
        assert_eq!(messages(&plain, r#", "role": null, "task": """#), only_last);

        let completion = format!(r#"{{"prompt": {plain}, "completion": "e"}}"#);
        assert_eq!(outline(&completion), "User a | Assistant b | User c | Assistant d | *Assistant e");
        let blank_reply = r#"{"history": [["a", "b"]], "instruction": "c", "output": " "}"#;
        assert_eq!(outline(blank_reply), "User a | *Assistant b | User c | Assistant  ");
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
    fn what_cannot_be_learned_is_refused_with_its_location() {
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
            assert!(read(row).is_err_and(|error| error.contains(problem)), "{:?}", read(row));
        }
    }
}
