//! Small changes to a page's tree, and the text around its nodes.

use dom_query::NodeRef;

use super::blocks::is_inline;

/// This attribute marks an equation, a numbered item or a filled field. They are content, though they are not prose.
pub(super) const ENTRY: &str = "data-corrobora-entry";
/// The text beside a node is looked for in this many nodes, so that a run of empty ones takes linear time.
const MAX_STEPS: usize = 12;

pub(super) fn replace_with_text(node: &NodeRef, text: &str) {
    node.replace_with(&node.tree.new_text(text));
}

pub(super) fn replace_with_entry(node: &NodeRef, tag: &str, text: &str) {
    let entry = node.tree.new_element(tag);
    entry.set_attr(ENTRY, "");
    entry.set_text(text);
    node.replace_with(&entry);
}

pub(super) fn first_text<'a>(element: &NodeRef<'a>) -> Option<NodeRef<'a>> {
    element.descendants_it().find(|node| node.is_text() && !node.text().trim().is_empty())
}

/// Returns the nearest text before the node in its paragraph, or an empty string if the node opens it.
pub(super) fn text_before(node: &NodeRef) -> String {
    text_beside(node, NodeRef::prev_sibling)
}

pub(super) fn text_after(node: &NodeRef) -> String {
    text_beside(node, NodeRef::next_sibling)
}

fn text_beside<'a>(node: &NodeRef<'a>, step: fn(&NodeRef<'a>) -> Option<NodeRef<'a>>) -> String {
    let mut at = *node;
    for _ in 0..MAX_STEPS {
        let sibling = step(&at);
        let Some(next) = sibling.or_else(|| at.parent()) else { break };
        if next.node_name().is_some_and(|name| !is_inline(&name)) {
            break;
        }
        let text = sibling.map(|sibling| sibling.text()).unwrap_or_default();
        if !text.is_empty() {
            return text.into();
        }
        at = next;
    }
    String::new()
}
