//! Joins glyphs into runs: text on one baseline without a wide gap, such as a line of a column or a cell of a table.

use std::collections::HashSet;

use super::direction::{self, is_right_to_left};
use super::drawing::{Glyph, Ink, STRUCK};
use super::geometry::median;
use super::lines::{Line, WIDE_GAP};
use super::scripts::{self, Level};
use crate::words::{is_unspaced_script, one_line};

/// A gap of this many ems is a space.
const SPACE: f32 = 0.15;
/// A gap of this many ems is more than a usual space.
const NARROW_GAP: f32 = 0.5;
/// A longer run is not several cells of a table.
const MAX_CELL_GLYPHS: usize = 50;

/// What a page as a whole says about how to read its runs.
pub(super) struct Context {
    pub is_right_to_left: bool,
    has_right_to_left: bool,
    /// The marks of the page's notes.
    notes: HashSet<String>,
}

impl Context {
    pub fn of(glyphs: &[Glyph]) -> Self {
        let texts = || glyphs.iter().map(|glyph| &*glyph.text);
        let has_right_to_left = texts().any(is_right_to_left);
        let is_right_to_left = has_right_to_left && direction::is_mostly_right_to_left(texts());
        let mut context = Self { is_right_to_left, has_right_to_left, notes: HashSet::new() };
        for stretch in context.stretches(glyphs) {
            let opening = parts(&stretch[..stretch.len().min(12)]);
            context.notes.extend(scripts::opening_mark(&opening).map(str::to_owned));
        }
        context
    }

    /// The runs of a page that is read from the right are mirrored, so that it can be laid out like any other.
    pub fn runs(&self, glyphs: &[Glyph]) -> Vec<Line> {
        let mut runs = Vec::new();
        for stretch in self.stretches(glyphs) {
            let order = stretch[0].order;
            let mut stretch = stretch.to_vec();
            if self.has_right_to_left {
                stretch.sort_by(|a, b| a.middle().total_cmp(&b.middle()));
            }
            let first = runs.len();
            for glyphs in split_at_gaps(&stretch, WIDE_GAP) {
                let pieces = if glyphs.len() <= MAX_CELL_GLYPHS {
                    split_at_gaps(glyphs, NARROW_GAP)
                } else {
                    Vec::new()
                };
                let pieces =
                    pieces.iter().filter(|_| pieces.len() > 1).filter_map(|it| self.run(it, order)).collect();
                runs.extend(self.run(glyphs, order).map(|run| Line { pieces, ..run }));
            }
            if self.is_right_to_left {
                runs[first..].reverse();
            }
        }
        runs
    }

    /// Splits glyphs where they leave their baseline.
    fn stretches<'a>(&self, glyphs: &'a [Glyph]) -> Vec<&'a [Glyph]> {
        let mut stretches = Vec::new();
        let mut start = 0;
        let Some(mut largest) = glyphs.first() else { return stretches };
        for (at, glyph) in glyphs.iter().enumerate().skip(1) {
            let em = glyph.size.max(largest.size);
            // Roots and large brackets hang from a point above the line.
            let hangs = |glyph: &Glyph| glyph.text.starts_with(['√', '∑', '∏', '∫']);
            let is_beside = (glyph.left - glyphs[at - 1].right).abs() < 0.5 * em;
            let reach = if is_beside && (hangs(glyph) || hangs(largest)) { 1.2 } else { 0.6 };
            let is_level = (glyph.baseline - largest.baseline).abs()
                < (reach * em).min(1.8 * reach * glyph.size.min(largest.size));
            let goes_back = !self.has_right_to_left && glyph.left < glyphs[at - 1].left - 3.0 * em;
            if !is_level || goes_back {
                stretches.push(&glyphs[start..at]);
                start = at;
                largest = glyph;
            } else if !glyph.is_space()
                && !hangs(glyph)
                && (glyph.size > 0.95 * largest.size || largest.is_space() || hangs(largest))
            {
                largest = glyph;
            }
        }
        stretches.push(&glyphs[start..]);
        stretches
    }

    fn run(&self, glyphs: &[Glyph], order: usize) -> Option<Line> {
        let inked = || glyphs.iter().filter(|glyph| !glyph.is_space());
        let levels = scripts::levels(glyphs);
        let on_line =
            || glyphs.iter().zip(&levels).filter(|(it, level)| **level == Level::Line && !it.is_space());
        let size =
            median(on_line().map(|(glyph, _)| glyph.size)).or(inked().next().map(|glyph| glyph.size))?;
        let baseline = median(on_line().map(|(glyph, _)| glyph.baseline)).unwrap_or(glyphs[0].baseline);
        let extent = || glyphs.iter().filter(|glyph| holds_place(glyph));
        let left = extent().map(|glyph| glyph.left).fold(f32::MAX, f32::min);
        let right = extent().map(|glyph| glyph.right).fold(f32::MIN, f32::max);
        let (left, right) = if self.is_right_to_left { (-right, -left) } else { (left, right) };
        let text = match self.has_right_to_left && inked().any(|glyph| is_right_to_left(&glyph.text)) {
            true => self.in_logical_order(glyphs, &levels),
            false => scripts::write(&parts_at(glyphs, &levels), &self.notes),
        };
        let is_bold = inked().all(|glyph| glyph.is_bold || !glyph.text.contains(char::is_alphanumeric));
        Some(Line { text: one_line(&text), left, right, baseline, size, is_bold, order, ..Line::default() })
    }

    fn in_logical_order(&self, glyphs: &[Glyph], levels: &[Level]) -> String {
        // Raised text is told from the rest by a character that no font gives, and that has no direction.
        const RAISED: char = '\u{1}';
        let mut texts = Vec::<String>::new();
        for (at, glyph) in glyphs.iter().enumerate() {
            if at > 0 && has_space_between(&glyphs[at - 1], glyph) {
                texts.push(" ".into());
            }
            texts.push(if levels[at] == Level::Raised {
                format!("{}{RAISED}", glyph.text)
            } else {
                glyph.text.to_string()
            });
        }
        if self.is_right_to_left || direction::is_mostly_right_to_left(texts.iter().map(String::as_str)) {
            direction::reorder_line(&mut texts);
        } else {
            direction::reorder_phrases(&mut texts);
        }
        let part = |texts: &[String]| {
            let level = if texts[0].ends_with(RAISED) { Level::Raised } else { Level::Line };
            (level, texts.concat().replace(RAISED, ""))
        };
        let parts = texts.chunk_by(|a, b| a.ends_with(RAISED) == b.ends_with(RAISED)).map(part);
        scripts::write(&Vec::from_iter(parts), &self.notes)
    }
}

fn holds_place(glyph: &Glyph) -> bool {
    // OCR programs stretch a word together with its space over the word's place.
    !glyph.is_space() || &*glyph.text == STRUCK || glyph.ink == Ink::None
}

/// `gap` is in ems.
fn split_at_gaps(glyphs: &[Glyph], gap: f32) -> Vec<&[Glyph]> {
    let mut runs = Vec::new();
    let mut start = 0;
    let mut last: Option<&Glyph> = None;
    let mut right = f32::MIN;
    let mut is_number = true;
    for (at, glyph) in glyphs.iter().enumerate().filter(|(_, glyph)| holds_place(glyph)) {
        let is_digit = glyph.text.bytes().all(|byte| byte.is_ascii_digit());
        if let Some(last) = last.replace(glyph) {
            // The number of a line may stand closer, in smaller type.
            let is_line_number = is_number
                && last.size < 0.9 * glyph.size
                && (last.baseline - glyph.baseline).abs() < 0.1 * last.size;
            if glyph.left - right > glyph.size.max(last.size) * if is_line_number { NARROW_GAP } else { gap }
            {
                runs.push(&glyphs[start..at]);
                start = at;
                is_number = true;
            }
        }
        right = right.max(glyph.right);
        is_number &= is_digit;
    }
    runs.push(&glyphs[start..]);
    runs
}

fn has_space_between(last: &Glyph, next: &Glyph) -> bool {
    let is_unspaced = last.text.ends_with(is_unspaced_script) && next.text.starts_with(is_unspaced_script);
    !is_unspaced && next.left - last.right > SPACE * last.size.max(next.size)
}

/// Splits a run's text where it leaves the line or comes back to it.
pub(super) fn parts(glyphs: &[Glyph]) -> Vec<(Level, String)> {
    parts_at(glyphs, &scripts::levels(glyphs))
}

fn parts_at(glyphs: &[Glyph], levels: &[Level]) -> Vec<(Level, String)> {
    let mut parts = Vec::<(Level, String)>::new();
    let mut last: Option<&Glyph> = None;
    let mut right = f32::MIN;
    let mut has_space = false;
    for (glyph, &level) in glyphs.iter().zip(levels) {
        if glyph.is_space() {
            has_space = true;
            continue;
        }
        if let Some(last) = last.replace(glyph) {
            // Some programs draw a space and then step back over it.
            let gap = (glyph.left - right) / glyph.size.max(last.size);
            let is_spaced = has_space && gap > 0.02 || gap > SPACE && has_space_between(last, glyph);
            match parts.last_mut() {
                Some((last_level, text))
                    if is_spaced && (*last_level == level || *last_level == Level::Line) =>
                {
                    text.push(' ');
                }
                _ if is_spaced => parts.push((Level::Line, " ".into())),
                _ => {}
            }
        }
        match parts.last_mut() {
            Some((last_level, text)) if *last_level == level => *text += &glyph.text,
            _ => parts.push((level, glyph.text.to_string())),
        }
        right = right.max(glyph.right);
        has_space = false;
    }
    parts
}
