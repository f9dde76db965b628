//! Reads an OpenDocument file's paragraphs, lists and notes.

use super::Reader;
use super::lists::List;
use crate::documents::office::blocks::Block;
use crate::documents::office::line::{Format, Line};
use crate::documents::office::markup::{Element, attribute, children, find, is_true, name};
use crate::documents::office::symbols::tick_box;
use crate::xml;

impl<'a> Reader<'a> {
    pub(super) fn blocks(&mut self, parent: Element<'a>, format: Format) -> Vec<Block> {
        let mut blocks = Vec::new();
        children(parent).for_each(|child| self.push_block(child, format, &mut blocks));
        blocks
    }

    pub(super) fn push_block(&mut self, element: Element<'a>, format: Format, blocks: &mut Vec<Block>) {
        match name(element) {
            "p" => self.push_paragraph(element, "", format, blocks),
            "h" => {
                let is_unnumbered = self.styles.list_of(element) == Some("");
                let number = if is_unnumbered { String::new() } else { self.lists.next_heading(element) };
                self.push_paragraph(element, &number, format, blocks);
            }
            "list" => self.push_list(element, None, format, blocks),
            "table" => blocks.push(self.table(element)),
            "frame" | "control" => {
                let mut line = Line::default();
                self.push_frame(element, &mut line, blocks);
                blocks.extend(Block::paragraph("", &line, false));
            }
            "annotation" => self.output.note_unread("comments"),
            "section" if attribute(element, "display") == Some("none") || is_true(element, "is-hidden") => {}
            // Deleted text is kept among the tracked changes. An index's source is its pattern, not its text.
            "tracked-changes" | "forms" => {}
            other if other.ends_with("-source") => {}
            _ => children(element).for_each(|child| self.push_block(child, format, blocks)),
        }
    }

    fn push_list(
        &mut self,
        element: Element<'a>,
        outer: Option<List<'a>>,
        format: Format,
        blocks: &mut Vec<Block>,
    ) {
        let of_paragraphs = find(element, "list-item/p").and_then(|it| self.styles.list_of(it));
        let list = self.lists.open(element, outer, of_paragraphs);
        for item in children(element) {
            for (at, child) in
                children(item).filter(|it| !matches!(name(*it), "number" | "soft-page-break")).enumerate()
            {
                match name(child) {
                    "list" => self.push_list(child, Some(list), format, blocks),
                    "p" | "h" if at == 0 && name(item) == "list-item" => {
                        let number = self.lists.next(list, item);
                        self.push_paragraph(child, &number, format, blocks);
                    }
                    "h" => self.push_paragraph(child, "", format, blocks),
                    _ => self.push_block(child, format, blocks),
                }
            }
        }
    }

    fn push_paragraph(
        &mut self,
        paragraph: Element<'a>,
        number: &str,
        format: Format,
        blocks: &mut Vec<Block>,
    ) {
        if children(paragraph).any(|it| name(it) == "hidden-paragraph" && is_true(it, "is-hidden")) {
            return;
        }
        let mut line = Line::default();
        let mut after = Vec::new();
        self.push_inline(
            paragraph,
            self.styles.format(paragraph, "paragraph").over(format),
            &mut line,
            &mut after,
        );
        blocks.extend(Block::paragraph(number, &line, name(paragraph) == "h"));
        blocks.extend(after);
    }

    fn push_inline(&mut self, parent: Element<'a>, format: Format, line: &mut Line, after: &mut Vec<Block>) {
        for child in parent.children() {
            match name(child) {
                _ if child.is_text() => {
                    line.push(&child.text().unwrap_or_default().replace('\n', " "), format)
                }
                "span" => {
                    self.push_inline(child, self.styles.format(child, "text").over(format), line, after)
                }
                "s" | "tab" => line.push(" ", format),
                "line-break" => line.break_line(),
                "hidden-text" if is_true(child, "is-hidden") => {}
                "content-control" if is_true(child, "showing-place-holder") => {}
                "content-control" if is_true(child, "checkbox") && format.is_shown() => {
                    line.push_apart(&tick_box(is_true(child, "checked")).to_string());
                }
                "number" | "ruby-text" | "script" | "binary-data" => {}
                "note" | "frame" | "control" | "fieldmark" if !format.is_shown() => {}
                "note" => {
                    let mark = find(child, "note-citation").map(xml::text).unwrap_or_default();
                    line.push_note_mark(&mark);
                    let blocks = find(child, "note-body").map(|it| self.blocks(it, Format::default()));
                    after.extend(Block::note(&format!("note {mark}"), blocks.unwrap_or_default()));
                }
                "frame" | "control" => self.push_frame(child, line, after),
                "fieldmark" => line.push_apart(&super::frames::field_value(child).unwrap_or_default()),
                "annotation" => self.output.note_unread("comments"),
                "a" => self.push_inline(child, format, line, after),
                _ if child.tag_name().namespace().is_some_and(|it| it.contains("drawing")) => {
                    self.push_block(child, Format::default(), after);
                }
                _ => self.push_inline(child, format, line, after),
            }
        }
    }
}
