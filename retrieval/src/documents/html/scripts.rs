//! Writes superscripts and subscripts so that they do not join the figure or the word before them.

use std::collections::HashSet;

use dom_query::{Document as Dom, NodeRef};

use super::blocks::is_among;
use super::edit::{replace_with_text, text_after, text_before};
use super::notes;
use crate::documents::formula::script;
use crate::words::{is_unspaced_script, one_line};

/// A longer text is raised or lowered only to make it small.
const MAX_SCRIPT_BYTES: usize = 40;
const ORDINAL_ENDINGS: &str = "st nd rd th er re ère e ème eme es o a º ª";
/// These end abbreviations such as Mme and No.
const ABBREVIATION_ENDINGS: &str = "me lle gr o os tm TM SM";
/// A number above any other word of four letters or more is a note mark.
const UNITS: &str =
    "inch inches foot feet yard yards mile miles metre metres meter meters hour year mmol cosh sinh tanh";

pub(super) fn write_out(page: &Dom) {
    let mut note_labels = HashSet::new();
    for element in page.select("sup, sub").nodes() {
        // Text that is nested in an outer script has been written with it.
        if element.ancestors_it(None).last().is_none_or(|top| top.is_element()) {
            continue;
        }
        let text = one_line(&nested_text(element));
        if text.is_empty() || text.len() > MAX_SCRIPT_BYTES || text.contains(notes::OPENING) {
            continue;
        }
        let before = text_before(element);
        let after = text_after(element);
        // A word that opens its paragraph has nothing to be a script of.
        if before.trim().is_empty() && text.len() > 2 && text.starts_with(char::is_alphabetic) {
            continue;
        }
        let written = if element.has_name("sup") {
            raised(&before, &text, &after, &mut note_labels)
        } else {
            lowered(&before, &text, &after)
        };
        let space = if element.text().ends_with(char::is_whitespace) { " " } else { "" };
        replace_with_text(element, &format!("{written}{space}"));
    }
}

fn nested_text(element: &NodeRef) -> String {
    let part = |child: NodeRef| match child.node_name().as_deref() {
        _ if child.is_text() => child.text().into(),
        // Editors wrap one raised span in another.
        Some("sup" | "sub") if child.prev_sibling().is_none() => nested_text(&child),
        Some("sup") => script('^', &nested_text(&child)),
        Some("sub") => script('_', &nested_text(&child)),
        _ => nested_text(&child),
    };
    element.children_it(false).map(part).collect()
}

/// `note_labels` holds the marks that were met so far. One of them at the start of a paragraph opens its note.
fn raised(before: &str, text: &str, after: &str, note_labels: &mut HashSet<String>) -> String {
    let follows_digit = before.ends_with(|c: char| c.is_ascii_digit());
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits && matches!(after.trim(), "/" | "⁄") {
        return if follows_digit { format!(" {text}") } else { text.to_owned() };
    }
    if follows_digit
        && is_among(ORDINAL_ENDINGS, &text.to_lowercase())
        && (text != "a" || after.starts_with(' '))
        || !follows_digit && is_among(ABBREVIATION_ENDINGS, text)
        || text.chars().all(|c| "®™©℠°,".contains(c))
    {
        return text.to_owned();
    }
    if text.starts_with('[') {
        return format!(" {text}");
    }
    if is_note_mark(before, text) || before.trim().is_empty() && note_labels.contains(text) {
        note_labels.insert(text.to_owned());
        let space = if after.starts_with(char::is_alphanumeric) { " " } else { "" };
        return format!("{}{space}", notes::mark(text));
    }
    apart('^', text, after)
}

fn is_note_mark(before: &str, text: &str) -> bool {
    let word = before.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let follows_word =
        word.chars().count() > 3 && !is_among(UNITS, word) || word.ends_with(is_unspaced_script);
    let follows_stop = before.ends_with(['.', ',', ';', ':', '!', '?', '”', '"', '’', '»', '%', '。']);
    let is_numbers =
        text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(|c| "0123456789,–- ".contains(c));
    let is_sign = text.chars().all(|c| "*†‡§".contains(c));
    (follows_word || follows_stop) && (is_numbers || is_sign) || follows_stop && text.len() == 1
}

/// The figures of a chemical formula and the denominator of a fraction need no sign.
fn lowered(before: &str, text: &str, after: &str) -> String {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    let follows_name = before.ends_with(|c: char| c.is_alphabetic() || matches!(c, ')' | '/' | '⁄'));
    let is_plain = is_digits && follows_name && !after.starts_with(|c: char| c.is_ascii_digit());
    if is_plain || !text.contains(char::is_alphanumeric) { text.to_owned() } else { apart('_', text, after) }
}

/// Brackets show where a script ends, if the text after it would seem to go on with it.
fn apart(sign: char, text: &str, after: &str) -> String {
    let written = script(sign, text);
    let runs_on = |is_kind: fn(char) -> bool| written.ends_with(is_kind) && after.starts_with(is_kind);
    if runs_on(char::is_numeric) || runs_on(char::is_alphabetic) {
        format!("{sign}({text})")
    } else {
        written
    }
}
