//! Reads old Excel workbooks (XLS). `office_oxide` reads the values, and `xls_formats` what it does not hand out.

use std::io::Cursor;

use office_oxide::xls::{CellValue, XlsDocument, XlsError};

use super::Sheet;
use super::xls_formats::Formats;
use super::xlsx::{cell_of_runs, check_used_bytes};
use crate::documents::Article;
use crate::documents::office::output::Output;
use crate::documents::office::{HAS_PASSWORD, damaged};

/// `stream` is the workbook's stream in the compound file `bytes`.
pub(in crate::documents::office) fn parse(bytes: &[u8], stream: &[u8]) -> Result<Article, String> {
    let workbook = XlsDocument::from_reader(Cursor::new(bytes)).map_err(|error| match error {
        XlsError::Encrypted | XlsError::EncryptionNotSupported(_) => HAS_PASSWORD.to_owned(),
        XlsError::UnsupportedVersion(_) => {
            "it is from too old a version of Excel; save it as XLSX".to_owned()
        }
        other => damaged(other),
    })?;
    let mut formats = Formats::read(stream);
    let mut output = Output::default();
    let mut used_bytes = 0;
    for stored in &workbook.sheets {
        if stored.hidden {
            output.note_unread(format!("hidden sheet “{}”", stored.name));
            continue;
        }
        if !stored.comments.is_empty() {
            output.note_unread("comments");
        }
        let extras = formats.sheets.remove(&stored.name).unwrap_or_default();
        let mut sheet =
            Sheet { hidden_columns: extras.hidden_columns, margins: extras.margins, ..Sheet::default() };
        if !extras.has_filter {
            sheet.hidden_rows = extras.hidden_rows;
        }
        for (row, (values, style_ids)) in (0..).zip(stored.rows.iter().zip(&stored.xf)) {
            for (column, (value, style_id)) in (0..).zip(values.iter().zip(style_ids)) {
                let style = formats.styles.get(usize::from(*style_id));
                let runs =
                    extras.strings.get(&(row, column)).and_then(|index| formats.rich_strings.get(index));
                let cell = match (value, style, runs) {
                    (CellValue::Empty, ..) => continue,
                    (CellValue::Number(value), Some(style), _) => style.number_cell(*value, formats.is_1904),
                    (_, Some(style), Some(runs)) => cell_of_runs(runs, style.font),
                    _ => {
                        let shown = stored.display_text(row as usize, column as usize).unwrap_or_default();
                        style.cloned().unwrap_or_default().text_cell(&shown)
                    }
                };
                used_bytes += cell.text.len();
                check_used_bytes(used_bytes)?;
                sheet.set(row, column, cell);
            }
        }
        for &(top, bottom, left, right) in &stored.merged_cells {
            sheet.merged.push((top.into()..=bottom.into(), left.into()..=right.into()));
        }
        sheet.write(&stored.name, &mut output)?;
    }
    if workbook.truncated() {
        output.note_unread("the end of the workbook");
    }
    if let Some(properties) = workbook.summary_properties() {
        output.title = properties.title.clone();
        for words in [&properties.author, &properties.subject, &properties.keywords].into_iter().flatten() {
            output.add_keywords(words);
        }
    }
    Ok(output.finish())
}
