//! JSON Lines, and JSON lists: one document for each record with `title`, `url` and `text`.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Deserializer, Value};

use super::{Contents, Flaw, MAX_BYTES, Origin, Record, charset};
use crate::Document;

/// Lines in a legacy encoding are too short to tell it by, so it is guessed from several.
const SAMPLE_BYTES: usize = 16 << 10;

/// A bad line is named and skipped, and the rest are read.
pub(super) fn lines(input: impl Read + Send + 'static, origin: Origin) -> Contents {
    let (mut input, mut is_over) = (BufReader::with_capacity(SAMPLE_BYTES, input), false);
    let (mut sample, mut legacy) = (Vec::new(), origin.charset());
    let lines = (1..).map_while(move |number| {
        let mut line = Vec::new();
        let cause = match input
            .by_ref()
            .take(if is_over { 0 } else { MAX_BYTES })
            .read_until(b'\n', &mut line)
        {
            Ok(0) => return None,
            Ok(length) if length as u64 == MAX_BYTES => format!("it is longer than {} MB", MAX_BYTES >> 20),
            Ok(_) => {
                if sample.len() < SAMPLE_BYTES && origin.charset().is_none() && str::from_utf8(&line).is_err()
                {
                    let ahead = input.fill_buf().unwrap_or_default();
                    sample.extend(line.iter().chain(ahead));
                    legacy = Some(charset::guess(&sample));
                }
                return Some(read_line(&charset::decode(&line, legacy), number, &origin));
            }
            Err(error) => error.to_string(),
        };
        is_over = true;
        Some(vec![Err(Flaw { place: format!("from line {number} on"), cause })])
    });
    Box::new(lines.flatten())
}

/// A line may hold several records: files joined with `cat` and old Mac line ends both cause that.
fn read_line(line: &str, number: usize, origin: &Origin) -> Vec<Result<Document, Flaw>> {
    let values = Deserializer::from_str(line.trim_start_matches('\u{feff}')).into_iter();
    let records = values.flat_map(|value| match value {
        Ok(value) => records_in(value).into_iter().map(Ok).collect(),
        Err(error) => vec![Err(describe(&error))],
    });
    let read = |(at, record): (usize, Result<Value, String>)| {
        let part = if at == 0 { String::new() } else { format!(".{at}") };
        let document = record.and_then(|record| document(&record, &format!("line={number}{part}"), origin));
        document.map_err(|cause| Flaw { place: format!("line {number}"), cause })
    };
    records.enumerate().map(read).collect()
}

pub(super) fn whole(text: &str, origin: Origin) -> Result<Contents, String> {
    let values: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
    let values = values.map_err(|error| format!("line {}: {}", error.line(), describe(&error)))?;
    Ok(Box::new(values.into_iter().flat_map(records_in).zip(1..).map(move |(record, number)| {
        let document = document(&record, &format!("record={number}"), &origin);
        document.map_err(|cause| Flaw { place: format!("record {number}"), cause })
    })))
}

/// A record, a list of them, or such a list as an object's only field.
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
