//! Extracts the JSON object from a model's reply, repairs its syntax and validates it.

use serde_json::Value;

use crate::model::Reply;
use crate::schema::{Conformed, Schema};

/// At most this many opening braces are tried, so that a long reply stays cheap to parse.
const MAX_CANDIDATES: usize = 8;
/// Longer text is not repaired, because the time to repair it can grow with the square of its length.
const MAX_REPAIR_BYTES: usize = 16 << 10;

/// Returns the first JSON object in the reply that fits the schema, or else says what is wrong.
pub fn parse(reply: &Reply, schema: &Schema) -> Result<Conformed, String> {
    let text = without_reasoning(&reply.text);
    if reply.cut_off {
        // Nothing is repaired, because closing the brackets would pass off half a reply as a whole one.
        let outermost = objects(text).next().flatten().and_then(|value| schema.conform(&value).ok());
        return outermost.ok_or_else(|| "the reply was cut off at its token limit".into());
    }
    let text = escape_stray_backslashes(&decode_csv_quoting(text));
    let mut objects = objects(&text);
    let outermost = objects.next().flatten().or_else(|| repair(&text));
    let mut first_problem = None;
    for value in outermost.into_iter().chain(objects.flatten()) {
        match schema.conform(&value) {
            Ok(conformed) => return Ok(conformed),
            Err(problem) => first_problem.get_or_insert(format!("the reply {problem}")),
        };
    }
    let no_json = if text.is_empty() { "the reply was empty" } else { "the reply holds no JSON object" };
    Err(first_problem.unwrap_or_else(|| no_json.into()))
}

/// Writes JSON in the layout that the few-shot examples and the embedded model's constrained decoding use.
pub fn write(value: &Value) -> String {
    let field = |(name, value): (&String, _)| format!("{}: {}", Value::from(name.as_str()), write(value));
    match value {
        Value::Object(fields) => format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", ")),
        Value::Array(items) => format!("[{}]", items.iter().map(write).collect::<Vec<_>>().join(", ")),
        scalar => scalar.to_string(),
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

/// Tries to parse an object at each opening brace, ignoring the text around it.
fn objects(text: &str) -> impl Iterator<Item = Option<Value>> {
    let parse_at = |(start, _)| serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok();
    text.match_indices('{').take(MAX_CANDIDATES).map(parse_at)
}

/// Decodes an object in which every quote is doubled, as in a CSV cell. Any other text is returned unchanged.
fn decode_csv_quoting(text: &str) -> String {
    let opens_doubled = text.split_once('{').is_some_and(|(_, rest)| rest.trim_start().starts_with("\"\""));
    let is_encoded = opens_doubled && text.split("\"\"").all(|piece| !piece.contains('"'));
    if is_encoded { text.replace("\"\"", "\"") } else { text.to_owned() }
}

/// Escapes the backslashes of LaTeX and Windows paths, which repair would drop. Valid JSON is unchanged.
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

/// Repairs single quotes, trailing commas, bare keys, line breaks within strings and the like.
fn repair(text: &str) -> Option<Value> {
    let span = text.get(text.find('{')?..=text.rfind('}')?).filter(|span| span.len() <= MAX_REPAIR_BYTES)?;
    serde_json::from_str(&jsonrepair_rs::jsonrepair(span).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::test_request;

    fn query(text: &str, cut_off: bool) -> Result<String, String> {
        let reply = Reply { cut_off, ..Reply::estimated(&test_request(), text.into()) };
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
            assert_eq!(query(text, false).as_deref(), Ok("mill"), "{text}");
        }
    }

    #[test]
    fn strings_keep_their_backslashes_quotes_and_tags() {
        assert_eq!(query(r#"{"query": "see \upcite{x} \"a\""}"#, false).unwrap(), r#"see \upcite{x} "a""#);
        assert_eq!(query(r#"{"query": "the </think> tag"}"#, false).unwrap(), "the </think> tag");
        assert_eq!(query(r#"{'query': 'a ""b"" \(c\)',}"#, false).unwrap(), r#"a ""b"" \(c\)"#);
        assert_eq!(query("{\"query\": \"a\nb\", \"c\": \"\"}", false).unwrap(), "a\nb");
    }

    #[test]
    fn empty_unfinished_and_cut_off_replies_are_named() {
        assert_eq!(query("{}", false).unwrap_err(), "the reply lacks `query`");
        assert_eq!(query("", false).unwrap_err(), "the reply was empty");
        assert_eq!(query(r#"<think>maybe {"query": "wrong"}"#, false).unwrap_err(), "the reply was empty");
        assert_eq!(query(r#"{"query": "mi"#, true).unwrap_err(), "the reply was cut off at its token limit");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_gives_a_fitting_value_or_a_reason(text in r#"\{(query|[{}\[\]"':,\\ \nu1é/*-]){0,30}\}"#) {
            match query(&text, false) {
                Ok(found) => prop_assert!(!found.is_empty()),
                Err(problem) => prop_assert!(problem.starts_with("the reply")),
            }
        }
    }
}
