//! Reads OpenDocument texts, presentations and spreadsheets (ODT, ODP and ODS).

mod frames;
mod lists;
mod styles;
mod tables;
mod text;

use std::collections::{HashMap, HashSet};

use super::HAS_PASSWORD;
use super::blocks::{self, Block};
use super::line::Format;
use super::markup::{Element, attribute, children, children_named, descendants_named, find, name};
use super::output::Output;
use super::package::Package;
use crate::documents::Article;
use crate::location::Location;
use crate::xml;
use lists::Lists;
use styles::Styles;

struct Reader<'a> {
    package: &'a Package,
    output: Output,
    styles: Styles<'a>,
    lists: Lists<'a>,
    /// What each control of a form shows, by its id. It is taken out when it is written.
    controls: HashMap<&'a str, String>,
}

pub(super) fn parse(package: &Package) -> Result<Article, String> {
    if package.read("META-INF/manifest.xml")?.is_some_and(|it| it.contains("encryption-data")) {
        return Err(HAS_PASSWORD.into());
    }
    let content = package.required("content.xml")?;
    let content = xml::parse(&content)?;
    let common = package.read("styles.xml")?.unwrap_or_else(|| "<none/>".into());
    let common = xml::parse(&common)?;
    let [content, common] = [content.root_element(), common.root_element()];
    let body = find(content, "body").and_then(|it| children(it).next()).ok_or("it has no text")?;
    let mut reader = Reader {
        package,
        output: Output::default(),
        styles: Styles::new(common, content),
        lists: Lists::new(common, content),
        controls: frames::controls(body),
    };
    let masters = reader.used_masters(common, body);
    let [headers, footers] = ["header", "footer"].map(|kind| reader.margins(common, &masters, kind));
    reader.output.write_margin(headers)?;
    match name(body) {
        "spreadsheet" => children_named(body, "table").try_for_each(|sheet| reader.write_sheet(sheet))?,
        "presentation" | "drawing" => reader.write_slides(body)?,
        _ => {
            let blocks = reader.blocks(body, Format::default());
            reader.output.write(blocks)?;
        }
    }
    reader.output.location = Location::default();
    reader.output.write_margin(footers)?;
    if let Ok(Some(meta)) = package.read("meta.xml")
        && let Ok(tree) = xml::parse(&meta)
        && let Some(properties) = find(tree.root_element(), "meta")
    {
        reader.output.describe(properties);
    }
    Ok(reader.output.finish())
}

impl<'a> Reader<'a> {
    /// A file also holds kinds of page that it never uses, with headers that are never shown.
    fn used_masters(&self, common: Element<'a>, body: Element<'a>) -> Vec<Element<'a>> {
        let masters = Vec::from_iter(
            find(common, "master-styles").into_iter().flat_map(|it| children_named(it, "master-page")),
        );
        let named = |it| attribute(it, "master-page-name").or_else(|| self.styles.master_of(it));
        let mut used: HashSet<_> =
            body.descendants().filter(|it| it.is_element()).filter_map(named).collect();
        let first = children(body).find(|it| matches!(name(*it), "p" | "h" | "table" | "page"));
        if first.and_then(named).is_none() {
            used.extend(masters.first().and_then(|it| attribute(*it, "name")));
        }
        let is_used =
            |master, used: &HashSet<_>| attribute(master, "name").is_some_and(|it| used.contains(it));
        let following = Vec::from_iter(
            masters
                .iter()
                .filter(|it| is_used(**it, &used))
                .filter_map(|it| attribute(*it, "next-style-name")),
        );
        used.extend(following);
        masters.into_iter().filter(|it| is_used(*it, &used)).collect()
    }

    fn margins(&mut self, common: Element<'a>, masters: &[Element<'a>], kind: &str) -> Vec<Block> {
        // The two parts name their automatic styles independently of each other.
        let body_styles = std::mem::replace(&mut self.styles, Styles::new(common, common));
        let mut blocks = Vec::new();
        for part in masters.iter().flat_map(|master| children(*master)) {
            let is_fixed_shape = kind == "footer"
                && matches!(name(part), "frame" | "custom-shape")
                && attribute(part, "class").is_none();
            if is_fixed_shape {
                self.push_block(part, Format::default(), &mut blocks);
            } else if name(part).starts_with(kind) && attribute(part, "display") != Some("false") {
                let is_field = |it: Element| matches!(name(it), "page-number" | "sheet-name");
                // A sheet's page number and name are stored as stand-ins.
                let is_sheet_field = |it: &Element| {
                    name(*it) != "table" && it.descendants().any(is_field) && xml::text(*it).len() < 20
                };
                for child in children(part).filter(|it| !is_sheet_field(it)) {
                    self.push_block(child, Format::default(), &mut blocks);
                }
            }
        }
        self.styles = body_styles;
        blocks
    }

    fn write_slides(&mut self, body: Element<'a>) -> Result<(), String> {
        for (number, slide) in (1..).zip(children_named(body, "page")) {
            if !self.styles.format(slide, "drawing-page").is_shown() {
                self.output.note_unread(format!("hidden slide {number}"));
                continue;
            }
            let mut titles = Vec::new();
            let mut blocks = Vec::new();
            let mut margins = Vec::new();
            for shape in children(slide) {
                match attribute(shape, "class").unwrap_or(name(shape)) {
                    "title" => self.push_block(shape, Format::default(), &mut titles),
                    "footer" | "header" | "date-time" => {
                        self.push_block(shape, Format::default(), &mut margins)
                    }
                    "notes" => {
                        blocks.extend(Block::note("speaker notes", self.blocks(shape, Format::default())))
                    }
                    _ => self.push_block(shape, Format::default(), &mut blocks),
                }
            }
            if !titles.is_empty() {
                blocks.insert(0, Block::Heading(blocks::joined(&titles)));
            } else if blocks.is_empty() && descendants_named(slide, "image").next().is_some() {
                self.output.note_unread(format!("the picture on slide {number}"));
            }
            self.output.location = Location { slide: Some(number), ..Location::default() };
            self.output.write(blocks)?;
            self.output.write_margin(margins)?;
        }
        self.output.location = Location::default();
        let shared = children(body).filter(|it| matches!(name(*it), "header-decl" | "footer-decl"));
        self.output.write_margin(shared.map(|it| Block::plain(xml::text(it))).collect())
    }
}
