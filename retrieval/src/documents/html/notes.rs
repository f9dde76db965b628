//! Writes a link to a note as ` [note 14]`, and puts that label before the note's text.

use std::collections::HashMap;

use dom_query::{Document as Dom, NodeRef};

use super::blocks::is_inline;
use super::edit::{first_text, replace_with_text, text_after};

pub(super) const OPENING: &str = "[note ";
const MAX_LABEL_CHARACTERS: usize = 4;

pub(super) fn mark(label: &str) -> String {
    format!(" {OPENING}{label}]")
}

/// Returns the labels of the marks in a text.
pub(super) fn labels(text: &str) -> impl Iterator<Item = &str> {
    text.split(OPENING).skip(1).filter_map(|rest| Some(rest.split_once(']')?.0))
}

pub(super) fn write_out(page: &Dom) {
    let mut labels_by_id = HashMap::new();
    for link in page.select("a[href*='#']").nodes() {
        let text = link.text();
        let href = link.attr("href").unwrap_or_default();
        if text.trim().starts_with('↩') || text.trim() == "^" {
            link.remove_from_parent();
            continue;
        }
        let Some(label) = label_of(&text) else { continue };
        let raised = link.ancestors_it(Some(2)).find(|outer| outer.has_name("sup"));
        if raised.is_none() && !is_set_apart(link) {
            continue;
        }
        let space = if text_after(link).starts_with(char::is_alphanumeric) { " " } else { "" };
        // Brackets around the link belong to the mark.
        let whole = raised.filter(|raised| holds_only(raised, label)).unwrap_or(*link);
        replace_with_text(&whole, &format!("{}{space}", mark(label)));
        labels_by_id.extend(href.rsplit('#').next().map(|id| (id.to_owned(), label.to_owned())));
    }
    if labels_by_id.is_empty() {
        return;
    }
    for target in page.select("[id]").nodes() {
        let label = target.id_attr().and_then(|id| labels_by_id.remove(&*id));
        if let Some(label) = label.filter(|_| is_note(target)) {
            put_label(target, &label);
        }
    }
}

/// A label is a number, a letter, a Roman numeral or a sign such as a dagger, perhaps in brackets.
fn label_of(text: &str) -> Option<&str> {
    let label = text.trim_matches(|c: char| c.is_whitespace() || "[]()".contains(c));
    let label = label.strip_prefix("note ").unwrap_or(label);
    let is_of = |allowed: &str| label.chars().all(|c| allowed.contains(c));
    let is_letter = label.len() == 1 && label.starts_with(char::is_alphabetic);
    let is_short = (1..=MAX_LABEL_CHARACTERS).contains(&label.chars().count());
    (is_short && (is_of("0123456789") || is_of("ivxl") || is_of("*†‡§") || is_letter)).then_some(label)
}

fn holds_only(raised: &NodeRef, label: &str) -> bool {
    raised.children_it(false).nth(3).is_none() && label_of(&raised.text()) == Some(label)
}

fn is_set_apart(link: &NodeRef) -> bool {
    let names = ["role", "epub:type", "class", "rel"].into_iter().filter_map(|name| link.attr(name));
    link.text().trim().starts_with('[')
        || link.descendants_it().any(|inner| inner.has_name("sup"))
        || names
            .map(|name| name.to_lowercase())
            .any(|name| name.contains("noteref") || name.contains("footnote"))
}

/// A link back from a note leads to the mark, which is inline.
fn is_note(target: &NodeRef) -> bool {
    target.node_name().is_some_and(|name| !is_inline(&name) && !name.starts_with('h'))
}

fn put_label(note: &NodeRef, label: &str) {
    let Some(first) = first_text(note) else { return };
    let text = first.text();
    let text = text.trim_start();
    if text.starts_with(OPENING) {
        return;
    }
    // A list numbers its items itself. Any other note may open with its label.
    let opening = text.split_whitespace().next().unwrap_or_default();
    let is_label = label_of(opening.trim_end_matches(['.', ':'])) == Some(label) && !note.has_name("li");
    first.set_text(format!("{} {}", mark(label), if is_label { &text[opening.len()..] } else { text }));
}
