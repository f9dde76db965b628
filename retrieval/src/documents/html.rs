//! Extracts the main text of a web page, or the whole text of other HTML.
//!
//! The page is first rewritten so that its text alone says what a browser shows: hidden and struck text goes, and
//! equations, superscripts, note marks, list numbers, fields and merged cells are written out.

mod blocks;
mod completion;
mod date;
mod edit;
mod fields;
mod grid;
mod hidden;
mod lists;
mod math;
mod notes;
mod role;
mod scripts;
mod selection;
mod source;
mod styles;

use std::panic::catch_unwind;

use dom_query::Document as Dom;

use super::paragraph::{self, Paragraph};
use super::{Article, ReadError, paragraphs};
use crate::dates;
use crate::location::{Location, Locations};
use crate::words::one_line;
use blocks::Block;
use source::check;
pub(super) use source::{close_empty_tags, decode, escape};
pub(super) use styles::Styles;

/// Reads a web page's main text. `styles` has the style sheets that were saved with it.
pub(super) fn main_text(html: &str, styles: &Styles) -> Result<Article, ReadError> {
    let page = Dom::from(html);
    let declared_date = date::declared(&page);
    rewrite(&page, styles)?;
    let html = page.html();
    let html: &str = &html;
    let options = rs_trafilatura::Options { max_extracted_len: usize::MAX, ..Default::default() };
    let extracted = catch_unwind(|| rs_trafilatura::extract_with_options(html, &options));
    let extracted = extracted.ok().and_then(Result::ok).unwrap_or_default();
    let (blocks, root) = blocks::of(page.root());
    let is_forum = extracted.metadata.page_type.as_deref() == Some("forum");
    let main = selection::main_text(&blocks, &root, &extracted.content_text, is_forum);
    let main_bytes: usize = main.iter().map(|&at| blocks[at].text.len()).sum();
    let article = if main_bytes * 20 > extracted.content_text.len() {
        join(&blocks, &main)
    } else if extracted.content_text.trim().is_empty() {
        join(&blocks, &Vec::from_iter(0..blocks.len()))
    } else {
        // The text came from data in a script, which a browser would have turned into the page.
        Article { text: paragraphs(&extracted.content_text), tables: Some(Vec::new()), ..Article::default() }
    };
    Ok(Article {
        title: extracted.metadata.title.or_else(|| Some(one_line(&page.select_single("title").text()))),
        // The extractor also takes the date of an edit, or one in the text, so it comes second.
        published: declared_date.or_else(|| dates::parse(&extracted.metadata.date?.to_rfc3339())),
        ..article
    })
}

/// Reads all the text of HTML that has no menus around it, such as a chapter or a mail.
pub(super) fn whole_text(html: &str, styles: &Styles) -> Result<Article, ReadError> {
    check(html)?;
    let page = Dom::from(html);
    rewrite(&page, styles)?;
    let (blocks, _) = blocks::of(page.root());
    Ok(join(&blocks, &Vec::from_iter(0..blocks.len())))
}

fn rewrite(page: &Dom, linked_styles: &Styles) -> Result<(), ReadError> {
    let mut styles = linked_styles.clone();
    for sheet in page.select("style:not([media=print])").nodes() {
        // A sheet in `<noscript>` is for readers who run no scripts.
        if !sheet.parent().is_some_and(|parent| parent.has_name("noscript")) {
            styles.add_sheet(&sheet.text());
        }
    }
    hidden::remove(page.root(), &styles);
    math::write_out(page.root());
    notes::write_out(page);
    scripts::write_out(page);
    fields::write_out(page);
    lists::write_numbers(page);
    grid::fill(page)
}

/// A heading locates the text below it even if it is not kept itself, as the page's title often is not.
fn join(blocks: &[Block], kept: &[usize]) -> Article {
    let all =
        Vec::from_iter(blocks.iter().map(|block| Paragraph { text: block.text.clone(), row: block.row }));
    let (text, tables) = paragraph::join(&all, kept.iter().copied());
    let mut locations = Locations::default();
    let mut start = 0;
    for &at in kept {
        if let Some(heading) = blocks[..=at].iter().rev().take(2).find(|block| block.is_heading()) {
            let heading = heading.text.trim_end_matches(['¶', '#', ' ']).to_owned();
            locations.set(start, Location { heading: Some(heading), ..Location::default() });
        }
        start += blocks[at].text.len() + "\n\n".len();
    }
    Article { text, tables: Some(tables), locations, ..Article::default() }
}

/// Works like [`fragment_text`] for text that is mostly plain, so `Vec<T>` stays as it is.
pub(crate) fn title_text(title: &str) -> String {
    fragment_text(&if title.contains("</") { title.to_owned() } else { title.replace('<', "&lt;") })
}

/// Returns a snippet or a title on one line, without its tags and with its entities decoded.
pub(crate) fn fragment_text(html: &str) -> String {
    if !html.contains(['<', '&']) || source::is_too_deep(html) {
        return one_line(html);
    }
    one_line(&Dom::fragment(html).text())
}

#[cfg(test)]
mod tests;
