//! Reads Rich Text Format, as it would be printed with every tracked change accepted.

mod flow;
mod fonts;
mod groups;
mod tokens;

use std::collections::HashSet;

use super::blocks::Block;
use super::line::{Format, Script};
use super::output::Output;
use crate::documents::Article;
use flow::Flow;
use fonts::{Decoder, Fonts};
use tokens::Token;

/// Text that is moved up or down by this many half points counts as a script.
const SCRIPT_OFFSET: f64 = 6.0;
const BODY_OUTLINE_LEVEL: i32 = 9;

struct Reader {
    fonts: Fonts,
    heading_styles: HashSet<i32>,
    output: Output,
    headers: Vec<Block>,
    footers: Vec<Block>,
    footnotes: u32,
    endnotes: u32,
}

/// What a group inherits from the one around it. RTF repeats a style's formatting wherever the style is used.
#[derive(Clone, Copy, Default)]
struct State {
    format: Format,
    font: i32,
    is_deleted: bool,
    is_heading: bool,
    table_depth: usize,
    /// Whether the words that shape a row are those of a nested table.
    shapes_nested_row: bool,
    /// The number of characters that follow each `\u` for readers that do not know it.
    stand_ins: usize,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Article, String> {
    let (document, is_closed) = tokens::parse(bytes)?;
    let fonts = Fonts::new(&document);
    let styles = tokens::groups(&document)
        .filter(|it| tokens::destination(it) == "stylesheet")
        .flat_map(tokens::groups);
    let is_heading = |style: &&[Token]| fonts.plain_text(style).trim().to_lowercase().starts_with("heading ");
    let heading_styles = styles.filter(is_heading).filter_map(|style| tokens::number(style, "s")).collect();
    let mut reader = Reader {
        fonts,
        heading_styles,
        output: Output::default(),
        headers: Vec::new(),
        footers: Vec::new(),
        footnotes: 0,
        endnotes: 0,
    };
    let body = reader.blocks(&document);
    let Reader { mut output, headers, footers, .. } = reader;
    if !is_closed {
        output.note_unread("the end of the file, which is cut short");
    }
    output.write_margin(headers)?;
    output.write(body)?;
    output.location.heading = None;
    output.write_margin(footers)?;
    Ok(output.finish())
}

impl State {
    fn format(self, fonts: &Fonts) -> Format {
        let is_hidden = self.is_deleted || self.format.is_hidden == Some(true);
        Format { is_hidden: Some(is_hidden), font: Some(fonts.font(self.font)), ..self.format }
    }
}

impl Reader {
    fn blocks(&mut self, group: &[Token]) -> Vec<Block> {
        let mut flow = Flow::default();
        self.read(
            group,
            State { font: self.fonts.default_number, stand_ins: 1, ..State::default() },
            &mut flow,
        );
        flow.finish()
    }

    fn read(&mut self, group: &[Token], mut state: State, flow: &mut Flow) {
        let mut decoder = Decoder::default();
        for token in group {
            if decoder.accept(token, state.stand_ins, &self.fonts, state.font) {
                continue;
            }
            flow.line.push(&decoder.take(&self.fonts, state.font), state.format(&self.fonts));
            match token {
                Token::Group(inner) => self.read_group(inner, state, flow),
                Token::Word(word, number) => self.apply(word, *number, &mut state, flow),
                Token::Text(_) | Token::Byte(_) => {}
            }
        }
        flow.line.push(&decoder.take(&self.fonts, state.font), state.format(&self.fonts));
    }

    fn apply(&self, word: &str, number: Option<i32>, state: &mut State, flow: &mut Flow) {
        let is_on = number != Some(0);
        let count = number.unwrap_or(0).max(0) as usize;
        let offset = number.map_or(SCRIPT_OFFSET, f64::from);
        match word {
            "par" if state.is_deleted => flow.label.clear(),
            "par" | "sect" => flow.end_paragraph(state.table_depth, state.is_heading),
            "line" | "page" | "column" => flow.line.break_line(),
            "cell" => flow.end_cell(1),
            "nestcell" => flow.end_cell(state.table_depth.max(2)),
            "row" => flow.end_row(1),
            "nestrow" => flow.end_row(state.table_depth.max(2)),
            "trowd" | "trhdr" | "clvmrg" | "clmrg" | "cellx" => {
                flow.shape_row(word, number.unwrap_or(0), state.shapes_nested_row);
            }
            "pard" => *state = State { is_heading: false, table_depth: 0, ..*state },
            "intbl" => state.table_depth = state.table_depth.max(1),
            "itap" => state.table_depth = count,
            "s" => state.is_heading = self.heading_styles.contains(&number.unwrap_or(0)),
            "outlinelevel" => state.is_heading = number.unwrap_or(0) < BODY_OUTLINE_LEVEL,
            "plain" => {
                *state = State {
                    format: Format::default(),
                    font: self.fonts.default_number,
                    is_deleted: false,
                    ..*state
                };
            }
            "f" => state.font = number.unwrap_or(0),
            "uc" => state.stand_ins = count,
            "b" => state.format.is_bold = Some(is_on),
            "strike" | "striked" => state.format.is_struck = Some(is_on),
            "v" => state.format.is_hidden = Some(is_on),
            "deleted" | "mvf" => state.is_deleted = is_on,
            "super" if is_on => state.format.script = Some(Script::Raised),
            "sub" if is_on => state.format.script = Some(Script::Lowered),
            "nosupersub" | "super" | "sub" => state.format.script = None,
            "up" => state.format.script = Some(Script::of_offset(offset, SCRIPT_OFFSET)),
            "dn" => state.format.script = Some(Script::of_offset(-offset, SCRIPT_OFFSET)),
            _ => flow.line.push(character(word), Format { font: None, ..state.format(&self.fonts) }),
        }
    }
}

/// Returns the character that a control word stands for, if any.
fn character(word: &str) -> &'static str {
    match word {
        "tab" | "~" | "emspace" | "enspace" | "qmspace" => " ",
        "_" => "-",
        "emdash" => "—",
        "endash" => "–",
        "bullet" => "•",
        "lquote" => "‘",
        "rquote" => "’",
        "ldblquote" => "“",
        "rdblquote" => "”",
        "zwj" => "\u{200D}",
        "zwnj" => "\u{200C}",
        _ => "",
    }
}
