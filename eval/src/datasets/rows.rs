//! Reads records from JSON Lines, a JSON list, Parquet, a workbook or a table. Each error names its line or item.

#[cfg(feature = "parquet")]
mod parquet;
mod table;
mod workbook;

use std::path::Path;

use corrobora_retrieval::documents::charset;
use serde_json::Value;

/// Data sets keep their list under one of these keys, unless it is the whole file.
const LIST_KEYS: [&str; 6] = ["data", "Data", "questions", "examples", "rows", "items"];

/// Skips blank lines, and refuses a file with no row. A table's header is the first row that names one of `columns`.
/// If `columns` is empty, only JSON is read.
pub fn read<T>(
    path: &Path,
    columns: &[&str],
    parse: impl Fn(Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let unusable = |problem: String| format!("cannot use {}: {problem}", path.display());
    let mut bytes = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
    if charset::is_utf16(&bytes) {
        bytes = charset::decode(&bytes, None).into_bytes();
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let is_named_json =
        path.extension().is_some_and(|end| end.to_string_lossy().to_lowercase().contains("json"));
    let rows = match bytes.trim_ascii_start() {
        #[cfg(feature = "parquet")]
        [b'P', b'A', b'R', b'1', ..] => parquet::read(path, parse),
        #[cfg(not(feature = "parquet"))]
        [b'P', b'A', b'R', b'1', ..] => {
            Err("it is Parquet, which needs a build with the feature `parquet`".into())
        }
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, ..] => workbook::read(bytes, columns, parse),
        [0x1F, 0x8B, ..] => Err("it is compressed; unpack it first".into()),
        [b'[', ..] => {
            parse_list(serde_json::from_slice(bytes).map_err(|error| unusable(error.to_string()))?, parse)
        }
        [b'{', ..] => match serde_json::from_slice(bytes) {
            Ok(ref object) if let Some(items) = nested_list(object) => {
                parse_list(items.iter().flat_map(squad_questions).collect(), parse)
            }
            Ok(object) if bytes.trim_ascii().contains(&b'\n') => parse_list(vec![object], parse),
            _ => parse_lines(bytes, parse),
        },
        [_, ..] if !columns.is_empty() && !is_named_json => {
            charset::try_decode(bytes, None).and_then(|text| table::read(&text, columns, parse))
        }
        _ => parse_lines(bytes, parse),
    };
    let rows = rows.map_err(unusable)?;
    if rows.is_empty() { Err(unusable("it is empty".into())) } else { Ok(rows) }
}

/// Turns a key such as `Final answer` into `final_answer`.
pub(super) fn normalise_key(name: &str) -> String {
    let name = name.to_lowercase();
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

fn nested_list(object: &Value) -> Option<&Vec<Value>> {
    let mut lists = LIST_KEYS.iter().filter_map(|key| object[key].as_array());
    lists.find(|items| items.first().is_some_and(Value::is_object))
}

/// SQuAD's own files hold articles, whose paragraphs hold the questions. Any other item is returned as it is.
fn squad_questions(item: &Value) -> Vec<Value> {
    let Some(paragraphs) =
        item["paragraphs"].as_array().filter(|it| it.iter().any(|it| it["qas"].is_array()))
    else {
        return vec![item.clone()];
    };
    paragraphs.iter().filter_map(|paragraph| paragraph["qas"].as_array()).flatten().cloned().collect()
}

fn parse_list<T>(items: Vec<Value>, parse: impl Fn(Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut rows = Vec::new();
    for (item, number) in items.into_iter().zip(1..) {
        let row = if item.is_object() { parse(item) } else { Err("it is not an object".into()) };
        rows.push(row.map_err(|problem| format!("item {number}: {problem}"))?);
    }
    Ok(rows)
}

fn parse_lines<T>(bytes: &[u8], parse: impl Fn(Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut rows = Vec::new();
    for (line, number) in bytes.split(|&byte| byte == b'\n').zip(1..) {
        let row = match str::from_utf8(line).map(|line| line.trim_start_matches('\u{feff}').trim()) {
            Err(_) => Err("it is not UTF-8; save the file in that".into()),
            Ok("") => continue,
            Ok(line) if let Ok(object) = serde_json::from_str(line) => parse(Value::Object(object)),
            Ok(_) => Err("it is not one whole JSON object, as each line must be".into()),
        };
        rows.push(row.map_err(|problem| format!("line {number}: {problem}"))?);
    }
    Ok(rows)
}
