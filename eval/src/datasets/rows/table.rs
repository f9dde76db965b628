//! Reads records from CSV and other delimited text. A row that does not fit its header is refused.

use corrobora_retrieval::documents::table::{DELIMITERS, Row, rows};
use serde_json::Value;

use super::normalise_key;

/// Spreadsheets put titles and notes above the header.
const MAX_ROWS_ABOVE_HEADER: usize = 30;

pub(super) fn read<T>(
    text: &str,
    columns: &[&str],
    parse: impl Fn(Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let (delimiter, header_row) = sniff(text, columns).ok_or_else(|| {
        format!("it is neither JSON nor a table with a header that names one of {}", columns.join(", "))
    })?;
    let header = column_names(&header_row);
    check_header(&header, columns).map_err(|problem| format!("line {}: {problem}", header_row.line))?;
    let mut records = Vec::new();
    // Concatenated files repeat their header.
    for row in rows(text, delimiter).filter(|row| row.line > header_row.line && column_names(row) != header) {
        let record = to_object(&row, &header, delimiter.into()).and_then(&parse);
        records.push(record.map_err(|problem| format!("line {}: {problem}", row.line))?);
    }
    Ok(records)
}

/// Reads rows that are already split into cells, each with its number. Returns `None` if no row is a header.
pub(super) fn read_cells<T>(
    rows: impl Iterator<Item = (Vec<String>, usize)>,
    columns: &[&str],
    parse: impl Fn(Value) -> Result<T, String>,
) -> Option<Result<Vec<T>, String>> {
    let names = |cells: &[String]| Vec::from_iter(cells.iter().map(|cell| normalise_key(cell)));
    let mut rows = rows.filter(|(cells, _)| cells.iter().any(|cell| !cell.is_empty()));
    // A title may be a column's name, alone in its row.
    let is_header = |names: &Vec<String>| {
        names.iter().any(|name| columns.contains(&name.as_str()))
            && names.iter().filter(|name| !name.is_empty()).count() > 1
    };
    let header = rows.by_ref().take(MAX_ROWS_ABOVE_HEADER).map(|(cells, _)| names(&cells)).find(is_header)?;
    let records = rows.map(|(cells, number)| {
        parse(fields(&header, &cells)).map_err(|problem| format!("row {number}: {problem}"))
    });
    Some(check_header(&header, columns).and_then(|()| records.collect()))
}

fn check_header(header: &[String], columns: &[&str]) -> Result<(), String> {
    let mut needed = header.iter().filter(|name| columns.contains(&name.as_str()) || name.contains("answer"));
    match needed.find(|name| header.iter().filter(|other| other == name).count() > 1) {
        Some(name) => Err(format!("two columns are called `{name}`")),
        None => Ok(()),
    }
}

/// Returns the delimiter that gives the widest header naming one of `columns`, and that header's row.
fn sniff(text: &str, columns: &[&str]) -> Option<(u8, Row)> {
    let is_header = |row: &Row| column_names(row).iter().any(|name| columns.contains(&name.as_str()));
    let find_header = |delimiter| {
        let mut candidates = rows(text, delimiter).take(MAX_ROWS_ABOVE_HEADER).filter(is_header);
        let first = candidates.next()?;
        // A title may be a column's name, alone in its row.
        let may_be_title = column_names(&first).iter().filter(|name| !name.is_empty()).count() == 1;
        Some((delimiter, candidates.next().filter(|_| may_be_title).unwrap_or(first)))
    };
    DELIMITERS
        .into_iter()
        .filter_map(find_header)
        .max_by_key(|(delimiter, row)| (row.cells.len(), *delimiter))
}

fn column_names(row: &Row) -> Vec<String> {
    row.cells.iter().map(|cell| normalise_key(cell)).collect()
}

fn to_object(
    Row { cells, has_unclosed_quote, .. }: &Row,
    header: &[String],
    delimiter: char,
) -> Result<Value, String> {
    let holds_other_rows = |cell: &String| delimiter == '\t' && cell.contains('\n') && cell.contains('\t');
    if *has_unclosed_quote || cells.iter().any(holds_other_rows) {
        return Err("a quotation mark there is never closed".into());
    } else if cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
        return Err(format!(
            "it has more cells than the header; put text that holds {delimiter:?} in quotes"
        ));
    }
    Ok(fields(header, cells))
}

fn fields(header: &[String], cells: &[String]) -> Value {
    let filled = header.iter().zip(cells).filter(|(_, cell)| !cell.is_empty());
    filled.map(|(name, cell)| (name, cell_value(name, cell))).collect()
}

/// Numbers in brackets are a list of answers only in a table, which has no other way to write one.
fn cell_value(column: &str, cell: &str) -> Value {
    let has_answers = column.contains("answer") || column == "ground_truth";
    match serde_json::from_str::<Vec<Value>>(cell) {
        Ok(items) if has_answers && items.iter().any(Value::is_number) => items.into(),
        _ => cell.into(),
    }
}
