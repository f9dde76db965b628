//! Writes LaTeX's lists, tables and other environments as HTML.

use std::collections::HashMap;

use super::source::{Source, Token, VERBATIM, split};
use super::writer::{BREAK, Writer, display};
use crate::documents::html::{escape, fragment_text};

const ROW_ENDS: [Token; 2] = [Token::Command("\\"), Token::Command("tabularnewline")];
const EQUATIONS: [&str; 8] =
    ["equation", "align", "alignat", "gather", "multline", "eqnarray", "displaymath", "math"];
/// Comments, and programs that draw.
const UNSEEN: [&str; 5] = ["comment", "tikzpicture", "picture", "pspicture", "filecontents"];
/// The numbering of lists within lists, as HTML names it.
const LIST_STYLES: [&str; 4] = ["1", "a", "i", "A"];

impl Writer {
    /// Takes an environment whose `\begin` has been taken.
    pub(super) fn environment(&mut self, source: &mut Source) -> String {
        let full_name = source.argument();
        let mut body = Source::new(source.environment(full_name));
        let name = full_name.trim_end_matches('*');
        // A label within it does not stand for the section's number.
        let outer_number = self.number.take();
        let outer_float = self.float;
        let html = match name {
            _ if UNSEEN.contains(&name) => String::new(),
            _ if EQUATIONS.contains(&name) => {
                if name == "alignat" {
                    body.argument();
                }
                String::from_iter(split(body.rest, &ROW_ENDS).into_iter().map(display))
            }
            _ if VERBATIM.contains(&name) => {
                skip_arguments(&mut body, usize::from(name == "minted"));
                format!("<pre>{}</pre>", escape(body.rest))
            }
            "tabular" | "tabularx" | "tabulary" | "longtable" | "tblr" => {
                self.float = if name == "longtable" { Some("Table") } else { self.float };
                skip_arguments(
                    &mut body,
                    if matches!(full_name, "tabular*" | "tabularx" | "tabulary") { 2 } else { 1 },
                );
                self.table(body.rest)
            }
            "enumerate" => self.numbered_list(body),
            "abstract" => format!("<h4>Abstract</h4>{}{BREAK}", self.convert(body.rest)),
            _ => {
                self.float = match name {
                    "table" | "wraptable" | "sidewaystable" => Some("Table"),
                    "figure" | "wrapfigure" | "sidewaysfigure" => Some("Figure"),
                    "subfigure" | "subtable" => None,
                    _ => self.float,
                };
                skip_arguments(&mut body, layout_arguments(name));
                format!("{BREAK}{}{BREAK}", self.convert(body.rest))
            }
        };
        self.number = outer_number;
        self.float = outer_float;
        html
    }

    fn numbered_list(&mut self, mut body: Source) -> String {
        let options = body.optional().unwrap_or_default();
        let named = [
            ("\\alph", "a"),
            ("(a)", "a"),
            ("\\Alph", "A"),
            ("\\roman", "i"),
            ("(i)", "i"),
            ("\\Roman", "I"),
        ];
        let style = named.iter().find(|(name, _)| options.contains(name)).map(|(_, style)| *style);
        let start =
            options.split(',').find_map(|option| option.trim().strip_prefix("start=")?.parse::<u32>().ok());
        let mut html = format!(
            "<ol type={} start={}>",
            style.unwrap_or(LIST_STYLES[self.lists % 4]),
            start.unwrap_or(1)
        );
        self.lists += 1;
        for item in split(body.rest, &[Token::Command("item")]).into_iter().skip(1) {
            let mut item = Source::new(item);
            // An item with a label of its own takes no number.
            html += &match item.optional() {
                Some(label) => format!("<div>{} {}</div>", self.convert(label), self.convert(item.rest)),
                None => format!("<li>{}</li>", self.convert(item.rest)),
            };
        }
        self.lists -= 1;
        html + "</ol>"
    }

    /// The rows above the first rule within the table are its header, if that rule is a `\midrule`.
    fn table(&mut self, body: &str) -> String {
        let rows = split(body, &ROW_ENDS);
        let header_rows = rows.iter().position(|row| row.contains("\\midrule")).unwrap_or(0);
        // LaTeX writes an empty cell in each place that a `\multirow` covers, and HTML writes none.
        let mut last_covered_row = HashMap::new();
        let mut html = String::from("<table>");
        for (at, row) in rows.into_iter().enumerate() {
            let tag = if at < header_rows { "th" } else { "td" };
            let mut row = Source::new(row);
            if at > 0 && row.rest.starts_with('[') {
                row.optional();
            }
            html += "<tr>";
            let mut column = 0_usize;
            for cell in split(row.rest, &[Token::Character('&')]) {
                let (columns, cell) = spanning(cell, "\\multicolumn");
                let (count, cell) = spanning(cell, "\\multirow");
                let mut text = self.convert(cell).replace(BREAK, " ");
                // A table within a cell only breaks its lines.
                if text.contains("<table>") {
                    text = escape(&fragment_text(&text.replace("<tr>", "<tr><td> ")));
                }
                if last_covered_row.get(&column).is_none_or(|last| *last < at) || !text.trim().is_empty() {
                    html += &format!("<{tag} colspan={columns} rowspan={count}>{text}</{tag}>");
                    last_covered_row.insert(column, at + count - 1);
                }
                column += columns;
            }
        }
        html + "</table>"
    }
}

/// Returns how many columns or rows a cell spans by this command, and the cell's text.
fn spanning<'a>(cell: &'a str, command: &str) -> (usize, &'a str) {
    let found = cell.split_once(command).filter(|(before, _)| !before.contains("\\begin"));
    let Some((_, rest)) = found else { return (1, cell) };
    let mut source = Source::new(rest);
    source.optional();
    let count = source.argument().trim().parse::<u16>().map_or(1, |count| usize::from(count.max(1)));
    skip_arguments(&mut source, 1);
    source.skip_spaces();
    (count, source.rest)
}

/// Returns how many arguments say how wide or where an environment is.
fn layout_arguments(name: &str) -> usize {
    match name {
        "wrapfigure" | "wraptable" => 2,
        "minipage" | "subfigure" | "subtable" | "multicols" | "thebibliography" | "adjustbox" | "spacing"
        | "column" | "otherlanguage" => 1,
        _ => 0,
    }
}

/// Skips this many arguments, and the options around them.
fn skip_arguments(source: &mut Source, count: usize) {
    while source.optional().is_some() {}
    for _ in 0..count {
        source.argument();
        source.optional();
    }
}
