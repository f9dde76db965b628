//! Reads DrawingML, in which Office stores the shapes, tables and diagrams of slides and sheets.

use super::blocks::{Block, Cell, Row};
use super::counters::{self, Counters, LEVELS};
use super::line::{Format, Line, Script};
use super::markup::{
    Element, attribute, children, children_named, descendants_named, find, first_alternative, is_true,
    link_id, name, number,
};
use super::output::Output;
use super::package::{Links, Package};
use super::symbols::{self, Font};
use super::{chart, equations};
use crate::xml;

/// Text that is moved up or down by this many thousandths of a per cent counts as a script.
const SCRIPT_OFFSET: f64 = 10_000.0;

/// Returns the shapes that are not hidden, with those of groups in their places.
pub(super) fn shapes<'a>(parent: Element<'a>) -> Vec<Element<'a>> {
    let mut found = Vec::new();
    for child in children(parent) {
        let description = children(child).next().and_then(|it| find(it, "cNvPr"));
        match name(child) {
            _ if description.is_some_and(|it| is_true(it, "hidden")) => {}
            "sp" | "cxnSp" | "graphicFrame" | "pic" => found.push(child),
            "AlternateContent" => found.extend(first_alternative(child).map(shapes).unwrap_or_default()),
            _ => found.extend(shapes(child)),
        }
    }
    found
}

pub(super) fn shape(shape: Element, package: &Package, links: &Links, output: &mut Output) -> Vec<Block> {
    if let Some(description) = children(shape).next().and_then(|it| attribute(find(it, "cNvPr")?, "descr")) {
        output.add_keywords(description);
    }
    let mut blocks = find(shape, "txBody").map(text).unwrap_or_default();
    for content in find(shape, "graphic/graphicData").into_iter().flat_map(children) {
        match name(content) {
            "tbl" => blocks.push(table(content)),
            "chart" | "relIds" => blocks.extend(linked(content, package, links, output)),
            _ => output.note_unread("embedded objects"),
        }
    }
    blocks
}

/// Reads a chart or a SmartArt diagram, which are parts of their own.
pub(super) fn linked(
    reference: Element,
    package: &Package,
    links: &Links,
    output: &mut Output,
) -> Vec<Block> {
    let read = || {
        let source = package.read(links.part(attribute(reference, "dm").or(link_id(reference))?)?).ok()??;
        let tree = xml::parse(&source).ok()?;
        let root = tree.root_element();
        match find(root, "ptLst") {
            Some(points) => {
                Some(children(points).filter_map(|point| find(point, "t")).flat_map(text).collect())
            }
            None => chart::read(root),
        }
    };
    read().unwrap_or_else(|| {
        output.note_unread("a chart or a diagram");
        Vec::new()
    })
}

/// Reads the paragraphs of a shape, a cell or a title.
pub(super) fn text(body: Element) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut counters = Counters::default();
    let mut schemes = [None; LEVELS];
    let list_styles: [_; LEVELS] =
        std::array::from_fn(|at| find(body, &format!("lstStyle/lvl{}pPr", at + 1)));
    for paragraph in children_named(body, "p") {
        let own = find(paragraph, "pPr");
        let level = own.and_then(|it| number(it, "lvl")).unwrap_or(0).min(LEVELS - 1);
        let inherited = list_styles[level].and_then(|it| find(it, "defRPr")).map(format).unwrap_or_default();
        let mut line = Line::default();
        children(paragraph).for_each(|child| push_inline(child, inherited, &mut line));
        if line.text().trim().is_empty() {
            continue;
        }
        let is_bullet = |it: &Element| matches!(name(*it), "buNone" | "buChar" | "buAutoNum" | "buBlip");
        let bullet = [own, list_styles[level]].into_iter().flatten().flat_map(children).find(is_bullet);
        let scheme = bullet.and_then(|it| Some((attribute(it, "type")?, number(it, "startAt").unwrap_or(1))));
        if std::mem::replace(&mut schemes[level], scheme) != scheme || scheme.is_none() {
            counters.0[level..].fill(None);
        }
        let label = scheme.map(|(scheme, start)| label(counters.advance(level, start), scheme));
        blocks.extend(Block::paragraph(&label.unwrap_or_default(), &line, false));
    }
    blocks
}

/// Writes a number in a scheme such as `alphaLcParenR`.
fn label(number: u32, scheme: &str) -> String {
    let styles = [("alphaLc", "a"), ("alphaUc", "A"), ("romanLc", "i"), ("romanUc", "I")];
    let style = styles.iter().find(|(start, _)| scheme.starts_with(start)).map_or("1", |(_, style)| style);
    let number = counters::written(number, style);
    match scheme {
        _ if scheme.ends_with("ParenBoth") => format!("({number})"),
        _ if scheme.ends_with("ParenR") => format!("{number})"),
        _ if scheme.ends_with("Period") => format!("{number}."),
        _ => number,
    }
}

fn push_inline(element: Element, inherited: Format, line: &mut Line) {
    match name(element) {
        "r" | "fld" => {
            let properties = find(element, "rPr");
            let format = properties.map(format).unwrap_or_default().over(inherited);
            // This font draws only the characters that are stored as symbols.
            let symbol_font = properties.and_then(|it| font(it, "sym")).filter(|font| *font != Font::Text);
            let draw = |it| symbol_font.filter(|_| symbols::is_shifted(it)).map_or(it, |font| font.draw(it));
            let text = find(element, "t").map(xml::text).unwrap_or_default();
            let is_drawn = symbol_font.is_some() && text.contains(symbols::is_shifted);
            let format = Format { font: format.font.filter(|_| !is_drawn), ..format };
            line.push(&String::from_iter(text.chars().map(draw)).replace("_x000B_", "\n"), format);
        }
        "br" => line.break_line(),
        "oMath" | "oMathPara" => line.push_apart(&equations::omml(element)),
        "Fallback" => {}
        _ => children(element).for_each(|child| push_inline(child, inherited, line)),
    }
}

fn format(properties: Element) -> Format {
    let offset = attribute(properties, "baseline").and_then(|offset| match offset.strip_suffix('%') {
        Some(per_cent) => per_cent.parse().ok().map(|it: f64| it * 1000.0),
        None => offset.parse().ok(),
    });
    Format {
        is_struck: attribute(properties, "strike").map(|it| it != "noStrike"),
        is_hidden: None,
        is_bold: attribute(properties, "b").map(|_| is_true(properties, "b")),
        script: offset.map(|offset| Script::of_offset(offset, SCRIPT_OFFSET)),
        font: font(properties, "latin"),
    }
}

fn font(properties: Element, kind: &str) -> Option<Font> {
    attribute(find(properties, kind)?, "typeface").map(Font::named)
}

fn table(table: Element) -> Block {
    let cell = |cell| match cell {
        _ if is_true(cell, "vMerge") => Cell::Above,
        _ if is_true(cell, "hMerge") => Cell::Left(1),
        _ => Cell::Own(descendants_named(cell, "txBody").next().map(text).unwrap_or_default()),
    };
    let has_header = find(table, "tblPr").is_some_and(|it| is_true(it, "firstRow"));
    let row = |(at, row)| Row {
        cells: children_named(row, "tc").map(cell).collect(),
        is_header: has_header && at == 0,
    };
    Block::Table(children_named(table, "tr").enumerate().map(row).collect())
}
