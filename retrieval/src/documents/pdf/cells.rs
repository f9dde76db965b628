//! Joins the lines of each wrapped cell in a table without rules. Such a table is drawn cell by cell.

use super::lines::Line;
use super::prose::{Vocabulary, join_line};
use super::tables::is_figure;

/// A stack of more lines is a column of the page.
const MAX_CELL_LINES: usize = 12;

/// Runs that were drawn one below another.
type Stack<'a> = &'a [Line];

pub(super) fn join_wrapped(runs: &[Line]) -> Vec<Line> {
    let stacks = Vec::from_iter(runs.chunk_by(is_stacked));
    let rows = Vec::from_iter(stacks.chunk_by(|left, right| is_beside(left, right)));
    let mut vocabulary = None;
    let mut joined = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        let mut neighbours = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| rows.get(at));
        if !(has_wrapped_cells(row) && neighbours.any(|other| have_same_columns(row, other))) {
            joined.extend(row.iter().copied().flatten().cloned());
            continue;
        }
        let vocabulary = vocabulary.get_or_insert_with(|| Vocabulary::of(runs.iter()));
        let top = row.iter().map(|stack| stack[0].baseline).fold(f32::MIN, f32::max);
        let bottom = row.iter().map(|stack| bottom(stack)).fold(f32::MAX, f32::min);
        for stack in *row {
            let mut cell =
                Line { text: String::new(), baseline: top, depth: top - bottom, ..stack[0].clone() };
            cell.pieces.clear();
            for line in *stack {
                join_line(&mut cell.text, &line.text, vocabulary);
                cell.left = cell.left.min(line.left);
                cell.right = cell.right.max(line.right);
            }
            joined.push(cell);
        }
    }
    joined
}

fn bottom(stack: Stack) -> f32 {
    stack[stack.len() - 1].baseline
}

fn is_stacked(above: &Line, below: &Line) -> bool {
    let (left, right) = (above.left - below.left, above.right - below.right);
    let is_aligned = left.abs() < 1.5 * below.size || right.abs() < 1.0 || (left + right).abs() < 2.0;
    above.row.or(below.row).is_none()
        && (0.7..1.6).contains(&((above.baseline - below.baseline) / below.size))
        && is_aligned
        && !(is_figure(&above.text) && is_figure(&below.text) && !above.is_prose())
}

/// Whether two stacks stand side by side, with their tops, middles or bottoms level.
fn is_beside(left: Stack, right: Stack) -> bool {
    let (tops, bottoms) = (left[0].baseline - right[0].baseline, bottom(left) - bottom(right));
    let edge = left.iter().map(|line| line.right).fold(f32::MIN, f32::max);
    left[0].row.or(right[0].row).is_none()
        && right.iter().all(|line| line.left > edge)
        && [tops, bottoms, (tops + bottoms) / 2.0].iter().any(|offset| offset.abs() < 0.3 * right[0].size)
}

/// Whether the stacks are cells of one row, and not the columns of a page or of a table that is drawn column by column.
fn has_wrapped_cells(row: &[Stack]) -> bool {
    let is_wrapped = |stack: &Stack| {
        let rests = stack[1..].iter().filter(|line| line.starts_in_sentence()).count();
        rests > 0 && rests * 2 + 1 >= stack.len()
    };
    let are_columns = row.len() == 2 && row.iter().all(|stack| stack.len() > 2 && stack[0].text.len() > 35);
    row.len() > 1
        && !are_columns
        && row.iter().all(|stack| stack.len() <= MAX_CELL_LINES)
        && row.iter().any(is_wrapped)
}

fn have_same_columns(row: &[Stack], other: &[Stack]) -> bool {
    let is_under = |stack: &&Stack| other.iter().take(MAX_CELL_LINES).any(|it| it[0].overlaps(&stack[0]));
    other.len() > 1 && row.iter().filter(is_under).count() > 1
}
