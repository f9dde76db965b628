//! Works out what an OpenDocument file's styles say of an element.

use std::collections::HashMap;

use crate::documents::office::line::{Format, Script};
use crate::documents::office::markup::{Element, attribute, children, children_named, find, name};
use crate::documents::office::symbols::Font;

/// A style may have a parent, and in a damaged file be its own.
const MAX_ANCESTORS: usize = 32;
/// Text that is moved up or down by this per cent of its height counts as a script.
const SCRIPT_OFFSET: f64 = 8.0;

#[derive(Clone, Copy)]
struct Style<'a> {
    format: Format,
    /// The kind of page that an element of this style starts.
    master: Option<&'a str>,
    list: Option<&'a str>,
}

/// Each style, by its family and name.
pub(super) struct Styles<'a>(HashMap<(&'a str, &'a str), Style<'a>>);

/// Returns the common styles, and the automatic ones of the part that is to be read.
pub(super) fn definitions<'a>(common: Element<'a>, part: Element<'a>) -> impl Iterator<Item = Element<'a>> {
    [find(common, "styles"), find(part, "automatic-styles")].into_iter().flatten().flat_map(children)
}

impl<'a> Styles<'a> {
    pub fn new(common: Element<'a>, part: Element<'a>) -> Self {
        let faces =
            [common, part].into_iter().filter_map(|it| find(it, "font-face-decls")).flat_map(children);
        let families =
            faces.filter_map(|it| attribute(it, "name").zip(attribute(it, "font-family"))).collect();
        let mut own = HashMap::new();
        for element in definitions(common, part).filter(|it| name(*it) == "style") {
            let [family, name] = ["family", "name"].map(|it| attribute(element, it).unwrap_or_default());
            let style = Style {
                format: format(element, &families),
                master: attribute(element, "master-page-name").filter(|it| !it.is_empty()),
                list: attribute(element, "list-style-name"),
            };
            own.insert((family, name), (style, attribute(element, "parent-style-name")));
        }
        let mut styles = HashMap::new();
        for (&(family, name), first) in &own {
            let mut style = first.0;
            let ancestors = std::iter::successors(Some(first), |(_, parent)| own.get(&(family, (*parent)?)));
            for (below, _) in ancestors.take(MAX_ANCESTORS) {
                style.format = style.format.over(below.format);
                style.list = style.list.or(below.list);
            }
            styles.insert((family, name), style);
        }
        Self(styles)
    }

    pub fn format(&self, element: Element<'a>, family: &'a str) -> Format {
        self.named(family, attribute(element, "style-name"))
    }

    pub fn named(&self, family: &'a str, name: Option<&'a str>) -> Format {
        name.and_then(|name| self.0.get(&(family, name))).map(|style| style.format).unwrap_or_default()
    }

    pub fn list_of(&self, paragraph: Element<'a>) -> Option<&'a str> {
        self.0.get(&("paragraph", attribute(paragraph, "style-name")?))?.list
    }

    pub fn master_of(&self, element: Element<'a>) -> Option<&'a str> {
        let family = if name(element) == "table" { "table" } else { "paragraph" };
        self.0.get(&(family, attribute(element, "style-name")?))?.master
    }
}

fn format(style: Element, font_families: &HashMap<&str, &str>) -> Format {
    let property = |name| children_named(style, "text-properties").find_map(|it| attribute(it, name));
    let is_shown =
        [("drawing-page-properties", "visibility", "hidden"), ("table-properties", "display", "false")]
            .iter()
            .all(|(part, name, hidden)| find(style, part).and_then(|it| attribute(it, name)) != Some(hidden));
    let script =
        property("text-position").and_then(|it| it.split_whitespace().next()).map(|offset| match offset {
            "super" => Script::Raised,
            "sub" => Script::Lowered,
            _ => Script::of_offset(offset.trim_end_matches('%').parse().unwrap_or(0.0), SCRIPT_OFFSET),
        });
    let font = property("font-name").map(|name| font_families.get(name).copied().unwrap_or(name));
    Format {
        is_struck: property("text-line-through-style").map(|it| it != "none"),
        is_hidden: if is_shown { property("display").map(|it| it == "none") } else { Some(true) },
        is_bold: property("font-weight").map(|it| matches!(it, "bold" | "600" | "700" | "800" | "900")),
        script,
        font: font.or(property("font-family")).map(Font::named),
    }
}
