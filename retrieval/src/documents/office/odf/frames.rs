//! Reads what an OpenDocument file sets into its text: text boxes, equations, charts and the controls of forms.

use std::collections::HashMap;

use super::Reader;
use crate::documents::office::blocks::{Block, Cell, Row};
use crate::documents::office::equations;
use crate::documents::office::line::{Format, Line};
use crate::documents::office::markup::{
    Element, attribute, children, children_named, descendants_named, find, is_true, name,
};
use crate::documents::office::package::resolve;
use crate::documents::office::symbols::tick_box;
use crate::xml;

impl<'a> Reader<'a> {
    pub(super) fn push_frame(&mut self, frame: Element<'a>, line: &mut Line, after: &mut Vec<Block>) {
        if let Some(shown) = attribute(frame, "control").and_then(|id| self.controls.remove(id)) {
            line.push_apart(&shown);
        }
        if is_true(frame, "placeholder") || attribute(frame, "class") == Some("page-number") {
            return;
        }
        for child in children(frame) {
            match name(child) {
                "object" | "object-ole" => {
                    if self.push_object(child, line, after).is_none() {
                        self.output.note_unread("embedded objects");
                    }
                }
                "title" | "desc" => self.output.add_keywords(&xml::text(child)),
                _ => self.push_block(child, Format::default(), after),
            }
        }
    }

    fn push_object(&self, object: Element, line: &mut Line, after: &mut Vec<Block>) -> Option<()> {
        if let Some(equation) = find(object, "math") {
            line.push_apart(&equations::mathml(equation));
            return Some(());
        }
        let folder = resolve("", attribute(object, "href")?);
        let source = self.package.read(&format!("{folder}/content.xml")).ok()??;
        let tree = xml::parse(&source).ok()?;
        match tree.root_element() {
            root if name(root) == "math" => line.push_apart(&equations::mathml(root)),
            root => after.extend(chart(find(root, "body/chart/chart")?)?),
        }
        Some(())
    }
}

fn chart(chart: Element) -> Option<Vec<Block>> {
    let text = |parent| Vec::from_iter(children_named(parent, "p").map(xml::text)).join(" ");
    let titles = Vec::from_iter(descendants_named(chart, "title").map(text)).join("; ");
    let cell = |cell| match text(cell) {
        missing if missing == "NaN" => Cell::Gap(1),
        shown => Cell::Own(vec![Block::plain(shown)]),
    };
    let row = |(at, row)| Row { cells: children(row).map(cell).collect(), is_header: at == 0 };
    let rows = descendants_named(find(chart, "table")?, "table-row").enumerate().map(row).collect();
    let mut blocks = Block::note("chart", vec![Block::plain(titles)]);
    blocks.push(Block::Table(rows));
    Some(blocks)
}

/// Returns what each control shows, by its id.
pub(super) fn controls<'a>(body: Element<'a>) -> HashMap<&'a str, String> {
    let shown = |control: Element<'a>| {
        let label = attribute(control, "label").unwrap_or_default();
        let is_ticked =
            attribute(control, "current-state").or(attribute(control, "state")) == Some("checked");
        let text = match name(control) {
            "checkbox" => format!("{} {label}", tick_box(is_ticked)),
            "radio" => format!("{} {label}", tick_box(is_true(control, "current-selected"))),
            "fixed-text" => label.to_owned(),
            "listbox" => {
                attribute(children(control).find(|it| is_true(*it, "current-selected"))?, "label")?.to_owned()
            }
            "password" | "hidden" | "button" => return None,
            _ => attribute(control, "current-value").or(attribute(control, "value"))?.to_owned(),
        };
        Some((attribute(control, "id")?, text))
    };
    descendants_named(body, "form").flat_map(children).filter_map(shown).collect()
}

/// Reads a tick box or a choice that came from a Word form.
pub(super) fn field_value(field: Element) -> Option<String> {
    let values = |name| {
        let named = children(field).filter(move |it| attribute(*it, "name") == Some(name));
        named.filter_map(|it| attribute(it, "value"))
    };
    if attribute(field, "type")?.ends_with("FORMCHECKBOX") {
        return Some(tick_box(values("Checkbox_Checked").any(|it| it == "true")).into());
    }
    values("Dropdown_ListEntry").nth(values("Dropdown_Selected").next()?.parse().ok()?).map(str::to_owned)
}
