//! Renders a page as paragraphs of text, worded and spaced as a browser shows them.

use std::ops::Range;

use dom_query::NodeRef;

use super::role::Role;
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
    is_row: bool,
}

#[derive(Default)]
struct Writer {
    blocks: Vec<Block>,
    open: Option<Block>,
    /// This is `Some` if white space came since the last word, and `Some(true)` if that included a line break.
    gap: Option<bool>,
}

pub(super) fn of(root: NodeRef) -> (Vec<Block>, Section) {
    let mut writer = Writer::default();
    let context = Context { shape: Shape::Plain, is_link: false, is_preformatted: false, is_row: false };
    let whole = writer.section(root, context);
    (writer.blocks, whole)
}

pub(super) fn is_among(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|listed| listed == name)
}

fn is_data_row(row: NodeRef) -> bool {
    !dom_query::Selection::from(row).select(LAYOUT).exists() && row.element_children().len() > 1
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
                name if context.is_row => {
                    // An empty cell keeps its place, or the next would seem to be in its column.
                    let is_next_cell = matches!(name, "td" | "th") && node.prev_element_sibling().is_some();
                    self.write(if is_next_cell { " | " } else { " " }, context);
                    self.contents(node, context, sections);
                    self.write(" ", context);
                }
                "br" => self.close(),
                "tr" if is_data_row(node) => {
                    sections.push(self.section(node, Context { is_row: true, ..listed }));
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
            let block =
                self.open.get_or_insert(Block { text: String::new(), shape: context.shape, linked: 0 });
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
