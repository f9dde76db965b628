//! Turns what a page draws into runs of text, and says whether that is all of its text.

use std::collections::{BTreeMap, HashMap};

use super::drawing::{self, Drawing, Glyph, Image};
use super::file::File;
use super::fonts::UNKNOWN;
use super::geometry::{Rect, turn};
use super::lines::{self, Line};
use super::prose::{self, Vocabulary, join_line};
use super::runs::Context;
use super::{accents, annotations, grids, scripts, tables};

/// A pictured page with fewer glyphs is a scan with a stamp or a page number on it.
const MAX_STAMP_GLYPHS: usize = 300;

#[derive(Default)]
pub(super) struct Page {
    /// The page as turned for reading.
    pub bounds: Rect,
    pub runs: Vec<Line>,
    /// Paragraphs that are no part of the page's flow, and that come before and after it.
    pub heads: Vec<String>,
    pub asides: Vec<String>,
    /// Whether its text was recognised in a picture.
    pub is_recognised: bool,
    pub is_damaged: bool,
    pub has_unknown_glyphs: bool,
    /// It is set as long as the page's text could only be had from a picture of it.
    pub unread: Option<Unread>,
}

pub(super) enum Unread {
    /// Its text is in these pictures, or is drawn as outlines if there are none.
    Scan { bounds: Rect, images: Vec<Image> },
    /// Its fonts do not say which characters their glyphs are.
    Fonts,
}

impl Page {
    pub fn new(file: &File, index: usize, mut drawing: Drawing) -> Self {
        let is_recognised = drawing.has_recognised_text();
        let is_pictured = drawing.is_pictured();
        let draws = !drawing.images.is_empty() || drawing.shapes.iter().any(|shape| shape.colour.is_none());
        if is_recognised {
            drawing.even_out_sizes();
        } else {
            drawing.remove_hidden();
        }
        let Drawing { bounds, glyphs, rules, images, is_incomplete, .. } = drawing;
        let inked = glyphs.iter().filter(|glyph| !glyph.is_space()).count();
        let unknown = glyphs.iter().filter(|glyph| glyph.text.contains(UNKNOWN)).count();
        let mut page = Self { bounds, is_recognised, is_damaged: is_incomplete, ..Self::default() };
        let is_garbled = unknown * 3 > inked;
        if !is_recognised && (is_pictured && inked < MAX_STAMP_GLYPHS || draws && inked == 0) {
            page.unread = Some(Unread::Scan { bounds, images });
        } else if is_garbled {
            page.unread = Some(Unread::Fonts);
        }
        page.has_unknown_glyphs = unknown > 0 && !is_garbled;

        let mut by_angle = BTreeMap::<i16, Vec<Glyph>>::new();
        for glyph in glyphs.into_iter().filter(|_| !is_garbled) {
            by_angle.entry(glyph.angle).or_default().push(glyph);
        }
        let angle =
            by_angle.iter().rev().max_by_key(|(_, glyphs)| glyphs.len()).map_or(0, |(angle, _)| *angle);
        let mut glyphs = by_angle.remove(&angle).unwrap_or_default();
        let annotations = annotations::apply(file, index, angle, &mut glyphs);
        page.is_damaged |= !annotations.is_complete;
        page.bounds = bounds.mapped(&turn(angle));
        page.runs = runs(glyphs, &rules, angle);
        // The labels of a form are drawn in the order in which they were added to it.
        if annotations.fields > 1 {
            page.runs.sort_by(|a, b| b.baseline.total_cmp(&a.baseline));
            for line in page.runs.chunk_by_mut(|a, b| a.baseline - b.baseline < 0.3 * b.size) {
                line.sort_by(|a, b| a.left.total_cmp(&b.left));
            }
        }
        for (angle, glyphs) in by_angle {
            let rules = if angle % 90 == 0 { &rules[..] } else { &[] };
            page.asides.extend(paragraphs(runs(glyphs, rules, angle)));
        }
        page
    }

    /// Takes the runs that OCR found. Any text that the page has besides, such as a stamp, is set aside.
    pub fn set_recognised(&mut self, bounds: Rect, runs: Vec<Line>) {
        let mut own = std::mem::replace(&mut self.runs, runs);
        own.retain(|own| !self.runs.iter().any(|run| run.text.contains(&own.text)));
        self.asides.extend(paragraphs(own));
        self.bounds = bounds;
        self.is_recognised = true;
        self.unread = None;
    }

    pub fn take_lines(&mut self) -> Vec<Line> {
        tables::join_cells(&lines::in_reading_order(std::mem::take(&mut self.runs)))
    }
}

/// A picture that lies behind the text of several pages is their background, as on slides, and not a scan.
pub(super) fn dismiss_backgrounds(pages: &mut [Page]) {
    let background = |page: &Page| {
        let Some(Unread::Scan { images, .. }) = page.unread.as_ref().filter(|_| !page.runs.is_empty()) else {
            return None;
        };
        let area = |image: &Image| Rect::UNIT.mapped(&image.matrix).area();
        images.iter().max_by(|a, b| area(a).total_cmp(&area(b)))?.reference.as_reference()
    };
    let mut uses = HashMap::new();
    for picture in pages.iter().filter_map(background) {
        *uses.entry(picture).or_insert(0) += 1;
    }
    for page in pages.iter_mut().filter(|page| background(page).is_some_and(|picture| uses[&picture] > 1)) {
        page.unread = None;
    }
}

fn runs(mut glyphs: Vec<Glyph>, rules: &[Rect], angle: i16) -> Vec<Line> {
    let rules = Vec::from_iter(rules.iter().map(|rule| rule.mapped(&turn(angle))));
    accents::remove_doubles(&mut glyphs);
    accents::attach(&mut glyphs);
    drawing::remove_struck(&mut glyphs, &rules);
    scripts::join_fractions(&mut glyphs, &rules);
    let context = Context::of(&glyphs);
    let mut runs = grids::take_rows(&mut glyphs, &rules, &context);
    runs.extend(context.runs(&glyphs));
    runs.sort_by_key(|run| run.order);
    runs
}

fn paragraphs(runs: Vec<Line>) -> Vec<String> {
    let lines = tables::join_cells(&lines::in_reading_order(runs));
    let vocabulary = Vocabulary::of(lines.iter());
    let mut paragraphs = Vec::new();
    for lines in prose::paragraphs(&lines) {
        if lines[0].row.is_some() {
            paragraphs.extend(lines.iter().map(|row| row.text.clone()));
        } else {
            let text = paragraphs.push_mut(String::new());
            lines.iter().for_each(|line| join_line(text, &line.text, &vocabulary));
        }
    }
    paragraphs
}
