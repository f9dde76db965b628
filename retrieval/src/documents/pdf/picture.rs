//! Paints the pictures of a scanned page into one upright grey image. A scan may be stored in strips, or on its side.

use pdf_oxide::content::Matrix;
use pdf_oxide::extractors::images::extract_image_from_xobject;
use pdf_oxide::object::Object;

use super::drawing::Image;
use super::file::File;
use super::geometry::{Rect, map, turn};

/// The longer side of the image, in pixels. It gives about 300 to an inch on usual paper.
pub(super) const LONG_SIDE: f32 = 3400.0;
const MAX_PIXELS: f32 = 100_000_000.0;
const MAX_IMAGES: usize = 300;

/// Returns a PGM file, or `None` if there is no picture or one cannot be decoded.
pub(super) fn paint(file: &File, page: usize, bounds: Rect, images: &[Image]) -> Option<Vec<u8>> {
    if images.is_empty() || images.len() > MAX_IMAGES {
        return None;
    }
    let upright = turn(file.document.get_page_rotation(page).unwrap_or(0) as i16);
    let bounds = bounds.mapped(&upright);
    let scale = LONG_SIDE / bounds.width().max(bounds.height());
    let to_pixels =
        Matrix { a: scale, b: 0.0, c: 0.0, d: -scale, e: -bounds.left * scale, f: bounds.top * scale };
    let canvas = bounds.mapped(&to_pixels);
    let (width, height) = (canvas.right as usize, canvas.top as usize);
    let mut pixels = vec![u8::MAX; width * height];
    let mut work = 0.0;
    for image in images {
        let mut object = file.resolve(&image.reference)?;
        let matrix = image.matrix.multiply(&upright).multiply(&to_pixels);
        let area = Rect::UNIT.mapped(&matrix).within(canvas);
        work += area.area() + file.number(&object, "Width")? * file.number(&object, "Height")?.abs();
        if !(0.0..MAX_PIXELS).contains(&work) || file.get(&object, "Mask").is_some() {
            return None;
        }
        // A stencil has no colours of its own, and is read as black on white.
        if let Object::Stream { dict, .. } = &mut object
            && dict.get("ImageMask").and_then(Object::as_bool) == Some(true)
        {
            dict.insert("ColorSpace".into(), Object::Name("DeviceGray".into()));
            dict.insert("BitsPerComponent".into(), Object::Integer(1));
        }
        let decoded =
            extract_image_from_xobject(Some(&file.document), &object, image.reference.as_reference(), None);
        let grey = decoded.ok()?.to_dynamic_image().ok()?.into_luma8();
        let to_image = inverse(&matrix);
        let (columns, rows) = (grey.width() as f32, grey.height() as f32);
        for y in area.bottom as usize..height.min(area.top.ceil() as usize) {
            for x in area.left as usize..width.min(area.right.ceil() as usize) {
                let (across, up) = map((x as f32 + 0.5, y as f32 + 0.5), &to_image);
                let source = grey.get_pixel_checked((across * columns) as u32, ((1.0 - up) * rows) as u32);
                if let Some(source) = source.filter(|_| Rect::UNIT.contains((across, up))) {
                    pixels[y * width + x] = pixels[y * width + x].min(source.0[0]);
                }
            }
        }
    }
    Some([format!("P5\n{width} {height}\n255\n").into_bytes(), pixels].concat())
}

fn inverse(matrix: &Matrix) -> Matrix {
    let [a, b, c, d] = [matrix.d, -matrix.b, -matrix.c, matrix.a].map(|it| it / matrix.determinant());
    Matrix { a, b, c, d, e: -(matrix.e * a + matrix.f * c), f: -(matrix.e * b + matrix.f * d) }
}
