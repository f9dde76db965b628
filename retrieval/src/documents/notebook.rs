//! Reads a Jupyter notebook's cells, with the outputs that are text.

use serde_json::Value;

use super::html::{self, Styles};
use super::parts::{Parts, under_last_heading};
use super::{Article, ReadError, invalid, markdown};
use crate::location::Location;

const MAX_CELLS_NAMED: usize = 10;

pub(super) fn parse(json: &str) -> Result<Article, ReadError> {
    let notebook: Value =
        serde_json::from_str(json).map_err(|error| invalid(format!("it is not valid JSON ({error})")))?;
    // Before version 4 of the format, the cells were in a worksheet.
    let cells = notebook["cells"].as_array().or(notebook["worksheets"][0]["cells"].as_array());
    let cells = cells.ok_or_else(|| invalid("it is not a notebook: it has no list of cells"))?;
    let mut parts = Parts::default();
    let mut heading = None;
    let mut title = notebook["metadata"]["title"].as_str().map(str::to_owned);
    let mut cells_with_images = Vec::new();
    for (cell, number) in cells.iter().zip(1..) {
        let source = text_of(cell.get("source").unwrap_or(&cell["input"]));
        let mut pieces = vec![match cell["cell_type"].as_str() {
            Some("markdown") => markdown::read_part(&source),
            Some("heading") => markdown::read_part(&format!("# {source}")),
            _ => fenced(&source),
        }];
        if title.is_none() && pieces[0].text.starts_with("# ") {
            title = pieces[0].locations.at(0).and_then(|location| location.heading.clone());
        }
        for output in cell["outputs"].as_array().into_iter().flatten() {
            match read_output(output) {
                Ok(Some(piece)) => pieces.push(piece),
                Ok(None) => cells_with_images.push(number),
                Err(cause) => parts.note_unread(format!("an output of cell {number} was not read: {cause}")),
            }
        }
        let mut locate = under_last_heading(&mut heading);
        for piece in pieces {
            parts.push(piece, |location| Location { cell: Some(number), ..locate(location) })?;
        }
    }
    cells_with_images.dedup();
    if !cells_with_images.is_empty() {
        let named =
            Vec::from_iter(cells_with_images.iter().take(MAX_CELLS_NAMED).map(u32::to_string)).join(", ");
        let more = if cells_with_images.len() > MAX_CELLS_NAMED { " and others" } else { "" };
        parts.note_unread(format!("the images that these cells show were not read: {named}{more}"));
    }
    Ok(Article { title, ..parts.finish()? })
}

/// Returns `None` for an image, whose text is only a label such as `<Figure size 640x480>`.
fn read_output(output: &Value) -> Result<Option<Article>, ReadError> {
    let data = &output["data"];
    let page = text_of(&data["text/html"]);
    let has_image = data.as_object().is_some_and(|forms| forms.keys().any(|form| form.starts_with("image/")));
    let plain = text_of(data.get("text/plain").unwrap_or(&output["text"]));
    // The plain form of a table is cut to a terminal's width, and that of an object may be only its type.
    Ok(Some(if page.contains("<table") || !page.is_empty() && !has_image && plain.starts_with('<') {
        html::whole_text(&page, &Styles::default())?
    } else if let Some(text) = data.get("text/markdown") {
        markdown::read_part(&text_of(text))
    } else if has_image && (plain.starts_with('<') || plain.is_empty()) {
        return Ok(None);
    } else if let Some(name) = output["ename"].as_str() {
        fenced(&format!("{name}: {}", text_of(&output["evalue"])))
    } else {
        fenced(&plain)
    }))
}

/// A text is a string, or a list of its lines.
fn text_of(value: &Value) -> String {
    match value {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        value => value.as_str().unwrap_or_default().to_owned(),
    }
}

/// Marks code and its output as Markdown does. Of a line that a progress bar rewrote, only the last state is kept.
fn fenced(code: &str) -> Article {
    let code = console::strip_ansi_codes(code);
    let lines = code.trim_end().lines().map(|line| line.trim_end().rsplit('\r').next().unwrap_or_default());
    let code = Vec::from_iter(lines).join("\n");
    Article { text: if code.is_empty() { code } else { format!("```\n{code}\n```") }, ..Article::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::documents::tests::{location_of, read};

    #[test]
    fn a_notebook_gives_its_cells_and_their_text_outputs() {
        let table = "<table><tr><th><th>Height<tr><th>Holm<td>5.2</table>";
        let outputs = json!([
            {"output_type": "stream", "text": ["10%\r100%\n", "\u{1b}[1mdone\u{1b}[0m\n"]},
            {"output_type": "execute_result", "data": {"text/html": [table], "text/plain": "..."}},
            {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": "<Figure>"}},
        ]);
        let notebook = json!({"cells": [
            {"cell_type": "markdown", "source": ["# Tides\n", "It rose ~~9~~ 5 m."]},
            {"cell_type": "code", "source": "# Plot\nshow()", "outputs": outputs},
        ], "nbformat": 4});
        for name in ["a.ipynb", "download"] {
            let document = read(name, notebook.to_string()).unwrap();
            let code = "```\n# Plot\nshow()\n```\n\n```\n100%\ndone\n```";
            assert_eq!(document.text, format!("# Tides\nIt rose 5 m.\n\n{code}\n\n| Height\n\nHolm | 5.2"));
            assert_eq!(location_of(&document, "5.2"), "cell 2, under “Tides”");
            assert_eq!(document.title, "Tides");
            assert_eq!(document.caveat.unwrap(), "the images that these cells show were not read: 2");
        }
        assert!(read("a.ipynb", "{\"cells\": [").unwrap_err().contains("not valid JSON"));
    }
}
