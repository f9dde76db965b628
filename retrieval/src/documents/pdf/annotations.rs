//! Reads what lies on top of a page: the values of form fields, typed notes, and marks that strike text out.

use std::collections::HashMap;

use pdf_oxide::object::Object;

use super::drawing::{Glyph, Ink, STRUCK};
use super::file::{self, File};
use super::fonts::clean_text;
use super::geometry::{Rect, turn};

const MAX_ANNOTATIONS: usize = 2000;
const MAX_FIELD_DEPTH: usize = 32;
/// The flags of an annotation that is not shown.
const HIDDEN: i64 = 1 << 1 | 1 << 5;
const PASSWORD_FIELD: i64 = 1 << 13;
const PUSH_BUTTON: i64 = 1 << 16;
const DEFAULT_SIZE: f32 = 10.0;

#[derive(Default)]
pub(super) struct Summary {
    /// The number of form fields on the page.
    pub fields: usize,
    pub is_complete: bool,
}

/// Puts each value beside its label. The glyphs all run at `angle`.
pub(super) fn apply(file: &File, page: usize, angle: i16, glyphs: &mut Vec<Glyph>) -> Summary {
    let Ok(page) = file.document.get_page(page) else { return Summary::default() };
    let mut annotations = file.list(&page, "Annots");
    annotations.retain(|annotation| {
        let flags = file.get(annotation, "F").and_then(|flags| flags.as_integer()).unwrap_or(0);
        flags & HIDDEN == 0 && file.name(annotation, "Subtype").as_deref() != Some("Link")
    });
    let mut values = Vec::new();
    for annotation in annotations.iter().take(MAX_ANNOTATIONS) {
        let Some(area) = file.rect(annotation, "Rect") else { continue };
        let value = match file.name(annotation, "Subtype").as_deref() {
            Some("Widget") => field_value(file, annotation),
            Some("FreeText") => file.get(annotation, "Contents").as_ref().and_then(file::text),
            Some("StrikeOut") => {
                strike(glyphs, area, &file.numbers(annotation, "QuadPoints"));
                None
            }
            _ => None,
        };
        let value = value.map(|value| clean_text(&value).trim().to_owned()).filter(|value| !value.is_empty());
        values.extend(value.map(|value| (area.mapped(&turn(angle)), value)));
    }
    values.sort_by(|(a, _), (b, _)| a.left.total_cmp(&b.left));
    for (area, value) in values {
        insert(glyphs, area, &value, angle);
    }
    let fields =
        annotations.iter().filter(|it| file.name(it, "Subtype").as_deref() == Some("Widget")).count();
    Summary { fields, is_complete: annotations.len() <= MAX_ANNOTATIONS }
}

fn strike(glyphs: &mut [Glyph], whole: Rect, corners: &[f32]) {
    let lines = corners.as_chunks::<8>().0.iter().take(MAX_ANNOTATIONS / 10);
    let lines =
        Vec::from_iter(lines.map(|line| Rect::around(line.chunks(2).map(|point| (point[0], point[1])))));
    for glyph in glyphs {
        let centre = glyph.area().centre();
        if whole.contains(centre) && (lines.is_empty() || lines.iter().any(|line| line.contains(centre))) {
            glyph.text = STRUCK.into();
        }
    }
}

fn field_value(file: &File, widget: &Object) -> Option<String> {
    let family = || std::iter::successors(Some(widget.clone()), |field| file.get(field, "Parent"));
    let inherited = |key| family().take(MAX_FIELD_DEPTH).find_map(|field| file.get(&field, key));
    let flags = inherited("Ff").and_then(|flags| flags.as_integer()).unwrap_or(0);
    match inherited("FT")?.as_name()? {
        "Btn" if flags & PUSH_BUTTON == 0 => {
            // The buttons of a group share one value, which names a look that only the chosen one has.
            let looks = file.get(widget, "AP").and_then(|looks| file.get(&looks, "N"));
            let has_look =
                |state: &String| looks.as_ref().is_none_or(|looks| file.get(looks, state).is_some());
            let value = || Some(inherited("V")?.as_name()?.to_owned()).filter(has_look);
            let is_ticked = file.name(widget, "AS").or_else(value).is_some_and(|state| state != "Off");
            Some(if is_ticked { "☑" } else { "☐" }.to_owned())
        }
        "Tx" if flags & PASSWORD_FIELD == 0 => file::text(&inherited("V")?),
        "Ch" => {
            let chosen = inherited("V")?;
            let chosen = chosen.as_array().cloned().unwrap_or(vec![chosen]);
            // An option may be a pair of the value that is stored and the text that is shown.
            let options = family().take(MAX_FIELD_DEPTH).map(|field| file.list(&field, "Opt"));
            let pairs = options.flatten().filter_map(|option| match &option.as_array()?[..] {
                [stored, shown] => file::text(stored).zip(file::text(shown)),
                _ => None,
            });
            let shown = HashMap::<_, _>::from_iter(pairs);
            let chosen = chosen.iter().filter_map(file::text).map(|it| shown.get(&it).cloned().unwrap_or(it));
            Some(Vec::from_iter(chosen).join(", "))
        }
        _ => None,
    }
}

/// Adds a value as one wide glyph: next to the nearest text on its line, or else after the nearest text above it.
fn insert(glyphs: &mut Vec<Glyph>, area: Rect, value: &str, angle: i16) {
    let first_line = area.top - area.height().min(3.0 * DEFAULT_SIZE)..area.top;
    let is_level = |glyph: &Glyph| first_line.contains(&(glyph.baseline + 0.3 * glyph.size));
    let is_blank = |glyph: &Glyph| {
        let is_under = (area.left..area.right).contains(&glyph.middle());
        glyph.text.chars().all(|c| c == '_' || is_under && ".… ☐□❑○".contains(c))
    };
    glyphs.retain(|glyph| {
        !(is_level(glyph)
            && (area.left - glyph.size..area.right + glyph.size).contains(&glyph.middle())
            && is_blank(glyph))
    });
    let nearest = |distance: &dyn Fn(&Glyph) -> Option<f32>| {
        let distances = glyphs.iter().enumerate().filter_map(|(at, glyph)| Some((at, distance(glyph)?)));
        distances
            .filter(|(at, _)| !glyphs[*at].is_space())
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(at, _)| at)
    };
    let before =
        nearest(&|glyph| (is_level(glyph) && glyph.middle() < area.left).then_some(area.left - glyph.right));
    let after = || nearest(&|glyph| (is_level(glyph) && glyph.middle() >= area.left).then_some(glyph.left));
    let own_baseline = (first_line.start + first_line.end) / 2.0 - 0.3 * DEFAULT_SIZE;
    let (at, neighbour) = match before.map(|at| (at + 1, at)).or_else(|| after().map(|at| (at, at))) {
        Some((at, neighbour)) => (at, Some(&glyphs[neighbour])),
        None => {
            let distance =
                |glyph: &Glyph| (glyph.baseline - area.top) * 10.0 + (glyph.left - area.left).abs();
            let above = nearest(&|glyph| (glyph.baseline > own_baseline).then(|| distance(glyph)));
            let line_end = |at: usize| {
                at + glyphs[at..]
                    .iter()
                    .take_while(|it| (it.baseline - glyphs[at].baseline).abs() < 2.0)
                    .count()
            };
            (above.map_or(0, line_end), None)
        }
    };
    let size = neighbour.map_or(DEFAULT_SIZE, |glyph| glyph.size);
    let glyph = Glyph {
        text: format!(" {value} ").into(),
        left: area.left,
        right: area.right.min(area.left + size * value.chars().count() as f32),
        baseline: neighbour.map_or(own_baseline, |glyph| glyph.baseline),
        size,
        angle,
        is_bold: false,
        order: neighbour.or(glyphs.get(at.saturating_sub(1))).map_or(0, |glyph| glyph.order),
        ink: Ink::Colour(None),
    };
    glyphs.insert(at, glyph);
}
