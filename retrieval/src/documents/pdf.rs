//! Reads PDFs. `pdf_oxide` opens the file and decodes its fonts. Its own layout loses what tells a power from a digit,
//! or seen text from hidden, so the text is built here from the glyphs:
//!
//! 1. `content` records what each page draws.
//! 2. `page` keeps the glyphs that a reader sees, adds the values of forms, and joins them into runs.
//! 3. `ocr` reads the pages that have no text of their own.
//! 4. `margins` takes out line numbers and running heads.
//! 5. `cells`, `lines` and `tables` put the runs in reading order, and `flow` writes the text.

mod accents;
mod annotations;
mod cells;
mod content;
mod direction;
mod drawing;
mod file;
mod flow;
mod fonts;
mod geometry;
mod grids;
mod lines;
mod margins;
mod ocr;
mod page;
mod paint;
mod picture;
mod prose;
mod runs;
mod scripts;
mod streams;
mod tables;
mod typesetter;

use std::collections::BTreeMap;
use std::time::Instant;

use pdf_oxide::PdfDocument;
use pdf_oxide::extractors::XmpExtractor;

use super::Article;
use crate::{dates, xml};
use file::File;
use lines::Line;
use ocr::Failure;
use page::{Page, Unread};

/// A complete file has its `%%EOF` marker within this many bytes of its end.
const TAIL_BYTES: usize = 4096;
const MAX_TITLE_BYTES: usize = 300;
const MAX_PAGES_NAMED: usize = 12;

pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, String> {
    read(bytes, "tesseract", Instant::now() + ocr::TIME_LIMIT)
}

/// Returns the languages that OCR is set to, or `None` if Tesseract is not installed.
pub(crate) fn ocr_languages() -> Option<String> {
    let program = format!("tesseract{}", std::env::consts::EXE_SUFFIX);
    let is_installed =
        std::env::split_paths(&std::env::var_os("PATH")?).any(|folder| folder.join(&program).is_file());
    is_installed.then(|| std::env::var(ocr::LANGUAGES_VARIABLE).unwrap_or_default())
}

fn read(bytes: Vec<u8>, tesseract: &str, ocr_deadline: Instant) -> Result<Article, String> {
    let end = bytes.iter().rposition(u8::is_ascii_graphic).map_or(0, |last| last + 1);
    if !bytes[end.saturating_sub(TAIL_BYTES)..end].windows(5).any(|mark| mark == b"%%EOF") {
        return Err("it is cut short; download or save it again".into());
    }
    let damaged = |error| format!("it is damaged ({error})");
    let file = PdfDocument::from_bytes(bytes).map_err(damaged)?;
    if file.is_encrypted() && !file.is_authenticated() && !file.authenticate(b"").unwrap_or(false) {
        return Err("it needs a password; save a copy without one".into());
    }
    let file = File::new(file);
    let mut fonts = content::Fonts::new();
    let mut pages = Vec::new();
    for index in 0..file.document.page_count().map_err(damaged)? {
        let mut page = match content::read(&file, &mut fonts, index) {
            Ok(drawing) => Page::new(&file, index, drawing),
            Err(_) => Page { is_damaged: true, ..Page::default() },
        };
        page.is_damaged |= streams::are_damaged(&file.document, index);
        pages.push(page);
    }
    page::dismiss_backgrounds(&mut pages);
    let failures = ocr::read(&file, &mut pages, tesseract, ocr_deadline);
    margins::remove_line_numbers(&mut pages);
    margins::remove_running_heads(&mut pages);
    let parts = Vec::from_iter(pages.iter_mut().map(|page| flow::Parts::of(page.take_lines(), page)));
    let article = flow::write(&pages, &parts);
    let caveat = caveat(&pages, &failures);
    if !article.text.contains(char::is_alphanumeric) {
        return Err(match caveat {
            _ if pages.iter().any(|page| page.is_damaged) => {
                "it is damaged, and none of its text can be read; download or save it again".into()
            }
            Some(caveat) => format!("it has no text that can be read: {caveat}"),
            None => "it has no text; if it is a scan, put it through OCR first".into(),
        });
    }
    let title = parts.first().filter(|_| !pages[0].is_recognised).and_then(|parts| title(&parts.body));
    Ok(Article { title, published: published(&file.document), caveat, ..article })
}

/// Names the pages whose text is missing in whole or in part.
fn caveat(pages: &[Page], failures: &BTreeMap<usize, Failure>) -> Option<String> {
    let list = |is_listed: fn(&Page) -> bool| {
        page_list(&Vec::from_iter((1..=pages.len()).filter(|number| is_listed(&pages[number - 1]))))
    };
    let damaged = list(|page| page.is_damaged);
    let mut caveats =
        Vec::from_iter(damaged.map(|it| format!("text is missing from {it}, where the file is damaged")));
    let mut unread = BTreeMap::<_, Vec<usize>>::new();
    for (&index, &failure) in failures {
        let cause = match pages[index].unread {
            Some(Unread::Fonts) => "whose fonts give no Unicode",
            _ => "which may be scanned",
        };
        unread.entry((cause, failure)).or_default().push(index + 1);
    }
    for ((cause, failure), numbers) in unread {
        caveats.extend(
            page_list(&numbers).map(|it| format!("{it}, {cause}, could not be read ({})", failure.advice())),
        );
    }
    let garbled = list(|page| page.has_unknown_glyphs);
    caveats.extend(
        garbled.map(|it| {
            format!("some characters on {it} have no Unicode, and are written as {}", fonts::UNKNOWN)
        }),
    );
    (!caveats.is_empty()).then(|| caveats.join("; "))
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

/// Takes the largest type near the top as the title, since the title in the metadata is too often the template's.
fn title(lines: &[Line]) -> Option<String> {
    let opening = || lines.iter().take(8).filter(|line| line.text.chars().count() > 3);
    let largest = opening().map(|line| line.size).reduce(f32::max)?;
    let is_largest = |line: &&Line| line.size > largest * 0.98;
    let parts = opening().skip_while(|line| !is_largest(line)).take_while(is_largest);
    let title = parts.map(|line| line.text.trim()).collect::<Vec<_>>().join(" ");
    let median_size = geometry::median(lines.iter().map(|line| line.size))?;
    (largest > median_size * 1.15 && title.len() <= MAX_TITLE_BYTES).then_some(title)
}

#[cfg(test)]
mod tests;
