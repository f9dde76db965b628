//! Writes the commands that stand within a sentence.

use super::source::{Source, verbatim_argument};
use super::symbols;
use super::writer::{Writer, math};
use crate::documents::formula::Formula;
use crate::documents::html::escape;

impl Writer {
    pub(super) fn inline_command(&mut self, name: &str, source: &mut Source) -> String {
        let mut within = |tag: &str| format!("<{tag}>{}</{tag}>", self.convert(source.argument()));
        match name {
            "textsuperscript" => within("sup"),
            "textsubscript" => within("sub"),
            "textbf" => within("b"),
            "verb" | "lstinline" => escape(verbatim_argument(source)),
            "url" | "path" => escape(source.argument()),
            "enquote" => format!("“{}”", self.convert(source.argument())),
            "replaced" | "texorpdfstring" => {
                source.optional();
                let shown = self.convert(source.argument());
                source.argument();
                shown
            }
            "frac" | "nicefrac" | "sfrac" => {
                let mut formula = Formula::default();
                formula.push_fraction(&self.convert(source.argument()), &self.convert(source.argument()));
                format!(" {}", formula.finish())
            }
            "SI" | "qty" | "SIrange" | "qtyrange" | "numrange" | "si" | "unit" => quantity(name, source),
            "and" => ", ".into(),
            _ if symbols::is_space(name) => " ".into(),
            _ if symbols::accent(name).is_some() => {
                let letter = source.argument();
                if matches!(letter, "\\i" | "\\j") {
                    source.skip_spaces();
                }
                symbols::accented(name, &self.convert(letter))
            }
            _ if name.to_ascii_lowercase().contains("cite") && name != "nocite" => {
                let places = Vec::from_iter([source.optional(), source.optional()].into_iter().flatten());
                let place =
                    places.last().filter(|it| !it.is_empty()).map(|it| format!(", {}", self.convert(it)));
                format!(" [{}{}]", escape(source.argument()), place.unwrap_or_default())
            }
            _ => skip_unseen(name, source).into(),
        }
    }
}

/// Writes a command of the siunitx package: its figures, then its unit.
fn quantity(name: &str, source: &mut Source) -> String {
    source.optional();
    let count = if name.ends_with("range") { 2 } else { usize::from(matches!(name, "SI" | "qty")) };
    let mut written = Vec::from_iter((0..count).map(|_| math(source.argument()))).join("–");
    if name != "numrange" {
        let pieces =
            source.argument().split('\\').enumerate().map(|(at, piece)| match symbols::unit(piece.trim()) {
                Some(unit) if at > 0 => unit.to_owned(),
                _ if at > 0 => format!("{{\\{piece}}}"),
                _ => piece.to_owned(),
            });
        written += &format!("{}{}", if count > 0 { " " } else { "" }, math(&String::from_iter(pieces)));
    }
    written
}

/// Skips a command's options, and the arguments that are not text. Returns a space if that might join two words.
fn skip_unseen(name: &str, source: &mut Source) -> &'static str {
    match name {
        "cmidrule" => {
            source.optional();
            if source.eat("(") {
                source.until_literal(")");
            }
            source.argument();
        }
        "vskip" | "hskip" | "kern" | "looseness" | "tabcolsep" | "itemsep" | "parskip" | "parindent" => {
            source.rest = source
                .rest
                .trim_start_matches([' ', '=', '-'])
                .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.');
        }
        "toprule" | "midrule" | "bottomrule" | "addlinespace" | "linebreak" | "pagebreak" => {
            source.optional();
        }
        _ => {
            let mut after = *source;
            if after.optional().is_some() && after.rest.starts_with('{') {
                *source = after;
            }
            for _ in 0..symbols::unseen_arguments(name) {
                source.optional();
                source.argument();
            }
        }
    }
    if name == "hspace" { " " } else { "" }
}
