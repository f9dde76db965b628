//! The main text of a web page.

mod blocks;
mod choice;
mod role;

use std::panic::catch_unwind;

use dom_query::Document as Dom;
use encoding_rs::{Encoding, WINDOWS_1252, X_USER_DEFINED};

use super::{Article, charset, paragraphs};
use crate::words::one_line;
use crate::xml::MAX_DEPTH;

const MAX_BYTES: usize = 16 << 20;
/// The standard looks at 1,024 bytes, but pages put long scripts before their declaration.
const DECLARATION_BYTES: usize = 64 << 10;
const RAW_TEXT: [&str; 4] = ["script", "style", "textarea", "title"];
/// Void elements, and those that the next of their kind closes.
const NEVER_NESTED: [&str; 28] = [
    "a", "area", "base", "body", "br", "col", "dd", "dt", "embed", "form", "hr", "html", "img", "input",
    "li", "link", "meta", "option", "p", "param", "rp", "rt", "source", "td", "th", "tr", "track", "wbr",
];

/// Refuses what is past the limits, before the parser sees it.
pub(super) fn decode(bytes: &[u8], served_as: Option<&'static Encoding>) -> Result<String, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is more than {} MB of HTML", MAX_BYTES >> 20));
    }
    let html = charset::decode(bytes, served_as.or_else(|| declared(bytes)));
    if is_too_deep(&html) { Err(format!("its HTML is nested more than {MAX_DEPTH} deep")) } else { Ok(html) }
}

fn declared(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(DECLARATION_BYTES)]).to_ascii_lowercase();
    let mut metas = tags(&head).filter(|tag| name_of(tag) == "meta");
    let encoding = metas.find_map(|tag| charset::named_in(tag.as_bytes()))?;
    // A declaration that could be read as ASCII is not in UTF-16.
    Some(if encoding == X_USER_DEFINED { WINDOWS_1252 } else { encoding.output_encoding() })
}

/// What stands between `<` and `>`, outside comments and scripts. The HTML is in lower case.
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

/// An estimate, since building the tree takes time that grows with the square of its depth.
fn is_too_deep(html: &str) -> bool {
    let (html, mut open) = (html.to_ascii_lowercase(), Vec::new());
    for tag in tags(&html) {
        if let Some(closed) = tag.strip_prefix('/') {
            let closed = name_of(closed);
            open.truncate(open.iter().rposition(|name| *name == closed).unwrap_or(open.len()));
        } else if !tag.ends_with('/') && !NEVER_NESTED.contains(&name_of(tag)) {
            open.push(name_of(tag));
        }
        if open.len() > MAX_DEPTH {
            return true;
        }
    }
    false
}

pub(super) fn parse(html: &str) -> Article {
    let options = rs_trafilatura::Options { max_extracted_len: usize::MAX, ..Default::default() };
    let found = catch_unwind(|| rs_trafilatura::extract_with_options(html, &options));
    let found = found.ok().and_then(Result::ok).unwrap_or_default();
    let page = Dom::from(html);
    let (blocks, whole) = blocks::of(page.root());
    let is_forum = found.metadata.page_type.as_deref() == Some("forum");
    let main = choice::main_text(&blocks, &whole, &found.content_text, is_forum);
    let text = if main.iter().map(|text| text.len()).sum::<usize>() * 20 > found.content_text.len() {
        main.join("\n\n")
    } else if found.content_text.trim().is_empty() {
        blocks.iter().map(|block| &*block.text).collect::<Vec<_>>().join("\n\n")
    } else {
        // It came from data in a script, which a browser would have turned into the page.
        paragraphs(&found.content_text)
    };
    Article {
        title: found.metadata.title.or_else(|| Some(one_line(&page.select_single("title").text()))),
        text,
        published: found.metadata.date.map(|time| time.date_naive().to_string()),
        caveat: None,
    }
}

/// A snippet or a title without its highlighting and entities, on one line.
pub(crate) fn fragment_text(html: &str) -> String {
    if !html.contains(['<', '&']) || is_too_deep(html) {
        return one_line(html);
    }
    one_line(&Dom::fragment(html).text())
}
