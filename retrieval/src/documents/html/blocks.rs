//! Renders a page as paragraphs of text, worded and spaced as a browser shows them.

use std::ops::Range;

use dom_query::NodeRef;

use super::role::Role;
use crate::documents::paragraph::Row;
use crate::words::{is_unspaced_script, power_sign};

const INVISIBLE: &str = "head script style noscript template svg iframe object canvas select button textarea rt rp annotation del";
const INLINE: &str = "a abbr acronym b bdi bdo big cite code data dfn em font i img ins kbd label mark nobr q rb ruby s \
    samp small span strike strong sub time tt u var wbr math mi mn mo mrow msub msup mtext semantics";
/// A table whose cells hold any of these is used for layout, and not for data.
const LAYOUT: &str = "table, h1, h2, h3, p + p, br + br";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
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
}

/// An element, with the range of the blocks within it.
pub(super) struct Section {
    pub role: Role,
    pub blocks: Range<usize>,
    pub children: Vec<Section>,
}

#[derive(Clone, Copy)]
struct Context {
    shape: Shape,
    is_link: bool,
    is_preformatted: bool,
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
    let context =
        Context { shape: Shape::Plain, is_link: false, is_preformatted: false, table: 0, row: None };
    let whole = writer.section(root, context);
    (writer.blocks, whole)
}

pub(super) fn is_among(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|listed| listed == name)
}

fn is_data_row(row: NodeRef) -> bool {
    !dom_query::Selection::from(row).select(LAYOUT).exists() && row.element_children().len() > 1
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

fn is_hidden(element: &NodeRef) -> bool {
    let style = element.attr("style").unwrap_or_default().replace(' ', "").to_lowercase();
    // Pages hide their whole body until a script has run.
    (style.contains("display:none") || element.has_attr("hidden")) && element.text().len() < 500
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
            let Some(name) = node.node_name().filter(|name| !is_among(INVISIBLE, name) && !is_hidden(&node))
            else {
                continue;
            };
            let listed = Context { shape: Shape::Listed, ..context };
            match &*name {
                "a" if node.has_attr("href") => {
                    self.contents(node, Context { is_link: true, ..context }, sections)
                }
                "sup" => {
                    let before = self.open.as_ref().filter(|_| self.gap.is_none());
                    self.write(power_sign(before.map_or("", |block| &block.text), &node.text()), context);
                    self.contents(node, context, sections);
                }
                name if is_among(INLINE, name) => self.contents(node, context, sections),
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
                "tr" if is_data_row(node) => {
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
            });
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
