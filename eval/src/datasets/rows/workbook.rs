//! Reads records from the first sheet of a workbook that has a header for them.

use std::io::Cursor;

use calamine::{Data, Reader};
use serde_json::Value;

use super::table;

pub(super) fn read<T>(
    bytes: &[u8],
    columns: &[&str],
    parse: impl Fn(Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let unreadable =
        |_| "it is an archive, or a workbook that is damaged or has a password; save it as CSV".to_owned();
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(unreadable)?;
    for name in workbook.sheet_names() {
        let sheet = workbook.worksheet_range(&name).map_err(unreadable)?;
        let first_row = sheet.start().map_or(0, |(row, _)| row as usize) + 1;
        let rows = Vec::from_iter(sheet.rows().map(|row| Vec::from_iter(row.iter().map(text))));
        if let Some(records) = table::read_cells(rows.into_iter().zip(first_row..), columns, &parse) {
            return records.map_err(|problem| format!("sheet {name}, {problem}"));
        }
    }
    Err(format!("none of its sheets has a header that names one of {}", columns.join(", ")))
}

/// A spreadsheet stores a date as a number of days, which is no answer.
fn text(cell: &Data) -> String {
    let written = match cell {
        Data::DateTime(time) if time.is_datetime() => time.as_datetime().map(|time| time.to_string()),
        Data::Bool(flag) => Some(if *flag { "yes" } else { "no" }.into()),
        _ => None,
    };
    written.map_or_else(
        || cell.to_string().trim().to_owned(),
        |text| text.trim_end_matches(" 00:00:00").to_owned(),
    )
}
