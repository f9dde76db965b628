//! Renders a page as paragraphs of text, worded and spaced as a browser shows them.

use std::ops::Range;

use dom_query::NodeRef;

use super::edit::ENTRY;
use super::grid::DATA_ROW;
use super::role::Role;
use crate::documents::paragraph::Row;
use crate::words::is_unspaced_script;

const INVISIBLE: &str =
    "head script style noscript template svg iframe object canvas select button textarea rt rp";
const INLINE: &str = "a abbr acronym b bdi bdo big cite code data del dfn em font i img ins kbd label mark nobr output q rb \
    ruby s samp small span strike strong sub sup time tt u var wbr";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Plain,
    Heading,
    /// A list item, a table row or code, which is content though it is not in sentences.
    Listed,
}

pub(super) struct Block {
    pub text: String,
    pub shape: Shape,
    /// How many bytes of the text are in links.
    pub linked: usize,
    pub row: Option<Row>,
    /// Whether it holds an equation, a numbered item or a filled field.
    pub is_entry: bool,
}

/// An element, with the range of the blocks within it.
pub(super) struct Section {
    pub role: Role,
    pub blocks: Range<usize>,
    pub children: Vec<Section>,
}

#[derive(Clone, Copy, Default)]
struct Context {
    shape: Shape,
    is_link: bool,
    is_preformatted: bool,
    is_entry: bool,
    /// The number of the innermost table.
    table: usize,
    row: Option<Row>,
}

#[derive(Default)]
struct Writer {
    blocks: Vec<Block>,
    open: Option<Block>,
    tables_seen: usize,
    /// This is `Some` if white space came since the last word, and `Some(true)` if that included a line break.
    gap: Option<bool>,
}

pub(super) fn of(root: NodeRef) -> (Vec<Block>, Section) {
    let mut writer = Writer::default();
    let whole = writer.section(root, Context::default());
    (writer.blocks, whole)
}

pub(super) fn is_among(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|listed| listed == name)
}

pub(super) fn is_inline(name: &str) -> bool {
    is_among(INLINE, name)
}

/// Returns the text of a table's cell on one line.
pub(super) fn cell_text(cell: NodeRef) -> String {
    let mut writer = Writer::default();
    let row = Some(Row { table: 0, is_marked: false, is_labelled: false });
    writer.contents(cell, Context { row, ..Context::default() }, &mut Vec::new());
    writer.open.map(|block| block.text).unwrap_or_default()
}

/// Whether the row is in the table's head, or has text only in header cells or in bold.
fn is_marked_as_header(row: NodeRef) -> bool {
    let is_marked = |cell: &NodeRef| {
        let bold = cell.first_element_child().filter(|child| child.has_name("b") || child.has_name("strong"));
        cell.has_name("th") || bold.is_some_and(|bold| bold.text().trim() == cell.text().trim())
    };
    let mut filled = row.element_children();
    filled.retain(|cell| cell.has_name("th") || !cell.text().trim().is_empty());
    // One such cell is the label of a row whose values are missing.
    row.parent().is_some_and(|parent| parent.has_name("thead"))
        || filled.len() > 1 && filled.iter().all(is_marked)
}

impl Block {
    pub fn is_heading(&self) -> bool {
        self.shape == Shape::Heading
    }
}

impl Writer {
    fn section(&mut self, element: NodeRef, context: Context) -> Section {
        self.close();
        let start = self.blocks.len();
        let mut children = Vec::new();
        self.contents(element, context, &mut children);
        self.close();
        children.retain(|child: &Section| !child.blocks.is_empty());
        let role = if start < self.blocks.len() { Role::of(&element) } else { Role::Unknown };
        Section { role, blocks: start..self.blocks.len(), children }
    }

    fn contents(&mut self, parent: NodeRef, context: Context, sections: &mut Vec<Section>) {
        for node in parent.children_it(false) {
            if node.is_text() {
                self.write(&node.text(), context);
            }
            let Some(name) = node.node_name().filter(|name| !is_among(INVISIBLE, name)) else { continue };
            let context = Context { is_entry: context.is_entry || node.has_attr(ENTRY), ..context };
            let listed = Context { shape: Shape::Listed, ..context };
            match &*name {
                "a" if node.has_attr("href") => {
                    self.contents(node, Context { is_link: true, ..context }, sections)
                }
                name if is_inline(name) => self.contents(node, context, sections),
                name if context.row.is_some() => {
                    // An empty cell keeps its place, or the next would seem to be in its column.
                    let is_next_cell = matches!(name, "td" | "th") && node.prev_element_sibling().is_some();
                    self.write(if is_next_cell { " | " } else { " " }, context);
                    self.contents(node, context, sections);
                    self.write(" ", context);
                }
                "br" => self.close(),
                "table" => {
                    self.tables_seen += 1;
                    sections.push(self.section(node, Context { table: self.tables_seen, ..context }));
                }
                "tr" if node.has_attr(DATA_ROW) => {
                    let is_marked = is_marked_as_header(node);
                    let is_labelled =
                        !is_marked && node.first_element_child().is_some_and(|cell| cell.has_name("th"));
                    let row = Some(Row { table: context.table, is_marked, is_labelled });
                    sections.push(self.section(node, Context { row, ..listed }));
                }
                "li" | "dt" | "dd" => sections.push(self.section(node, listed)),
                "pre" => sections.push(self.section(node, Context { is_preformatted: true, ..listed })),
                "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                    sections.push(self.section(node, Context { shape: Shape::Heading, ..context }))
                }
                _ => sections.push(self.section(node, context)),
            }
        }
    }

    fn write(&mut self, text: &str, context: Context) {
        for character in text.chars().filter(|c| !matches!(c, '\u{AD}' | '\u{200B}' | '\u{FEFF}')) {
            if character.is_whitespace() && !(context.is_preformatted && self.open.is_some()) {
                self.gap = Some(self.gap == Some(true) || character == '\n');
                continue;
            }
            let block = self.open.get_or_insert(Block {
                text: String::new(),
                shape: context.shape,
                linked: 0,
                row: context.row,
                is_entry: false,
            });
            block.is_entry |= context.is_entry;
            let before = block.text.len();
            let is_unspaced = || block.text.ends_with(is_unspaced_script) && is_unspaced_script(character);
            if self.gap.take().is_some_and(|is_line_break| before > 0 && !(is_line_break && is_unspaced())) {
                block.text.push(' ');
            }
            block.text.push(character);
            block.linked += if context.is_link { block.text.len() - before } else { 0 };
        }
    }

    fn close(&mut self) {
        let block = self.open.take().filter(|block| block.text.contains(char::is_alphanumeric));
        self.blocks.extend(block.map(|block| Block {
            text: block.text.trim_end_matches(|c: char| c.is_whitespace() || c == '|').to_owned(),
            ..block
        }));
    }
}
