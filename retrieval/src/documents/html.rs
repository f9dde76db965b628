//! Extracts the main text of a web page.

mod blocks;
mod date;
mod role;
mod selection;

use std::panic::catch_unwind;

use dom_query::Document as Dom;
use encoding_rs::{Encoding, WINDOWS_1252, X_USER_DEFINED};

use super::paragraph::{self, Paragraph};
use super::{Article, ReadError, charset, invalid, paragraphs};
use crate::dates;
use crate::words::one_line;
use crate::xml::MAX_DEPTH;

const MAX_BYTES: usize = 16 << 20;
/// The standard looks at 1,024 bytes, but pages put long scripts before their declaration.
const DECLARATION_BYTES: usize = 64 << 10;
const RAW_TEXT: [&str; 4] = ["script", "style", "textarea", "title"];
/// These are the void elements, and those that cannot nest within their own kind.
const NEVER_NESTED: [&str; 22] = [
    "a", "area", "base", "body", "br", "col", "embed", "form", "hr", "html", "img", "input", "link", "meta",
    "option", "p", "param", "rp", "rt", "source", "track", "wbr",
];
/// The end of one of these, or the start of the next, closes everything that was left open in it.
const ITEMS: [&str; 6] = ["dd", "dt", "li", "td", "th", "tr"];
const ITEM_CONTAINERS: [&str; 4] = ["dl", "ol", "ul", "table"];

/// Decodes the page, and refuses one that is too large or too deep before the parser sees it.
pub(super) fn decode(bytes: &[u8], served_as: Option<&'static Encoding>) -> Result<String, ReadError> {
    if bytes.len() > MAX_BYTES {
        return Err(invalid(format!("it is more than {} MB of HTML", MAX_BYTES >> 20)));
    }
    let html = charset::try_decode(bytes, served_as.or_else(|| declared(bytes))).map_err(invalid)?;
    if is_too_deep(&html) {
        return Err(invalid(format!("its HTML is nested more than {MAX_DEPTH} deep")));
    }
    Ok(html)
}

fn declared(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(DECLARATION_BYTES)]).to_ascii_lowercase();
    let mut metas = tags(&head).filter(|tag| name_of(tag) == "meta");
    let encoding = metas.find_map(charset::declared_in)?;
    // A declaration that could be read as ASCII is not in UTF-16.
    Some(if encoding == X_USER_DEFINED { WINDOWS_1252 } else { encoding.output_encoding() })
}

/// Yields the text between `<` and `>`, outside comments and scripts. The HTML must be in lower case.
fn tags(mut html: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            html = html.split_once('<')?.1;
            if let Some(comment) = html.strip_prefix("!--") {
                html = comment.split_once("-->")?.1;
            } else if html.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/') {
                let (tag, rest) = html.split_once('>')?;
                let raw = RAW_TEXT.iter().find(|raw| **raw == name_of(tag) && !tag.ends_with('/'));
                html = raw.map_or(rest, |raw| &rest[rest.find(&format!("</{raw}")).unwrap_or(rest.len())..]);
                return Some(tag);
            }
        }
    })
}

fn name_of(tag: &str) -> &str {
    tag.split(|c: char| c.is_ascii_whitespace() || c == '/').next().unwrap_or_default()
}

/// Estimates the depth from the tags, since building the tree takes time that is quadratic in its depth.
fn is_too_deep(html: &str) -> bool {
    let html = html.to_ascii_lowercase();
    let mut open = Vec::new();
    for tag in tags(&html) {
        let name = name_of(tag);
        if let Some(closed) = tag.strip_prefix('/') {
            let closed = name_of(closed);
            open.truncate(open.iter().rposition(|name| *name == closed).unwrap_or(open.len()));
        } else if ITEMS.contains(&name) {
            let last = open.iter().rposition(|outer| *outer == name || ITEM_CONTAINERS.contains(outer));
            open.truncate(last.filter(|&at| open[at] == name).unwrap_or(open.len()));
            open.push(name);
        } else if !NEVER_NESTED.contains(&name) {
            // A trailing slash closes a tag only in SVG and MathML.
            let is_foreign = || open.iter().chain([&name]).any(|outer| matches!(*outer, "svg" | "math"));
            if !(tag.ends_with('/') && is_foreign()) {
                open.push(name);
            }
        }
        if open.len() > MAX_DEPTH {
            return true;
        }
    }
    false
}

pub(super) fn parse(html: &str) -> Article {
    let options = rs_trafilatura::Options { max_extracted_len: usize::MAX, ..Default::default() };
    let extracted = catch_unwind(|| rs_trafilatura::extract_with_options(html, &options));
    let extracted = extracted.ok().and_then(Result::ok).unwrap_or_default();
    let page = Dom::from(html);
    let (blocks, root) = blocks::of(page.root());
    let is_forum = extracted.metadata.page_type.as_deref() == Some("forum");
    let main = selection::main_text(&blocks, &root, &extracted.content_text, is_forum);
    let main_bytes: usize = main.iter().map(|&at| blocks[at].text.len()).sum();
    let all = Vec::from_iter(blocks.into_iter().map(|block| Paragraph { text: block.text, row: block.row }));
    let (text, tables) = if main_bytes * 20 > extracted.content_text.len() {
        paragraph::join(&all, main)
    } else if extracted.content_text.trim().is_empty() {
        paragraph::join(&all, 0..all.len())
    } else {
        // The text came from data in a script, which a browser would have turned into the page.
        (paragraphs(&extracted.content_text), Vec::new())
    };
    Article {
        title: extracted.metadata.title.or_else(|| Some(one_line(&page.select_single("title").text()))),
        text,
        // The extractor also takes the date of an edit, or one in the text, so it comes second.
        published: date::declared(&page).or_else(|| dates::parse(&extracted.metadata.date?.to_rfc3339())),
        caveat: None,
        tables: Some(tables),
        ..Article::default()
    }
}

/// Works like [`fragment_text`] for text that is mostly plain, so `Vec<T>` stays as it is.
pub(crate) fn title_text(title: &str) -> String {
    fragment_text(&if title.contains("</") { title.to_owned() } else { title.replace('<', "&lt;") })
}

/// Returns a snippet or a title on one line, without its tags and with its entities decoded.
pub(crate) fn fragment_text(html: &str) -> String {
    if !html.contains(['<', '&']) || is_too_deep(html) {
        return one_line(html);
    }
    one_line(&Dom::fragment(html).text())
}
