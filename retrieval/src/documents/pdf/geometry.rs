//! Places on a page, in points from its bottom left corner.

use pdf_oxide::content::Matrix;

pub(super) type Point = (f32, f32);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rect {
    pub left: f32,
    pub bottom: f32,
    pub right: f32,
    pub top: f32,
}

impl Rect {
    pub const UNIT: Self = Self { left: 0.0, bottom: 0.0, right: 1.0, top: 1.0 };

    pub fn around(points: impl IntoIterator<Item = Point>) -> Self {
        let nothing = Self { left: f32::MAX, bottom: f32::MAX, right: f32::MIN, top: f32::MIN };
        points.into_iter().fold(nothing, |rect, (x, y)| Self {
            left: rect.left.min(x),
            bottom: rect.bottom.min(y),
            right: rect.right.max(x),
            top: rect.top.max(y),
        })
    }

    pub fn width(self) -> f32 {
        self.right - self.left
    }

    pub fn height(self) -> f32 {
        self.top - self.bottom
    }

    pub fn area(self) -> f32 {
        self.width().max(0.0) * self.height().max(0.0)
    }

    pub fn centre(self) -> Point {
        ((self.left + self.right) / 2.0, (self.bottom + self.top) / 2.0)
    }

    pub fn corners(self) -> [Point; 4] {
        [(self.left, self.bottom), (self.right, self.bottom), (self.right, self.top), (self.left, self.top)]
    }

    pub fn contains(self, (x, y): Point) -> bool {
        self.left <= x && x <= self.right && self.bottom <= y && y <= self.top
    }

    /// The part that both cover. Its width or height is negative if there is none.
    pub fn within(self, other: Self) -> Self {
        Self {
            left: self.left.max(other.left),
            bottom: self.bottom.max(other.bottom),
            right: self.right.min(other.right),
            top: self.top.min(other.top),
        }
    }

    pub fn touches(self, other: Self, slack: f32) -> bool {
        let shared = self.within(other);
        shared.width() >= -slack && shared.height() >= -slack
    }

    pub fn mapped(self, matrix: &Matrix) -> Self {
        Self::around(self.corners().map(|corner| map(corner, matrix)))
    }
}

pub(super) fn map((x, y): Point, matrix: &Matrix) -> Point {
    (x * matrix.a + y * matrix.c + matrix.e, x * matrix.b + y * matrix.d + matrix.f)
}

/// Turns the page so that text which runs at this angle, in degrees, runs from left to right.
pub(super) fn turn(angle: i16) -> Matrix {
    let (sine, cosine) = match angle.rem_euclid(360) {
        0 => (0.0, 1.0),
        90 => (1.0, 0.0),
        180 => (0.0, -1.0),
        270 => (-1.0, 0.0),
        _ => f32::from(angle).to_radians().sin_cos(),
    };
    Matrix { a: cosine, b: -sine, c: sine, d: cosine, e: 0.0, f: 0.0 }
}

pub(super) fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied()
}
