//! Reads LaTeX, by rewriting it as HTML. Nothing is run, and no other file is opened.

mod environments;
mod inline;
mod macros;
mod math;
mod source;
mod symbols;
mod writer;

use super::html::{self, Styles, fragment_text};
use super::{Article, ReadError, invalid};
use crate::dates;
pub(super) use math::linear_math;
use source::Source;
use writer::Writer;

/// The deepest nesting of groups and environments. Each level reads its text once more.
const MAX_DEPTH: usize = 64;
const MAX_FILES_NAMED: usize = 5;

pub(super) fn parse(latex: &str) -> Result<Article, ReadError> {
    let latex = macros::expand(&source::without_comments(latex))?;
    let (preamble, body) = latex.split_once("\\begin{document}").unwrap_or(("", &latex));
    let body = body.split("\\end{document}").next().unwrap_or_default();
    // The numbers are not known in a file that another one includes, or that sets them itself.
    let is_numbered = !preamble.is_empty() && !latex.contains("\\setcounter{sec");
    let mut writer = Writer::new(is_numbered);
    let mut page = writer.page(body);
    // As in LaTeX, a second pass fills in the references to what comes later.
    if !writer.labels.is_empty() {
        writer = Writer { labels: writer.labels, ..Writer::new(is_numbered) };
        page = writer.page(body);
    }
    if writer.is_too_deep {
        return Err(invalid(format!("its LaTeX is nested more than {MAX_DEPTH} deep")));
    }
    let field = |name| {
        Some(fragment_text(&Writer::default().convert(argument_of(name, &latex)?).replace("<br>", " ")))
    };
    Ok(Article {
        title: field("title"),
        published: field("date").and_then(|date| dates::parse(&date)),
        keywords: Vec::from_iter(["author", "keywords"].into_iter().filter_map(field)).join("\n"),
        caveat: caveat(&writer.included),
        ..html::whole_text(&page, &Styles::default())?
    })
}

/// Returns the argument of the first use of a command.
fn argument_of<'a>(name: &str, latex: &'a str) -> Option<&'a str> {
    let command = format!("\\{name}");
    let rest = latex.split(&command).skip(1).find(|rest| rest.trim_start().starts_with(['{', '[']))?;
    let mut source = Source::new(rest);
    source.optional();
    Some(source.argument())
}

fn caveat(included: &[String]) -> Option<String> {
    let named = included[..included.len().min(MAX_FILES_NAMED)].join(", ");
    let more = if included.len() > MAX_FILES_NAMED { " and others" } else { "" };
    (!included.is_empty()).then(|| format!("the files that it includes are not read with it: {named}{more}"))
}

#[cfg(test)]
mod tests;
