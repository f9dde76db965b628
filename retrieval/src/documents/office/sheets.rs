//! Writes a spreadsheet's sheet row by row, and finds the rows that are headers.

pub(super) mod numbers;
pub(super) mod xls;
mod xls_formats;
pub(super) mod xlsx;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::blocks::{self, Block};
use super::line::Line;
use super::output::Output;
use crate::location::Location;

/// The codes in a header or a footer, for its parts, its fonts and its fields.
static MARGIN_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"&("[^"]*"|K[0-9A-Fa-f+-]{6}|[0-9]+|.)"#).expect("a valid pattern"));

/// Rows and columns are counted from 0.
#[derive(Default)]
pub(super) struct Sheet {
    rows: BTreeMap<u32, Cells>,
    /// The rows and the columns of each merged cell.
    pub merged: Vec<(RangeInclusive<u32>, RangeInclusive<u32>)>,
    pub hidden_rows: Spans,
    pub hidden_columns: Spans,
    /// The text boxes and the notes.
    pub after: Vec<Block>,
    /// The headers and footers of its printed pages.
    pub margins: Vec<Block>,
}

/// The first and last index of each run of rows or columns. The runs do not overlap.
pub(super) type Spans = BTreeMap<u32, u32>;
type Cells = BTreeMap<u32, SheetCell>;

#[derive(Clone)]
pub(super) struct SheetCell {
    /// Only the copies of a merged cell share their text.
    pub text: Rc<str>,
    pub is_bold: bool,
    /// Whether it is a number that is neither a date nor a year.
    pub is_figure: bool,
}

impl SheetCell {
    pub fn of_line(line: &Line) -> Self {
        Self::new(&blocks::joined(&[Block::plain(line.text())]), line.is_bold())
    }

    pub fn new(text: &str, is_bold: bool) -> Self {
        let is_year = text.parse().is_ok_and(|year: u16| (1500..2100).contains(&year));
        let is_figure = !is_year && text.contains(char::is_numeric) && !text.contains(char::is_alphabetic);
        Self { text: text.into(), is_bold, is_figure }
    }
}

impl Sheet {
    pub fn set(&mut self, row: u32, column: u32, cell: SheetCell) {
        if !cell.text.is_empty() {
            self.rows.entry(row).or_default().insert(column, cell);
        }
    }

    pub fn write(mut self, name: &str, output: &mut Output) -> Result<(), String> {
        if self.rows.is_empty() && self.after.is_empty() {
            return Ok(());
        }
        let name = String::from_iter(name.chars().take(200));
        self.repeat_merged_cells(output)?;
        if self.remove_hidden() {
            output.note_unread(format!("hidden rows or columns of sheet “{name}”"));
        }
        output.location = Location { sheet: Some(name.clone()), ..Location::default() };
        output.write(vec![Block::plain(name)])?;
        let columns = Vec::from_iter(self.used_columns());
        let rows = Vec::from_iter(self.rows);
        let mut table = None;
        let mut is_below_groups = false;
        for (at, (number, cells)) in rows.iter().enumerate() {
            output.location.row = Some(number.saturating_add(1));
            let Some((first, (last_column, _))) = cells.values().next().zip(cells.last_key_value()) else {
                continue;
            };
            let is_one_cell = cells.values().all(|cell| Rc::ptr_eq(&cell.text, &first.text));
            let next = rows.get(at + 1).map(|(_, cells)| cells);
            if is_one_cell && (table.is_none() || cells.contains_key(&columns[0])) {
                output.write(vec![Block::plain(&*first.text)])?;
                continue;
            }
            let follows_gap = at > 0 && rows[at - 1].0 + 1 < *number;
            let is_above_figures = next.is_some_and(has_figures);
            let looks_like_header = match table {
                None => cells.len() > 2 || is_above_figures || *number == 0,
                Some(_) => is_below_groups || follows_gap && is_above_figures && !is_one_cell,
            };
            let is_bold = cells.len() > 1 && cells.values().all(|cell| cell.is_bold);
            let is_header = is_bold || looks_like_header && !has_figures(cells);
            is_below_groups = is_header && has_groups(cells);
            let table = *table.get_or_insert_with(|| output.start_table());
            let used = &columns[..columns.partition_point(|column| column <= last_column)];
            output.count_cells(used.len())?;
            let texts =
                Vec::from_iter(used.iter().map(|column| cells.get(column).map_or("", |cell| &cell.text)));
            output.write_row(table, &texts, is_header)?;
        }
        output.location.row = None;
        output.write(self.after)?;
        output.write_margin(self.margins)
    }

    fn used_columns(&self) -> BTreeSet<u32> {
        self.rows.values().flat_map(|cells| cells.keys().copied()).collect()
    }

    /// A merged cell is repeated only into the rows and columns that have something of their own.
    fn repeat_merged_cells(&mut self, output: &mut Output) -> Result<(), String> {
        let used_columns = self.used_columns();
        for (rows, columns) in std::mem::take(&mut self.merged) {
            let first = self.rows.get(rows.start()).and_then(|cells| cells.get(columns.start())).cloned();
            let Some(first) = first.filter(|_| !rows.is_empty() && !columns.is_empty()) else { continue };
            for (_, cells) in self.rows.range_mut(rows) {
                for column in used_columns.range(columns.clone()) {
                    output.count_cells(1)?;
                    cells.insert(*column, first.clone());
                }
            }
        }
        Ok(())
    }

    /// Returns whether any cell was hidden.
    fn remove_hidden(&mut self) -> bool {
        let holds =
            |spans: &Spans, at: u32| spans.range(..=at).next_back().is_some_and(|(_, last)| at <= *last);
        let mut has_hidden = false;
        self.rows.retain(|row, cells| {
            let count = cells.len();
            cells
                .retain(|column, _| !holds(&self.hidden_rows, *row) && !holds(&self.hidden_columns, *column));
            has_hidden |= cells.len() < count;
            !cells.is_empty()
        });
        has_hidden
    }
}

fn has_figures(cells: &Cells) -> bool {
    cells.values().any(|cell| cell.is_figure)
}

/// Whether a cell is merged across columns, which the row below then tells apart.
fn has_groups(cells: &Cells) -> bool {
    cells.values().zip(cells.values().skip(1)).any(|(left, right)| Rc::ptr_eq(&left.text, &right.text))
}

/// Reads one of Excel's headers or footers. A part that counts the pages is left out.
fn margin(coded: &str) -> Block {
    let text = MARGIN_CODE.replace_all(coded, |code: &Captures| match &code[1] {
        "&" => "&",
        "L" | "C" | "R" => "\n",
        "P" | "N" => "\0",
        _ => "",
    });
    Block::plain(Vec::from_iter(text.lines().filter(|part| !part.contains('\0'))).join("\n"))
}
