//! Reads an OpenDocument file's tables and sheets. A cell stores the text that it shows, so no number needs a format.

use std::collections::BTreeMap;

use super::Reader;
use crate::documents::office::blocks::{self, Block, Cell, MAX_COLUMNS, Row};
use crate::documents::office::markup::{Element, attribute, children, find, name, number};
use crate::documents::office::sheets::{Sheet, SheetCell};

impl<'a> Reader<'a> {
    pub(super) fn table(&mut self, table: Element<'a>) -> Block {
        let mut rows = Vec::new();
        for row in lines(table, "table-row") {
            let mut cells = Vec::new();
            let mut covered_from_left = 0;
            for cell in children(row) {
                let count = repeats(cell, "columns") as usize;
                if name(cell) == "covered-table-cell" {
                    let from_left = count.min(covered_from_left);
                    covered_from_left -= from_left;
                    cells.push(Cell::Left(from_left));
                    let from_above = (count - from_left).min(MAX_COLUMNS.saturating_sub(cells.len()));
                    cells.extend(std::iter::repeat_n(Cell::Above, from_above));
                } else {
                    covered_from_left = span(cell, "columns") as usize - 1;
                    let blocks = self.blocks(cell, self.styles.format(cell, "table-cell"));
                    cells.extend([Cell::Own(blocks), Cell::Left(count - 1)]);
                }
            }
            let is_header = row.parent().is_some_and(|it| name(it) == "table-header-rows")
                || rows.is_empty() && attribute(table, "use-first-row-styles") == Some("true");
            if self.output.count_cells(cells.len()).is_err() {
                // The count stays too high, so writing the table gives the error.
                return Block::Table(vec![Row::default()]);
            }
            rows.push(Row { cells, is_header });
        }
        Block::Table(rows)
    }

    pub(super) fn write_sheet(&mut self, table: Element<'a>) -> Result<(), String> {
        let sheet_name = attribute(table, "name").unwrap_or_default();
        if !self.styles.format(table, "table").is_shown() {
            self.output.note_unread(format!("hidden sheet “{sheet_name}”"));
            return Ok(());
        }
        let mut sheet = Sheet::default();
        let mut column_styles = BTreeMap::new();
        for (first, last, column) in placed(lines(table, "table-column"), "columns") {
            column_styles.insert(first, attribute(column, "default-cell-style-name"));
            sheet.hidden_columns.extend(is_hidden(column).then_some((first, last)));
        }
        for (top, bottom, row) in placed(lines(table, "table-row"), "rows") {
            sheet.hidden_rows.extend(is_hidden(row).then_some((top, bottom)));
            for (left, right, element) in placed(children(row).collect(), "columns") {
                let of_column = column_styles.range(..=left).next_back().and_then(|(_, style)| *style);
                let style = attribute(element, "style-name")
                    .or(attribute(row, "default-cell-style-name"))
                    .or(of_column);
                let Some(cell) = self.sheet_cell(element, style, &mut sheet.after) else { continue };
                for (row, column) in
                    (top..=bottom).flat_map(|row| (left..=right).map(move |column| (row, column)))
                {
                    // A long text counts as several cells, since each repeat is a copy.
                    self.output.count_cells(1 + cell.text.len() / 16)?;
                    sheet.set(row, column, SheetCell { text: (*cell.text).into(), ..cell });
                }
                let [rows, columns] = ["rows", "columns"].map(|it| span(element, it) - 1);
                if rows > 0 || columns > 0 {
                    sheet.merged.push((top..=top.saturating_add(rows), left..=left.saturating_add(columns)));
                }
            }
        }
        for shape in find(table, "shapes").into_iter().flat_map(children) {
            self.push_sheet_shape(shape, &mut sheet.after);
        }
        sheet.write(sheet_name, &mut self.output)
    }

    fn sheet_cell(
        &mut self,
        cell: Element<'a>,
        style: Option<&'a str>,
        after: &mut Vec<Block>,
    ) -> Option<SheetCell> {
        if name(cell) != "table-cell" {
            return None;
        }
        let format = self.styles.named("table-cell", style);
        let mut blocks = Vec::new();
        for child in children(cell) {
            match name(child) {
                "p" => self.push_block(child, format, &mut blocks),
                _ => self.push_sheet_shape(child, after),
            }
        }
        let mut text = blocks::joined(&blocks);
        let kind = attribute(cell, "value-type");
        // A script may have stored only the value, and a narrow column shows only hashes.
        if format.is_shown() && (find(cell, "p").is_none() || text == "###") {
            let names = ["value", "date-value", "time-value", "boolean-value", "string-value"];
            let stored = names.into_iter().find_map(|it| attribute(cell, it)).unwrap_or(&text);
            text = match stored.parse::<f64>() {
                Ok(share) if kind == Some("percentage") => format!("{}%", (share * 1e12).round() / 1e10),
                _ => stored.to_owned(),
            };
        }
        let mut cell = SheetCell::new(&text, blocks::is_bold(&blocks) && !blocks.is_empty());
        cell.is_figure = kind == Some("currency") || cell.is_figure && kind != Some("date");
        (!text.is_empty()).then_some(cell)
    }

    /// A chart is passed over, since its values are in the cells.
    fn push_sheet_shape(&mut self, shape: Element<'a>, after: &mut Vec<Block>) {
        if find(shape, "object").is_none() {
            self.push_block(shape, Default::default(), after);
        }
    }
}

/// Returns a table's rows or columns, also those within groups.
fn lines<'a>(parent: Element<'a>, wanted: &str) -> Vec<Element<'a>> {
    let mut found = Vec::new();
    for child in children(parent) {
        if name(child) == wanted {
            found.push(child);
        } else if ["rows", "columns", "group"].iter().any(|ending| name(child).ends_with(ending)) {
            found.extend(lines(child, wanted));
        }
    }
    found
}

/// Gives each row, column or cell the first and the last index that it is repeated over.
fn placed<'a>(elements: Vec<Element<'a>>, direction: &str) -> impl Iterator<Item = (u32, u32, Element<'a>)> {
    let mut next = 0u32;
    elements.into_iter().map(move |element| {
        let first = next;
        next = next.saturating_add(repeats(element, direction));
        (first, next - 1, element)
    })
}

fn repeats(element: Element, direction: &str) -> u32 {
    let name = if direction == "rows" { "number-rows-repeated" } else { "number-columns-repeated" };
    number(element, name).unwrap_or(1).max(1)
}

fn span(cell: Element, direction: &str) -> u32 {
    let name = if direction == "rows" { "number-rows-spanned" } else { "number-columns-spanned" };
    number(cell, name).unwrap_or(1).max(1)
}

/// A row that a filter or a folded group hides is still part of the data.
fn is_hidden(line: Element) -> bool {
    attribute(line, "visibility") == Some("collapse")
        && !line.parent().is_some_and(|it| name(it).ends_with("group"))
}
