//! Tells tables of data from those that lay out a page, and repeats their merged cells in each place that they cover.

use std::collections::BTreeMap;

use dom_query::{Document as Dom, NodeRef};

use super::blocks::{cell_text, is_among};
use crate::documents::{ReadError, invalid};

/// The standard's limit.
const MAX_COLUMN_SPAN: usize = 1000;
const SMALL_SPAN: usize = 20;
const MAX_REPEATED_BYTES: usize = 16 << 20;
/// Each repeated cell counts as this many bytes more than its text.
const BYTES_PER_CELL: usize = 32;
/// A longer row whose cells hold several paragraphs is data only if its table has header cells.
const SHORT_ROW_BYTES: usize = 600;
/// This attribute marks a row of data.
pub(super) const DATA_ROW: &str = "data-corrobora-row";

/// A cell that reaches into the rows below its own.
struct Merged {
    text: String,
    tag: &'static str,
    last_row: usize,
}

pub(super) fn fill(page: &Dom) -> Result<(), ReadError> {
    let mut budget = MAX_REPEATED_BYTES;
    for table in page.select("table").nodes() {
        let groups = Vec::from_iter(table.element_children().iter().map(|group| children_among("tr", group)));
        let has_header = groups.iter().flatten().any(|row| children_among("th", row).len() > 1);
        let width = groups.iter().flatten().map(last_column).max().unwrap_or(0) + 1;
        for rows in groups {
            let too_many =
                || invalid(format!("its merged cells repeat more than {} MB", MAX_REPEATED_BYTES >> 20));
            fill_group(&rows, width, has_header, &mut budget).ok_or_else(too_many)?;
        }
    }
    Ok(())
}

/// Returns `None` if the budget runs out. No cell spans beyond its `<thead>` or `<tbody>`.
fn fill_group(rows: &[NodeRef], width: usize, has_header: bool, budget: &mut usize) -> Option<()> {
    let mut merged = BTreeMap::<usize, Merged>::new();
    for (at, row) in rows.iter().enumerate() {
        merged.retain(|_, cell| cell.last_row >= at);
        *budget = budget.checked_sub(merged.len())?;
        let cells = children_among("td th", row);
        // A lone cell across the table is a caption.
        if cells.len() + merged.len() < 2 || is_layout(row, has_header) {
            continue;
        }
        row.set_attr(DATA_ROW, "");
        let mut append_copy = |tag: &str, text: &str| {
            *budget = budget.checked_sub(text.len() + BYTES_PER_CELL)?;
            let copy = row.tree.new_element(tag);
            copy.set_text(text);
            row.append_child(&copy);
            Some(())
        };
        let mut column = 0;
        for cell in &cells {
            while let Some(above) = merged.get(&column) {
                append_copy(above.tag, &above.text)?;
                column += 1;
            }
            cell.remove_from_parent();
            row.append_child(cell);
            let columns = column_span(cell).min(width.saturating_sub(column).max(1));
            let last_row = match span(cell, "rowspan") {
                0 => rows.len(),
                count => at.saturating_add(count - 1),
            };
            let tag = if cell.has_name("th") { "th" } else { "td" };
            let text = if columns > 1 || last_row > at { cell_text(*cell) } else { String::new() };
            for _ in 1..columns {
                append_copy(tag, &text)?;
            }
            if last_row > at {
                merged.extend(
                    (column..column + columns).map(|at| (at, Merged { text: text.clone(), tag, last_row })),
                );
            }
            cell.remove_attrs(&["rowspan", "colspan"]);
            column += columns;
        }
        for (&merged_column, above) in merged.range(column..) {
            for _ in column..merged_column {
                append_copy("td", "")?;
            }
            append_copy(above.tag, &above.text)?;
            column = merged_column + 1;
        }
    }
    Some(())
}

fn is_layout(row: &NodeRef, has_header: bool) -> bool {
    let mut has_paragraphs = false;
    for element in row.descendants_it() {
        match element.node_name().as_deref() {
            Some("table" | "h1" | "h2" | "h3") => return true,
            Some(name @ ("p" | "br")) => {
                has_paragraphs |= element.prev_element_sibling().is_some_and(|it| it.has_name(name))
            }
            _ => {}
        }
    }
    has_paragraphs && !has_header && row.normalized_char_count() > SHORT_ROW_BYTES
}

/// Pages write `colspan=100` for "to the end", so the span of a row's last cell counts only if it is small.
fn last_column(row: &NodeRef) -> usize {
    let cells = children_among("td th", row);
    let Some((last, others)) = cells.split_last() else { return 0 };
    let own = Some(column_span(last)).filter(|columns| *columns <= SMALL_SPAN).unwrap_or(1);
    others.iter().map(column_span).sum::<usize>() + own - 1
}

fn column_span(cell: &NodeRef) -> usize {
    span(cell, "colspan").clamp(1, MAX_COLUMN_SPAN)
}

fn span(cell: &NodeRef, attribute: &str) -> usize {
    cell.attr(attribute).and_then(|count| count.trim().parse().ok()).unwrap_or(1)
}

fn children_among<'a>(names: &str, parent: &NodeRef<'a>) -> Vec<NodeRef<'a>> {
    parent
        .children_it(false)
        .filter(|child| child.node_name().is_some_and(|name| is_among(names, &name)))
        .collect()
}
