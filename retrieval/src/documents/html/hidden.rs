//! Takes hidden and struck text out of a page.

use dom_query::NodeRef;

use super::blocks::is_inline;
use super::math::is_math;
use super::styles::{Look, Styles};

/// Pages hide their whole article until a script has run. Hidden text is taken for that if it has at least this many
/// bytes, and a third of the page's text.
const MIN_ARTICLE_BYTES: usize = 500;
const MIN_PAGE_BYTES: usize = 200;

/// It also turns the spans that CSS raises or lowers into `<sup>` and `<sub>`.
pub(super) fn remove(root: NodeRef, styles: &Styles) {
    let article_bytes = MIN_ARTICLE_BYTES.max(text_bytes(&root) / 3);
    let mut pending = root.element_children();
    while let Some(element) = pending.pop() {
        let name = element.node_name().unwrap_or_default();
        let look = match &*name {
            "head" | "script" | "style" | "svg" => continue,
            "html" | "body" => None,
            _ if element.attr("hidden").is_some_and(|value| &*value != "until-found") => Some(Look::Absent),
            "del" | "s" | "strike" => Some(Look::Struck),
            _ => styles.look(&element),
        };
        match look {
            Some(Look::Absent | Look::Invisible)
                if is_equation(&element)
                    || is_page_of_many(&element)
                    || text_bytes(&element) >= article_bytes => {}
            Some(Look::Absent) => {
                element.remove_from_parent();
                continue;
            }
            Some(Look::Invisible | Look::Struck) => empty(&element),
            Some(Look::Raised) if is_plain_span(&element) => element.rename("sup"),
            Some(Look::Lowered) if is_plain_span(&element) => element.rename("sub"),
            _ => {}
        }
        pending.extend(element.element_children());
    }
}

/// A row keeps its cells, since they may span the rows below.
fn empty(element: &NodeRef) {
    if element.has_name("tr") {
        element.element_children().iter().for_each(NodeRef::remove_children);
    } else {
        element.remove_children();
    }
}

fn is_plain_span(element: &NodeRef) -> bool {
    element.node_name().is_some_and(|name| is_inline(&name) && &*name != "a")
}

/// A reader turns to the other tabs, and to the further pages of a long table.
fn is_page_of_many(element: &NodeRef) -> bool {
    element.attr("role").as_deref() == Some("tabpanel")
        || element.has_name("tbody") && text_bytes(element) >= MIN_PAGE_BYTES
}

/// Pages show a picture of an equation, and hide its MathML beside it.
fn is_equation(element: &NodeRef) -> bool {
    let is_marked = element.class().is_some_and(|class| class.to_lowercase().contains("math"));
    is_marked && element.first_element_child().is_some_and(|child| is_math(&child))
}

fn text_bytes(node: &NodeRef) -> usize {
    match node.node_name().as_deref() {
        Some("head" | "script" | "style" | "noscript" | "template") => 0,
        _ if node.is_text() => node.text().trim().len(),
        _ => node.children_it(false).map(|child| text_bytes(&child)).sum(),
    }
}
