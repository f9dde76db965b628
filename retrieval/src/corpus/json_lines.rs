//! JSON Lines files: one document a line, with `title`, `url` and `text`.

use std::io::{BufRead, Read};
use std::path::Path;

use serde_json::{Map, Value};

use super::text;
use crate::Document;

const TEXT_KEYS: [&str; 5] = ["text", "contents", "content", "body", "passage"];
const URL_KEYS: [&str; 3] = ["url", "link", "uri"];
const LINES_NAMED: usize = 3;

/// A bad line is named and skipped, and the rest are read.
pub(super) fn read<E>(
    path: &Path,
    file_url: &str,
    mut each: impl FnMut(Document) -> Result<(), E>,
) -> Result<Vec<String>, E> {
    let name = path.display();
    let mut reader = match text::open(path) {
        Ok(reader) => reader,
        Err(error) => return Ok(vec![format!("skipped {name}: {error}")]),
    };
    let (mut warnings, mut bad_lines, mut line) = (Vec::new(), 0, Vec::new());
    for number in 1.. {
        line.clear();
        let problem = match reader.by_ref().take(text::MAX_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(length) if length as u64 == text::MAX_BYTES => {
                format!("it is longer than {} MB", text::MAX_BYTES >> 20)
            }
            Ok(_) => {
                let (documents, problem) = parse_line(&line, path, &format!("{file_url}?line={number}"));
                documents.into_iter().try_for_each(&mut each)?;
                bad_lines += usize::from(problem.is_some());
                warnings.extend(
                    problem
                        .filter(|_| bad_lines <= LINES_NAMED)
                        .map(|problem| format!("skipped {name}, line {number}: {problem}")),
                );
                continue;
            }
            Err(error) => error.to_string(),
        };
        warnings.push(format!("skipped {name} from line {number} on: {problem}"));
        break;
    }
    if bad_lines > LINES_NAMED {
        warnings.push(format!("skipped {} more lines of {name}", bad_lines - LINES_NAMED));
    }
    Ok(warnings)
}

/// A line may hold several records: files joined with `cat` and old Mac line ends both cause that.
fn parse_line(line: &[u8], path: &Path, line_url: &str) -> (Vec<Document>, Option<String>) {
    let mut documents = Vec::new();
    let problem = text::decode(line).map_err(str::to_owned).and_then(|line| {
        for value in serde_json::Deserializer::from_str(line.trim_matches(['\u{feff}', '\u{1a}'])).into_iter()
        {
            let Value::Object(record) = value.map_err(describe)? else {
                return Err("it is not a JSON object; write one object on each line".into());
            };
            let own_url = if documents.is_empty() {
                line_url.to_owned()
            } else {
                format!("{line_url}.{}", documents.len())
            };
            documents.push(document(&record, path, own_url)?);
        }
        Ok(())
    });
    (documents, problem.err())
}

fn describe(error: serde_json::Error) -> String {
    if error.is_eof() {
        "its JSON is unfinished; write each object on one line".into()
    } else {
        format!("it is not valid JSON at column {}", error.column())
    }
}

fn document(record: &Map<String, Value>, path: &Path, own_url: String) -> Result<Document, String> {
    let field = |keys: &[&str]| {
        let values = keys
            .iter()
            .flat_map(|key| record.iter().filter(|(name, _)| name.trim().eq_ignore_ascii_case(key)));
        values.map(|(_, value)| as_text(value)).find(|text| !text.is_empty())
    };
    let text = field(&TEXT_KEYS).ok_or("it has no `text`")?;
    let title = field(&["title"])
        .unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    Ok(Document::new(field(&URL_KEYS).unwrap_or(own_url), title, text))
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(number) => number.to_string(),
        Value::Array(parts) => parts.iter().map(as_text).collect::<Vec<_>>().join(" ").trim().to_owned(),
        _ => String::new(),
    }
}
