//! Files of records, with errors that name the place: JSON Lines, a JSON list, or a table.

mod table;

use std::path::Path;

use corrobora_retrieval::documents::charset;
use serde_json::Value;

/// Where data sets keep their list, if it is not the whole file.
const LIST_KEYS: [&str; 5] = ["data", "questions", "examples", "rows", "items"];

/// Blank lines are passed over. A file with no row is refused. A table's header is the first row with one of the
/// `columns`; with none given, only JSON is read.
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
        [b'P', b'A', b'R', b'1', ..] => Err("it is Parquet; export it as JSON Lines".into()),
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, ..] => {
            Err("it is a workbook or an archive; save it as CSV".into())
        }
        [0x1F, 0x8B, ..] => Err("it is compressed; unpack it first".into()),
        [b'[', ..] => {
            serde_json::from_slice(bytes).map_err(|error| error.to_string()).and_then(|it| of_list(it, parse))
        }
        [b'{', ..] => match serde_json::from_slice(bytes) {
            Ok(whole) if bytes.trim_ascii().contains(&b'\n') || list_in(&whole).is_some() => {
                of_list(list_in(&whole).cloned().unwrap_or_else(|| vec![whole]), parse)
            }
            _ => of_lines(bytes, parse),
        },
        [_, ..] if !columns.is_empty() && !is_named_json => {
            table::read(&charset::decode(bytes, None), columns, parse)
        }
        _ => of_lines(bytes, parse),
    };
    Some(rows.map_err(unusable)?)
        .filter(|rows| !rows.is_empty())
        .ok_or_else(|| unusable("it is empty".into()))
}

/// The same for `Final answer` and `final_answer`.
pub(crate) fn plain_key(name: &str) -> String {
    let name = name.to_lowercase();
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

fn list_in(whole: &Value) -> Option<&Vec<Value>> {
    LIST_KEYS
        .iter()
        .find_map(|key| whole[key].as_array().filter(|items| items.first().is_some_and(Value::is_object)))
}

fn of_list<T>(items: Vec<Value>, parse: impl Fn(Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let row = |(item, number): (Value, usize)| {
        let object = Some(item).filter(Value::is_object).ok_or_else(|| "it is not an object".to_owned());
        object.and_then(&parse).map_err(|problem| format!("item {number}: {problem}"))
    };
    items.into_iter().zip(1..).map(row).collect()
}

fn of_lines<T>(bytes: &[u8], parse: impl Fn(Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut rows = Vec::new();
    for (line, number) in bytes.split(|&byte| byte == b'\n').zip(1..) {
        let on_line = |problem: String| format!("line {number}: {problem}");
        let line =
            str::from_utf8(line).map_err(|_| on_line("it is not UTF-8; save the file in that".into()))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            let object = serde_json::from_str(line).ok().filter(Value::is_object);
            let object =
                object.ok_or_else(|| "it is not one whole JSON object, as each line must be".to_owned());
            rows.push(object.and_then(&parse).map_err(on_line)?);
        }
    }
    Ok(rows)
}
