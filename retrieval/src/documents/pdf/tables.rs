//! Finds tables without rules among a page's lines, by the gaps that their rows share.

use super::lines::{Line, WIDE_GAP};
use crate::documents::paragraph::Row;

/// Rows that are more ems apart are in different tables.
const MAX_ROW_DROP: f32 = 3.6;
/// The lines of one cell are at most this many ems apart.
const MAX_LINE_DROP: f32 = 1.45;
/// A table ends after this many lines in a row that have one cell.
const MAX_LONE_LINES: usize = 8;
const MAX_COLUMNS: usize = 100;

/// Joins the runs of each line. Those of a table's row are put in their columns.
pub(super) fn join_cells(lines: &[Vec<Line>]) -> Vec<Line> {
    let mut joined = Vec::new();
    let mut rest = lines;
    while let Some(first) = rest.first() {
        let length = table_length(rest);
        match table(&rest[..length]) {
            Some(rows) => joined.extend(rows),
            None if length > 0 => joined.extend(rest[..length].iter().map(|runs| plain_line(runs))),
            None => joined.push(plain_line(first)),
        }
        rest = &rest[length.max(1)..];
    }
    joined
}

/// Makes a line of a table's row. `table` is a number that its rows share.
pub(super) fn row(table: usize, cells: &[String], place: &Line) -> Line {
    let cells = Vec::from_iter(cells.iter().map(|cell| cell.replace('|', "¦")));
    let row = Row { table, is_marked: place.is_bold, is_labelled: cells[0].ends_with(':') };
    Line { text: cells.join(" | ").trim().to_owned(), row: Some(row), ..place.clone() }
}

pub(super) fn is_figure(text: &str) -> bool {
    text.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_numeric)
}

fn plain_line(runs: &[Line]) -> Line {
    let mut line = runs[0].clone();
    for pair in runs.windows(2) {
        let would_join =
            pair[0].text.ends_with(char::is_numeric) && pair[1].text.starts_with(char::is_numeric);
        let is_apart =
            gap(pair) > 2.0 * WIDE_GAP && !pair[0].text.ends_with(':') && (runs.len() > 2 || would_join);
        line.append(if is_apart { " | " } else { " " }, &pair[1]);
    }
    if is_row(runs) {
        line.row = Some(Row { table: line.order, is_marked: false, is_labelled: true });
    }
    line
}

fn gap(pair: &[Line]) -> f32 {
    (pair[1].left - pair[0].right) / pair[0].size.max(pair[1].size)
}

/// Whether the gaps of a line are not just the stretched spaces of prose.
fn is_row(runs: &[Line]) -> bool {
    runs.windows(2).any(|pair| gap(pair) > 2.0 * WIDE_GAP || pair[0].depth > 0.0)
        || runs.len() > 2
            && (runs[0].is_bold || runs.iter().filter(|run| is_figure(&run.text)).count() * 2 > runs.len())
}

/// Counts the lines at the start that may be one table.
fn table_length(lines: &[Vec<Line>]) -> usize {
    // A first cell of several lines may be drawn before the rest of its row.
    let is_opening = |runs: &Vec<Line>| runs.len() > 1 && is_row(runs);
    let starts_row =
        lines[0].len() > 1 && lines.get(1).is_some_and(is_opening) && !lines[0].iter().any(Line::is_prose);
    if !is_opening(&lines[0]) && !starts_row {
        return 0;
    }
    let mut length = 1;
    let mut fullest = &lines[0];
    let mut bottom = lines[0][0].baseline - lines[0][0].depth;
    for (at, runs) in lines.iter().enumerate().skip(1) {
        let first = &runs[0];
        let drop = (bottom - first.baseline) / first.size;
        let is_above = first.baseline > lines[0][0].baseline + MAX_ROW_DROP * first.size;
        let crosses_columns = fullest.iter().filter(|cell| cell.overlaps(first)).count() > 1;
        let is_aside = first.left > fullest[fullest.len() - 1].right + 8.0 * first.size;
        if first.row.is_some() || drop > MAX_ROW_DROP || is_above || is_aside || at - length > MAX_LONE_LINES
        {
            break;
        }
        if runs.len() == 1 && (crosses_columns || first.size > 1.1 * fullest[0].size) {
            break;
        }
        if !is_row(runs) && crosses_columns && first.is_prose() {
            break;
        }
        let is_later_cell = first.left > fullest[0].right;
        let is_wrapped = drop < MAX_LINE_DROP && (is_later_cell || first.starts_in_sentence());
        if runs.len() > 1 || at == length && (is_wrapped || is_later_cell && is_figure(&first.text)) {
            length = at + 1;
        }
        if runs.len() > fullest.len() {
            fullest = runs;
        }
        bottom = bottom.min(first.baseline - first.depth);
    }
    length
}

fn table(lines: &[Vec<Line>]) -> Option<Vec<Line>> {
    if lines.iter().filter(|runs| runs.len() > 1).count() < 2 {
        return None;
    }
    let mut cells = Vec::from_iter(lines.iter().flatten());
    cells.sort_by(|a, b| b.baseline.total_cmp(&a.baseline));
    let mut levels = Vec::<Vec<&Line>>::new();
    for cell in cells {
        match levels.last_mut().filter(|level| level[0].baseline - cell.baseline < 0.75 * cell.size) {
            Some(level) => level.push(cell),
            None => levels.push(vec![cell]),
        }
    }
    levels.iter_mut().for_each(|level| level.sort_by(|a, b| a.left.total_cmp(&b.left)));
    // The labels and values of a form are no table, and an empty cell there would say nothing.
    let is_form = levels.iter().filter(|level| level[0].text.ends_with(':')).count() * 2 > levels.len();
    if is_form {
        return None;
    }
    let columns = columns(&levels).filter(|columns| columns.len() > 1)?;
    for level in &mut levels {
        let cells = level.iter().flat_map(|&cell| match spanned(&columns, cell).len() {
            2.. if !cell.pieces.is_empty() => &cell.pieces,
            _ => std::slice::from_ref(cell),
        });
        *level = cells.collect();
    }
    // The labels of a chart or a diagram do not keep to columns.
    let body = || levels.iter().skip(1).flatten();
    let astray = body().filter(|cell| spanned(&columns, cell).len() > 1).count();
    if astray * 6 > body().count() || body().count() * 3 < (levels.len() - 1) * columns.len() {
        return None;
    }
    let mut rows = Vec::<(Vec<String>, Line)>::new();
    for level in &levels {
        let mut texts = vec![String::new(); columns.len()];
        let mut place = level[0].clone();
        let is_header = rows.is_empty() || rows.len() == 1 && !level.iter().any(|cell| is_figure(&cell.text));
        for cell in level {
            // Only a name above several columns is surely merged. Anything else may just be too long for its own.
            let spanned = spanned(&columns, cell);
            let count = if is_header { spanned.len() } else { 1 };
            for text in texts[spanned].iter_mut().take(count) {
                *text = format!("{text} {}", cell.text).trim_start().to_owned();
            }
            place.right = place.right.max(cell.right);
            place.is_bold &= cell.is_bold;
        }
        let is_rest_of = |(above, last): &&mut (Vec<String>, Line)| {
            let is_rest = |cell: &&Line| cell.text.starts_with(|c: char| c.is_lowercase() || c == '(');
            let filled = |texts: &[String]| texts.iter().filter(|text| !text.is_empty()).count();
            let is_close = last.baseline - place.baseline < MAX_LINE_DROP * place.size;
            let has_figures = level.iter().any(|cell| is_figure(&cell.text));
            let is_under = texts.iter().zip(above).all(|(text, above)| text.is_empty() || !above.is_empty());
            is_close
                && is_under
                && filled(&texts) < filled(above)
                && !has_figures
                && (level.iter().all(is_rest) || level.len() == 1 && texts[0].is_empty())
        };
        match rows.last_mut().filter(is_rest_of) {
            Some((above, last)) => {
                for (above, text) in above.iter_mut().zip(&texts).filter(|(_, text)| !text.is_empty()) {
                    *above += if above.ends_with('-') { "" } else { " " };
                    *above += text;
                }
                last.baseline = place.baseline;
            }
            None => rows.push((texts, place)),
        }
    }
    Some(rows.iter().map(|(texts, place)| row(lines[0][0].order, texts, place)).collect())
}

/// Returns the left and right edge of each column. The fullest rows set them, so a merged cell joins none.
fn columns(levels: &[Vec<&Line>]) -> Option<Vec<(f32, f32)>> {
    let mut fullest_first = Vec::from_iter(levels);
    fullest_first.sort_by_key(|level| std::cmp::Reverse(level.len()));
    let mut columns = Vec::<(f32, f32)>::new();
    for cell in fullest_first.into_iter().flatten() {
        let first = columns.partition_point(|column| column.1 <= cell.left);
        match columns[first..].iter().take_while(|column| column.0 < cell.right).count() {
            0 if columns.len() == MAX_COLUMNS => return None,
            0 => columns.insert(first, (cell.left, cell.right)),
            1 => columns[first] = (columns[first].0.min(cell.left), columns[first].1.max(cell.right)),
            _ => {}
        }
    }
    // A name that is set to the left may not reach the figures below it, which are set to the right.
    let mut at = 1;
    while at < columns.len() {
        let has =
            |level: &Vec<&Line>, column| level.iter().any(|cell| spanned(&columns, cell).contains(&column));
        let is_named = |name, values| {
            has(&levels[0], name)
                && !has(&levels[0], values)
                && !levels[1..].iter().any(|level| has(level, name))
        };
        if is_named(at - 1, at) || at > 1 && is_named(at, at - 1) {
            columns[at - 1].1 = columns.remove(at).1;
        }
        at += 1;
    }
    Some(columns)
}

fn spanned(columns: &[(f32, f32)], cell: &Line) -> std::ops::Range<usize> {
    let first = columns.partition_point(|column| column.1 <= cell.left).min(columns.len() - 1);
    first..columns.partition_point(|column| column.0 < cell.right).max(first + 1)
}
