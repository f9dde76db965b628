//! Reads the groups of RTF that are not running text: notes, fields, headers, text boxes and equations.

use super::flow::Flow;
use super::tokens::{self, Token};
use super::{Reader, State};
use crate::documents::office::blocks::{self, Block};
use crate::documents::office::line::{Format, without_mark};
use crate::documents::office::symbols::{self, Font};
use crate::documents::office::{counters, equations};
use crate::xml;

/// These hold no text of the page, or hold a second copy for older readers.
const SKIPPED: [&str; 16] = [
    "fonttbl",
    "colortbl",
    "stylesheet",
    "listtable",
    "listoverridetable",
    "revtbl",
    "filetbl",
    "pict",
    "nonshppict",
    "shprslt",
    "nonesttables",
    "sp",
    "xe",
    "tc",
    "pn",
    "template",
];
/// A form's result has this value while it is still the default.
const UNSET_RESULT: i32 = 25;

impl Reader {
    pub(super) fn read_group(&mut self, group: &[Token], state: State, flow: &mut Flow) {
        let is_shown = state.format(&self.fonts).is_shown();
        match tokens::destination(group) {
            name if SKIPPED.contains(&name) => {}
            "info" => self.describe(group),
            "header" | "headerl" | "headerr" | "headerf" => {
                let blocks = self.blocks(group);
                self.headers.extend(blocks);
            }
            "footer" | "footerl" | "footerr" | "footerf" => {
                let blocks = self.blocks(group);
                self.footers.extend(blocks);
            }
            "footnote" | "shptxt" | "dptxbxtext" | "mmath" | "object" if !is_shown => {}
            "footnote" => self.read_note(group, flow),
            "shptxt" | "dptxbxtext" => flow.after.extend(self.blocks(group)),
            "listtext" | "pntext" => {
                let label = blocks::joined(&self.blocks(group));
                // Word's second bullet is the letter o.
                let is_number = label.contains(char::is_alphanumeric) && label != "o";
                flow.label = if is_number { label } else { symbols::telling_bullet(&label, Font::Text) };
            }
            "field" => self.read_field(group, state, flow),
            "mmath" => {
                let source = format!("<math>{}</math>", self.omml(group));
                let equation = xml::parse(&source).map(|tree| equations::omml(tree.root_element()));
                match equation.ok().filter(|text| !text.trim().is_empty()) {
                    Some(text) => flow.line.push_apart(&text),
                    None => self.push_unread_equation(flow),
                }
            }
            "object" => {
                let class = tokens::find(group, "objclass").map(|it| self.fonts.plain_text(it));
                if class.is_some_and(|it| it.trim().starts_with("Equation")) {
                    self.push_unread_equation(flow);
                } else {
                    self.output.note_unread("embedded objects");
                }
            }
            "annotation" => self.output.note_unread("comments"),
            "nesttableprops" => self.read(group, State { shapes_nested_row: true, ..state }, flow),
            // It holds its text twice: in a code page, and then in Unicode.
            "upr" => self.read(tokens::groups(group).last().unwrap_or_default(), state, flow),
            "shpinst" | "do" => self.read(group, state, flow),
            _ if matches!(group, [Token::Word("*", _), ..]) => {}
            _ => self.read(group, state, flow),
        }
    }

    fn push_unread_equation(&mut self, flow: &mut Flow) {
        flow.line.push_apart(equations::UNREAD);
        self.output.note_unread("some equations");
    }

    fn describe(&mut self, info: &[Token]) {
        let in_unicode = tokens::find(info, "ud").unwrap_or_default();
        for name in ["title", "author", "subject", "keywords"] {
            let Some(field) = tokens::find(in_unicode, name).or(tokens::find(info, name)) else { continue };
            let text = self.fonts.plain_text(field);
            if name == "title" {
                self.output.title = Some(text);
            } else {
                self.output.add_keywords(&text);
            }
        }
    }

    fn read_note(&mut self, note: &[Token], flow: &mut Flow) {
        let mut blocks = self.blocks(note);
        // A mark that the author typed stands before the note, and again at its start.
        let mark = match (blocks.first_mut(), flow.line.raised_end()) {
            (Some(Block::Text { text, .. }), Some(own)) if without_mark(text, &own).is_some() => {
                *text = without_mark(text, &own).unwrap_or_default().to_owned();
                flow.line.remove_end();
                own
            }
            _ if tokens::number(note, "ftnalt").is_some() => {
                self.endnotes += 1;
                counters::written(self.endnotes, "lowerRoman")
            }
            _ => {
                self.footnotes += 1;
                self.footnotes.to_string()
            }
        };
        flow.line.push_note_mark(&mark);
        flow.after.extend(Block::note(&format!("note {mark}"), blocks));
    }

    fn read_field(&mut self, field: &[Token], state: State, flow: &mut Flow) {
        let instruction = tokens::find(field, "fldinst").unwrap_or_default();
        let text = self.fonts.plain_text(instruction);
        let format = state.format(&self.fonts);
        if let Some(filled) = tokens::find(instruction, "formfield").and_then(|form| self.form_value(form)) {
            flow.line.push_apart(if format.is_shown() { &filled } else { "" });
        } else if let Some(symbol) = symbols::of_field(&text) {
            flow.line.push(&symbol.to_string(), Format { font: None, ..format });
        } else if text.split_whitespace().next().is_some_and(|it| it.eq_ignore_ascii_case("eq")) {
            self.push_unread_equation(flow);
        } else {
            for result in tokens::groups(field).filter(|it| tokens::destination(it) != "fldinst") {
                self.read(result, state, flow);
            }
        }
    }

    /// Returns the state of a form's tick box, or the entry that is chosen from its list.
    fn form_value(&self, form: &[Token]) -> Option<String> {
        let form = std::iter::once(form)
            .chain(tokens::groups(form))
            .find(|it| tokens::number(it, "fftype").is_some())?;
        let result = tokens::number(form, "ffres").filter(|it| *it != UNSET_RESULT);
        let result = result.or(tokens::number(form, "ffdefres")).unwrap_or(0);
        match tokens::number(form, "fftype")? {
            1 => Some(symbols::tick_box(result == 1).into()),
            2 => {
                let mut entries = tokens::groups(form).filter(|it| tokens::destination(it) == "ffl");
                Some(self.fonts.plain_text(entries.nth(result.try_into().ok()?)?))
            }
            _ => None,
        }
    }

    /// An equation's groups are OMML's elements, with an `m` before each name. This writes them as XML.
    fn omml(&self, parent: &[Token]) -> String {
        let escaped = |group| {
            let text = self.fonts.plain_text(group).replace(char::is_control, "");
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
        };
        let mut source = String::new();
        for group in tokens::groups(parent) {
            let is_run = tokens::number(group, "mr").is_some();
            source += &match tokens::destination(group).strip_prefix('m') {
                _ if is_run => format!("<r><t>{}</t></r>", escaped(group)),
                Some("mathPict") => String::new(),
                Some(
                    name @ ("chr" | "begChr" | "endChr" | "sepChr" | "type" | "pos" | "degHide" | "show"),
                ) => {
                    format!("<{name} val=\"{}\"/>", escaped(group).trim())
                }
                Some(name) if !name.is_empty() => format!("<{name}>{}</{name}>", self.omml(group)),
                _ => self.omml(group),
            };
        }
        source
    }
}
