//! Reads tables whose cells are framed by rules.

use std::collections::BTreeMap;

use super::drawing::Glyph;
use super::geometry::Rect;
use super::lines::Line;
use super::prose::{Vocabulary, join_line};
use super::runs::Context;
use super::tables::{self, is_figure};

/// Rules that are this many points apart meet, or are one double rule.
const SLACK: f32 = 3.0;
/// A page with more rules is a drawing.
const MAX_RULES: usize = 1500;
const MAX_CELLS: usize = 10_000;
/// A frame with more text than this holds a column of the page.
const MAX_CELL_GLYPHS: usize = 1200;

struct Grid {
    across: Vec<Rect>,
    down: Vec<Rect>,
    /// The edges of the columns from the left, and of the rows from the top.
    xs: Vec<f32>,
    ys: Vec<f32>,
}

/// Takes the glyphs of framed tables out of `glyphs`, and returns their rows.
pub(super) fn take_rows(glyphs: &mut Vec<Glyph>, rules: &[Rect], context: &Context) -> Vec<Line> {
    let mut rows = Vec::new();
    for grid in grids(rules) {
        if let Some(table) = grid.rows(glyphs, context) {
            rows.extend(table);
            glyphs.retain(|glyph| grid.cell_of(glyph).is_none());
        }
    }
    rows
}

/// Joins the pieces of each rule that runs across the page.
fn joined_across(rules: impl Iterator<Item = Rect>) -> Vec<Rect> {
    let mut rules = Vec::from_iter(rules.filter(|rule| rule.width() > rule.height()));
    rules.sort_by(|a, b| a.centre().1.total_cmp(&b.centre().1));
    let mut joined = Vec::<Rect>::new();
    for level in rules.chunk_by_mut(|a, b| b.centre().1 - a.centre().1 < 0.3) {
        level.sort_by(|a, b| a.left.total_cmp(&b.left));
        let first = joined.len();
        for rule in level {
            match joined[first..].last_mut().filter(|last| rule.left < last.right + SLACK) {
                Some(last) => last.right = last.right.max(rule.right),
                None => joined.push(*rule),
            }
        }
    }
    joined
}

fn grids(rules: &[Rect]) -> Vec<Grid> {
    let flip = |rule: &Rect| Rect { left: rule.bottom, bottom: rule.left, right: rule.top, top: rule.right };
    let mut rest = joined_across(rules.iter().copied());
    rest.extend(joined_across(rules.iter().map(flip)).iter().map(flip));
    let mut grids = Vec::new();
    while let Some(seed) = rest.pop().filter(|_| rest.len() < MAX_RULES) {
        let mut connected = vec![seed];
        let mut at = 0;
        while let Some(&rule) = connected.get(at) {
            connected.extend(rest.extract_if(.., |other| other.touches(rule, SLACK)));
            at += 1;
        }
        let bounds = Rect::around(connected.iter().flat_map(|rule| rule.corners()));
        let (across, down): (Vec<Rect>, Vec<Rect>) =
            connected.iter().partition(|rule| rule.width() > rule.height());
        let xs = edges(down.iter().map(|rule| rule.centre().0).chain([bounds.left, bounds.right]));
        let mut ys = edges(across.iter().map(|rule| rule.centre().1).chain([bounds.bottom, bounds.top]));
        ys.reverse();
        if xs.len() > 2 && ys.len() > 2 && xs.len() * ys.len() <= MAX_CELLS {
            grids.push(Grid { across, down, xs, ys });
        }
    }
    grids
}

fn edges(places: impl Iterator<Item = f32>) -> Vec<f32> {
    let mut places = Vec::from_iter(places);
    places.sort_by(f32::total_cmp);
    places.chunk_by(|a, b| b - a < 1.5 * SLACK).map(|same| same[0]).collect()
}

impl Grid {
    fn columns(&self) -> usize {
        self.xs.len() - 1
    }

    /// Cells are counted along each row.
    fn cell_of(&self, glyph: &Glyph) -> Option<usize> {
        let x = glyph.middle().min(glyph.left + glyph.size);
        let row = self.ys.partition_point(|&edge| edge > glyph.baseline + 0.3 * glyph.size);
        let column = self.xs.partition_point(|&edge| edge < x);
        let is_inside = (1..self.ys.len()).contains(&row) && (1..self.xs.len()).contains(&column);
        is_inside.then(|| (row - 1) * self.columns() + column - 1)
    }

    /// For each cell, returns the first of the cells that it is merged with.
    fn owners(&self) -> Vec<usize> {
        let is_ruled =
            |rules: &[Rect], point| rules.iter().any(|rule| rule.touches(Rect::around([point]), 2.0 * SLACK));
        let mut owners = Vec::new();
        for (row, ys) in self.ys.windows(2).enumerate() {
            for (column, xs) in self.xs.windows(2).enumerate() {
                let at = owners.len();
                owners.push(if column > 0 && !is_ruled(&self.down, (xs[0], (ys[0] + ys[1]) / 2.0)) {
                    owners[at - 1]
                } else if row > 0 && !is_ruled(&self.across, ((xs[0] + xs[1]) / 2.0, ys[0])) {
                    owners[at - self.columns()]
                } else {
                    at
                });
            }
        }
        owners
    }

    /// Returns `None` if the rules are those of a chart, or if they leave some columns undivided.
    fn rows(&self, glyphs: &[Glyph], context: &Context) -> Option<Vec<Line>> {
        let inside = Vec::from_iter(glyphs.iter().filter_map(|glyph| Some((self.cell_of(glyph)?, glyph))));
        let (_, first) = inside.first()?;
        let owners = self.owners();
        let mut cells = BTreeMap::<usize, Vec<Glyph>>::new();
        for (cell, glyph) in &inside {
            cells.entry(owners[*cell]).or_default().push((*glyph).clone());
        }
        if cells.values().any(|glyphs| glyphs.len() > MAX_CELL_GLYPHS) {
            return None;
        }
        let mut cells = BTreeMap::from_iter(cells.iter().map(|(&at, glyphs)| (at, context.runs(glyphs))));
        cells.retain(|_, runs| !runs.is_empty());
        let cell_count = owners.iter().enumerate().filter(|(at, owner)| at == *owner).count();
        let has_columns = |runs: &&Vec<Line>| {
            runs.windows(2).any(|pair| pair[0].is_level_with(&pair[1]) && is_figure(&pair[1].text))
        };
        if cells.len() < 4
            || cell_count * 2 < owners.len()
            || cells.len() * 4 < cell_count
            || cells.values().filter(has_columns).count() * 5 > cells.len()
        {
            return None;
        }
        let vocabulary = Vocabulary::of(cells.values().flatten());
        let (left, right) = (self.xs[0], self.xs[self.columns()]);
        let (left, right) = if context.is_right_to_left { (-right, -left) } else { (left, right) };
        let mut rows = Vec::new();
        for owners in owners.chunks(self.columns()) {
            let mut row =
                Vec::from_iter(owners.iter().map(|owner| cells.get(owner).map_or(&[][..], Vec::as_slice)));
            if context.is_right_to_left {
                row.reverse();
            }
            for row in split_row(&row) {
                let Some(&place) = row.iter().flatten().next() else { continue };
                let is_bold = row.iter().flatten().all(|run| run.is_bold);
                let text = |runs: &Vec<&Line>| {
                    let mut text = String::new();
                    runs.iter().for_each(|run| join_line(&mut text, &run.text, &vocabulary));
                    text
                };
                let place = Line { left, right, is_bold, order: first.order, ..place.clone() };
                rows.push(tables::row(first.order, &Vec::from_iter(row.iter().map(text)), &place));
            }
        }
        Some(rows)
    }
}

/// Splits what lies between two rules into rows, if it has figures one above another in a column.
fn split_row<'a>(cells: &[&'a [Line]]) -> Vec<Vec<Vec<&'a Line>>> {
    let is_number =
        |run: &Line| is_figure(&run.text) && run.text.chars().filter(|c| c.is_alphabetic()).count() < 3;
    let is_stacked = |runs: &&[Line]| {
        runs.len() > 1
            && runs.iter().all(is_number)
            && !runs.windows(2).any(|pair| pair[0].is_level_with(&pair[1]))
    };
    let has_several = cells.iter().filter(|runs| runs.len() > 1).count() > 1;
    let stack =
        cells.iter().copied().filter(is_stacked).max_by_key(|runs| runs.len()).filter(|_| has_several);
    let Some(stack) = stack else {
        return vec![cells.iter().map(|runs| runs.iter().collect()).collect()];
    };
    let mut rows = vec![vec![Vec::new(); cells.len()]; stack.len()];
    let nearest = |run: &Line| {
        let distance = |at: &usize| (stack[*at].baseline - run.baseline).abs();
        (0..stack.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
    };
    let middle = (stack[0].baseline + stack[stack.len() - 1].baseline) / 2.0;
    for (column, runs) in cells.iter().enumerate() {
        match runs {
            // One line in the middle of a leading column holds for all the rows.
            [run]
                if (run.baseline - middle).abs() < 0.3 * run.size
                    && cells[..column].iter().all(|it| it.len() == 1) =>
            {
                rows.iter_mut().for_each(|row| row[column].push(run));
            }
            _ => runs.iter().for_each(|run| rows[nearest(run)][column].push(run)),
        }
    }
    rows
}
