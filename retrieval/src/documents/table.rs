//! Reads CSV and similar tables. With a `text` column, each row is a document. Otherwise the table is one document, in
//! which each row is a paragraph that names its columns, so that it can be quoted alone.

use csv_nose::{SampleSize, Sniffer};

use super::record::is_text_key;
use super::{Contents, Origin, Record, Skipped};
use crate::Document;
use crate::location::{Location, Locations};
use crate::words::one_line;

pub const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];
const SAMPLE_ROWS: usize = 30;
const SAMPLE_BYTES: usize = 64 << 10;
const PROSE_BYTES: usize = 40;
const MAX_HEADER_WORDS: usize = 3;

pub struct Row {
    pub line: u64,
    /// The row's number in a spreadsheet program, where a cell may hold several lines.
    number: u64,
    pub cells: Vec<String>,
    /// Whether the row opens a quote that is never closed, and so takes in the rest of the file.
    pub has_unclosed_quote: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn location(&self) -> Location {
        Location { row: self.number.try_into().ok(), ..Location::default() }
    }

    fn has_text_key(&self) -> bool {
        self.cells.iter().any(|cell| is_text_key(cell))
    }
}

/// Returns the rows that are not blank.
pub fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(delimiter).has_headers(false).flexible(true);
    let mut records = reader.from_reader(text.as_bytes()).into_records().flatten().peekable();
    // A spreadsheet program does not show the line that names the delimiter.
    let mut extra_lines = u64::from(text.starts_with("sep="));
    let rows = std::iter::from_fn(move || {
        let record = records.next()?;
        let (line, byte) = record.position().map(|at| (at.line(), at.byte() as usize))?;
        let rest = text.get(byte..)?;
        let has_unclosed_quote =
            records.peek().is_none() && rest.trim().contains('\n') && rest.matches('"').count() % 2 == 1;
        let blank_lines = rest.bytes().take_while(|&byte| byte == b'\n').count() as u64;
        let number = (line + blank_lines).saturating_sub(extra_lines);
        extra_lines += record.as_slice().matches('\n').count() as u64;
        Some(Row {
            line: line + blank_lines,
            number,
            cells: record.iter().map(|cell| cell.trim().to_owned()).collect(),
            has_unclosed_quote,
        })
    });
    rows.filter(|row| row.filled() > 0)
}

/// Detects which of the [`DELIMITERS`] a table uses. A table of one column gets a comma.
pub fn sniff_delimiter(text: &str) -> u8 {
    let sample = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    let sniffed = Sniffer::new().sample_size(SampleSize::Records(SAMPLE_ROWS)).sniff_bytes(sample.as_bytes());
    sniffed.ok().map(|table| table.dialect.delimiter).filter(|it| DELIMITERS.contains(it)).unwrap_or(b',')
}

/// Whether the start of a file whose name gives no hint is a table, and not prose with commas.
pub(super) fn looks_like_table(head: &str) -> bool {
    let mut rows: Vec<Row> = rows(head, sniff_delimiter(head)).take(SAMPLE_ROWS).collect();
    // The last row may be cut short.
    rows.truncate(rows.len().saturating_sub(1).max(3));
    let Some(header) = rows.first().filter(|header| header.cells.len() > 1) else { return false };
    let is_name = |cell: &String| {
        (1..=MAX_HEADER_WORDS).contains(&cell.split_whitespace().count()) && !cell.ends_with(['.', '?', '!'])
    };
    let min_rows = if header.has_text_key() { 2 } else { 3 };
    rows.len() >= min_rows
        && header.cells.iter().all(is_name)
        && rows.iter().all(|row| row.cells.len() == header.cells.len())
}

pub(super) fn read(text: &str, origin: &Origin) -> Contents {
    let declared = text.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
    let delimiter = declared.unwrap_or_else(|| sniff_delimiter(text));
    let mut rows: Vec<Row> = rows(text, delimiter).skip(usize::from(declared.is_some())).collect();
    let runaway = rows.pop_if(|row| row.has_unclosed_quote).map(|row| Skipped {
        place: format!("from line {} on", row.line),
        cause: "a quotation mark there is never closed".into(),
    });

    // Spreadsheets put titles and notes above the header.
    let width = rows.iter().take(SAMPLE_ROWS).map(Row::filled).max().unwrap_or(0);
    // pandas leaves the name of its index blank.
    let is_header = |row: &Row| row.filled() * 2 > width || row.cells.len() == width && row.has_text_key();
    let at = rows.iter().position(is_header).unwrap_or(0);
    // A row that groups the columns leaves gaps above their names.
    let is_names =
        |row: &Row| row.filled() == width && !row.cells.concat().contains(|c: char| c.is_ascii_digit());
    let has_gaps =
        |row: &Row| row.cells.iter().take(width).skip(1).any(String::is_empty) && !row.has_text_key();
    let at =
        at + usize::from(matches!(&rows[at..], [groups, names, ..] if has_gaps(groups) && is_names(names)));
    let mut items = match &rows[at..] {
        [header, body @ ..] if holds_documents(header, body) => {
            body.iter().map(|row| record(header, row, delimiter, origin)).collect()
        }
        [header, body @ ..] => {
            let plain = rows[..at + usize::from(body.is_empty())].iter().map(|row| (row, &[][..]));
            let mut text = String::new();
            let mut locations = Locations::default();
            for (row, names) in plain.chain(body.iter().map(|row| (row, &header.cells[..]))) {
                text += if text.is_empty() { "" } else { "\n\n" };
                locations.set(text.len(), row.location());
                text += &row_as_text(names, row);
            }
            vec![Ok(Document { locations, ..Document::new(&origin.url, origin.stem(), text) })]
        }
        [] => Vec::new(),
    };
    items.extend(runaway.map(Err));
    Box::new(items.into_iter())
}

/// Whether each row is a document. A column such as `body` must hold prose, since a table of cars has one too.
fn holds_documents(header: &Row, body: &[Row]) -> bool {
    let is_prose = |at: usize| {
        let mut cells = body.iter().take(SAMPLE_ROWS).filter_map(|row| row.cells.get(at));
        cells.any(|cell| cell.len() >= PROSE_BYTES || cell.ends_with(['.', '?', '!', '。']))
    };
    let mut names = header.cells.iter().enumerate();
    names.any(|(at, name)| name.eq_ignore_ascii_case("text") || is_text_key(name) && is_prose(at))
}

fn record(header: &Row, row: &Row, delimiter: u8, origin: &Origin) -> Result<Document, Skipped> {
    let skipped = |cause| Skipped { place: format!("line {}", row.line), cause };
    if row.cells.iter().skip(header.cells.len()).any(|cell| !cell.is_empty()) {
        let delimiter = char::from(delimiter);
        return Err(skipped(format!(
            "it has more cells than the header; put text that holds {delimiter:?} in quotes"
        )));
    }
    let fields =
        header.cells.iter().cloned().zip(row.cells.iter().map(|cell| cell.as_str().into())).collect();
    let document = Record(&fields).document(&format!("{}?line={}", origin.url, row.line), &origin.stem());
    let mut document = document.ok_or_else(|| skipped("it has no `text`".into()))?;
    document.locations.set(0, row.location());
    Ok(document)
}

fn row_as_text(names: &[String], row: &Row) -> String {
    let cells = row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
    let named = cells.map(|(at, cell)| match names.get(at).filter(|name| !name.is_empty()) {
        Some(name) => format!("{name}: {cell}"),
        None => cell.clone(),
    });
    one_line(&named.collect::<Vec<_>>().join("; "))
}
