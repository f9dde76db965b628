//! Finds the JSON in what a model wrote.

use serde_json::Value;

use crate::model::Reply;
use crate::schema::{Conformed, Schema};

/// How many opening braces are tried, so that a long rambling reply stays cheap.
const CANDIDATES: usize = 8;
/// The repair library recurses on nesting.
const MAX_BRACKETS_TO_REPAIR: usize = 200;

/// The reply as its schema's value, or what is wrong with it.
pub fn parse(reply: &Reply, schema: &Schema) -> Result<Conformed, String> {
    let text = without_reasoning(&reply.text);
    let mut problem = None;
    let mut first_fitting = |values: &mut dyn Iterator<Item = Value>| {
        for value in values {
            match schema.conform(&value) {
                Ok(conformed) => return Some(conformed),
                Err(why) => problem.get_or_insert(format!("the reply {why}")),
            };
        }
        None
    };
    if reply.cut_off {
        // Only the outermost object counts: closing the brackets would pass half a thought as whole.
        let whole = first_fitting(&mut objects(text).take(1).flatten());
        return whole.ok_or_else(|| "the reply was cut off at its token limit".into());
    }
    let found = first_fitting(&mut objects(text).take(1).flatten())
        .or_else(|| first_fitting(&mut objects(&escape_stray_backslashes(text)).take(1).flatten()))
        .or_else(|| first_fitting(&mut objects(&text.replace("\"\"", "\"")).take(1).flatten()))
        .or_else(|| first_fitting(&mut repaired(text).into_iter()))
        .or_else(|| first_fitting(&mut objects(text).skip(1).flatten()));
    let nothing = if text.is_empty() { "the reply was empty" } else { "the reply holds no JSON object" };
    found.ok_or_else(|| problem.unwrap_or_else(|| nothing.into()))
}

/// In the one layout that the prompts' examples have, and that the embedded model is held to.
pub fn write(value: &Value) -> String {
    let field = |(name, value): (&String, _)| format!("{}: {}", Value::from(name.as_str()), write(value));
    match value {
        Value::Object(fields) => format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", ")),
        Value::Array(items) => format!("[{}]", items.iter().map(write).collect::<Vec<_>>().join(", ")),
        plain => plain.to_string(),
    }
}

/// Some templates put the opening tag in the prompt, so only the closing one is certain to appear.
fn without_reasoning(text: &str) -> &str {
    let text = text.trim();
    // A reply that is JSON from end to end has no reasoning, though a string in it may hold the tag.
    if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        return text;
    }
    match text.split_once("</think>") {
        Some((_, after)) => after.trim(),
        None if text.starts_with("<think>") => "",
        None => text,
    }
}

/// What parses at each opening brace, whatever stands before and after it.
fn objects(text: &str) -> impl Iterator<Item = Option<Value>> {
    let parse_at = |(at, _)| serde_json::Deserializer::from_str(&text[at..]).into_iter().next()?.ok();
    text.match_indices('{').take(CANDIDATES).map(parse_at)
}

/// LaTeX and Windows paths hold backslashes that JSON takes for broken escapes.
fn escape_stray_backslashes(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        escaped.push_str(before);
        let is_escape = match after.as_bytes() {
            [b'u', digits @ ..] => digits.len() >= 4 && digits[..4].iter().all(u8::is_ascii_hexdigit),
            [next, ..] => b"\"\\/bfnrt".contains(next),
            [] => false,
        };
        escaped.push('\\');
        escaped.push_str(if is_escape { &after[..1] } else { "\\" });
        rest = &after[usize::from(is_escape)..];
    }
    escaped + rest
}

/// Single quotes, trailing commas, bare keys and line breaks within strings.
fn repaired(text: &str) -> Option<Value> {
    let span = text.get(text.find('{')?..=text.rfind('}')?)?;
    if span.matches(['{', '[']).count() > MAX_BRACKETS_TO_REPAIR {
        return None;
    }
    let options = llm_json::RepairOptions { ensure_ascii: false, ..Default::default() };
    llm_json::loads(&escape_stray_backslashes(span), &options).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &str, cut_off: bool) -> Result<String, String> {
        let reply = Reply {
            text: text.into(),
            cut_off,
            prompt_tokens: 0,
            cached_tokens: 0,
            completion_tokens: 0,
            probability: None,
        };
        let conformed = parse(&reply, &Schema::object([("query", Schema::Text(50))]))?;
        Ok(conformed.value["query"].as_str().unwrap().to_owned())
    }

    #[test]
    fn json_is_found_however_it_is_wrapped() {
        for text in [
            r#"<think>Perhaps {"query": "wrong"}</think>{"query": "mill"}"#,
            r#"{"query": "wrong"} seems poor.</think> {"query": "mill"}"#,
            "```json\n{\"query\": \"mill\"}\n```",
            r#"Here is {the} reply: {"query": "mill"}. Anything else?"#,
            r#"{""query"": ""mill""}"#,
            "{'query': 'mill',}",
            r#"{"reply": {"query": "mill"}}"#,
        ] {
            assert_eq!(read(text, false).as_deref(), Ok("mill"), "{text}");
        }
    }

    #[test]
    fn strings_keep_their_backslashes_and_tags() {
        assert_eq!(read(r#"{"query": "see \upcite{x} \"a\""}"#, false).unwrap(), r#"see \upcite{x} "a""#);
        assert_eq!(read(r#"{"query": "the </think> tag"}"#, false).unwrap(), "the </think> tag");
    }

    #[test]
    fn empty_unfinished_and_cut_off_replies_are_named() {
        assert_eq!(read("{}", false).unwrap_err(), "the reply lacks `query`");
        assert_eq!(read("", false).unwrap_err(), "the reply was empty");
        assert_eq!(read(r#"<think>maybe {"query": "wrong"}"#, false).unwrap_err(), "the reply was empty");
        assert_eq!(read(r#"{"query": "mi"#, true).unwrap_err(), "the reply was cut off at its token limit");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_gives_a_fitting_value_or_a_reason(text in r#"\{(query|[{}\[\]"':,\\ \nu1é/*-]){0,30}\}"#) {
            match read(&text, false) {
                Ok(query) => prop_assert!(!query.is_empty()),
                Err(problem) => prop_assert!(problem.starts_with("the reply")),
            }
        }
    }
}
