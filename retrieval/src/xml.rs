//! XML as a tree of local names and text. No entity is defined, so none can expand or be fetched.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use crate::words::{one_line, power_sign};

pub(crate) const MAX_DEPTH: usize = 512;

#[derive(Default)]
pub(crate) struct Element {
    pub name: String,
    pub content: Vec<Node>,
}

pub(crate) enum Node {
    Element(Element),
    Text(String),
}

/// The root element.
pub(crate) fn parse(xml: &str) -> Result<Element, String> {
    let (mut reader, mut open) = (Reader::from_str(xml), Vec::<Element>::new());
    let named = |tag: BytesStart| Element { name: tag.local_name().into_inner().into(), content: Vec::new() };
    loop {
        let node = match reader.read_event().map_err(|error| format!("its XML is broken ({error})"))? {
            Event::Start(_) if open.len() == MAX_DEPTH => {
                return Err(format!("its XML is nested more than {MAX_DEPTH} deep"));
            }
            Event::Start(tag) => {
                open.push(named(tag));
                continue;
            }
            Event::End(_) => Node::Element(open.pop().unwrap_or_default()),
            Event::Empty(tag) => Node::Element(named(tag)),
            Event::Text(text) => Node::Text(text.xml10_content().into()),
            Event::CData(text) => Node::Text(text.xml10_content().into()),
            Event::GeneralRef(name) => Node::Text(match name.resolve_char_ref() {
                Ok(Some(character)) => character.into(),
                _ => resolve_xml_entity(&name).unwrap_or(" ").into(),
            }),
            Event::Eof => return Err("its XML is unfinished".into()),
            _ => continue,
        };
        match (open.last_mut(), node) {
            (Some(parent), node) => parent.content.push(node),
            (None, Node::Element(root)) => return Ok(root),
            (None, Node::Text(_)) => {}
        }
    }
}

impl Element {
    pub fn children(&self) -> impl Iterator<Item = &Element> {
        self.content.iter().filter_map(|node| match node {
            Node::Element(element) => Some(element),
            Node::Text(_) => None,
        })
    }

    /// Every element at a path such as `Abstract/AbstractText`.
    pub fn all(&self, path: &str) -> Vec<&Element> {
        path.split('/').fold(vec![self], |level, name| {
            level.into_iter().flat_map(Self::children).filter(|child| child.name == name).collect()
        })
    }

    /// On one line. Empty if nothing is at the path.
    pub fn line_at(&self, path: &str) -> String {
        self.all(path).first().map(|element| one_line(&element.text())).unwrap_or_default()
    }

    /// With inline markup left out.
    pub fn text(&self) -> String {
        self.content.iter().fold(String::new(), |before, node| match node {
            Node::Element(element) => {
                let text = element.text();
                let sign = if element.name == "sup" { power_sign(&before, &text) } else { "" };
                before + sign + &text
            }
            Node::Text(text) => before + text,
        })
    }
}
