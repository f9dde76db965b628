//! Reads Excel workbooks (XLSX), with each cell as its sheet shows it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::numbers::{CellStyle, NumberStyle, OwnStyles};
use super::{Sheet, SheetCell};
use crate::documents::MAX_BYTES;
use crate::documents::office::drawing;
use crate::documents::office::line::{Format, Line, Script};
use crate::documents::office::markup::{
    Element, attribute, children, children_named, find, is_true, link_id, name, number, switch, value,
};
use crate::documents::office::output::Output;
use crate::documents::office::package::Package;
use crate::documents::office::symbols::Font;
use crate::xml;

static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("_x([0-9A-Fa-f]{4})_").expect("a valid pattern"));

/// A cell's text in runs, each with its own font if it has one.
pub(super) type Runs = Vec<(String, Option<Format>)>;

struct Workbook {
    strings: Vec<Runs>,
    styles: Vec<CellStyle>,
    is_1904: bool,
    /// The length of the shared strings, counted each time that one is used.
    used_bytes: usize,
}

pub(in crate::documents::office) fn read(
    package: &Package,
    part: &str,
    root: Element,
    output: &mut Output,
) -> Result<(), String> {
    let links = package.links(part)?;
    let strings = package.linked(&links, "sharedStrings", "xl/sharedStrings.xml")?;
    let strings = children_named(xml::parse(&strings)?.root_element(), "si").map(runs).collect();
    let styles = cell_styles(xml::parse(&package.linked(&links, "styles", "xl/styles.xml")?)?.root_element());
    let is_1904 = find(root, "workbookPr").is_some_and(|it| is_true(it, "date1904"));
    let mut workbook = Workbook { strings, styles, is_1904, used_bytes: 0 };
    for entry in find(root, "sheets").into_iter().flat_map(children) {
        let name = attribute(entry, "name").unwrap_or_default();
        if matches!(attribute(entry, "state"), Some("hidden" | "veryHidden")) {
            output.note_unread(format!("hidden sheet “{name}”"));
            continue;
        }
        let Some(part) = link_id(entry).and_then(|id| links.part(id)).filter(|part| package.has(part)) else {
            output.note_unread(format!("missing sheet “{name}”"));
            continue;
        };
        let mut sheet = workbook.sheet(xml::parse(&package.required(part)?)?.root_element(), output)?;
        let sheet_links = package.links(part)?;
        if sheet_links.has_comments() {
            output.note_unread("comments");
        }
        // A chart is passed over, since its values are in the cells.
        for part in sheet_links.of_kind("drawing") {
            let Some(source) = package.read(part)? else { continue };
            let tree = xml::parse(&source)?;
            let bodies =
                drawing::shapes(tree.root_element()).into_iter().filter_map(|shape| find(shape, "txBody"));
            sheet.after.extend(bodies.flat_map(drawing::text));
        }
        sheet.write(name, output)?;
    }
    Ok(())
}

impl Workbook {
    fn sheet(&mut self, root: Element, output: &mut Output) -> Result<Sheet, String> {
        let mut sheet = Sheet::default();
        // A row that a filter or a folded outline hides is still part of the data.
        let has_filter = find(root, "autoFilter").or(find(root, "tableParts/tablePart")).is_some();
        let is_hidden = |it| is_true(it, "hidden") && number(it, "outlineLevel").unwrap_or(0u8) == 0;
        for columns in find(root, "cols").into_iter().flat_map(children).filter(|it| is_hidden(*it)) {
            let [first, last] =
                ["min", "max"].map(|it| number(columns, it).unwrap_or(1u32).saturating_sub(1));
            sheet.hidden_columns.insert(first, last);
        }
        let mut next_row = 0;
        for element in find(root, "sheetData").into_iter().flat_map(children) {
            let row = number::<u32>(element, "r").map_or(next_row, |number| number.saturating_sub(1));
            next_row = row.saturating_add(1);
            if is_hidden(element) && !has_filter {
                sheet.hidden_rows.insert(row, row);
            }
            let mut next_column = 0;
            for cell in children_named(element, "c") {
                let column =
                    attribute(cell, "r").and_then(position).map_or(next_column, |(_, column)| column);
                next_column = column.saturating_add(1);
                if let Some(cell) = self.cell(cell, output) {
                    sheet.set(row, column, cell);
                }
                check_used_bytes(self.used_bytes)?;
            }
        }
        for merged in find(root, "mergeCells").into_iter().flat_map(children) {
            let corners = attribute(merged, "ref").and_then(|it| it.split_once(':'));
            if let Some((first, last)) = corners.and_then(|(first, last)| position(first).zip(position(last)))
            {
                sheet.merged.push((first.0..=last.0, first.1..=last.1));
            }
        }
        let margins = find(root, "headerFooter").into_iter().flat_map(children);
        sheet.margins = margins.map(|it| super::margin(&xml::text(it))).collect();
        Ok(sheet)
    }

    fn cell(&mut self, cell: Element, output: &mut Output) -> Option<SheetCell> {
        let style = self.styles.get(number(cell, "s").unwrap_or(0)).cloned().unwrap_or_default();
        if let Some(string) = find(cell, "is") {
            return Some(cell_of_runs(&runs(string), style.font));
        }
        let kind = attribute(cell, "t");
        let Some(stored) = find(cell, "v").and_then(|it| it.text()) else {
            if find(cell, "f").is_some() && kind != Some("str") {
                output.note_unread("formulas that were saved without their results");
            }
            return None;
        };
        Some(match (kind, stored.trim().parse::<f64>()) {
            (Some("s"), _) => {
                let runs = self.strings.get(stored.trim().parse::<usize>().ok()?)?;
                self.used_bytes += runs.iter().map(|(text, _)| text.len() + 1).sum::<usize>();
                cell_of_runs(runs, style.font)
            }
            (Some("b"), _) => style.text_cell(if matches!(stored, "0" | "false") { "FALSE" } else { "TRUE" }),
            (Some("d"), _) => style.text_cell(&stored.trim_end_matches("T00:00:00").replace('T', " ")),
            (Some("n") | None, Ok(value)) => style.number_cell(value, self.is_1904),
            _ => style.text_cell(&unescape(stored)),
        })
    }
}

/// Many cells can point to one long string.
pub(super) fn check_used_bytes(bytes: usize) -> Result<(), String> {
    if bytes as u64 > MAX_BYTES {
        Err(format!("it has more than {} MB of text; split it", MAX_BYTES >> 20))
    } else {
        Ok(())
    }
}

pub(super) fn cell_of_runs(runs: &Runs, cell_font: Format) -> SheetCell {
    let mut line = Line::default();
    for (text, font) in runs {
        line.push(text, font.unwrap_or(cell_font));
    }
    SheetCell::of_line(&line)
}

/// Turns `B3` into its row and column.
fn position(reference: &str) -> Option<(u32, u32)> {
    let (letters, digits) = reference.split_at(reference.find(|it: char| it.is_ascii_digit())?);
    let mut column = 0u32;
    for letter in letters.chars().filter(|it| *it != '$') {
        column = column.checked_mul(26)?.checked_add(letter.to_digit(36)? - 9)?;
    }
    Some((digits.parse::<u32>().ok()?.checked_sub(1)?, column.checked_sub(1)?))
}

fn runs(string: Element) -> Runs {
    let run = |child: Element| match name(child) {
        "t" => Some((unescape(&xml::text(child)).into_owned(), None)),
        "r" => Some((unescape(&xml::text(find(child, "t")?)).into_owned(), find(child, "rPr").map(font))),
        _ => None,
    };
    children(string).filter_map(run).collect()
}

fn unescape(text: &str) -> Cow<'_, str> {
    ESCAPE.replace_all(text, |found: &Captures| {
        let character = u32::from_str_radix(&found[1], 16).ok().and_then(char::from_u32);
        character.filter(|it| !it.is_control()).unwrap_or(' ').to_string()
    })
}

fn font(font: Element) -> Format {
    let script = value(font, "vertAlign").map(|it| match it {
        "superscript" => Script::Raised,
        "subscript" => Script::Lowered,
        _ => Script::Level,
    });
    Format {
        is_struck: switch(font, "strike"),
        is_hidden: None,
        is_bold: switch(font, "b"),
        script,
        font: value(font, "name").or(value(font, "rFont")).map(Font::named),
    }
}

fn cell_styles(root: Element) -> Vec<CellStyle> {
    let all = |name| find(root, name).into_iter().flat_map(children);
    let own_style = |it| Some((number(it, "numFmtId")?, NumberStyle::of_code(attribute(it, "formatCode")?)));
    let own: OwnStyles = all("numFmts").filter_map(own_style).collect();
    let fonts = Vec::from_iter(all("fonts").map(font));
    let style = |it| CellStyle {
        font: fonts.get(number(it, "fontId").unwrap_or(0)).copied().unwrap_or_default(),
        number: NumberStyle::of_id(number(it, "numFmtId").unwrap_or(0), &own),
    };
    all("cellXfs").map(style).collect()
}
