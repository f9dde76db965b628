//! Records where a text has the rows of tables, and the header that each row stands under.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Every passage of a table stores its header, so a longer one is cut.
const MAX_HEADER_BYTES: usize = 1200;

/// Consecutive rows of a table, each on a line of its own. A text's runs are kept in order, and do not overlap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub(crate) struct TableRows {
    /// The byte of the text at which the first row starts.
    pub start: usize,
    /// The byte after the last row.
    pub end: usize,
    /// The header that the rows stand under. A header's own row has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
}

/// Returns a header as it is stored, or `None` if its cells are all blank.
pub(crate) fn header(row: &str) -> Option<String> {
    let row = row.trim();
    let kept = &row[..row.floor_char_boundary(MAX_HEADER_BYTES)];
    let mark = if kept.len() < row.len() { "…" } else { "" };
    kept.contains(|c: char| c != '|' && !c.is_whitespace()).then(|| format!("{kept}{mark}"))
}

/// Adds rows of `text`. They join the last run if they have its header, and only white space lies between the two.
pub(crate) fn push(tables: &mut Vec<TableRows>, text: &str, rows: Range<usize>, header: Option<&str>) {
    match tables.last_mut() {
        Some(last) if last.header.as_deref() == header && text[last.end..rows.start].trim().is_empty() => {
            last.end = rows.end;
        }
        _ => tables.push(TableRows { start: rows.start, end: rows.end, header: header.map(str::to_owned) }),
    }
}

/// Returns the runs that overlap a range of the text.
pub(crate) fn overlapping(tables: &[TableRows], range: Range<usize>) -> impl Iterator<Item = &TableRows> {
    let first = tables.partition_point(|rows| rows.end <= range.start);
    tables[first..].iter().take_while(move |rows| rows.start < range.end)
}

/// Returns the runs of a slice of the text, counted from the start of that slice.
pub(crate) fn of_slice(tables: &[TableRows], slice: Range<usize>) -> Vec<TableRows> {
    let clip = |rows: &TableRows| TableRows {
        start: rows.start.saturating_sub(slice.start),
        end: rows.end.min(slice.end) - slice.start,
        header: rows.header.clone(),
    };
    overlapping(tables, slice.clone()).map(clip).collect()
}

/// Finds the tables that a text draws with `|`. Only those in Markdown's form have a header: the line above the dashes.
pub(crate) fn find(text: &str) -> Vec<TableRows> {
    let mut tables = Vec::new();
    if !text.contains('|') {
        return tables;
    }
    let mut lines = Vec::new();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if !line.trim().is_empty() {
            lines.push((start, line));
        }
        start += line.len();
    }
    // This is `Some` within a Markdown table, and holds its header if that is not blank.
    let mut open_table: Option<Option<String>> = None;
    let mut is_code = false;
    for (at, &(start, line)) in lines.iter().enumerate() {
        is_code ^= ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        if is_code || !line.contains('|') {
            open_table = None;
            continue;
        }
        let next = lines.get(at + 1);
        let line_below = next.filter(|(next_start, _)| *next_start == start + line.len());
        let is_header = line_below.is_some_and(|(_, below)| is_dashes(below));
        let previous = at.checked_sub(1).map(|previous| &lines[previous]);
        let has_twin = previous.into_iter().chain(next).any(|(_, other)| have_same_columns(line, other));
        if is_header || open_table.is_some() || line.trim_start().starts_with('|') || has_twin {
            let above = open_table.as_ref().filter(|_| !is_header && !is_dashes(line));
            push(&mut tables, text, start..start + line.trim_end().len(), above.and_then(Option::as_deref));
        }
        if is_header {
            open_table = Some(header(line));
        } else if line_below.is_none() {
            open_table = None;
        }
    }
    tables
}

fn is_dashes(line: &str) -> bool {
    line.contains('|') && line.contains('-') && line.chars().all(|c| "|-:>".contains(c) || c.is_whitespace())
}

fn have_same_columns(line: &str, other: &str) -> bool {
    line.contains(" | ") && line.matches('|').count() == other.matches('|').count()
}

#[cfg(test)]
pub(crate) mod tests {
    use crate::Document;

    /// Writes each sentence, followed by its header if it has one.
    pub(crate) fn headed_sentences(document: &Document) -> Vec<String> {
        let written = |range: std::ops::Range<usize>| match document.table_header_at(range.start) {
            Some(header) => format!("{} <- {header}", &document.text[range]),
            None => document.text[range].to_owned(),
        };
        document.sentence_ranges().into_iter().map(written).collect()
    }

    #[test]
    fn each_markdown_table_keeps_its_own_header_and_a_row_is_one_sentence() {
        let text = "Two piers.\r\n| Pier | Note |\r\n|:--|--:|\r\n| Holm | It is old. It leans! |\r\n\r\n\
            Either a | b. Or not.\n\n\
            Ship | Tons | Flag\n--- | --- | ---\nAda | 90\nEve | 70 | red\n\n\
            | No | header |\n\n| | |\n|-|-|\n| Blank | header |\n\n\
            ```\n| In | code |\n|-|-|\n| 1 | 2 |\n```";
        let document = Document::new("u", "", text);
        let expected = [
            "Two piers.",
            "| Pier | Note |",
            "| Holm | It is old. It leans! | <- | Pier | Note |",
            "Either a | b.",
            "Or not.",
            "Ship | Tons | Flag",
            "Ada | 90 <- Ship | Tons | Flag",
            "Eve | 70 | red <- Ship | Tons | Flag",
            "| No | header |",
            "| Blank | header |",
            "| In | code |",
            "| 1 | 2 |",
        ];
        assert_eq!(headed_sentences(&document), expected);
        assert_eq!(document.table_header_at(usize::MAX), None);
        let headless = Document::new("u", "", "Holm | Old. Leans.\n\nKeel | New. Firm.");
        assert_eq!(headless.sentence_ranges().len(), 2);
    }

    #[test]
    fn an_excerpt_keeps_the_header_that_it_starts_under_also_when_stored() {
        let text = "| Pier | Berths |\n|-|-|\n| Holm | 4 |\n| Kéel | 9 |\n\nBoth are old.";
        let excerpt = Document::new("u", "", text).excerpt(text.find("\n| Kéel").unwrap()..text.len());
        let stored: Document = serde_json::from_value(serde_json::json!(excerpt)).unwrap();
        assert_eq!(headed_sentences(&stored), ["| Kéel | 9 | <- | Pier | Berths |", "Both are old."]);
    }

    #[test]
    fn a_result_stored_without_its_tables_is_split_as_prose() {
        let text = "| Pier | Note |\n|-|-|\n| Holm | Old. Leans. |";
        let stored = serde_json::json!({"url": "u", "title": "", "text": text, "is_excerpt": false});
        let document: Document = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(headed_sentences(&document), ["| Pier | Note |", "| Holm | Old.", "Leans."]);
        assert_eq!(serde_json::json!(document), stored);
    }

    #[test]
    fn a_long_table_is_stored_as_one_run_under_a_header_of_bounded_length() {
        let text = format!("| {} |\n|-|\n{}", "é".repeat(5000), "| 1 |\n".repeat(10_000));
        let document = Document::new("u", "", text);
        assert_eq!(document.tables.len(), 2);
        let header = document.table_header_at(document.text.len() - 2).unwrap();
        assert!(header.len() < 1210 && header.ends_with("é…"));
    }
}
