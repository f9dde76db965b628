//! The field names and formats in which benchmarks give a question's parts.

use std::collections::HashSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Question, rubrics};
use crate::datasets::rows::normalise_key;

pub(super) const QUESTION_KEYS: [&str; 6] =
    ["question", "problem", "query", "initial_prompt", "prompt", "questions"];
const ANSWER_KEYS: [&str; 10] = [
    "answers",
    "answer",
    "golden_answers",
    "final_answer",
    "gold_answer",
    "correct_answer",
    "expected_answer",
    "ground_truth",
    "target",
    "solution",
];
const URL_KEYS: [&str; 3] = ["gold_urls", "wiki_links", "urls"];
const ID_KEYS: [&str; 5] = ["id", "task_id", "case_id", "question_id", "questionid"];
const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!"];
/// A shorter question may be a plain word that happens to be valid base64.
const MIN_CIPHERTEXT_BYTES: usize = 16;

/// Matches a Python string or number. A number is kept as written, since it may be an answer.
static PYTHON_LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(-?\b(?:0|[1-9]\d*)(?:\.\d+)?\b)"#)
        .expect("the pattern is well formed")
});

pub(super) fn parse_question(row: Value) -> Result<Question, String> {
    let Value::Object(fields) = row else { return Err("it is not an object".into()) };
    let fields = fields.into_iter().map(|(key, value)| (normalise_key(&key), value)).collect();
    let fields = flatten_answers(flatten_ground_truth(flatten_verl(fields))?);
    let is_sealed = is_encrypted(&fields);
    let row = Value::Object(if is_sealed { decrypt(fields)? } else { fields });
    let question = QUESTION_KEYS.iter().find_map(|key| row[key].as_str());
    let question = question.or_else(|| last_user_turn(&row));
    let question = question.map(str::trim).filter(|it| it.contains(char::is_alphanumeric));
    let first = |keys: &[&str]| strings_under(&row, keys).ok()?.into_iter().next();
    let mut answers = strings_under(&row, &ANSWER_KEYS)?;
    answers.extend(strings_under(&row, &["answer_aliases"])?);
    Ok(Question {
        id: first(&ID_KEYS),
        attachment: first(&["file_name"]),
        is_sealed,
        question: question.ok_or("it has no text in `question`")?.to_owned(),
        answers,
        gold_urls: gold_urls(&row)?,
        rubrics: rubrics::parse_rubrics(&row)?,
        facts: strings_under(&row, &["facts"])?,
    })
}

/// Reads the question of a chat, which TRL and verl keep under `prompt`.
fn last_user_turn(row: &Value) -> Option<&str> {
    let turns = row["messages"].as_array().or(row["prompt"].as_array())?;
    let content = &turns.iter().rfind(|turn| turn["role"] == "user")?["content"];
    content.as_str().or_else(|| content.as_array()?.iter().find_map(|part| part["text"].as_str()))
}

/// verl keeps the answer in `reward_model`. Its `extra_info` may have the question without the prompt's instructions.
fn flatten_verl(mut fields: Map<String, Value>) -> Map<String, Value> {
    for (table, key) in [("reward_model", "ground_truth"), ("extra_info", "question")] {
        if let Some(value) =
            fields.get(table).and_then(|table| table.get(key)).filter(|it| !it.is_null()).cloned()
        {
            fields.entry(key).or_insert(value);
        }
    }
    fields
}

/// Takes the texts out of SQuAD's `{"text": …}` and TriviaQA's `{"value": …, "aliases": …}`.
fn flatten_answers(mut fields: Map<String, Value>) -> Map<String, Value> {
    let texts_of = |value: &Value| -> Option<Vec<Value>> {
        let parts =
            ["text", "value", "Value", "aliases", "Aliases"].into_iter().filter_map(|key| value.get(key));
        let parts =
            Vec::from_iter(parts.map(|part| part.as_array().cloned().unwrap_or_else(|| vec![part.clone()])));
        (!parts.is_empty()).then(|| parts.concat())
    };
    for key in ["answers", "answer"] {
        let Some(answers) = fields.get_mut(key) else { continue };
        let items = answers.as_array().map_or(std::slice::from_ref(answers), Vec::as_slice);
        if let Some(texts) = items.iter().map(texts_of).collect::<Option<Vec<_>>>() {
            let mut seen = HashSet::new();
            *answers = texts.concat().into_iter().filter(|text| seen.insert(text.to_string())).collect();
        }
    }
    fields
}

/// DR Tulu keeps a row's `query` and `rubrics` in `ground_truth`, as an object or as JSON text.
fn flatten_ground_truth(mut fields: Map<String, Value>) -> Result<Map<String, Value>, String> {
    match fields.remove("ground_truth").unwrap_or_default() {
        Value::String(text) if text.trim_start().starts_with('{') => {
            let truth = serde_json::from_str::<Map<_, _>>(&text);
            fields.extend(truth.map_err(|error| format!("`ground_truth` is not JSON: {error}"))?)
        }
        Value::Object(truth) => fields.extend(truth),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            fields.extend([("rubrics".into(), items.into())])
        }
        answer => fields.extend([("ground_truth".into(), answer)]),
    }
    Ok(fields)
}

fn decode_base64(value: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(value.as_str()?.trim()).ok()
}

fn is_encrypted(fields: &Map<String, Value>) -> bool {
    let question = QUESTION_KEYS.iter().find_map(|key| decode_base64(fields.get(*key)?));
    question.is_some_and(|bytes| bytes.len() >= MIN_CIPHERTEXT_BYTES)
}

/// BrowseComp XORs its texts with the repeated SHA-256 of `canary`. SEAL-0 has that column too, but plain texts.
fn decrypt(mut fields: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let canary = fields.get("canary").and_then(Value::as_str);
    let key = Sha256::digest(canary.ok_or("its question looks encrypted, and it has no `canary`")?);
    let is_secret = |name: &str| QUESTION_KEYS.contains(&name) || ANSWER_KEYS.contains(&name);
    for (_, value) in fields.iter_mut().filter(|(name, value)| is_secret(name) && !value.is_null()) {
        let xor = |bytes: Vec<u8>| bytes.iter().zip(key.iter().cycle()).map(|(a, b)| a ^ b).collect();
        let plaintext = decode_base64(value).and_then(|bytes| String::from_utf8(xor(bytes)).ok());
        *value = plaintext.ok_or("its `canary` does not decrypt it")?.into();
    }
    Ok(fields)
}

fn gold_urls(row: &Value) -> Result<Vec<String>, String> {
    let mut cells = strings_under(row, &URL_KEYS)?;
    if cells.is_empty() {
        // HotpotQA gives article titles, either paired with sentence numbers or in a list of their own.
        let facts = &row["supporting_facts"];
        let facts = facts["title"].as_array().or(facts.as_array()).into_iter().flatten();
        for title in facts.filter_map(|fact| fact.as_str().or(fact[0].as_str())) {
            let title = title.replace('%', "%25").replace('?', "%3F").replace(' ', "_");
            cells.push(format!("https://en.wikipedia.org/wiki/{title}"));
        }
        // SimpleQA keeps its URLs in a Python dictionary.
        let metadata = row["metadata"].as_str().unwrap_or_default();
        cells.extend(python_literals(metadata).filter(|text| text.starts_with("http")));
    }
    let mut seen = HashSet::new();
    Ok(cells
        .iter()
        .flat_map(|cell| split_urls(cell))
        .filter(|url| seen.insert(*url))
        .map(str::to_owned)
        .collect())
}

fn split_urls(cell: &str) -> Vec<&str> {
    if cell.matches("://").count() <= 1 {
        return vec![cell];
    }
    cell.split_whitespace()
        .map(|url| url.trim_end_matches([',', ';']))
        .filter(|url| url.contains("://"))
        .collect()
}

fn python_literals(text: &str) -> impl Iterator<Item = String> {
    let inside = PYTHON_LITERAL.captures_iter(text).filter_map(|found| found.iter().skip(1).flatten().next());
    inside.map(|text| text.as_str().replace("\\'", "'").replace("\\\"", "\"").replace("\\n", "\n"))
}

/// Parses a list in JSON or Python syntax. A list of only numbers is one answer, such as an interval, unless
/// `is_plural` says that the field holds several.
fn parse_list_literal(cell: &str, is_plural: bool) -> Option<Vec<Value>> {
    let inside = cell.trim().strip_prefix('[')?.strip_suffix(']')?;
    let has_only_literals = PYTHON_LITERAL.split(inside).all(|gap| matches!(gap.trim(), "" | ","));
    let has_only_numbers = inside.contains(char::is_numeric) && !inside.contains(['\'', '"']);
    let as_json = || serde_json::from_str(cell).ok();
    (has_only_literals && (is_plural || !has_only_numbers))
        .then(|| as_json().unwrap_or_else(|| python_literals(inside).map(Value::from).collect()))
}

/// Returns the strings under the first of `keys` that the row has.
fn strings_under(row: &Value, keys: &[&str]) -> Result<Vec<String>, String> {
    let Some(key) = keys.iter().find(|key| !row[key].is_null()) else { return Ok(Vec::new()) };
    let text = |value: &Value| match value {
        Value::String(text) if SPREADSHEET_ERRORS.contains(&text.trim()) => {
            Err(format!("`{key}` is {text}, a spreadsheet's error; write it again as text"))
        }
        Value::String(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(if *flag { "yes" } else { "no" }.into()),
        _ => Err(format!("`{key}` must be a text or a list of texts, none of them blank")),
    };
    let items =
        row[key].as_array().cloned().or_else(|| parse_list_literal(row[key].as_str()?, key.ends_with('s')));
    items.as_deref().unwrap_or(std::slice::from_ref(&row[key])).iter().map(text).collect()
}
