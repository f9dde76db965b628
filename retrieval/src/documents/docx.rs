//! Reads Word documents as they would be with every tracked change accepted.

use std::io::Cursor;

use roxmltree::Node;
use zip::ZipArchive;

use super::{Article, charset, paragraphs, read_whole};
use crate::words::{one_line, power_sign};
use crate::xml;

const NOTES: [&str; 2] = ["word/footnotes.xml", "word/endnotes.xml"];

pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, String> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| format!("it is damaged or cut short ({error})"))?;
    let mut read_part = |name: &str, extract: fn(Node) -> String| -> Result<Option<String>, String> {
        let Ok(file) = archive.by_name(name) else { return Ok(None) };
        let bytes = read_whole(file).map_err(|error| format!("its {name} cannot be unpacked: {error}"))?;
        // The format allows only UTF-8, and UTF-16 with a byte-order mark.
        let source = charset::try_decode(&bytes, Some(encoding_rs::UTF_8))?;
        Ok(Some(extract(xml::parse(&source)?.root_element())))
    };
    let mut text = match read_part("word/document.xml", text_of)? {
        Some(text) => text,
        // Word for the web numbers the main part.
        None => read_part("word/document2.xml", text_of)?
            .ok_or("it is a zip archive with no Word document in it")?,
    };
    for name in NOTES {
        text.extend(read_part(name, text_of)?);
    }
    let title = read_part("docProps/core.xml", |root| xml::text_at(root, "title")).ok().flatten();
    Ok(Article { title, text: paragraphs(&text), ..Article::default() })
}

fn children_text(element: Node) -> String {
    let mut joined = String::new();
    for child in element.children().filter(Node::is_element) {
        let text = text_of(child);
        if !xml::find_all(child, "rPr/vertAlign").is_empty() {
            joined += power_sign(&joined, &text);
        }
        joined += &text;
    }
    joined
}

/// Writes one line for each paragraph, and one for each row of a table.
fn text_of(element: Node) -> String {
    match element.tag_name().name() {
        "t" => xml::text(element).replace('\n', " "),
        "tab" | "ptab" => " ".into(),
        "br" | "cr" => "\n".into(),
        "noBreakHyphen" => "-".into(),
        "p" => format!("\n{}\n", children_text(element)),
        "tr" => {
            let is_cell = |it: &Node| !it.tag_name().name().ends_with("Pr") && !it.has_tag_name("tblPrEx");
            let cells = element.children().filter(Node::is_element).filter(is_cell);
            let row = Vec::from_iter(cells.map(|cell| one_line(&text_of(cell)))).join(" | ");
            format!("\n{}\n", row.trim_end_matches([' ', '|']))
        }
        // These hold deleted text, a second copy for older readers, ruby annotations and formatting.
        "del" | "moveFrom" | "Fallback" | "rt" | "pPr" => String::new(),
        _ => children_text(element),
    }
}
