//! Reads records from the first sheet of an XLSX workbook that has a header for them.

use std::collections::BTreeMap;
use std::io::Cursor;

use calamine::{Data, Reader, Xlsx};
use serde_json::Value;

use super::table;

const MAX_COLUMNS: u32 = 1024;
/// The most memory that one sheet's cells may take.
const MAX_BYTES: usize = 1 << 30;

pub(super) fn read<T>(
    bytes: &[u8],
    columns: &[&str],
    parse: impl Fn(Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let unreadable = |_| {
        "it is an archive, an old workbook, or one that is damaged or has a password; save it as CSV"
            .to_owned()
    };
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    for name in workbook.sheet_names() {
        // A sheet of charts has no cells.
        let Ok(mut cells) = workbook.worksheet_cells_reader(&name) else { continue };
        // Cells are read one by one, since a single stray cell can make a sheet's range huge.
        let mut rows = BTreeMap::<usize, Vec<String>>::new();
        let mut size = 0;
        while let Some(cell) = cells.next_cell().map_err(unreadable)? {
            let (row, column) = cell.get_position();
            let text = text(&cell.get_value().clone().into());
            if !text.is_empty() && column < MAX_COLUMNS {
                size += text.len() + size_of::<String>() * (column as usize + 1);
                let row = rows.entry(row as usize + 1).or_default();
                row.resize(row.len().max(column as usize + 1), String::new());
                row[column as usize] = text;
            }
            if size > MAX_BYTES {
                return Err(format!("its sheet {name} is too large; save it as CSV"));
            }
        }
        if let Some(records) =
            table::read_cells(rows.into_iter().map(|(number, cells)| (cells, number)), columns, &parse)
        {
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
