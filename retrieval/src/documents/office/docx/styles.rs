//! Works out what a Word document's styles say of a paragraph or a run.

use std::collections::HashMap;

use crate::documents::office::line::{Format, Script};
use crate::documents::office::markup::{
    Element, attribute, children_named, find, is_true, number_at, switch, value,
};
use crate::documents::office::symbols::Font;

/// A style may be based on another, and in a damaged file on itself.
const MAX_ANCESTORS: usize = 32;
/// Text that is moved up or down by this many half points counts as a script.
const SCRIPT_OFFSET: f64 = 6.0;
const BODY_OUTLINE_LEVEL: u8 = 9;

#[derive(Clone, Copy, Default)]
pub(super) struct Style<'a> {
    pub format: Format,
    pub list: Option<&'a str>,
    pub list_level: Option<usize>,
    pub is_heading: Option<bool>,
    /// Whether a table of this style has a bold first row.
    pub has_bold_header: bool,
}

pub(super) struct Styles<'a> {
    by_id: HashMap<&'a str, Style<'a>>,
    default_id: Option<&'a str>,
}

impl<'a> Style<'a> {
    /// Reads the properties of a style or of a paragraph.
    fn of(element: Element<'a>) -> Self {
        let is_named_heading = value(element, "name").is_some_and(is_heading_name);
        let outline_level = number_at::<u8>(element, "pPr/outlineLvl");
        let is_bold_header =
            |part| attribute(part, "type") == Some("firstRow") && switch(part, "rPr/b") == Some(true);
        Self {
            format: format(element),
            list: value(element, "pPr/numPr/numId"),
            list_level: number_at(element, "pPr/numPr/ilvl"),
            is_heading: outline_level
                .map(|level| level < BODY_OUTLINE_LEVEL)
                .or(is_named_heading.then_some(true)),
            has_bold_header: children_named(element, "tblStylePr").any(is_bold_header),
        }
    }

    fn over(self, below: Self) -> Self {
        Self {
            format: self.format.over(below.format),
            list: self.list.or(below.list),
            list_level: self.list_level.or(below.list_level),
            is_heading: self.is_heading.or(below.is_heading),
            has_bold_header: self.has_bold_header || below.has_bold_header,
        }
    }
}

impl<'a> Styles<'a> {
    pub fn new(root: Element<'a>) -> Self {
        let mut own = HashMap::new();
        let mut default_id = None;
        for style in children_named(root, "style") {
            let id = attribute(style, "styleId").unwrap_or_default();
            own.insert(id, (Style::of(style), value(style, "basedOn")));
            if is_true(style, "default") && attribute(style, "type") == Some("paragraph") {
                default_id = Some(id);
            }
        }
        let mut by_id = HashMap::new();
        for (id, first) in &own {
            let ancestors = std::iter::successors(Some(first), |(_, parent)| own.get((*parent)?));
            by_id.insert(
                *id,
                ancestors.take(MAX_ANCESTORS).fold(first.0, |style, (below, _)| style.over(*below)),
            );
        }
        Self { by_id, default_id }
    }

    pub fn get(&self, id: Option<&str>) -> Style<'a> {
        let Some(id) = id else { return Style::default() };
        let undefined = || Style { is_heading: is_heading_name(id).then_some(true), ..Style::default() };
        self.by_id.get(id).copied().unwrap_or_else(undefined)
    }

    pub fn of_paragraph<'b>(&self, paragraph: Element<'b>) -> Style<'b>
    where
        'a: 'b,
    {
        Style::of(paragraph).over(self.get(value(paragraph, "pPr/pStyle").or(self.default_id)))
    }

    pub fn of_run(&self, run: Element, paragraph: Format) -> Format {
        format(run).over(self.get(value(run, "rPr/rStyle")).format).over(paragraph)
    }
}

fn is_heading_name(name: &str) -> bool {
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == ' ');
    name.eq_ignore_ascii_case("heading") || name.eq_ignore_ascii_case("title")
}

/// Reads the run properties of a run, a style or a list's level.
pub(super) fn format(owner: Element) -> Format {
    let Some(properties) = find(owner, "rPr") else { return Format::default() };
    let aligned = find(properties, "vertAlign").map(|it| match attribute(it, "val") {
        Some("baseline") => Script::Level,
        Some("subscript") => Script::Lowered,
        _ => Script::Raised,
    });
    let moved = number_at(properties, "position").map(|offset| Script::of_offset(offset, SCRIPT_OFFSET));
    let font = find(properties, "rFonts").and_then(|fonts| {
        ["asciiTheme", "ascii", "hAnsi"].into_iter().find_map(|it| attribute(fonts, it)).map(Font::named)
    });
    Format {
        is_struck: switch(properties, "strike").max(switch(properties, "dstrike")),
        is_hidden: switch(properties, "vanish"),
        is_bold: switch(properties, "b"),
        script: aligned.filter(|it| *it != Script::Level).or(moved).or(aligned),
        font,
    }
}
