//! Finds XML elements and attributes by their local names, since each office format has several sets of namespaces.

use std::str::FromStr;

use roxmltree::Node;

pub(super) type Element<'a> = Node<'a, 'a>;

pub(super) fn name<'a>(element: Element<'a>) -> &'a str {
    element.tag_name().name()
}

pub(super) fn children<'a>(parent: Element<'a>) -> impl Iterator<Item = Element<'a>> {
    parent.children().filter(Node::is_element)
}

pub(super) fn children_named<'a>(parent: Element<'a>, name: &str) -> impl Iterator<Item = Element<'a>> {
    parent.children().filter(move |child| child.has_tag_name(name))
}

pub(super) fn descendants_named<'a>(parent: Element<'a>, name: &str) -> impl Iterator<Item = Element<'a>> {
    parent.descendants().filter(move |child| child.has_tag_name(name))
}

/// Follows a path such as `pPr/numPr`, taking the first element at each step.
pub(super) fn find<'a>(parent: Element<'a>, path: &str) -> Option<Element<'a>> {
    path.split('/').try_fold(parent, |parent, name| children_named(parent, name).next())
}

pub(super) fn attribute<'a>(element: Element<'a>, name: &str) -> Option<&'a str> {
    element.attributes().find(|it| it.name() == name).map(|it| it.value())
}

pub(super) fn number<T: FromStr>(element: Element, name: &str) -> Option<T> {
    attribute(element, name)?.trim().parse().ok()
}

pub(super) fn is_true(element: Element, name: &str) -> bool {
    matches!(attribute(element, name), Some("1" | "true" | "on"))
}

/// Returns the `val` attribute of the element at the path.
pub(super) fn value<'a>(parent: Element<'a>, path: &str) -> Option<&'a str> {
    attribute(find(parent, path)?, "val")
}

pub(super) fn number_at<T: FromStr>(parent: Element, path: &str) -> Option<T> {
    number(find(parent, path)?, "val")
}

/// Reads an element such as `<w:strike/>`, which is on unless its value turns it off.
pub(super) fn switch(parent: Element, path: &str) -> Option<bool> {
    find(parent, path).map(|it| !matches!(attribute(it, "val"), Some("0" | "false" | "off")))
}

/// Returns `r:id`, which may stand beside a plain `id`.
pub(super) fn link_id<'a>(element: Element<'a>) -> Option<&'a str> {
    element.attributes().find(|it| it.name() == "id" && it.namespace().is_some()).map(|it| it.value())
}

/// `AlternateContent` holds the same thing several times, for readers of different ages.
pub(super) fn first_alternative<'a>(alternatives: Element<'a>) -> Option<Element<'a>> {
    children(alternatives).next()
}
