//! Decodes and checks HTML before it is parsed.

use std::borrow::Cow;
use std::sync::LazyLock;

use encoding_rs::{Encoding, WINDOWS_1252, X_USER_DEFINED};
use regex::{Captures, Regex};

use super::blocks::is_among;
use crate::documents::{ReadError, charset, invalid};
use crate::secrets::pattern;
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
const VOID: &str = "area base br col embed hr img input link meta param source track wbr";

static EMPTY_TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"<([A-Za-z][A-Za-z0-9:_-]*)(\s[^<>]*)?/>"));

/// Decodes the page, and refuses one that is too large or too deep before the parser sees it.
pub(in crate::documents) fn decode(
    bytes: &[u8],
    served_as: Option<&'static Encoding>,
) -> Result<String, ReadError> {
    check_size(bytes.len())?;
    let mut html = charset::try_decode(bytes, served_as.or_else(|| declared(bytes))).map_err(invalid)?;
    if html.starts_with("<?xml") {
        html = close_empty_tags(&html).into_owned();
    }
    check_depth(&html)?;
    Ok(html)
}

/// Refuses HTML that is too large or too deep.
pub(super) fn check(html: &str) -> Result<(), ReadError> {
    check_size(html.len())?;
    check_depth(html)
}

fn check_size(bytes: usize) -> Result<(), ReadError> {
    if bytes > MAX_BYTES {
        return Err(invalid(format!("it is more than {} MB of HTML", MAX_BYTES >> 20)));
    }
    Ok(())
}

fn check_depth(html: &str) -> Result<(), ReadError> {
    if is_too_deep(html) {
        return Err(invalid(format!("its HTML is nested more than {MAX_DEPTH} deep")));
    }
    Ok(())
}

/// Writes XML's `<title/>` as `<title></title>`. Read as HTML, it would take in all that follows.
pub(in crate::documents) fn close_empty_tags(xml: &str) -> Cow<'_, str> {
    EMPTY_TAG.replace_all(xml, |tag: &Captures| match &tag[1] {
        name if is_among(VOID, name) => tag[0].to_owned(),
        name => format!("{}></{name}>", tag[0].trim_end_matches("/>")),
    })
}

pub(in crate::documents) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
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
pub(super) fn is_too_deep(html: &str) -> bool {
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
