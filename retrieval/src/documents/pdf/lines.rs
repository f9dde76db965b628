//! Joins the pieces of text on a page into lines in reading order.
//!
//! Nearly every program draws text in reading order. That order is kept, since it also holds captions and tables
//! together. Only columns that are drawn out of order are sorted.

use crate::words::is_unspaced_script;

/// This many ems are more than a stretched space, and less than the gap between columns.
const WIDE_GAP: f32 = 0.9;
const SPACE: f32 = 0.15;
/// Shorter pieces may be cells of a table, so they are no sign of columns.
const PROSE_BYTES: usize = 24;
const MIN_COLUMN_LINES: usize = 3;

/// Positions are in points from the page's bottom left corner.
#[derive(Clone)]
pub(super) struct Line {
    pub text: String,
    pub left: f32,
    pub right: f32,
    pub baseline: f32,
    pub size: f32,
    /// Whether it has gaps as wide as a table's.
    pub is_row: bool,
}

/// The pieces come in the order of drawing.
pub(super) fn in_reading_order(pieces: impl Iterator<Item = Line>) -> Vec<Line> {
    let mut runs = join(pieces, WIDE_GAP);
    let gutters = gutters(&runs);
    let column = |run: &Line| gutters.iter().filter(|&&gutter| run.left > gutter).count();
    let is_across = |run: &Line| gutters.iter().any(|&gutter| run.left < gutter && gutter < run.right);

    let prose: Vec<&Line> =
        runs.iter().filter(|run| run.text.len() >= PROSE_BYTES && !is_across(run)).collect();
    let backward_jumps = prose.windows(2).filter(|pair| column(pair[1]) < column(pair[0])).count();
    if backward_jumps * 5 > prose.len() || prose.first().is_some_and(|run| column(run) > 0) {
        // Text that runs across the columns starts a new band of them.
        let dividers: Vec<f32> = runs.iter().filter(|run| is_across(run)).map(|run| run.baseline).collect();
        runs.sort_by_cached_key(|run| {
            let band = dividers.iter().filter(|&&divider| divider >= run.baseline).count();
            (band, !is_across(run), column(run))
        });
    }
    join(runs.into_iter(), f32::INFINITY)
}

/// Joins neighbours on one baseline that are at most `max_gap` ems apart.
fn join(pieces: impl Iterator<Item = Line>, max_gap: f32) -> Vec<Line> {
    let mut lines = Vec::<Line>::new();
    let mut has_space = false;
    for piece in pieces {
        if piece.text.trim().is_empty() {
            has_space |= !piece.text.is_empty();
            continue;
        }
        let follows = |line: &&mut Line| {
            let em = line.size.max(piece.size);
            (piece.baseline - line.baseline).abs() < 0.6 * em
                && piece.left > line.left
                && piece.left - line.right <= max_gap * em
        };
        match lines.last_mut().filter(follows) {
            Some(line) => line.append(&piece, has_space),
            None => lines.push(piece),
        }
        has_space = false;
    }
    lines
}

impl Line {
    fn append(&mut self, piece: &Self, has_space: bool) {
        let gap = (piece.left - self.right) / self.size.max(piece.size);
        let is_unspaced =
            self.text.ends_with(is_unspaced_script) && piece.text.starts_with(is_unspaced_script);
        if has_space || gap > if is_unspaced { WIDE_GAP } else { SPACE } {
            self.text.push(' ');
        }
        // A footnote's mark does not set the line's place or size.
        if piece.text.len() > self.text.len() {
            self.baseline = piece.baseline;
            self.size = piece.size;
        }
        self.text += &piece.text;
        self.right = self.right.max(piece.right);
        self.is_row |= gap > 2.0 * WIDE_GAP;
    }
}

/// Finds the gaps between columns: the edges where several lines of prose start, with other lines wholly to their left
/// and few running across.
fn gutters(runs: &[Line]) -> Vec<f32> {
    let prose: Vec<&Line> = runs.iter().filter(|run| run.text.len() >= PROSE_BYTES).collect();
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

pub(super) fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied()
}
