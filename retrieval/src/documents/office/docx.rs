//! Reads Word documents as they would be printed with every tracked change accepted.

mod numbering;
mod runs;
mod styles;

use std::collections::{HashMap, HashSet};

use super::blocks::{Block, Cell, Row};
use super::markup::{
    Element, attribute, children, descendants_named, find, first_alternative, is_true, link_id, name,
    number_at, switch, value,
};
use super::output::Output;
use super::package::{Links, Package};
use crate::{dates, xml};
use numbering::Numbering;
pub(super) use runs::symbol;
use runs::{Field, OpenParagraph};
use styles::Styles;

const MAX_CUSTOM_PARTS: usize = 8;
/// The bit of `tblLook` that turns on the style's first row.
const FIRST_ROW_BIT: u16 = 0x20;

struct Reader<'a> {
    package: &'a Package,
    /// The links of the part that is being read.
    links: Links,
    output: &'a mut Output,
    styles: Styles<'a>,
    numbering: Numbering<'a>,
    footnotes: Notes<'a>,
    endnotes: Notes<'a>,
    /// The fields that have begun and not ended, with the innermost last.
    fields: Vec<Field>,
}

struct Notes<'a> {
    /// The notes that no mark has pointed to yet, by their ids.
    waiting: HashMap<&'a str, Element<'a>>,
    marks: HashMap<String, String>,
    next_number: u32,
    style: &'a str,
}

pub(super) fn read(package: &Package, part: &str, root: Element, output: &mut Output) -> Result<(), String> {
    let links = package.links(part)?;
    let source = |kind: &str| package.linked(&links, kind, &format!("word/{kind}.xml"));
    let sources = [source("styles")?, source("numbering")?, source("footnotes")?, source("endnotes")?];
    let trees = sources.iter().map(|source| xml::parse(source)).collect::<Result<Vec<_>, _>>()?;
    let [styles, numbering, footnotes, endnotes] = [0, 1, 2, 3].map(|at| trees[at].root_element());
    // Word's "Publish Date" is in one of these parts. The date of creation is often the template's.
    output.published = (1..=MAX_CUSTOM_PARTS)
        .map_while(|number| package.read(&format!("customXml/item{number}.xml")).ok()?)
        .find_map(|part| dates::parse(&xml::text_at(xml::parse(&part).ok()?.root_element(), "PublishDate")));
    let [headers, footers] =
        ["headerReference", "footerReference"].map(|kind| margin_parts(root, kind, &links));
    let styles = Styles::new(styles);
    let mut reader = Reader {
        package,
        links,
        output,
        numbering: Numbering::new(numbering, &styles),
        styles,
        footnotes: Notes::new(footnotes, descendants_named(root, "footnotePr").next(), "decimal"),
        endnotes: Notes::new(endnotes, descendants_named(root, "endnotePr").next(), "lowerRoman"),
        fields: Vec::new(),
    };
    let body = reader.blocks(root);
    reader.write_margins(&headers)?;
    reader.output.write(body)?;
    reader.output.location.heading = None;
    reader.write_margins(&footers)
}

fn margin_parts(root: Element, kind: &str, links: &Links) -> Vec<String> {
    let mut seen = HashSet::new();
    let parts = descendants_named(root, kind).filter_map(|reference| links.part(link_id(reference)?));
    parts.filter(|part| seen.insert(*part)).map(str::to_owned).collect()
}

impl<'a> Notes<'a> {
    fn new(root: Element<'a>, settings: Option<Element<'a>>, default_style: &'a str) -> Self {
        Self {
            waiting: children(root).filter_map(|note| Some((attribute(note, "id")?, note))).collect(),
            marks: HashMap::new(),
            next_number: settings.and_then(|it| number_at(it, "numStart")).unwrap_or(1),
            style: settings.and_then(|it| value(it, "numFmt")).unwrap_or(default_style),
        }
    }
}

impl Reader<'_> {
    fn write_margins(&mut self, parts: &[String]) -> Result<(), String> {
        for part in parts {
            let Some(source) = self.package.read(part)? else {
                self.output.note_unread("a missing header or footer");
                continue;
            };
            self.links = self.package.links(part)?;
            let blocks = self.separate_blocks(xml::parse(&source)?.root_element());
            self.output.write_margin(blocks)?;
        }
        Ok(())
    }

    /// Reads a note, a header or a text box, which the fields around it do not reach into.
    fn separate_blocks(&mut self, parent: Element) -> Vec<Block> {
        let fields = std::mem::take(&mut self.fields);
        let blocks = self.blocks(parent);
        self.fields = fields;
        blocks
    }

    fn blocks(&mut self, parent: Element) -> Vec<Block> {
        let mut blocks = Vec::new();
        let mut open = OpenParagraph::default();
        self.push_blocks(parent, &mut open, &mut blocks);
        open.close("", false, &mut blocks);
        blocks
    }

    fn push_blocks(&mut self, parent: Element, open: &mut OpenParagraph, blocks: &mut Vec<Block>) {
        for child in children(parent) {
            match name(child) {
                "p" => self.push_paragraph(child, open, blocks),
                "tbl" | "tr" => {
                    open.close("", false, blocks);
                    blocks.push(self.table(child));
                }
                "r" | "t" | "oMath" | "oMathPara" => self.push_inline(child, Default::default(), open),
                "altChunk" => self.output.note_unread("an embedded document"),
                "AlternateContent" => {
                    if let Some(chosen) = first_alternative(child) {
                        self.push_blocks(chosen, open, blocks);
                    }
                }
                "sdt" if is_placeholder(child) => {}
                "del" | "moveFrom" | "sdtPr" | "sectPr" | "tcPr" => {}
                _ => self.push_blocks(child, open, blocks),
            }
        }
    }

    fn push_paragraph(&mut self, paragraph: Element, open: &mut OpenParagraph, blocks: &mut Vec<Block>) {
        let style = self.styles.of_paragraph(paragraph);
        for child in children(paragraph) {
            self.push_inline(child, style.format, open);
        }
        // A paragraph whose end is deleted runs on into the next one.
        if ["pPr/rPr/del", "pPr/rPr/moveFrom"].iter().any(|path| find(paragraph, path).is_some()) {
            return;
        }
        let is_end_hidden = switch(paragraph, "pPr/rPr/vanish").or(style.format.is_hidden) == Some(true);
        let list = style.list.filter(|_| !is_end_hidden || !open.line.text().trim().is_empty());
        let number =
            list.and_then(|list| self.numbering.next(list, style.list_level, value(paragraph, "pPr/pStyle")));
        open.close(&number.unwrap_or_default(), style.is_heading == Some(true), blocks);
    }

    fn table(&mut self, table: Element) -> Block {
        let mut elements = Vec::new();
        collect(table, "tr", &mut elements);
        elements.retain(|row| find(*row, "trPr/del").is_none() && switch(*row, "trPr/hidden") != Some(true));
        let mut rows = Vec::from_iter(elements.into_iter().map(|row| self.row(row)));
        let uses_first_row = find(table, "tblPr/tblLook").is_some_and(|look| {
            let bits = attribute(look, "val").and_then(|bits| u16::from_str_radix(bits, 16).ok());
            is_true(look, "firstRow") || bits.is_some_and(|bits| bits & FIRST_ROW_BIT != 0)
        });
        if let Some(first) = rows.first_mut() {
            first.is_header |=
                uses_first_row && self.styles.get(value(table, "tblPr/tblStyle")).has_bold_header;
        }
        Block::Table(rows)
    }

    fn row(&mut self, row: Element) -> Row {
        let mut elements = Vec::new();
        collect(row, "tc", &mut elements);
        let mut cells = vec![Cell::Gap(number_at(row, "trPr/gridBefore").unwrap_or(0))];
        for cell in elements {
            let continues = |path| find(cell, path).is_some_and(|it| attribute(it, "val") != Some("restart"));
            cells.push(match cell {
                _ if continues("tcPr/vMerge") => Cell::Above,
                _ if continues("tcPr/hMerge") => Cell::Left(1),
                _ if find(cell, "tcPr/cellDel").is_some() => Cell::Gap(1),
                _ if cell.parent().and_then(|it| it.parent()).is_some_and(is_placeholder) => Cell::Gap(1),
                _ => Cell::Own(self.blocks(cell)),
            });
            if let Some(span @ 2..) = number_at::<usize>(cell, "tcPr/gridSpan") {
                cells.push(Cell::Left(span - 1));
            }
        }
        Row { cells, is_header: switch(row, "trPr/tblHeader") == Some(true) }
    }
}

/// Finds a table's rows or a row's cells, also where content controls are wrapped around them.
fn collect<'a>(element: Element<'a>, wanted: &str, found: &mut Vec<Element<'a>>) {
    if name(element) == wanted {
        found.push(element);
    } else if !matches!(name(element), "del" | "moveFrom") {
        children(element).for_each(|child| collect(child, wanted, found));
    }
}

/// Whether this is a content control that nobody has filled in, and that shows a prompt.
fn is_placeholder(control: Element) -> bool {
    name(control) == "sdt" && switch(control, "sdtPr/showingPlcHdr") == Some(true)
}
