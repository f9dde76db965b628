//! Writes out tick boxes, and the answers in a form's fields.

use dom_query::{Document as Dom, NodeRef, Selection};

use super::blocks::is_among;
use super::edit::{ENTRY, replace_with_entry, replace_with_text};

const FIELDS: &str = "input, select, textarea, [role=checkbox], [role=radio]";
/// The value of any other input is a secret, a button's label or a query.
const ANSWER_TYPES: &str = "text number date datetime-local month week time email tel url range";
const TICKED: &str = "☑";
const UNTICKED: &str = "☐";

pub(super) fn write_out(page: &Dom) {
    for form in page.select("form").nodes().iter().filter(|form| is_filled(form)) {
        form.rename("div");
        form.set_attr(ENTRY, "");
    }
    for field in page.select(FIELDS).nodes() {
        match shown(field) {
            Some(mark) if field.has_attr("aria-checked") && !field.has_name("input") => {
                replace_with_entry(field, "span", &format!(" {mark} {} ", field.text()));
            }
            Some(text) => replace_with_entry(field, "span", &format!(" {text} ")),
            None if field.has_name("input") => replace_with_text(field, " "),
            None => {}
        }
    }
}

/// A site's own forms, for logging in or subscribing, are empty but for a box that is ticked beforehand.
fn is_filled(form: &NodeRef) -> bool {
    let within = Selection::from(*form);
    let answers =
        within.select(FIELDS).nodes().iter().filter_map(shown).filter(|text| text != UNTICKED).count();
    let is_in_article = || form.ancestors_it(None).any(|outer| outer.has_name("article"));
    (answers > 1 || answers == 1 && is_in_article()) && !within.select("input[type=password]").exists()
}

fn shown(field: &NodeRef) -> Option<String> {
    let mark = |is_ticked: bool| if is_ticked { TICKED } else { UNTICKED }.to_owned();
    let kind = field.attr_or("type", "text").to_lowercase();
    let text = match &*field.node_name()? {
        "input" if matches!(&*kind, "checkbox" | "radio") => mark(field.has_attr("checked")),
        "input" if is_among(ANSWER_TYPES, &kind) => field.attr("value")?.into(),
        "input" => return None,
        "textarea" => field.text().into(),
        "select" => {
            let chosen = Selection::from(*field).select("option[selected]");
            Vec::from_iter(chosen.nodes().iter().map(|option| option.text().trim().to_owned())).join(", ")
        }
        _ => mark(&*field.attr("aria-checked")? == "true"),
    };
    Some(text).filter(|text| !text.trim().is_empty())
}
