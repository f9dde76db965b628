//! Follows the instructions that place and show text.

use std::rc::Rc;

use pdf_oxide::content::{Matrix, Operator, TextElement};

use super::drawing::{Drawing, Glyph, Ink, MAX_GLYPHS};
use super::fonts::{Font, clean_text};
use super::geometry::{Rect, map, turn};
use super::paint::Paint;

/// Text within this many degrees of a side of the page runs along it. The lines of a scan are never quite level.
const MAX_SKEW: f32 = 8.0;

#[derive(Clone, Default)]
pub(super) struct TextStyle {
    pub font: Option<Rc<Font>>,
    pub size: f32,
    letter_spacing: f32,
    word_spacing: f32,
    /// By how much the glyphs are wider than usual, as a share of their width.
    widening: f32,
    leading: f32,
    rise: f32,
    render_mode: u8,
}

pub(super) struct Typesetter {
    position: Matrix,
    line_start: Matrix,
}

impl Typesetter {
    pub fn new() -> Self {
        Self { position: Matrix::identity(), line_start: Matrix::identity() }
    }

    pub fn apply(
        &mut self,
        operator: &Operator,
        style: &mut TextStyle,
        paint: &Paint,
        drawing: &mut Drawing,
    ) {
        let first = drawing.glyphs.len();
        match *operator {
            Operator::BeginText => *self = Self::new(),
            Operator::Tm { a, b, c, d, e, f } => {
                self.line_start = Matrix { a, b, c, d, e, f };
                self.position = self.line_start;
            }
            Operator::Td { tx, ty } => self.start_line(tx, ty),
            Operator::TD { tx, ty } => {
                style.leading = -ty;
                self.start_line(tx, ty);
            }
            Operator::TStar => self.start_line(0.0, -style.leading),
            Operator::Tc { char_space } => style.letter_spacing = char_space,
            Operator::Tw { word_space } => style.word_spacing = word_space,
            Operator::Tz { scale } => style.widening = scale / 100.0 - 1.0,
            Operator::TL { leading } => style.leading = leading,
            Operator::Ts { rise } => style.rise = rise,
            Operator::Tr { render } => style.render_mode = render,
            Operator::Tj { ref text } => self.show(text, style, paint, drawing),
            Operator::Quote { ref text } | Operator::DoubleQuote { ref text, .. } => {
                if let Operator::DoubleQuote { word_space, char_space, .. } = *operator {
                    style.word_spacing = word_space;
                    style.letter_spacing = char_space;
                }
                self.start_line(0.0, -style.leading);
                self.show(text, style, paint, drawing);
            }
            Operator::TJ { ref array } => {
                for element in array {
                    match element {
                        TextElement::String(text) => self.show(text, style, paint, drawing),
                        TextElement::Offset(offset) => self.advance(-offset / 1000.0 * style.size, style),
                    }
                }
            }
            _ => return,
        }
        // Text that is only partly cut off is kept whole, since a part of a number is another number.
        if !drawing.glyphs[first..].iter().any(|glyph| glyph.area().touches(paint.clip, glyph.size / 2.0)) {
            drawing.glyphs.truncate(first);
        }
    }

    fn start_line(&mut self, x: f32, y: f32) {
        self.line_start = Matrix::translation(x, y).multiply(&self.line_start);
        self.position = self.line_start;
    }

    fn advance(&mut self, distance: f32, style: &TextStyle) {
        let step = match style.font.as_ref().is_some_and(|font| font.is_vertical) {
            true => Matrix::translation(0.0, distance),
            false => Matrix::translation(distance * (1.0 + style.widening), 0.0),
        };
        self.position = step.multiply(&self.position);
    }

    fn show(&mut self, bytes: &[u8], style: &TextStyle, paint: &Paint, drawing: &mut Drawing) {
        let font = style.font.as_deref();
        let is_vertical = font.is_some_and(|font| font.is_vertical);
        let to_page = self.position.multiply(&paint.matrix);
        let (x, y) = if is_vertical { (-to_page.c, -to_page.d) } else { (to_page.a, to_page.b) };
        let angle = angle(x * style.size.signum(), y * style.size.signum());
        let to_line = paint.matrix.multiply(&turn(angle));
        let size = (style.size * to_page.determinant() / x.hypot(y)).abs() * font.map_or(1.0, |font| font.em);
        let ink = match style.render_mode {
            0 | 4 if paint.opacity > 0.0 => Ink::Colour(paint.fill),
            0 | 3 | 4 => Ink::None,
            _ => Ink::Colour(None),
        };
        let is_bold = style.render_mode == 2 || font.is_some_and(|font| font.is_bold);
        let room = 2 * MAX_GLYPHS.saturating_sub(drawing.glyphs.len());
        drawing.is_incomplete |= bytes.len() > room;
        let bytes = &bytes[..bytes.len().min(room)];
        let codes = font.map_or_else(|| Vec::from_iter(bytes.chunks(1)), |font| font.codes(bytes).collect());
        for code in codes {
            // Viewers show a font that is missing in a Latin one of their own.
            let latin = || (clean_text(&char::from(code[0]).to_string()).into(), 0.5);
            let (text, width) = font.map_or_else(latin, |font| font.glyph(code));
            let width = style.size * if is_vertical { -1.0 } else { width };
            let end = if is_vertical { (0.0, width) } else { (width * (1.0 + style.widening), style.rise) };
            let matrix = self.position.multiply(&to_line);
            let start = map((0.0, style.rise), &matrix);
            let Rect { left, right, .. } = Rect::around([start, map(end, &matrix)]);
            let spacing = style.letter_spacing + if code == b" " { style.word_spacing } else { 0.0 };
            // Letters that are spaced out a little are still one word.
            let spread = style.letter_spacing / style.size;
            let right = right + if (0.0..0.2).contains(&spread) { spread * size } else { 0.0 };
            if (left + right + start.1 + size).is_finite() && size > 0.0 {
                let order = drawing.glyphs.len();
                drawing.glyphs.push(Glyph {
                    text,
                    left,
                    right,
                    baseline: start.1,
                    size,
                    angle,
                    is_bold,
                    order,
                    ink,
                });
            }
            self.advance(width + spacing, style);
        }
    }
}

fn angle(x: f32, y: f32) -> i16 {
    let degrees = y.atan2(x).to_degrees();
    let square = (degrees / 90.0).round() * 90.0;
    (if (degrees - square).abs() < MAX_SKEW { square } else { degrees.round() } as i16).rem_euclid(360)
}
