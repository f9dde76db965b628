//! Word documents, as they read with every tracked change accepted.

use std::io::Cursor;

use zip::ZipArchive;

use super::{Article, charset, paragraphs, read_whole};
use crate::words::{one_line, power_sign};
use crate::xml::{self, Element};

const NOTES: [&str; 2] = ["word/footnotes.xml", "word/endnotes.xml"];

pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, String> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| format!("it is damaged or cut short ({error})"))?;
    let mut part = |name: &str| {
        let Ok(file) = archive.by_name(name) else { return Ok(None) };
        let bytes = read_whole(file).map_err(|error| format!("its {name} cannot be unpacked: {error}"))?;
        xml::parse(&charset::decode(&bytes, None)).map(Some)
    };
    // Word for the web numbers the main part.
    let body =
        part("word/document.xml")?.map_or_else(|| part("word/document2.xml"), |body| Ok(Some(body)))?;
    let mut text = text_of(&body.ok_or("it is a zip archive with no Word document in it")?);
    for name in NOTES {
        text.extend(part(name)?.as_ref().map(text_of));
    }
    let title = part("docProps/core.xml").ok().flatten().map(|properties| properties.line_at("title"));
    Ok(Article { title, text: paragraphs(&text), ..Article::default() })
}

/// A line for each paragraph, and for each row of a table.
fn text_of(element: &Element) -> String {
    let inner = || {
        element.children().fold(String::new(), |before, child| {
            let text = text_of(child);
            let sign = if child.all("rPr/vertAlign").is_empty() { "" } else { power_sign(&before, &text) };
            before + sign + &text
        })
    };
    match element.name.as_str() {
        "t" => element.text().replace('\n', " "),
        "tab" | "ptab" => " ".into(),
        "br" | "cr" => "\n".into(),
        "noBreakHyphen" => "-".into(),
        "p" => format!("\n{}\n", inner()),
        "tr" => {
            let cells =
                element.children().filter(|cell| !cell.name.ends_with("Pr") && cell.name != "tblPrEx");
            let row = cells.map(|cell| one_line(&text_of(cell))).collect::<Vec<_>>().join(" | ");
            format!("\n{}\n", row.trim_end_matches([' ', '|']))
        }
        // Deleted text, a second copy for older readers, reading aids, and formatting.
        "del" | "moveFrom" | "Fallback" | "rt" | "pPr" => String::new(),
        _ => inner(),
    }
}
