//! Reads PowerPoint presentations, slide by slide in the order in which they are shown.

use std::collections::HashSet;

use super::blocks::{self, Block};
use super::drawing;
use super::markup::{Element, attribute, children, find, link_id, name};
use super::output::Output;
use super::package::{Links, Package};
use crate::location::Location;
use crate::xml;

struct Reader<'a> {
    package: &'a Package,
    output: &'a mut Output,
    /// The layouts and masters whose own text is written already.
    backgrounds: HashSet<String>,
}

pub(super) fn read(package: &Package, part: &str, root: Element, output: &mut Output) -> Result<(), String> {
    let links = package.links(part)?;
    let mut reader = Reader { package, output, backgrounds: HashSet::new() };
    for (number, slide) in (1..).zip(find(root, "sldIdLst").into_iter().flat_map(children)) {
        reader.output.location = Location { slide: Some(number), ..Location::default() };
        match link_id(slide).and_then(|id| links.part(id)).filter(|part| package.has(part)) {
            Some(part) => reader.write_slide(part, number)?,
            None => reader.output.note_unread(format!("missing slide {number}")),
        }
    }
    Ok(())
}

impl Reader<'_> {
    fn write_slide(&mut self, part: &str, number: u32) -> Result<(), String> {
        let source = self.package.required(part)?;
        let tree = xml::parse(&source)?;
        if matches!(attribute(tree.root_element(), "show"), Some("0" | "false")) {
            self.output.note_unread(format!("hidden slide {number}"));
            return Ok(());
        }
        let links = self.package.links(part)?;
        let shapes = drawing::shapes(tree.root_element());
        let mut titles = Vec::new();
        let mut body = Vec::new();
        let mut margins = Vec::new();
        for &shape in &shapes {
            let blocks = drawing::shape(shape, self.package, &links, self.output);
            match placeholder(shape) {
                Some("title" | "ctrTitle") => titles.extend(blocks),
                Some("ftr" | "hdr" | "dt") => margins.extend(blocks),
                Some("sldNum") => {}
                _ => body.extend(blocks),
            }
        }
        if !titles.is_empty() {
            body.insert(0, Block::Heading(blocks::joined(&titles)));
        } else if body.is_empty() && shapes.iter().any(|shape| name(*shape) == "pic") {
            self.output.note_unread(format!("the picture on slide {number}"));
        }
        if links.has_comments() {
            self.output.note_unread("comments");
        }
        for notes in links.of_kind("notesSlide") {
            body.extend(Block::note("speaker notes", self.text_of(notes, Some("body"))?));
        }
        self.push_background(&links, &mut margins)?;
        self.output.write(body)?;
        self.output.write_margin(margins)
    }

    /// Adds the fixed text of the slide's layout and master, the first time that each is used.
    fn push_background(&mut self, links: &Links, blocks: &mut Vec<Block>) -> Result<(), String> {
        let Some(layout) = links.of_kind("slideLayout").next() else { return Ok(()) };
        if self.backgrounds.insert(layout.to_owned()) {
            blocks.extend(self.text_of(layout, None)?);
            for master in self.package.links(layout)?.of_kind("slideMaster") {
                if self.backgrounds.insert(master.to_owned()) {
                    blocks.extend(self.text_of(master, None)?);
                }
            }
        }
        Ok(())
    }

    /// Returns the text of a part's shapes that are this kind of placeholder, or with `None` are no placeholder.
    fn text_of(&self, part: &str, kind: Option<&str>) -> Result<Vec<Block>, String> {
        let Some(source) = self.package.read(part)? else { return Ok(Vec::new()) };
        let tree = xml::parse(&source)?;
        let shapes =
            drawing::shapes(tree.root_element()).into_iter().filter(|shape| placeholder(*shape) == kind);
        Ok(shapes.filter_map(|shape| find(shape, "txBody")).flat_map(drawing::text).collect())
    }
}

fn placeholder<'a>(shape: Element<'a>) -> Option<&'a str> {
    find(shape, "nvSpPr/nvPr/ph").map(|it| attribute(it, "type").unwrap_or("body"))
}
