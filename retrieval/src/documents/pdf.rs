//! Reads PDFs page by page. `pdf_oxide` decodes the text, but its own layout cuts wide titles in two and drops the
//! hyphens of compounds, so lines and paragraphs are built here.

mod lines;
mod prose;
mod streams;

use pdf_oxide::PdfDocument;
use pdf_oxide::extractors::XmpExtractor;
use pdf_oxide::layout::TextSpan;

use super::Article;
use crate::document::PAGE_BREAK;
use crate::{dates, xml};
use lines::Line;

/// A complete file has its `%%EOF` marker within this many bytes of its end.
const TAIL_BYTES: usize = 4096;
const MAX_TITLE_BYTES: usize = 300;
const MAX_PAGES_NAMED: usize = 12;

enum Page {
    Lines(Vec<Line>),
    /// Text that does not run from left to right, in the library's own order.
    LaidOut(String),
}

pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, String> {
    let end = bytes.iter().rposition(u8::is_ascii_graphic).map_or(0, |last| last + 1);
    if !bytes[end.saturating_sub(TAIL_BYTES)..end].windows(5).any(|mark| mark == b"%%EOF") {
        return Err("it is cut short; download or save it again".into());
    }
    let damaged = |error| format!("it is damaged ({error})");
    let file = PdfDocument::from_bytes(bytes).map_err(damaged)?;
    if file.is_encrypted() && !file.is_authenticated() && !file.authenticate(b"").unwrap_or(false) {
        return Err("it needs a password; save a copy without one".into());
    }
    let mut pages = Vec::new();
    let mut damaged_pages = Vec::new();
    for index in 0..file.page_count().map_err(damaged)? {
        let page = page(&file, index);
        if page.is_err() || streams::are_damaged(&file, index) {
            damaged_pages.push(index + 1);
        }
        pages.push(page.unwrap_or(Page::Lines(Vec::new())));
    }
    let texts = texts_of(&pages);
    let blank = texts.iter().zip(1..).filter(|(text, _)| !text.contains(char::is_alphanumeric));
    let mut blank_pages = Vec::from_iter(blank.map(|(_, number)| number));
    if blank_pages.len() == texts.len() {
        return Err(match damaged_pages.is_empty() {
            true => "it has no text; if it is a scan, put it through OCR first".into(),
            false => "it is damaged, and none of its text can be read; download or save it again".into(),
        });
    }
    // A page that draws nothing at all is meant to be blank.
    let draws =
        |number: usize| !file.get_page_content_data(number - 1).is_ok_and(|it| it.trim_ascii().is_empty());
    blank_pages.retain(|&number| !damaged_pages.contains(&number) && draws(number));
    let caveats = [
        page_list(&damaged_pages)
            .map(|pages| format!("text is missing from {pages}, where the file is damaged")),
        page_list(&blank_pages).map(|pages| format!("no text was found on {pages}, which may be scanned")),
    ];
    let caveat = caveats.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
    let text = texts.join(&format!("\n{PAGE_BREAK}\n"));
    Ok(Article {
        title: pages.first().and_then(title),
        text,
        published: published(&file),
        caveat,
        ..Article::default()
    })
}

/// Reads the date that a publisher gave in PRISM's terms. The date of creation is only when the file was exported.
fn published(file: &PdfDocument) -> Option<String> {
    let metadata = XmpExtractor::extract(file).ok()??.raw_xml?;
    let tree = xml::parse(metadata.trim_end_matches('\0')).ok()?;
    ["publicationDate", "coverDate"].into_iter().find_map(|name| {
        tree.descendants().find_map(|node| {
            let attribute = node.attributes().find(|attribute| attribute.name() == name);
            let written =
                if node.has_tag_name(name) { xml::text(node) } else { attribute?.value().to_owned() };
            dates::parse(&written)
        })
    })
}

/// Writes page numbers as `page 2` or `pages 2, 5`.
fn page_list(pages: &[usize]) -> Option<String> {
    let mut numbers = Vec::from_iter(pages.iter().take(MAX_PAGES_NAMED).map(usize::to_string)).join(", ");
    if pages.len() > MAX_PAGES_NAMED {
        numbers += &format!(" and {} more", pages.len() - MAX_PAGES_NAMED);
    }
    pages.first().map(|_| format!("page{} {numbers}", if pages.len() == 1 { "" } else { "s" }))
}

fn page(file: &PdfDocument, index: usize) -> pdf_oxide::Result<Page> {
    let mut spans = file.extract_spans(index)?;
    let is_right_to_left =
        |c| matches!(c, '\u{0590}'..='\u{08FF}' | '\u{FB1D}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}');
    let is_other_direction = |span: &&TextSpan| {
        span.wmode == 1 || span.rotation_degrees.abs() > 5.0 || span.text.contains(is_right_to_left)
    };
    let other_direction: usize = spans.iter().filter(is_other_direction).map(|span| span.text.len()).sum();
    if other_direction * 3 > spans.iter().map(|span| span.text.len()).sum() {
        return file
            .extract_text(index)
            .map(|text| Page::LaidOut(prose::clean_text(&text).trim().to_owned()));
    }
    spans.sort_by_key(|span| span.sequence);
    let pieces = spans.into_iter().map(|TextSpan { text, bbox, font_size, .. }| Line {
        text: prose::clean_text(&text),
        left: bbox.x,
        right: bbox.x + bbox.width,
        baseline: bbox.y,
        size: font_size.max(1.0),
        is_row: false,
    });
    Ok(Page::Lines(lines::in_reading_order(pieces)))
}

fn texts_of(pages: &[Page]) -> Vec<String> {
    let vocabulary = prose::Vocabulary::of(pages.iter().flat_map(|page| match page {
        Page::Lines(lines) => lines.as_slice(),
        Page::LaidOut(_) => &[],
    }));
    let text_of = |page: &Page| match page {
        Page::Lines(lines) => prose::paragraphs(lines, &vocabulary),
        Page::LaidOut(text) => text.clone(),
    };
    pages.iter().map(text_of).collect()
}

/// Takes the largest type near the top as the title, since the title in the metadata is too often the template's.
fn title(page: &Page) -> Option<String> {
    let Page::Lines(lines) = page else { return None };
    let opening = || lines.iter().take(8).filter(|line| line.text.chars().count() > 3);
    let largest = opening().map(|line| line.size).reduce(f32::max)?;
    let is_largest = |line: &&Line| line.size > largest * 0.98;
    let parts = opening().skip_while(|line| !is_largest(line)).take_while(is_largest);
    let title = parts.map(|line| line.text.trim()).collect::<Vec<_>>().join(" ");
    let median_size = lines::median(lines.iter().map(|line| line.size))?;
    (largest > median_size * 1.15 && title.len() <= MAX_TITLE_BYTES).then_some(title)
}
