//! Reads JSON Lines and JSON lists, with one document for each record of `title`, `url` and `text`.

use std::io::{BufRead, BufReader, Read};

use encoding_rs::Encoding;
use serde_json::{Deserializer, Value};

use super::{Contents, MAX_BYTES, Origin, Record, Skipped, charset};
use crate::Document;

/// Streams the records. A bad line is reported and skipped, and the rest are read.
pub(super) fn lines(
    input: impl Read + Send + 'static,
    encoding: &'static Encoding,
    origin: Origin,
) -> Contents {
    let mut input = Some(BufReader::new(input));
    let lines = (1..).map_while(move |number| {
        let mut line = Vec::new();
        let cause = match input.as_mut()?.take(MAX_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(length) if length as u64 == MAX_BYTES => format!("it is longer than {} MB", MAX_BYTES >> 20),
            Ok(_) => match charset::try_decode(&line, Some(encoding)) {
                Ok(line) => return Some(read_line(&line, number, &origin)),
                Err(cause) => return Some(vec![Err(Skipped { place: format!("line {number}"), cause })]),
            },
            Err(error) => error.to_string(),
        };
        input = None;
        Some(vec![Err(Skipped { place: format!("from line {number} on"), cause })])
    });
    Box::new(lines.flatten())
}

/// A line may hold several records: files joined with `cat` and old Mac line ends both cause that.
fn read_line(line: &str, number: usize, origin: &Origin) -> Vec<Result<Document, Skipped>> {
    let values = Deserializer::from_str(line.trim_start_matches('\u{feff}')).into_iter();
    let records = values.flat_map(|value| match value {
        Ok(value) => records_in(value).into_iter().map(Ok).collect(),
        Err(error) => vec![Err(describe(&error))],
    });
    let read = |(at, record): (usize, Result<Value, String>)| {
        let part = if at == 0 { String::new() } else { format!(".{at}") };
        let document = record.and_then(|record| document(&record, &format!("line={number}{part}"), origin));
        document.map_err(|cause| Skipped { place: format!("line {number}"), cause })
    };
    records.enumerate().map(read).collect()
}

pub(super) fn read(text: &str, origin: Origin) -> Result<Contents, String> {
    let values: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
    let values = values.map_err(|error| format!("line {}: {}", error.line(), describe(&error)))?;
    Ok(Box::new(values.into_iter().flat_map(records_in).zip(1..).map(move |(record, number)| {
        let document = document(&record, &format!("record={number}"), &origin);
        document.map_err(|cause| Skipped { place: format!("record {number}"), cause })
    })))
}

/// Unwraps a record, a list of records, or an object whose only field is such a list.
fn records_in(value: Value) -> Vec<Value> {
    let is_list = |value: &Value| value.get(0).is_some_and(Value::is_object);
    match value {
        Value::Array(records) if records.iter().any(Value::is_object) => records,
        Value::Object(wrapper) if wrapper.len() == 1 && wrapper.values().all(is_list) => {
            wrapper.into_values().flat_map(records_in).collect()
        }
        record => vec![record],
    }
}

fn document(record: &Value, place: &str, origin: &Origin) -> Result<Document, String> {
    let fields = record.as_object().ok_or("it is not a JSON object; write one object on each line")?;
    let document = Record(fields).document(&format!("{}?{place}", origin.url), &origin.stem());
    document.ok_or_else(|| "it has no `text`".into())
}

fn describe(error: &serde_json::Error) -> String {
    if error.is_eof() {
        "its JSON is unfinished; write each object on one line".into()
    } else if error.to_string().starts_with("recursion limit") {
        "its JSON is nested more than 127 deep".into()
    } else {
        format!("it is not valid JSON at column {}", error.column())
    }
}
