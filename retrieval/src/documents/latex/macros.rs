//! Expands the macros that a file defines, since authors keep names and results in them.

use std::collections::HashMap;
use std::rc::Rc;

use super::MAX_DEPTH;
use super::source::{Source, VERBATIM, skip_false_branch, verbatim_argument};
use crate::documents::{ReadError, invalid};

const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Each use counts as this many bytes more than its text, so that macros that expand to nothing are bounded too.
const BYTES_PER_USE: usize = 16;
/// A file redefines these only to change how they look.
#[rustfmt::skip]
const STRUCTURE: [&str; 13] = [
    "chapter", "section", "subsection", "subsubsection", "paragraph", "item", "caption", "footnote", "cite", "maketitle",
    "title", "begin", "end",
];

#[derive(Clone)]
struct Macro {
    parameters: usize,
    /// The value of the first parameter, if that is optional.
    default: Option<Rc<str>>,
    body: Rc<str>,
}

struct Expander {
    macros: HashMap<String, Macro>,
    /// The value of each conditional that `\newif` made, by its name without `if`.
    switches: HashMap<String, bool>,
    expanded: String,
    budget: usize,
}

/// Returns the text without its definitions.
pub(super) fn expand(latex: &str) -> Result<String, ReadError> {
    let mut expander = Expander {
        macros: HashMap::new(),
        switches: HashMap::new(),
        expanded: String::new(),
        budget: MAX_EXPANDED_BYTES,
    };
    expander.expand(latex, 0)?;
    Ok(expander.expanded)
}

impl Expander {
    fn expand(&mut self, latex: &str, depth: usize) -> Result<(), ReadError> {
        if depth > MAX_DEPTH {
            return Err(invalid(format!("its macros are nested more than {MAX_DEPTH} deep")));
        }
        let mut source = Source::new(latex);
        while let Some(at) = source.rest.find('\\') {
            self.expanded += &source.rest[..at];
            let start = &source.rest[at..];
            source.rest = &start[1..];
            let name = source.name();
            if self.define(name, &mut source) || self.switch(name, &mut source) {
                continue;
            }
            if let Some(found) = self.macros.get(name).cloned() {
                let body = self.fill(&found, &mut source)?;
                // The braces keep the body's last command from running into the letters after it.
                let is_apart = found.parameters > 0
                    || self.expanded.ends_with(|c: char| c.is_ascii_alphabetic() || "^_".contains(c));
                let is_apart = is_apart
                    && !body.contains(['&', '\n'])
                    && !body.contains("\\begin")
                    && !body.contains("\\end");
                self.expanded += if is_apart { "{" } else { "" };
                self.expand(&body, depth + 1)?;
                self.expanded += if is_apart { "}" } else { "" };
                continue;
            }
            let verbatim = VERBATIM
                .iter()
                .find(|it| source.rest.strip_prefix('{').is_some_and(|rest| rest.starts_with(**it)));
            match (name, verbatim) {
                ("begin", Some(name)) => _ = source.until_literal(&format!("\\end{{{name}")),
                ("verb", _) => _ = verbatim_argument(&mut source),
                _ => {}
            }
            self.expanded += &start[..start.len() - source.rest.len()];
        }
        self.expanded += source.rest;
        Ok(())
    }

    /// Makes, sets or tests a conditional, if that is what the command does.
    fn switch(&mut self, command: &str, source: &mut Source) -> bool {
        if command == "newif" {
            self.switches.insert(source.argument().trim_start_matches("\\if").to_owned(), false);
            return true;
        }
        for (ending, value) in [("true", true), ("false", false)] {
            if let Some(switch) = command.strip_suffix(ending).and_then(|name| self.switches.get_mut(name)) {
                *switch = value;
                return true;
            }
        }
        let value = command.strip_prefix("if").and_then(|name| self.switches.get(name));
        if value == Some(&false) {
            skip_false_branch(source);
        }
        value.is_some()
    }

    /// Takes a definition, if the command opens one.
    fn define(&mut self, command: &str, source: &mut Source) -> bool {
        let is_plain_tex = matches!(command, "def" | "gdef" | "edef");
        let is_environment = matches!(command, "newenvironment" | "renewenvironment");
        let is_latex =
            matches!(command, "newcommand" | "renewcommand" | "providecommand" | "DeclareRobustCommand");
        if command == "let" {
            source.argument();
            source.eat("=");
            source.argument();
            return true;
        }
        if !(is_plain_tex || is_environment || is_latex || command == "DeclareMathOperator") {
            return false;
        }
        source.eat("*");
        let name = source.argument().trim().trim_start_matches('\\');
        let (parameters, default, body) = if is_plain_tex {
            let pattern = source.until_literal("{");
            let body = source.until("}");
            // A macro whose parameters end at some other text is a program, and not a piece of prose.
            if !pattern.bytes().all(|byte| byte == b'#' || byte == b' ' || byte.is_ascii_digit()) {
                return true;
            }
            (pattern.matches('#').count(), None, body)
        } else {
            let count = source.optional().and_then(|count| count.trim().parse().ok());
            (count.unwrap_or(0), source.optional(), source.argument())
        };
        let is_program = body.contains('@') && body.contains('\\') || uses(body, name);
        if is_environment {
            source.argument();
        } else if !is_program && !STRUCTURE.contains(&name) {
            let body =
                if command == "DeclareMathOperator" { &format!("\\operatorname{{{body}}}") } else { body };
            let definition =
                Macro { parameters: parameters.min(9), default: default.map(Rc::from), body: body.into() };
            self.macros.insert(name.to_owned(), definition);
        }
        true
    }

    /// Takes the arguments of a use, and returns the body with them in place.
    fn fill(&mut self, used: &Macro, source: &mut Source) -> Result<String, ReadError> {
        let mut arguments =
            Vec::from_iter(used.default.as_deref().map(|default| source.optional().unwrap_or(default)));
        while arguments.len() < used.parameters {
            arguments.push(source.argument());
        }
        let mut filled = String::new();
        for (at, piece) in used.body.split('#').enumerate() {
            let number = piece.chars().next().and_then(|digit| digit.to_digit(10)).filter(|_| at > 0);
            let (first, rest) =
                match number.and_then(|number| arguments.get((number as usize).checked_sub(1)?)) {
                    Some(argument) => (*argument, &piece[1..]),
                    None => (if at > 0 { "#" } else { "" }, piece),
                };
            let too_large =
                || invalid(format!("its macros expand to more than {} MB", MAX_EXPANDED_BYTES >> 20));
            self.budget =
                self.budget.checked_sub(first.len() + rest.len() + BYTES_PER_USE).ok_or_else(too_large)?;
            filled += first;
            filled += rest;
        }
        Ok(filled)
    }
}

fn uses(body: &str, name: &str) -> bool {
    body.split('\\').skip(1).any(|rest| Source::new(rest).name() == name)
}
