//! Follows the instructions that set colours and paint paths, as far as they hide, strike or frame text.

use pdf_oxide::content::{Matrix, Operator};
use pdf_oxide::object::Object;

use super::drawing::{Colour, Drawing, Shape};
use super::file::File;
use super::geometry::{Point, Rect, map};

/// A filled rectangle that is thinner than this, in points, is a rule.
const MAX_RULE_WIDTH: f32 = 2.5;
/// A line is straight across or down if it strays by less than this.
const STRAIGHT: f32 = 0.5;

#[derive(Clone)]
pub(super) struct Paint {
    pub matrix: Matrix,
    /// Nothing outside it is seen.
    pub clip: Rect,
    pub fill: Colour,
    pub opacity: f32,
    /// Whether the numbers of a colour are grey, RGB or CMYK, and not an index or the amount of an ink.
    has_plain_colours: bool,
    is_blended: bool,
    is_masked: bool,
    /// Whether a clip of another shape, or the transparency of an outer form, may let things show through a fill.
    may_show_through: bool,
}

#[derive(Default)]
pub(super) struct Path {
    parts: Vec<Vec<Point>>,
    is_curved: bool,
    is_clip: bool,
}

impl Paint {
    pub fn new(clip: Rect) -> Self {
        Self {
            matrix: Matrix::identity(),
            clip,
            fill: Some([0.0; 3]),
            opacity: 1.0,
            has_plain_colours: true,
            is_blended: false,
            is_masked: false,
            may_show_through: false,
        }
    }

    pub fn set_transparency(&mut self, file: &File, settings: &Object) {
        self.opacity = file.number(settings, "ca").unwrap_or(self.opacity);
        if let Some(mode) = file.get(settings, "BM") {
            self.is_blended = !matches!(mode.as_name(), Some("Normal" | "Compatible"));
        }
        if let Some(mask) = file.get(settings, "SMask") {
            self.is_masked = mask.as_name() != Some("None");
        }
    }

    pub fn set_colour_space(&mut self, file: &File, name: &str, definition: Option<&Object>) {
        let definition = definition.and_then(|definition| file.resolve(definition));
        let family = definition.as_ref().and_then(|it| it.as_array().map_or(Some(it), |parts| parts.first()));
        let family = family.and_then(Object::as_name).unwrap_or(name);
        self.has_plain_colours =
            matches!(family, "DeviceGray" | "DeviceRGB" | "DeviceCMYK" | "CalGray" | "CalRGB" | "ICCBased");
        self.fill = None;
    }

    pub fn enter_form(&mut self) {
        self.may_show_through = !self.is_opaque();
    }

    fn is_opaque(&self) -> bool {
        self.opacity >= 1.0 && !self.is_blended && !self.is_masked && !self.may_show_through
    }

    pub fn apply(&mut self, operator: &Operator, path: &mut Path, drawing: &mut Drawing) {
        use Operator::*;
        match *operator {
            Cm { a, b, c, d, e, f } => self.matrix = Matrix { a, b, c, d, e, f }.multiply(&self.matrix),
            SetFillGray { gray } => self.set_plain_fill(&[gray]),
            SetFillRgb { r, g, b } => self.set_plain_fill(&[r, g, b]),
            SetFillCmyk { c, m, y, k } => self.set_plain_fill(&[c, m, y, k]),
            SetFillColor { ref components } | SetFillColorN { ref components, .. }
                if self.has_plain_colours =>
            {
                self.set_plain_fill(components);
            }
            MoveTo { x, y } => path.parts.push(vec![map((x, y), &self.matrix)]),
            LineTo { x, y } => path.push(map((x, y), &self.matrix)),
            CurveTo { x1, y1, x2, y2, x3, y3 } => {
                path.push_curve(&[(x1, y1), (x2, y2), (x3, y3)], &self.matrix)
            }
            CurveToV { x2: x, y2: y, x3, y3 } | CurveToY { x1: x, y1: y, x3, y3 } => {
                path.push_curve(&[(x, y), (x3, y3)], &self.matrix);
            }
            Rectangle { x, y, width, height } => {
                let corners = Rect { left: x, bottom: y, right: x + width, top: y + height }.corners();
                path.parts.push(corners.map(|corner| map(corner, &self.matrix)).to_vec());
                path.close();
            }
            ClosePath => path.close(),
            ClipNonZero | ClipEvenOdd => path.is_clip = true,
            PaintShading { .. } => {
                drawing.shapes.push(Shape { area: self.clip, colour: None, order: drawing.glyphs.len() });
            }
            EndPath
            | Stroke
            | CloseAndStroke
            | Fill
            | FillEvenOdd
            | FillStroke
            | FillStrokeEvenOdd
            | CloseFillStroke
            | CloseFillStrokeEvenOdd => {
                if matches!(operator, CloseAndStroke | CloseFillStroke | CloseFillStrokeEvenOdd) {
                    path.close();
                }
                if !matches!(operator, EndPath | Stroke | CloseAndStroke) {
                    self.fill(path, drawing);
                }
                if !matches!(operator, EndPath | Fill | FillEvenOdd) && !path.is_curved {
                    let sides = path.parts.iter().flat_map(|part| part.windows(2));
                    let sides = sides.map(|side| Rect::around(side.iter().copied()));
                    drawing.rules.extend(sides.filter(|side| is_rule(*side, STRAIGHT)));
                }
                if path.is_clip && !path.parts.is_empty() {
                    self.clip = self.clip.within(path.bounds());
                    self.may_show_through |= !path.is_rectangle();
                }
                *path = Path::default();
            }
            _ => {}
        }
    }

    fn set_plain_fill(&mut self, components: &[f32]) {
        self.has_plain_colours = true;
        self.fill = match *components {
            [grey] => Some([grey; 3]),
            [red, green, blue] => Some([red, green, blue]),
            [cyan, magenta, yellow, black] => {
                Some([cyan, magenta, yellow].map(|ink| (1.0 - ink) * (1.0 - black)))
            }
            _ => None,
        };
    }

    fn fill(&self, path: &Path, drawing: &mut Drawing) {
        let parts = path.parts.iter().map(|part| Rect::around(part.iter().copied()));
        let rules = Vec::from_iter(parts.filter(|part| !path.is_curved && is_rule(*part, MAX_RULE_WIDTH)));
        if rules.len() < path.parts.len() {
            let colour = self.fill.filter(|_| self.is_opaque() && path.is_rectangle());
            drawing.shapes.push(Shape {
                area: path.bounds().within(self.clip),
                colour,
                order: drawing.glyphs.len(),
            });
        }
        drawing.rules.extend(rules);
    }
}

fn is_rule(area: Rect, max_width: f32) -> bool {
    area.width().min(area.height()) < max_width && area.width().max(area.height()) > MAX_RULE_WIDTH
}

impl Path {
    fn push(&mut self, point: Point) {
        if let Some(part) = self.parts.last_mut() {
            part.push(point);
        }
    }

    fn push_curve(&mut self, points: &[Point], matrix: &Matrix) {
        self.is_curved = true;
        points.iter().for_each(|&point| self.push(map(point, matrix)));
    }

    fn close(&mut self) {
        if let Some(part) = self.parts.last_mut() {
            part.push(part[0]);
        }
    }

    fn bounds(&self) -> Rect {
        Rect::around(self.parts.iter().flatten().copied())
    }

    fn is_rectangle(&self) -> bool {
        let [part] = &self.parts[..] else { return false };
        let is_reached = |(x, y): Point| part.iter().any(|it| (it.0 - x).abs() + (it.1 - y).abs() < STRAIGHT);
        !self.is_curved && part.len() <= 6 && self.bounds().corners().into_iter().all(is_reached)
    }
}
