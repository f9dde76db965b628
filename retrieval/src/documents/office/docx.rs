//! Reads Word documents as they would be with every tracked change accepted.

use std::io::Cursor;

use roxmltree::Node;
use zip::ZipArchive;

use crate::documents::paragraph::{self, Paragraph, Row};
use crate::documents::{Article, charset, read_whole};
use crate::words::{one_line, power_sign};
use crate::{dates, xml};

const NOTES: [&str; 2] = ["word/footnotes.xml", "word/endnotes.xml"];
const MAX_CUSTOM_PARTS: usize = 8;
/// These elements hold paragraphs, tables or rows.
const CONTAINERS: [&str; 10] = [
    "document",
    "body",
    "footnotes",
    "footnote",
    "endnotes",
    "endnote",
    "sdt",
    "sdtContent",
    "customXml",
    "tbl",
];

pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, String> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| format!("it is damaged or cut short ({error})"))?;
    let mut read_part = |name: &str| -> Result<Option<String>, String> {
        let Ok(file) = archive.by_name(name) else { return Ok(None) };
        let bytes = read_whole(file).map_err(|error| format!("its {name} cannot be unpacked: {error}"))?;
        // The format allows only UTF-8, and UTF-16 with a byte-order mark.
        charset::try_decode(&bytes, Some(encoding_rs::UTF_8)).map(Some)
    };
    let body = match read_part("word/document.xml")? {
        Some(body) => body,
        // Word for the web numbers the main part.
        None => read_part("word/document2.xml")?.ok_or("it is a zip archive with no Word document in it")?,
    };
    let mut paragraphs = Vec::new();
    push_paragraphs(xml::parse(&body)?.root_element(), 0, &mut paragraphs);
    for name in NOTES {
        if let Some(notes) = read_part(name)? {
            push_paragraphs(xml::parse(&notes)?.root_element(), 0, &mut paragraphs);
        }
    }
    let properties = read_part("docProps/core.xml").ok().flatten().unwrap_or_default();
    let title = xml::parse(&properties).ok().map(|tree| xml::text_at(tree.root_element(), "title"));
    // Word's "Publish Date" is in one of these parts. The date of creation is often the template's.
    let mut custom_parts =
        (1..=MAX_CUSTOM_PARTS).map_while(|number| read_part(&format!("customXml/item{number}.xml")).ok()?);
    let published = custom_parts
        .find_map(|part| dates::parse(&xml::text_at(xml::parse(&part).ok()?.root_element(), "PublishDate")));
    let (text, tables) = paragraph::join(&paragraphs, 0..paragraphs.len());
    Ok(Article { title, text, published, tables: Some(tables), ..Article::default() })
}

/// A table's number is the index of its first paragraph.
fn push_paragraphs(element: Node, table: usize, paragraphs: &mut Vec<Paragraph>) {
    let name = element.tag_name().name();
    if CONTAINERS.contains(&name) {
        let table = if name == "tbl" { paragraphs.len() } else { table };
        for child in element.children().filter(Node::is_element) {
            push_paragraphs(child, table, paragraphs);
        }
    } else {
        let row = (name == "tr").then(|| Row {
            table,
            is_marked: is_marked_as_header(element),
            is_labelled: false,
        });
        let text = text_of(element);
        let lines = text.lines().map(one_line).filter(|line| !line.is_empty());
        paragraphs.extend(lines.map(|text| Paragraph { text, row }));
    }
}

/// Whether the row is repeated at the top of each page, or has bold text in several cells and no other text.
fn is_marked_as_header(row: Node) -> bool {
    let is_on = |parent: Node, path: &str| {
        let is_off =
            |switch: &Node| switch.attributes().any(|it| matches!(it.value(), "0" | "false" | "off"));
        xml::find_all(parent, path).first().is_some_and(|switch| !is_off(switch))
    };
    let has_text = |element: &Node| !text_of(*element).trim().is_empty();
    let mut runs = row.descendants().filter(|it| it.has_tag_name("r")).filter(has_text).peekable();
    let is_bold = runs.peek().is_some() && runs.all(|run| is_on(run, "rPr/b"));
    is_on(row, "trPr/tblHeader")
        || is_bold && xml::find_all(row, "tc").into_iter().filter(has_text).count() > 1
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
