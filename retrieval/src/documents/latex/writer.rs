//! Writes LaTeX's prose as HTML. Of a command that it does not know, the arguments in braces are kept.

use std::collections::HashMap;

use super::source::{Source, Token, skip_false_branch};
use super::{MAX_DEPTH, linear_math, symbols};
use crate::documents::html::escape;

/// This ends a paragraph.
pub(super) const BREAK: &str = "<br>";
const LEVELS: [&str; 4] = ["chapter", "section", "subsection", "subsubsection"];
const LIGATURES: [(&str, &str); 4] = [("---", "—"), ("--", "–"), ("``", "“"), ("''", "”")];

#[derive(Default)]
pub(super) struct Writer {
    /// The number that each `\label` stands for.
    pub labels: HashMap<String, String>,
    pub included: Vec<String>,
    pub is_too_deep: bool,
    pub depth: usize,
    pub is_numbered: bool,
    pub is_appendix: bool,
    /// The count at each of the [`LEVELS`].
    pub sections: [usize; 4],
    /// How many tables and figures the chapter has had.
    pub captions: HashMap<&'static str, usize>,
    /// `Table` or `Figure`, within one.
    pub float: Option<&'static str>,
    /// The number that a `\label` would get here.
    pub number: Option<String>,
    /// How many numbered lists are open.
    pub lists: usize,
    pub notes: Vec<String>,
}

impl Writer {
    pub fn new(is_numbered: bool) -> Self {
        Self { is_numbered, ..Self::default() }
    }

    pub fn page(&mut self, body: &str) -> String {
        let mut page = self.convert(body);
        for (note, number) in self.notes.iter().zip(1..) {
            page += &format!("<p>[note {number}] {note}</p>");
        }
        page
    }

    pub fn convert(&mut self, latex: &str) -> String {
        self.is_too_deep |= self.depth >= MAX_DEPTH;
        if self.is_too_deep {
            return String::new();
        }
        self.depth += 1;
        let mut html = String::new();
        let mut source = Source::new(latex);
        loop {
            if let Some((_, ligature)) = LIGATURES.iter().find(|(typed, _)| source.eat(typed)) {
                html += ligature;
                continue;
            }
            match source.next() {
                None => break,
                Some(Token::Group(inner)) => html += &self.convert(inner),
                Some(Token::Command(name)) => html += &self.command(name, &mut source),
                Some(Token::Character('$')) if source.eat("$") => html += &display(source.until("$$")),
                Some(Token::Character('$')) => push_math(&mut html, source.until("$"), source.rest),
                Some(Token::Character('\n'))
                    if source.rest.trim_start_matches([' ', '\t']).starts_with('\n') =>
                {
                    html += BREAK
                }
                Some(Token::Character('~' | '&')) => html.push(' '),
                Some(Token::Character('`')) => html.push('‘'),
                Some(Token::Character('<')) => html += "&lt;",
                Some(Token::Character('}')) => {}
                Some(Token::Character(character)) => html.push(character),
            }
        }
        self.depth -= 1;
        html
    }

    fn command(&mut self, name: &str, source: &mut Source) -> String {
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic());
        if let Some(symbol) = symbols::symbol(name) {
            // The space in `Stra\ss e` only ends the name.
            if is_word && symbol.starts_with(char::is_alphabetic) && !name.ends_with("TeX") {
                source.skip_spaces();
            }
            return escape(symbol);
        }
        let is_starred = (is_word || name == "\\") && name != "verb" && source.eat("*");
        match name {
            "begin" => self.environment(source),
            "(" => math(source.until("\\)")),
            "[" => display(source.until("\\]")),
            "ensuremath" => math(source.argument()),
            "\\" | "par" | "newline" | "item" => format!("{BREAK}{}", self.label_of_break(name, source)),
            "bibitem" => {
                source.optional();
                format!("{BREAK}[{}] ", escape(source.argument()))
            }
            "chapter" | "section" | "subsection" | "subsubsection" | "part" | "paragraph"
            | "subparagraph" | "frametitle" => {
                source.optional();
                let level = LEVELS.iter().position(|level| *level == name).filter(|_| !is_starred);
                let number = level.and_then(|level| self.next_section(level));
                format!(
                    "<h4>{} {}</h4>",
                    number.unwrap_or_default(),
                    self.convert(source.argument()).replace(BREAK, " ")
                )
            }
            "appendix" => {
                self.is_appendix = true;
                self.sections = [0; 4];
                String::new()
            }
            "caption" => {
                source.optional();
                let number = if is_starred { None } else { self.next_caption() };
                format!("{BREAK}{}{}{BREAK}", number.unwrap_or_default(), self.convert(source.argument()))
            }
            "label" => {
                let key = source.argument().to_owned();
                self.labels.extend(self.number.clone().map(|number| (key, number)));
                String::new()
            }
            "ref" | "eqref" | "autoref" | "cref" | "Cref" | "pageref" => {
                let key = source.argument();
                self.labels
                    .get(key)
                    .filter(|_| name != "pageref")
                    .cloned()
                    .unwrap_or_else(|| format!("[{}]", escape(key)))
            }
            "footnote" => {
                source.optional();
                let note = self.convert(source.argument()).replace(BREAK, " ");
                self.notes.push(note);
                format!(" [note {}]", self.notes.len())
            }
            "input" | "include" | "subfile" | "bibliography" => {
                source.skip_spaces();
                let file =
                    if source.rest.starts_with('{') { source.argument() } else { source.until_literal("\n") };
                // The other file may hold sections and tables, so the numbers after it are not known.
                self.is_numbered &= name == "bibliography";
                self.included.push(file.trim().to_owned());
                BREAK.into()
            }
            "else" => {
                skip_false_branch(source);
                String::new()
            }
            _ => self.inline_command(name, source),
        }
    }

    /// The optional argument of `\item` is its label, and that of `\\` is a length.
    fn label_of_break(&mut self, name: &str, source: &mut Source) -> String {
        source
            .optional()
            .filter(|_| name == "item")
            .map(|label| self.convert(label) + " ")
            .unwrap_or_default()
    }

    fn next_section(&mut self, level: usize) -> Option<String> {
        self.sections[level] += 1;
        self.sections[level + 1..].fill(0);
        if level == 0 {
            self.captions.clear();
        }
        let top = usize::from(self.sections[0] == 0);
        // A book does not number its fourth level.
        self.number = (self.is_numbered && level < top + 3).then(|| self.section_number(top, level));
        self.number.clone()
    }

    fn section_number(&self, top: usize, level: usize) -> String {
        let written = |at: usize| match self.sections[at] {
            count @ 1..=26 if self.is_appendix && at == top => char::from(b'@' + count as u8).to_string(),
            count => count.to_string(),
        };
        Vec::from_iter((top..=level).map(written)).join(".")
    }

    fn next_caption(&mut self) -> Option<String> {
        let float = self.float.filter(|_| self.is_numbered)?;
        let chapter = if self.sections[0] > 0 { self.section_number(0, 0) + "." } else { String::new() };
        let count = self.captions.entry(float).or_default();
        *count += 1;
        let number = self.number.insert(format!("{chapter}{count}"));
        Some(format!("{float} {number}: "))
    }
}

pub(super) fn math(latex: &str) -> String {
    escape(&linear_math(latex))
}

/// Keeps the mathematics apart from a digit beside it, as in `3$\frac12$`.
fn push_math(html: &mut String, latex: &str, after: &str) {
    let linear = math(latex);
    let is_digit = |c: char| c.is_ascii_digit();
    if html.ends_with(is_digit) && linear.starts_with(is_digit) {
        html.push(' ');
    }
    *html += &linear;
    if linear.ends_with(is_digit) && after.starts_with(is_digit) {
        html.push(' ');
    }
}

pub(super) fn display(latex: &str) -> String {
    format!("{BREAK}{}{BREAK}", math(latex))
}
