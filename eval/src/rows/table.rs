//! CSV and its kin as records. Nothing is guessed: a row that does not fit its header is refused.

use corrobora_retrieval::documents::table::{DELIMITERS, Row, rows};
use serde_json::Value;

use super::plain_key;

/// Spreadsheets put titles and notes above the header.
const MOST_ROWS_ABOVE: usize = 30;

pub(super) fn read<T>(
    text: &str,
    columns: &[&str],
    parse: impl Fn(Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let names = |row: &Row| Vec::from_iter(row.cells.iter().map(|cell| plain_key(cell)));
    let header_by = |delimiter| {
        let headers = rows(text, delimiter).take(MOST_ROWS_ABOVE).map(|row| (row.line, names(&row)));
        let mut headers = headers.filter(|(_, names)| names.iter().any(|name| columns.contains(&&**name)));
        // A title may be such a word, alone in its row.
        let first = headers.next()?;
        let filled = |names: &[String]| names.iter().filter(|name| !name.is_empty()).count();
        let (line, header) = headers.next().filter(|_| filled(&first.1) == 1).unwrap_or(first);
        Some((header.len(), delimiter, line, header))
    };
    let (_, delimiter, header_line, header) =
        DELIMITERS.into_iter().filter_map(header_by).max().ok_or_else(|| {
            format!("it is neither JSON nor a table with a header that names one of {}", columns.join(", "))
        })?;
    let is_twice =
        |name: &&String| is_read(name, columns) && header.iter().filter(|other| other == name).count() > 1;
    if let Some(name) = header.iter().find(is_twice) {
        return Err(format!("line {header_line}: two columns are called `{name}`"));
    }

    let record = |Row { cells, is_runaway, .. }: Row| {
        let delimiter = char::from(delimiter);
        if is_runaway
            || delimiter == '\t' && cells.iter().any(|cell| cell.contains('\n') && cell.contains('\t'))
        {
            return Err("a quotation mark there is never closed".into());
        } else if cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "it has more cells than the header; put text that holds {delimiter:?} in quotes"
            ));
        }
        let fields = header.iter().cloned().zip(cells).filter(|(_, cell)| !cell.is_empty());
        parse(Value::Object(fields.map(|(name, cell)| (name.clone(), value(&name, cell))).collect()))
    };
    // Files that were joined repeat their header.
    let body = rows(text, delimiter).filter(|row| row.line > header_line && names(row) != header);
    let on_line = |row: Row| {
        let line = row.line;
        record(row).map_err(|problem| format!("line {line}: {problem}"))
    };
    body.map(on_line).collect()
}

/// Numbers in brackets are a list of answers only in a table, which has no other way to write one.
fn value(column: &str, cell: String) -> Value {
    let has_answers = column.contains("answer") || column == "ground_truth";
    match serde_json::from_str::<Vec<Value>>(&cell) {
        Ok(items) if has_answers && items.iter().any(Value::is_number) => items.into(),
        _ => cell.into(),
    }
}

fn is_read(name: &str, columns: &[&str]) -> bool {
    columns.contains(&name) || name.contains("answer")
}
