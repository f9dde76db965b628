//! Joins the runs of text on a page into lines in reading order.
//!
//! Nearly every program draws text in reading order. That order is kept, since it also holds captions and tables
//! together. Only columns that are drawn out of order are sorted.

use std::collections::BTreeMap;

use super::cells;
use crate::documents::paragraph::Row;

/// This many ems are more than a stretched space, and less than the gap between columns.
pub(super) const WIDE_GAP: f32 = 0.9;
/// Shorter runs may be cells of a table, so they are no sign of columns.
const PROSE_BYTES: usize = 24;
const MIN_COLUMN_LINES: usize = 3;
const MAX_CELLS: usize = 200;

/// A line, or a run of text that is a part of one.
#[derive(Clone, Default)]
pub(super) struct Line {
    pub text: String,
    pub left: f32,
    pub right: f32,
    pub baseline: f32,
    /// How far below `baseline` its last line lies, if it is a cell in a row of several lines.
    pub depth: f32,
    pub size: f32,
    pub is_bold: bool,
    /// How many glyphs were drawn before it.
    pub order: usize,
    /// Its parts, if it is short and has gaps wider than a space. They may be cells of a tight table.
    pub pieces: Vec<Line>,
    /// It is set for a whole row of a table.
    pub row: Option<Row>,
}

impl Line {
    pub fn is_prose(&self) -> bool {
        self.row.is_none() && self.depth == 0.0 && self.text.len() >= PROSE_BYTES
    }

    /// Whether it starts as the middle of a sentence may: with a letter that is not a capital.
    pub fn starts_in_sentence(&self) -> bool {
        self.text.starts_with(|c: char| c.is_alphabetic() && !c.is_uppercase())
    }

    pub fn is_level_with(&self, other: &Self) -> bool {
        (self.baseline - other.baseline).abs() < 0.6 * self.size.max(other.size)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.left < other.right && other.left < self.right
    }

    pub fn append(&mut self, separator: &str, other: &Self) {
        // A bullet or a number does not set the line's place or size.
        if other.text.len() > self.text.len() {
            self.baseline = other.baseline;
            self.size = other.size;
        }
        self.text += separator;
        self.text += &other.text;
        self.left = self.left.min(other.left);
        self.right = self.right.max(other.right);
        self.is_bold &= other.is_bold;
        self.pieces.clear();
    }
}

/// Returns the runs of each line. They come in the order of drawing.
pub(super) fn in_reading_order(runs: Vec<Line>) -> Vec<Vec<Line>> {
    let mut runs = cells::join_wrapped(&join_justified(runs));
    let gutters = gutters(&runs);
    let column = |run: &Line| gutters.iter().filter(|&&gutter| run.left > gutter).count();
    let is_across = |run: &Line| gutters.iter().any(|&gutter| run.left < gutter && gutter < run.right);

    let prose: Vec<&Line> = runs.iter().filter(|run| run.is_prose() && !is_across(run)).collect();
    let backward_jumps = prose.windows(2).filter(|pair| column(pair[1]) < column(pair[0])).count();
    // The long cells of a table are also drawn row by row, but they do not start within a sentence.
    let is_wrapped = prose.iter().filter(|run| run.starts_in_sentence()).count() * 4 > prose.len();
    if is_wrapped && (backward_jumps * 5 > prose.len() || prose.first().is_some_and(|run| column(run) > 0)) {
        // Text that runs across the columns starts a new band of them.
        let mut dividers: Vec<f32> =
            runs.iter().filter(|run| is_across(run)).map(|run| run.baseline).collect();
        dividers.sort_by(|a, b| b.total_cmp(a));
        runs.sort_by_cached_key(|run| {
            (dividers.partition_point(|&divider| divider >= run.baseline), !is_across(run), column(run))
        });
    }
    join(runs, column)
}

/// Joins the words of a line whose spaces are stretched as wide as the gaps of a table. They are all equally wide.
fn join_justified(runs: Vec<Line>) -> Vec<Line> {
    let gap = |pair: &[Line]| {
        let gap = (pair[1].left - pair[0].right) / pair[1].size;
        (pair[0].is_level_with(&pair[1]) && (0.0..2.5).contains(&gap)).then_some(gap)
    };
    let gaps = Vec::from_iter(runs.windows(2).map(gap));
    let mut is_joined = vec![false];
    for equal in gaps.chunk_by(|a, b| a.zip(*b).is_some_and(|(a, b)| (a - b).abs() < 0.05)) {
        let words = &runs[is_joined.len()..][..equal.len()];
        let small =
            words.iter().filter(|word| word.text.starts_with(char::is_lowercase) && word.text.len() > 1);
        let are_words = words[..words.len() - 1].iter().all(|word| !word.text.contains(' '));
        let is_prose = equal.len() > 1 && are_words && small.count() * 2 >= words.len().max(3);
        is_joined.extend(equal.iter().map(|_| is_prose));
    }
    let mut joined = Vec::<Line>::new();
    for (run, is_joined) in runs.into_iter().zip(is_joined) {
        match joined.last_mut().filter(|_| is_joined) {
            Some(last) => {
                // The words are kept as pieces, in case they turn out to stand above the columns of a table.
                let mut pieces = if last.pieces.is_empty() {
                    vec![last.clone()]
                } else {
                    std::mem::take(&mut last.pieces)
                };
                last.append(" ", &run);
                pieces.push(run);
                last.pieces = pieces;
            }
            None => joined.push(run),
        }
    }
    joined
}

/// Joins neighbours on one baseline. A value that is drawn later than its label or its row joins that too.
fn join(runs: Vec<Line>, column: impl Fn(&Line) -> usize) -> Vec<Vec<Line>> {
    let mut lines = Vec::<Vec<Line>>::new();
    // The last line at each height, in whole points.
    let mut at_height = BTreeMap::<i32, usize>::new();
    for run in runs {
        let can_follow = |line: &[Line]| {
            let last = &line[line.len() - 1];
            last.row.or(run.row).is_none()
                && line.len() < MAX_CELLS
                && last.is_level_with(&run)
                && run.left > last.left
        };
        let is_value_of = |at: &usize| {
            let Some(last) = lines[*at].last().filter(|_| can_follow(&lines[*at])) else { return false };
            let is_short = !last.is_prose() && !run.is_prose() && (last.size - run.size).abs() < 0.5;
            (is_short || last.text.ends_with(':')) && run.left > last.right && column(last) == column(&run)
        };
        let height = run.baseline.round() as i32;
        let earlier = || {
            at_height
                .range(height.saturating_sub(1)..=height.saturating_add(1))
                .map(|(_, at)| *at)
                .find(is_value_of)
        };
        let Some(at) = lines.len().checked_sub(1).filter(|&at| can_follow(&lines[at])).or_else(earlier)
        else {
            at_height.insert(height, lines.len());
            lines.push(vec![run]);
            continue;
        };
        match &mut lines[at][..] {
            [marker] if is_list_marker(&marker.text) => marker.append(" ", &run),
            [.., last] if run.left - last.right < 0.5 * run.size => last.append(" ", &run),
            _ => lines[at].push(run),
        }
    }
    lines
}

fn is_list_marker(text: &str) -> bool {
    let label = text.strip_suffix(['.', ')']).map(|label| label.trim_start_matches('('));
    let is_counter =
        |label: &str| label.len() == 1 || label.chars().all(|c| c.is_ascii_digit() || ".ivx".contains(c));
    label.is_some_and(is_counter)
        || ["•", "◦", "▪", "●", "■", "–", "-", "*", "o", "☐", "☑"].contains(&text)
        || text.starts_with('[') && text.ends_with(']')
}

/// Finds the gaps between columns: the edges where several lines of prose start, with other lines wholly to their left
/// and few running across.
fn gutters(runs: &[Line]) -> Vec<f32> {
    let prose: Vec<&Line> = runs.iter().filter(|run| run.is_prose()).collect();
    let mut edges: Vec<f32> = prose.iter().map(|run| (run.left / 2.0).floor() * 2.0 - 2.0).collect();
    edges.sort_by(f32::total_cmp);
    let shared = edges.chunk_by(|a, b| a == b).filter(|edge| edge.len() >= MIN_COLUMN_LINES);
    let mut gutters: Vec<f32> = Vec::new();
    for edge in shared.map(|edge| edge[0]) {
        let last = gutters.last().copied().unwrap_or(f32::MIN);
        let before = prose.iter().filter(|run| run.left > last && run.right <= edge).count();
        let across = prose.iter().filter(|run| run.left < edge && edge < run.right).count();
        if before >= MIN_COLUMN_LINES && across < before * 2 {
            gutters.push(edge);
        }
    }
    gutters
}
