//! Reads what a Word paragraph holds: runs, fields, note marks, equations and drawings.

use super::{Reader, is_placeholder};
use crate::documents::office::blocks::Block;
use crate::documents::office::line::{Format, Line, without_mark};
use crate::documents::office::markup::{
    Element, attribute, children, children_named, find, first_alternative, is_true, name, number_at, switch,
};
use crate::documents::office::symbols::{self, Font};
use crate::documents::office::{counters, drawing, equations};
use crate::xml;

#[derive(Default)]
pub(super) struct OpenParagraph {
    pub line: Line,
    /// The notes and text boxes, which are written after the paragraph.
    after: Vec<Block>,
}

/// A field is an instruction, which is not shown, and often a result, which is.
#[derive(Default)]
pub(super) struct Field {
    instruction: String,
    has_result: bool,
    /// Whether the field stands in the instruction of another.
    is_in_instruction: bool,
    /// Whether a tick box or a choice was written in place of the result.
    is_replaced: bool,
}

impl OpenParagraph {
    pub fn close(&mut self, number: &str, is_heading: bool, blocks: &mut Vec<Block>) {
        let Self { line, after } = std::mem::take(self);
        blocks.extend(Block::paragraph(number, &line, is_heading));
        blocks.extend(after);
    }
}

impl Reader<'_> {
    pub(super) fn push_inline(&mut self, element: Element, format: Format, open: &mut OpenParagraph) {
        let is_in_result =
            self.fields.last().is_none_or(|it| it.has_result && !it.is_in_instruction && !it.is_replaced);
        match name(element) {
            "r" => self.push_run(element, self.styles.of_run(element, format), open),
            // These hold deleted text, ruby annotations and formatting.
            "del" | "moveFrom" | "rt" | "pPr" | "rPr" | "sdtPr" | "sdtEndPr" => {}
            "fldChar" => self.push_field_mark(element, format, &mut open.line),
            "instrText" => {
                if let Some(field) = self.fields.last_mut() {
                    field.instruction += &xml::text(element);
                }
            }
            "t" | "tab" | "ptab" | "br" | "cr" | "sym" | "noBreakHyphen" if !is_in_result => {}
            "t" => open.line.push(&xml::text(element).replace('\n', " "), format),
            "tab" | "ptab" => open.line.push(" ", format),
            "noBreakHyphen" => open.line.push("-", format),
            "sym" | "symEx" => open.line.push(&symbol(element).to_string(), Format { font: None, ..format }),
            "br" | "cr" if format.is_shown() => open.line.break_line(),
            "oMath" | "oMathPara" if format.is_shown() => open.line.push_apart(&equations::omml(element)),
            "drawing" | "pict" | "object" if format.is_shown() => self.push_drawing(element, open),
            "oMath" | "oMathPara" | "drawing" | "pict" | "object" => {}
            "commentReference" => self.output.note_unread("comments"),
            "sdt" if is_placeholder(element) => {}
            "sdt" if find(element, "sdtPr/checkbox").is_some() => {
                let is_ticked = switch(element, "sdtPr/checkbox/checked") == Some(true);
                open.line.push_apart(&symbols::tick_box(is_ticked).to_string());
            }
            "fldSimple" if find(element, "r").is_none() => {
                self.push_instruction(
                    attribute(element, "instr").unwrap_or_default(),
                    format,
                    &mut open.line,
                );
            }
            "AlternateContent" => {
                if let Some(chosen) = first_alternative(element) {
                    self.push_inline(chosen, format, open);
                }
            }
            _ => children(element).for_each(|child| self.push_inline(child, format, open)),
        }
    }

    fn push_run(&mut self, run: Element, format: Format, open: &mut OpenParagraph) {
        let mut rest = children(run);
        while let Some(child) = rest.next() {
            if !matches!(name(child), "footnoteReference" | "endnoteReference") {
                self.push_inline(child, format, open);
                continue;
            }
            let own_mark = if is_true(child, "customMarkFollows") { rest.next() } else { None };
            let own_mark =
                own_mark.map(|it| if name(it) == "sym" { symbol(it).to_string() } else { xml::text(it) });
            self.push_note(child, own_mark, format, open);
        }
    }

    fn push_note(
        &mut self,
        reference: Element,
        own_mark: Option<String>,
        format: Format,
        open: &mut OpenParagraph,
    ) {
        let notes =
            if name(reference) == "footnoteReference" { &mut self.footnotes } else { &mut self.endnotes };
        let id = attribute(reference, "id").unwrap_or_default();
        if format.is_hidden == Some(true) {
            return;
        }
        let numbered = || {
            let mark = counters::written(notes.next_number, notes.style);
            notes.next_number = notes.next_number.saturating_add(1);
            mark
        };
        let is_typed = own_mark.is_some();
        let mark =
            own_mark.unwrap_or_else(|| notes.marks.entry(id.to_owned()).or_insert_with(numbered).clone());
        // A struck note keeps its number, but goes with the text that it belongs to.
        if !format.is_shown() {
            return;
        }
        open.line.push_note_mark(&mark);
        let Some(note) = notes.waiting.remove(id) else { return };
        // Marks within a note are not followed, so that a chain of notes cannot exhaust the stack.
        let waiting =
            [&mut self.footnotes, &mut self.endnotes].map(|notes| std::mem::take(&mut notes.waiting));
        let mut blocks = self.separate_blocks(note);
        // A mark that the author typed stands at the start of the note too.
        if let Some(Block::Text { text, .. }) = blocks.first_mut().filter(|_| is_typed) {
            *text = without_mark(text, &mark).unwrap_or(text).to_owned();
        }
        [self.footnotes.waiting, self.endnotes.waiting] = waiting;
        open.after.extend(Block::note(&format!("note {mark}"), blocks));
    }

    fn push_field_mark(&mut self, mark: Element, format: Format, line: &mut Line) {
        match attribute(mark, "fldCharType") {
            Some("begin") => {
                let is_in_instruction =
                    self.fields.last().is_some_and(|it| !it.has_result || it.is_in_instruction);
                let filled = find(mark, "ffData").and_then(form_value);
                if let Some(filled) = filled.as_ref().filter(|_| format.is_shown()) {
                    line.push_apart(filled);
                }
                self.fields.push(Field {
                    is_in_instruction,
                    is_replaced: filled.is_some(),
                    ..Field::default()
                });
            }
            Some("separate") => {
                if let Some(field) = self.fields.last_mut() {
                    field.has_result = true;
                }
            }
            _ => {
                if let Some(field) = self.fields.pop().filter(|it| !it.has_result && !it.is_in_instruction) {
                    self.push_instruction(&field.instruction, format, line);
                }
            }
        }
    }

    /// Some fields store no result, because Word draws them from the instruction.
    fn push_instruction(&mut self, instruction: &str, format: Format, line: &mut Line) {
        if let Some(symbol) = symbols::of_field(instruction) {
            line.push(&symbol.to_string(), Format { font: None, ..format });
        } else if instruction.split_whitespace().next().is_some_and(|it| it.eq_ignore_ascii_case("eq")) {
            self.push_unread_equation(line);
        }
    }

    fn push_unread_equation(&mut self, line: &mut Line) {
        line.push_apart(equations::UNREAD);
        self.output.note_unread("some equations");
    }

    fn push_drawing(&mut self, element: Element, open: &mut OpenParagraph) {
        match name(element) {
            "txbxContent" => open.after.extend(self.separate_blocks(element)),
            "textpath" => open.after.extend(attribute(element, "string").map(Block::plain)),
            "OLEObject" if attribute(element, "ProgID").is_some_and(|it| it.starts_with("Equation")) => {
                self.push_unread_equation(&mut open.line);
            }
            "OLEObject" => self.output.note_unread("embedded objects"),
            "control" => self.output.note_unread("ActiveX controls"),
            "docPr" => self.output.add_keywords(attribute(element, "descr").unwrap_or_default()),
            "chart" | "relIds" => {
                open.after.extend(drawing::linked(element, self.package, &self.links, self.output))
            }
            "anchor" | "inline" if find(element, "docPr").is_some_and(|it| is_true(it, "hidden")) => {}
            "Fallback" => {}
            _ => children(element).for_each(|child| self.push_drawing(child, open)),
        }
    }
}

/// Returns the state of a form's tick box, or the entry that is chosen from its list.
fn form_value(data: Element) -> Option<String> {
    if let Some(tick_box) = find(data, "checkBox") {
        let is_ticked = switch(tick_box, "checked").or(switch(tick_box, "default")) == Some(true);
        return Some(symbols::tick_box(is_ticked).into());
    }
    let list = find(data, "ddList")?;
    let chosen = number_at(list, "result").or(number_at(list, "default")).unwrap_or(0);
    attribute(children_named(list, "listEntry").nth(chosen)?, "val").map(str::to_owned)
}

/// Reads a `w:sym` element.
pub(in crate::documents::office) fn symbol(element: Element) -> char {
    let code = attribute(element, "char").and_then(|code| u32::from_str_radix(code, 16).ok());
    let font = Font::named(attribute(element, "font").unwrap_or_default());
    code.and_then(char::from_u32).map_or(symbols::UNKNOWN, |stored| font.draw(stored))
}
