//! Parses untrusted XML with `roxmltree`, and finds elements by their local names.

use roxmltree::{Document, Node, ParsingOptions};

use crate::words::{one_line, power_sign};

/// The deepest nesting of XML or HTML that is accepted, because the code that walks the trees is recursive.
pub(crate) const MAX_DEPTH: usize = 512;

/// Accepts a DOCTYPE, which PubMed sends, but never fetches it. Entity declarations are refused, since they can
/// expand a small file into a huge one.
pub(crate) fn parse(xml: &str) -> Result<Document<'_>, String> {
    if xml.contains("<!ENTITY") {
        return Err("its XML declares entities".into());
    }
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let tree = Document::parse_with_options(xml.trim_start(), options)
        .map_err(|error| format!("its XML is broken ({error})"))?;
    let mut level = vec![tree.root_element()];
    for _ in 0..MAX_DEPTH {
        level = level.iter().flat_map(Node::children).filter(Node::is_element).collect();
    }
    if level.is_empty() { Ok(tree) } else { Err(format!("its XML is nested more than {MAX_DEPTH} deep")) }
}

/// Returns every element at a path such as `Abstract/AbstractText`.
pub(crate) fn find_all<'a>(parent: Node<'a, 'a>, path: &str) -> Vec<Node<'a, 'a>> {
    let mut level = vec![parent];
    for name in path.split('/') {
        level = level.iter().flat_map(Node::children).filter(|child| child.has_tag_name(name)).collect();
    }
    level
}

/// Returns the text of the first element at the path on one line, or an empty string if there is none.
pub(crate) fn text_at(parent: Node, path: &str) -> String {
    find_all(parent, path).first().map(|&element| one_line(&text(element))).unwrap_or_default()
}

/// Returns an element's text without its inline markup.
pub(crate) fn text(element: Node) -> String {
    let mut joined = String::new();
    for child in element.children() {
        let part = if child.is_text() { child.text().unwrap_or_default().to_owned() } else { text(child) };
        if child.has_tag_name("sup") {
            joined += power_sign(&joined, &part);
        }
        joined += &part;
    }
    joined
}
