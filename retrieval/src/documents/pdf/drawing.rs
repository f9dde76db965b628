//! What a page draws, and the part of its text that a reader sees.

use std::ops::Range;
use std::rc::Rc;

use pdf_oxide::content::Matrix;
use pdf_oxide::object::Object;

use super::geometry::{Rect, median, turn};

pub(super) const MAX_GLYPHS: usize = 300_000;
const WHITE: Colour = Some([1.0; 3]);
/// Holds the place of a struck glyph, so that its gap is not taken for one between cells. It reads as a space.
pub(super) const STRUCK: &str = "\t";
/// Colours that differ by less than this cannot be told apart.
const SAME_COLOUR: f32 = 0.03;
/// Smaller type, in points, cannot be read at a usual zoom.
const MIN_SIZE: f32 = 0.8;
/// A page with more pairs of a glyph and a shape is a map or a chart, and its shapes are not compared with its text.
const MAX_COMPARISONS: usize = 20_000_000;

/// Red, green and blue, or `None` for a pattern, a picture or an unusual colour space.
pub(super) type Colour = Option<[f32; 3]>;

/// Its place is on the page as turned by `angle`.
#[derive(Clone)]
pub(super) struct Glyph {
    pub text: Rc<str>,
    pub left: f32,
    pub right: f32,
    pub baseline: f32,
    pub size: f32,
    pub angle: i16,
    pub is_bold: bool,
    /// How many glyphs were drawn before it.
    pub order: usize,
    pub ink: Ink,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ink {
    Colour(Colour),
    /// It is not painted, as with the recognised text of a scan.
    None,
}

/// An area that is painted.
pub(super) struct Shape {
    pub area: Rect,
    /// It is known only if the shape fills its whole area, and hides what is under it.
    pub colour: Colour,
    /// How many glyphs were drawn before it.
    pub order: usize,
}

pub(super) struct Image {
    pub reference: Object,
    pub matrix: Matrix,
    pub order: usize,
}

#[derive(Default)]
pub(super) struct Drawing {
    pub bounds: Rect,
    pub glyphs: Vec<Glyph>,
    pub shapes: Vec<Shape>,
    /// Thin straight lines that run across or down the page.
    pub rules: Vec<Rect>,
    pub images: Vec<Image>,
    /// Whether some of the page could not be drawn.
    pub is_incomplete: bool,
}

impl Glyph {
    pub fn is_space(&self) -> bool {
        self.text.trim().is_empty()
    }

    pub fn middle(&self) -> f32 {
        (self.left + self.right) / 2.0
    }

    /// The area of a small letter in this place, on the page as it is stored.
    pub fn area(&self) -> Rect {
        let (bottom, top) = (self.baseline + 0.1 * self.size, self.baseline + 0.5 * self.size);
        let area = Rect { left: self.left, bottom, right: self.right, top };
        if self.angle == 0 { area } else { area.mapped(&turn(-self.angle)) }
    }
}

impl Drawing {
    /// Whether pictures cover most of the page.
    pub fn is_pictured(&self) -> bool {
        let areas =
            self.images.iter().map(|image| Rect::UNIT.mapped(&image.matrix).within(self.bounds).area());
        areas.sum::<f32>() > 0.6 * self.bounds.area()
    }

    /// Whether the page is a scan whose text was recognised earlier, and stored unpainted or under the picture.
    pub fn has_recognised_text(&self) -> bool {
        let is_large = |image: &&Image| Rect::UNIT.mapped(&image.matrix).area() > 0.9 * self.bounds.area();
        let covered = self.images.iter().rfind(is_large).map_or(0, |image| image.order);
        let unpainted = self.glyphs.iter().filter(|glyph| glyph.ink == Ink::None).count();
        !self.images.is_empty()
            && (unpainted.max(covered) * 2 > self.glyphs.len() && self.is_pictured()
                || unpainted > 0 && unpainted == self.glyphs.len())
    }

    /// OCR guesses the size of each line anew, so only a large difference is one of type.
    pub fn even_out_sizes(&mut self) {
        let usual = median(self.glyphs.iter().map(|glyph| glyph.size)).unwrap_or(1.0);
        for glyph in self.glyphs.iter_mut().filter(|glyph| (0.75..1.35).contains(&(glyph.size / usual))) {
            glyph.size = usual;
        }
    }

    /// Removes text that is not painted, is tiny, has the colour of its background, or is painted over.
    pub fn remove_hidden(&mut self) {
        let shapes = &self.shapes;
        let is_crowded = shapes.len() * self.glyphs.len() > MAX_COMPARISONS;
        self.glyphs.retain(|glyph| match glyph.ink {
            Ink::Colour(colour) => {
                glyph.size >= MIN_SIZE && (is_crowded || stands_out(glyph, colour, shapes))
            }
            Ink::None => false,
        });
    }
}

fn stands_out(glyph: &Glyph, colour: Colour, shapes: &[Shape]) -> bool {
    let area = glyph.area();
    let (under, over) = shapes.split_at(shapes.partition_point(|shape| shape.order <= glyph.order));
    let covers =
        |shape: &Shape| shape.colour.is_some() && area.corners().iter().all(|&it| shape.area.contains(it));
    let background = under.iter().rfind(|shape| shape.area.contains(area.centre()));
    let blends_in = colour.zip(background.map_or(WHITE, |shape| shape.colour)).is_some_and(|(ink, paper)| {
        ink.iter().zip(paper).all(|(ink, paper)| (ink - paper).abs() < SAME_COLOUR)
    });
    !blends_in && !over.iter().any(covers)
}

/// Removes text that has a rule through its middle. A rule that runs far past the text belongs to a chart or a table.
pub(super) fn remove_struck(glyphs: &mut [Glyph], rules: &[Rect]) {
    let mut by_height = Vec::from_iter(0..glyphs.len());
    by_height.sort_by(|&a, &b| glyphs[a].baseline.total_cmp(&glyphs[b].baseline));
    let largest = glyphs.iter().map(|glyph| glyph.size).fold(0.0, f32::max);
    let between = |heights: Range<f32>| {
        let end = |height| by_height.partition_point(|&at| glyphs[at].baseline < height);
        &by_height[end(heights.start)..end(heights.end)]
    };
    let mut is_struck = vec![false; glyphs.len()];
    let mut comparisons = 0;
    for rule in rules.iter().filter(|rule| rule.width() > rule.height()) {
        let (_, height) = rule.centre();
        let near = between(height - 0.5 * largest..height);
        comparisons += near.len();
        if comparisons > MAX_COMPARISONS {
            break;
        }
        let is_crossed = |at: &usize| {
            let glyph = &glyphs[*at];
            (0.17..0.45).contains(&((height - glyph.baseline) / glyph.size))
                && (rule.left..rule.right).contains(&glyph.middle())
        };
        let crossed = Vec::from_iter(near.iter().copied().filter(is_crossed));
        let Some(em) = crossed.first().map(|&at| glyphs[at].size) else { continue };
        let text =
            Rect::around(crossed.iter().flat_map(|&at| [(glyphs[at].left, 0.0), (glyphs[at].right, 0.0)]));
        let inked: f32 = crossed.iter().map(|&at| glyphs[at].right - glyphs[at].left).sum();
        let fits = (text.left - rule.left).abs() < 0.6 * em && (rule.right - text.right).abs() < 0.6 * em;
        if fits && inked > 0.6 * text.width() && rule.height() < 0.2 * em {
            crossed.iter().for_each(|&at| is_struck[at] = true);
        }
    }
    for (glyph, _) in glyphs.iter_mut().zip(is_struck).filter(|(_, is_struck)| *is_struck) {
        glyph.text = STRUCK.into();
    }
}
