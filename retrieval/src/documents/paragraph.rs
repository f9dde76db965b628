//! Joins the paragraphs of a page or a Word document into a text, and finds the header of each table among them.

use std::collections::BTreeMap;

use crate::tables::{self, TableRows};

/// The share of a column's cells that must be numbers for it to be a column of numbers.
const NUMBERS_SHARE: f64 = 0.7;
/// A cell of an unmarked header is a name, so it is no longer than this.
const MAX_NAME_BYTES: usize = 120;

#[derive(Clone)]
pub(super) struct Paragraph {
    /// In a row, `|` separates the cells.
    pub text: String,
    pub row: Option<Row>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    /// A number that the rows of one table share.
    pub table: usize,
    /// Whether the row's markup or type sets it apart as a header.
    pub is_marked: bool,
    /// Whether the row is a label in a header cell, followed by its values.
    pub is_labelled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Blank,
    Words,
    Year,
    Figure,
}

/// Joins the paragraphs whose indices are `kept`, which are in order. A row gets its header even if that is not kept.
pub(super) fn join(
    paragraphs: &[Paragraph],
    kept: impl IntoIterator<Item = usize>,
) -> (String, Vec<TableRows>) {
    let headers = headers(paragraphs);
    let mut text = String::new();
    let mut tables = Vec::new();
    for at in kept {
        text += if text.is_empty() { "" } else { "\n\n" };
        let start = text.len();
        text += &paragraphs[at].text;
        if let Some(row) = paragraphs[at].row {
            let last_change = headers.range((row.table, 0)..=(row.table, at)).next_back();
            let header = last_change.and_then(|(_, header)| header.as_deref());
            tables::push(&mut tables, &text, start..text.len(), header);
        }
    }
    (text, tables)
}

/// Returns the header that holds from each row on, by the row's table and index. It lists only the rows where that changes.
fn headers(paragraphs: &[Paragraph]) -> BTreeMap<(usize, usize), Option<String>> {
    let mut tables = BTreeMap::<usize, Vec<(usize, bool)>>::new();
    for (at, paragraph) in paragraphs.iter().enumerate() {
        if let Some(Row { table, is_marked, .. }) = paragraph.row {
            tables.entry(table).or_default().push((at, is_marked));
        }
    }
    let text = |&(at, _): &(usize, bool)| &*paragraphs[at].text;
    let mut headers = BTreeMap::new();
    for (table, mut rows) in tables {
        // Marks set no row apart if every row has them.
        if rows.iter().all(|&(_, is_marked)| is_marked) {
            rows.iter_mut().for_each(|(_, is_marked)| *is_marked = false);
        }
        // Totals are often marked like a header.
        for row in rows.iter_mut().skip_while(|(_, is_marked)| *is_marked) {
            row.1 &= !cells(text(row)).any(|cell| cell == Cell::Figure);
        }
        let is_labelled = paragraphs[rows[0].0].row.is_some_and(|row| row.is_labelled);
        if !is_labelled && !rows.iter().take(2).any(|&(_, is_marked)| is_marked) {
            rows[0].1 = names_columns(text(&rows[0]), &Vec::from_iter(rows[1..].iter().map(text)));
        }
        for run in rows.chunk_by(|one, next| one.1 == next.1).filter(|run| run[0].1) {
            let header = tables::header(&Vec::from_iter(run.iter().map(text)).join(" / "));
            headers.insert((table, run[0].0), None);
            headers.insert((table, run[run.len() - 1].0 + 1), header);
        }
    }
    headers
}

/// Whether an unmarked first row is a header: it has only names or years, one of them above a column of numbers.
fn names_columns(first: &str, body: &[&str]) -> bool {
    let names: Vec<Cell> = cells(first).collect();
    // Two rows of two cells are as likely to be labels with their values.
    let is_too_small = names.len() < 2 || names.len() == 2 && body.len() < 2;
    if is_too_small
        || names.contains(&Cell::Figure)
        || first.split('|').any(|name| name.len() > MAX_NAME_BYTES)
    {
        return false;
    }
    let mut columns = vec![Vec::new(); names.len()];
    for row in body {
        for (column, cell) in columns.iter_mut().zip(cells(row)).filter(|(_, cell)| *cell != Cell::Blank) {
            column.push(cell);
        }
    }
    let holds = |column: &[Cell], kinds: &[Cell]| {
        let count = column.iter().filter(|cell| kinds.contains(cell)).count();
        count > 0 && count as f64 >= NUMBERS_SHARE * column.len() as f64
    };
    let named = || names.iter().zip(&columns).filter(|(name, _)| **name != Cell::Blank);
    let is_data = named().any(|(name, column)| *name == Cell::Year && holds(column, &[Cell::Year]));
    !is_data && named().any(|(_, column)| holds(column, &[Cell::Year, Cell::Figure]))
}

fn cells(row: &str) -> impl Iterator<Item = Cell> {
    row.split('|').map(|cell| {
        let cell = cell.trim();
        // A figure may have a sign or a currency before it, and a unit after it.
        match cell.chars().find(|c| c.is_alphanumeric()) {
            None => Cell::Blank,
            Some(_) if cell.parse().is_ok_and(|year: u16| (1500..2100).contains(&year)) => Cell::Year,
            Some(first) if first.is_numeric() => Cell::Figure,
            Some(_) => Cell::Words,
        }
    })
}
